"""What `predict --out` writes: the views, best first, and a picture of them from above."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.quiver import Quiver

from pipeline.cache import files
from pipeline.cache.folders import claim_file
from pipeline.cache.sources.nerfstudio import write_transforms
from pipeline.models.geometry.poses import direction, heading
from pipeline.models.heads.blocks.projection import subsample
from pipeline.report.geometry import stands
from pipeline.report.style import COLOURS, SCALES
from pipeline.stages.predict.ranking import Ranking

VIEWS, PICTURE = "transforms.json", "views.png"
_SHOWN_POINTS, _NUMBERED = 40_000, 5
_MARGIN, _WIDEST, _BADGE_OFFSET = 0.6, 12.0, 9


def write_suggestions(folder: str, ranking: Ranking, top: int | None) -> None:
    views_url, picture_url = files.join(folder, VIEWS), files.join(folder, PICTURE)
    mark = claim_file(views_url, "predict")
    claim_file(picture_url, "predict")
    prediction, views = ranking.prediction, ranking.views
    best = prediction.order[:top].tolist()
    remarks = list(map(prediction.described, best))
    cameras = (views.cameras[n] for n in best)
    write_transforms(views_url, views.world_from_camera[best], *cameras, mark=mark, remarks=remarks)
    with files.writing(picture_url) as file:
        _picture(ranking).savefig(file, format="png", metadata={"Software": mark}, pil_kwargs={"compress_level": 1})


def _picture(ranking: Ranking) -> Figure:
    figure = Figure((9, 8), dpi=110)
    axes = figure.add_axes((0.08, 0.07, 0.8, 0.87))
    walk, end = ranking.state.snippet.world_from_camera[:, :3, 3], ranking.state.world_from_reference[:3, 3]
    points = ranking.state.points[subsample(len(ranking.state.points), _SHOWN_POINTS)]
    _draw_scan(axes, points, walk, end[2])
    arrows = _draw_views(axes, ranking)

    scanned = np.quantile(points[:, :2], [0.005, 0.995], axis=0).clip(end[:2] - _WIDEST, end[:2] + _WIDEST)
    shown = np.r_[scanned, walk[:, :2], ranking.poses[:, :2, 3]]
    low, high = shown.min(axis=0) - _MARGIN, shown.max(axis=0) + _MARGIN
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    is_own_world = np.allclose(ranking.poses[:, :3, 3], ranking.views.world_from_camera[:, :3, 3])
    unit = "(m)" if is_own_world else "(m, in the levelled world)"
    axes.set(xlabel=f"x {unit}", ylabel=f"y {unit}")
    axes.set_title(f"{ranking.key} from above: where to look next, best first", parse_math=False)
    axes.legend(loc="upper right", markerscale=1.5, fontsize=9, framealpha=0.9)
    figure.colorbar(arrows, figure.add_axes((0.9, 0.25, 0.02, 0.5)), label="score")
    return figure


def _draw_scan(axes: Axes, points: np.ndarray, walk: np.ndarray, eye_height: float) -> None:
    """Floor and ceiling are pale, so that walls and furniture show."""
    are_standing = stands(points, eye_height)
    dots: dict[str, Any] = {"ls": "", "marker": ".", "mew": 0, "ms": 2.5}
    axes.plot(*points[~are_standing, :2].T, color=COLOURS["pale_points"], label="lowest and highest points", **dots)
    axes.plot(*points[are_standing, :2].T, color=COLOURS["points"], label="other points", **dots)
    axes.plot(*walk[:, :2].T, "-o", color=COLOURS["ink"], lw=1.2, markevery=[-1], ms=6, label="the walk and its end")


def _draw_views(axes: Axes, ranking: Ranking) -> Quiver:
    order = ranking.prediction.order
    scores, places = ranking.prediction.scores[order], ranking.poses[order, :2, 3]
    forward = direction(heading(ranking.poses[order]), 0)[:, :2]
    style: dict[str, Any] = {"cmap": SCALES["gain"], "norm": Normalize(scores[-1], scores[0]), "angles": "xy"}
    others, best = slice(None, _NUMBERED - 1, -1), slice(_NUMBERED)
    axes.quiver(*places[others].T, *forward[others].T, scores[others], scale=34, width=0.0025, zorder=3, **style)
    outline: dict[str, Any] = {"edgecolor": COLOURS["ink"], "linewidth": 0.6}
    arrows = axes.quiver(
        *places[best].T, *forward[best].T, scores[best], scale=11, width=0.006, zorder=4, **style, **outline
    )
    badge = {"boxstyle": "circle,pad=0.15", "fc": "white", "ec": COLOURS["ink"]}
    text: dict[str, Any] = {"ha": "center", "va": "center", "size": 9, "weight": "bold", "bbox": badge, "zorder": 5}
    for rank, place in reversed(list(enumerate(places[best]))):  # Behind its arrow, since two may share a place.
        axes.annotate(str(rank + 1), place, -_BADGE_OFFSET * forward[rank], textcoords="offset points", **text)
    return arrows
