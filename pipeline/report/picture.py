"""One snippet as a PNG: its floor plan with the candidates coloured by RRI, and the best and worst depth maps."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from cache import files
from cache.reader import open_cache
from models.poses import direction, heading
from pipeline.report import MARK, refuse_others
from pipeline.report.snippets import SnippetView, spread, view_snippets
from pipeline.report.style import COLOURS, SCALES
from stages.fit_binner import labelled_scenes

INK = COLOURS["ink"]


def save_picture(cache_dir: str, out: str, key: str | None = None, meshes: str | None = None) -> None:
    """Draw snippet `key`, or else the one of a few in which the choice of view matters most."""
    refuse_others(out)
    cache = open_cache(cache_dir)
    keys = [key for members in labelled_scenes(cache).values() for key in members]
    key = key or max((keys[n] for n in spread(len(keys), 100)), key=lambda key: float(cache[key]["rri"].std()))
    (view,) = view_snippets(cache, [key], {}, [], meshes)
    figure = Figure((11, 6), dpi=130, layout="constrained")
    axes = figure.subplot_mosaic([["plan", "Best"], ["plan", "Worst"]], width_ratios=[2.6, 1])
    _draw_plan(figure, axes["plan"], view)
    for name, n, colour in [
        ("Best", view.rri.argmax(), COLOURS["best"]),
        ("Worst", view.rri.argmin(), COLOURS["worst"]),
    ]:
        axes["plan"].scatter(*view.poses[n, :2, 3], s=330, facecolors="none", edgecolors=colour, lw=2, zorder=6)
        depth = np.ma.masked_equal(view.depth[n], 0)
        image = axes[name].imshow(depth, cmap=SCALES["depth"], vmin=0, vmax=max(view.depth[n].max(), 1))
        axes[name].set_title(f"{name} view: RRI {view.rri[n]:.3f}", color=colour, weight="bold", size=11)
        axes[name].set(xticks=[], yticks=[])
        figure.colorbar(image, label="depth (m)", shrink=0.9).ax.set_frame_on(False)
    with files.writing(out) as file:
        figure.savefig(file, format="png", metadata={"Software": MARK})


def _draw_plan(figure: Figure, axes: Axes, view: SnippetView) -> None:
    if cut := view.cutaway:
        axes.imshow(cut.heights, cmap=SCALES["floor"], origin="lower", extent=tuple(cut.box.T.ravel()), vmax=0)
        axes.add_collection(LineCollection(list(cut.walls), colors=INK, linewidths=1.4))
    axes.scatter(*view.points[:, :2].T, s=1.5, color=COLOURS["points"], alpha=0.5, lw=0, label="points so far")
    axes.plot(*view.trajectory[:, :2].T, "-o", color=INK, lw=2, markevery=[-1], ms=5, label="walk")
    order = view.rri.argsort()
    position, forward = view.poses[order, :2, 3].T, direction(heading(view.poses[order]), 0)[:, :2].T
    style = {"cmap": SCALES["gain"], "norm": Normalize(view.rri.min(), view.rri.max()), "zorder": 5}
    axes.quiver(*position, *forward, view.rri[order], angles="xy", scale=24, width=0.004, headwidth=3.5, **style)
    dots = axes.scatter(*position, c=view.rri[order], s=26, edgecolors="white", lw=0.5, **style)
    figure.colorbar(dots, label="RRI", location="left", shrink=0.6, pad=0.01).ax.set_frame_on(False)
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=2, frameon=False, markerscale=1.5)
    axes.set_title("Candidate views, coloured by how much each would improve the reconstruction", size=11, color=INK)
    axes.set_aspect("equal")
    axes.set_axis_off()
