"""The colours that the page and the picture share."""

from matplotlib import colormaps
from matplotlib.colors import LinearSegmentedColormap, ListedColormap

COLOURS = {
    "ink": "#26303d",
    "points": "#2d6ca6",
    "pale_points": "#c9dcee",
    "nothing": "#d9dce2",
    "best": "#0c9b6a",
    "worst": "#dc1c1c",
    "chosen": "#4338ca",
    "third": "#b45309",
}
SCALES = {
    # Without plasma's palest yellow, which vanishes on a light floor.
    "gain": ListedColormap(colormaps["plasma"](range(232))),
    "floor": LinearSegmentedColormap.from_list("floor", ["#f4f2ed", "#a9a59c"]),
    "depth": ListedColormap(colormaps["YlGnBu"](range(20, 256))),
    "volume": LinearSegmentedColormap.from_list("volume", ["#eef0f5", COLOURS["chosen"]]),
    "step": LinearSegmentedColormap.from_list("step", ["#f6e9a8", "#a5d8a9", "#4fb6c4", "#3572b8", "#3b3a8f"]),
}
DEPTH_TICKS = (0.25, 1, 4, 16)
"""Metres. All depth maps share one logarithmic scale, from the first to the last."""
