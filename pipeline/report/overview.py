"""The parts of the page that concern a whole cache or run, as plain JSON."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pipeline.cache.store.reader import Cache
from pipeline.models.learning.binner import HISTOGRAM_BARS, Binner
from pipeline.models.learning.gains import GAINS
from pipeline.report.snippets import spread
from pipeline.stages.binner.stored import BINNER
from pipeline.stages.runs.history import Epoch
from pipeline.stages.wording import counted, extent

BASELINES = {"random": "Random choice", "pose_only": "Pose only", "most_empty": "Most empty view", "gain": "Voxel gain"}
HISTOGRAM_SNIPPETS, CURVE_POINTS = 300, 1000


def bins(cache: Cache, keys: Sequence[str], binner: Binner | None) -> dict[str, Any]:
    """The histogram of the run's binner, else of the cache's, else of some snippets' labels without any classes."""
    if binner is None and BINNER.is_in(cache.url):
        binner = BINNER.read(cache.url)
    if binner:
        counts, bounds, detail = np.array(binner.histogram_counts), np.array(binner.histogram_edges), "training labels"
    else:
        some = spread(len(keys), HISTOGRAM_SNIPPETS)
        rri = np.concatenate([cache[keys[n]]["rri"] for n in some]).astype(np.float64)
        counts, bounds = np.histogram(rri[np.isfinite(rri)], HISTOGRAM_BARS)
        detail = f"of {counted(len(some), 'snippet')}; fit-binner adds the classes"
    return {
        "title": f"{binner.num_classes} classes" if binner else "Labels",
        "detail": detail,
        "axis": GAINS[binner.settings.metric if binner else "rri"].title
        + (", normalised by stage" if binner and binner.stages else ""),
        "centres": ((bounds[1:] + bounds[:-1]) / 2).tolist(),
        "counts": counts.tolist(),
        "edges": binner.edges if binner else [],
    }


def curves(epochs: Sequence[Epoch], best_epoch: int) -> dict[str, Any]:
    return {"best_epoch": best_epoch, "epochs": [epochs[n] for n in spread(len(epochs), CURVE_POINTS)]}


def worst_misses(cache: Cache, scores: Mapping[str, np.ndarray], label: str, count: int) -> list[dict[str, Any]]:
    """The snippets in which the head's choice falls furthest short of the best, worst first."""
    misses: list[dict[str, Any]] = []
    for key, values in scores.items():
        gains = cache[key][label]
        misses.append({"key": key, "best": float(np.nanmax(gains)), "chosen": float(gains[np.nanargmax(values)])})
    return sorted(misses, key=lambda miss: miss["chosen"] - miss["best"])[:count]


def results(summary: Mapping[str, Any], misses: list[dict[str, Any]]) -> dict[str, Any]:
    """From the summary of an evaluation: one row for the head, then one for each baseline, random choice first."""
    scenes = extent(summary["scenes"], summary["buildings"], "unseen " if summary["unseen"] else "")
    if trained := len(summary["training_scenes"]):
        scenes += f", {trained} of them in a building that the head trained in"
    return {
        "caption": f"split “{summary['split']}”: {counted(summary['snippets'], 'snippet')} of {scenes}",
        "rows": [
            (summary["head"], summary),
            *((title, summary["baselines"][name]) for name, title in BASELINES.items() if name in summary["baselines"]),
        ],
        "misses": misses,
    }
