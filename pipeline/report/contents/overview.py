"""The parts of the page that concern a whole cache or run, as plain JSON."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pipeline.cache.store.reader import Cache
from pipeline.models.learning.axis import LabelAxis
from pipeline.models.learning.binner import Binner
from pipeline.models.learning.gains import GAINS
from pipeline.models.learning.metrics import RANKING_METRICS
from pipeline.report.snippets import spread
from pipeline.stages.binner.stored import BINNER
from pipeline.stages.runs.history import Epoch
from pipeline.stages.wording import counted, extent, intervals_note

BASELINES = {
    "gain": ("Voxel gain", "the view whose rays cross most unknown volume"),
    "most_empty": ("Most empty view", "the view in which the points so far leave most of the image empty"),
    "pose_only": ("Pose only", "a fit to where the view stands and looks, blind to the scene"),
    "random": ("Random choice", "any view"),
}
HISTOGRAM_SNIPPETS, CURVE_POINTS = 300, 1000


def bins(cache: Cache, keys: Sequence[str], binner: Binner | None) -> dict[str, Any]:
    """The histogram of the run's binner, else of the cache's, else of some snippets' labels without any classes."""
    if binner is None and BINNER.is_in(cache.url):
        binner = BINNER.read(cache.url)
    if binner:
        counts, bounds, detail = np.array(binner.histogram_counts), np.array(binner.histogram_edges), "training labels"
        axis = LabelAxis.around(binner.edges)
    else:
        some = spread(len(keys), HISTOGRAM_SNIPPETS)
        rri = np.concatenate([cache[keys[n]]["rri"] for n in some]).astype(np.float64)
        axis = LabelAxis.around(np.nanquantile(rri, np.linspace(0.1, 0.9, 9)))
        counts, bounds = axis.histogram(rri[np.isfinite(rri)])
        detail = f"of {counted(len(some), 'snippet')}; fit-binner adds the classes"
    return {
        "title": f"{binner.num_classes} classes" if binner else "Labels",
        "detail": detail,
        "axis": GAINS[binner.settings.metric if binner else "rri"].title
        + (", normalised by stage" if binner and binner.stages else ""),
        "sides": axis.places(bounds).tolist(),
        "ticks": axis.ticks(bounds),
        "counts": counts.tolist(),
        "edges": binner.edges if binner else [],
        "edge_places": axis.places(binner.edges if binner else []).tolist(),
    }


def curves(epochs: Sequence[Epoch], best_epoch: int) -> dict[str, Any]:
    return {"best_epoch": best_epoch, "epochs": [epochs[n] for n in spread(len(epochs), CURVE_POINTS)]}


def worst_misses(cache: Cache, scores: Mapping[str, np.ndarray], label: str, count: int) -> list[dict[str, Any]]:
    """The snippets in which the head's choice falls furthest short of the best, worst first."""
    misses: list[dict[str, Any]] = []
    for key, values in scores.items():
        gains = cache[key][label]
        best, chosen = float(np.nanmax(gains)), float(gains[np.nanargmax(values)])
        if chosen < best:
            misses.append({"key": key, "best": best, "chosen": chosen})
    return sorted(misses, key=lambda miss: miss["chosen"] - miss["best"])[:count]


def results(summaries: Sequence[Mapping[str, Any]], misses: list[dict[str, Any]]) -> dict[str, Any]:
    """From the summaries of one evaluation by each metric, the head's own first."""
    summary = summaries[0]
    counts = summary["scenes"], summary["buildings"]
    scenes = extent(*counts, "unseen " if summary["unseen"] else "")
    if trained := len(summary["training_scenes"]):
        scenes += f", {trained} of them in a building that the head trained in"
    size = f"{counted(summary['snippets'], 'snippet')} of {scenes}"
    return {
        "caption": f"Split “{summary['split']}”: {size}. {intervals_note(*counts)}",
        "tables": [{"metric": summary["metric"], "rows": _rows(summary)} for summary in summaries],
        "misses": misses,
    }


def _rows(summary: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The head's, then each baseline's."""
    entrants = [(summary["head"], "the head", summary)]
    entrants += [(*BASELINES[name], summary["baselines"][name]) for name in BASELINES if name in summary["baselines"]]
    return [
        {"title": title, "meaning": meaning, **{name: figures[name] for name in (*RANKING_METRICS, "intervals")}}
        for title, meaning, figures in entrants
    ]
