"""Writing the page: data, styles, scripts and Plotly in one file."""

import json
from collections.abc import Callable
from importlib.resources import files as resources
from string import Template
from typing import Any

import numpy as np
from matplotlib.colors import to_hex
from plotly.offline import get_plotlyjs

from pipeline.cache import files
from pipeline.cache.folders import claim_file
from pipeline.models.learning.gains import GAINS
from pipeline.models.volumes.grid import EXTENT
from pipeline.report.style import COLOURS, DEPTH_TICKS, SCALES

_SCRIPTS = ("parts", "floor_plan", "space", "snippets", "results", "rollouts", "start")
"""Each may use those before it."""


def write_page(out: str, contents: Callable[[], dict[str, Any]]) -> list[str]:
    """Returns the page's notes. The `contents` are made only once it is known that `out` may be written."""
    mark, data = claim_file(out, "report"), contents()
    scales = {name: [to_hex(scale(at)) for at in np.linspace(0, 1, 33).tolist()] for name, scale in SCALES.items()}
    data |= {
        "style": COLOURS | {"scales": scales, "depth_ticks": DEPTH_TICKS},
        "titles": {metric: gain.title for metric, gain in GAINS.items()},
        "volume_heights": EXTENT[4:],
    }
    # With no "<" in it, no text of the user's can end the element that holds the data.
    text = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", r"\u003c")
    parts = {"style": _static("page.css"), "script": "\n".join(_static(f"{name}.js") for name in _SCRIPTS)}
    html = Template(_static("page.html")).substitute(parts, mark=mark, data=text, plotly=get_plotlyjs())
    files.write_bytes(out, html.encode())
    return data["notes"]


def _static(name: str) -> str:
    return resources(__package__).joinpath("static", name).read_text("utf-8")
