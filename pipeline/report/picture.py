"""One snippet as a PNG: its floor map with the candidates coloured by RRI, and the best and worst depth maps."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from pipeline.cache import files
from pipeline.cache.folders import claim_file
from pipeline.cache.opening import open_cache
from pipeline.models.geometry.poses import direction, heading
from pipeline.report.snippets import SnippetView, spread, view_snippets
from pipeline.report.style import COLOURS, DEPTH_TICKS, SCALES

INK = COLOURS["ink"]


def save_picture(cache_dir: str, out: str, key: str | None = None, meshes: str | None = None) -> None:
    """Draw snippet `key`, or else the one of a few in which the choice of view matters most."""
    mark = claim_file(out, "report")
    cache = open_cache(cache_dir)
    keys = [key for members in cache.labelled_scenes().values() for key in members]
    key = key or max((keys[n] for n in spread(len(keys), 100)), key=lambda key: float(cache[key]["rri"].std()))
    (view,) = view_snippets(cache, [key], {}, [], meshes)
    figure = Figure((13, 5.4), dpi=120, layout="constrained")
    axes = figure.subplot_mosaic([["storey", "near", "Best"], ["storey", "near", "Worst"]], width_ratios=[2, 2, 1])
    _draw_maps(figure, axes["storey"], axes["near"], view)
    rri, depths = view.values["rri"], LogNorm(DEPTH_TICKS[0], DEPTH_TICKS[-1], clip=True)
    for name, n in [("Best", rri.argmax()), ("Worst", rri.argmin())]:
        (x, y), colour = view.poses[n, :2, 3], COLOURS[name.lower()]
        axes["near"].scatter(x, y, s=300, facecolors="none", edgecolors=colour, lw=2.2, zorder=6)
        image = axes[name].imshow(np.ma.masked_equal(view.depth[n], 0), cmap=SCALES["depth"], norm=depths)
        axes[name].set_title(f"{name} view: RRI {rri[n]:.3f}", color=colour, weight="bold", size=11)
        axes[name].set(xticks=[], yticks=[], facecolor=COLOURS["nothing"])
        axes[name].spines[:].set_visible(False)
    bar = figure.colorbar(image, ax=[axes["Best"], axes["Worst"]], label="depth (m)", shrink=0.6)
    bar.set_ticks(DEPTH_TICKS, labels=list(map(str, DEPTH_TICKS)))
    bar.minorticks_off()
    bar.ax.set_frame_on(False)
    with files.writing(out) as file:
        figure.savefig(file, format="png", metadata={"Software": mark})


def _draw_maps(figure: Figure, storey: Axes, near: Axes, view: SnippetView) -> None:
    """The whole storey, and beside it the square that holds the candidates."""
    order, (low, high) = view.values["rri"].argsort(), view.close_up(0.7)
    rri, poses = view.values["rri"][order], view.poses[order]
    (x, y), forward = poses[:, :2, 3].T, direction(heading(poses), 0)
    style: dict[str, Any] = {"cmap": SCALES["gain"], "norm": Normalize(rri[0], rri[-1]), "zorder": 5}
    for axes, size in [(storey, 1), (near, 3)]:
        if cut := view.floor:
            axes.imshow(cut.heights, cmap=SCALES["floor"], origin="lower", extent=tuple(cut.box.T.ravel()))
            axes.add_collection(LineCollection(list(cut.walls), colors=INK, linewidths=1 + size / 3, capstyle="round"))
            axes.autoscale(False)
        axes.scatter(view.points[:, 0], view.points[:, 1], s=1.5 * size, color=COLOURS["points"], alpha=0.6, lw=0)
        axes.plot(*view.trajectory[:, :2].T, "-o", color=INK, lw=1 + size / 2, markevery=[-1], ms=2 + 2 * size)
        dots = axes.scatter(x, y, c=rri, s=12 * size, lw=0, **style)
        axes.set(aspect="equal", xticks=[], yticks=[])
    storey.add_patch(Rectangle(tuple(low), *(high - low), fill=False, ec=INK, ls=":", zorder=6))
    storey.set_title("The walk and the points so far", size=11, color=INK)
    storey.set_axis_off()
    near.quiver(x, y, forward[:, 0], forward[:, 1], rri, angles="xy", scale=16, width=0.005, headwidth=3.5, **style)
    near.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    near.set_title("Candidate views", size=11, color=INK)
    near.spines[:].set(linestyle=":", color=INK)
    bar = figure.colorbar(dots, ax=near, location="bottom", shrink=0.7, aspect=30, pad=0.02)
    bar.set_label("relative reconstruction improvement (RRI)")
    bar.ax.set_frame_on(False)
