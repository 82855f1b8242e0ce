"""The colours that the page and the picture share."""

from matplotlib import colormaps
from matplotlib.colors import LinearSegmentedColormap, ListedColormap

COLOURS = {"ink": "#26303d", "points": "#3f8fd2", "best": "#0c9b6a", "worst": "#d6455d", "chosen": "#4338ca"}
SCALES = {
    # Without plasma's palest yellow, which vanishes on a light floor.
    "gain": ListedColormap(colormaps["plasma"](range(232))),
    "floor": LinearSegmentedColormap.from_list("floor", ["#f4f2ed", "#a9a59c"]),
    "depth": ListedColormap(colormaps["YlGnBu"](range(20, 256))),
    "volume": LinearSegmentedColormap.from_list("volume", ["#eef0f5", COLOURS["chosen"]]),
}
