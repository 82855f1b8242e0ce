"""How well scores order one snippet's candidates.

Tied scores count as broken at random, by their exact expectation. So constant scores give random choice itself.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline.models.compute.streams import random_stream

TOP_K = (1, 3, 5)
RANKING_METRICS = ("spearman", "regret", *(f"top{k}_recall" for k in TOP_K))
RESAMPLES = 2000


def mid_ranks(values: np.ndarray) -> np.ndarray:
    """Ranks about zero; equal values share the mean of theirs."""
    ordered = np.sort(values)
    return (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right") - len(values)) / 2


def spearman(scores: np.ndarray, gains: np.ndarray) -> float:
    """NaN if the labels are constant, so that there is no order to find; 0 if only the scores are."""
    predicted, true = mid_ranks(scores), mid_ranks(gains)
    if not true.any():
        return math.nan
    return float(predicted @ true / math.sqrt((predicted @ predicted) * (true @ true))) if predicted.any() else 0.0


def ranking_metrics(scores: np.ndarray, gains: np.ndarray) -> list[float]:
    """The `RANKING_METRICS` of one snippet. Any candidate with the highest gain counts as the oracle's best."""
    best = gains == gains.max()
    regret = float((gains.max() - gains[scores == scores.max()]).mean(dtype=np.float64))
    level = scores[best].max()
    ahead, tied, tied_best = int((scores > level).sum()), int((scores == level).sum()), int(best[scores == level].sum())
    places = [min(max(k - ahead, 0), tied) for k in TOP_K]
    return [spearman(scores, gains), regret, *(1 - math.comb(tied - tied_best, n) / math.comb(tied, n) for n in places)]


def mean_metrics(rows: np.ndarray) -> dict[str, float | None]:
    """Means over snippets of their `ranking_metrics` (S, 5); None where no snippet has a value."""
    columns = (column[~np.isnan(column)] for column in rows.T)
    return {name: float(x.mean()) if len(x) else None for name, x in zip(RANKING_METRICS, columns, strict=True)}


def summarise(rows: np.ndarray, scenes: Sequence[str]) -> dict[str, Any]:
    """`mean_metrics`, and under `intervals` their 95% intervals over scenes."""
    bounds = (scene_interval(column, scenes) for column in rows.T)
    intervals = {name: pair and list(pair) for name, pair in zip(RANKING_METRICS, bounds, strict=True)}
    return mean_metrics(rows) | {"intervals": intervals}


def independent(scenes: Sequence[str], buildings: Sequence[str]) -> Sequence[str]:
    """Of each snippet's scene and building, what intervals resample: buildings, or the scenes of a single one."""
    return buildings if len(set(buildings)) > 1 else scenes


def scene_interval(
    values: np.ndarray, scenes: Sequence[str], per: np.ndarray | None = None
) -> tuple[float, float] | None:
    """The 95% bootstrap interval of the mean of the values that are not NaN, or of its ratio to the mean of `per`.

    Whole scenes are resampled, because the snippets of one scene are not independent. None with fewer than two scenes,
    or if the ratio has no upper bound.
    """
    known = ~np.isnan(values)
    names, scene = np.unique(np.asarray(scenes)[known], return_inverse=True)
    if len(names) < 2:
        return None
    above, below = np.bincount(scene, values[known]), np.bincount(scene, None if per is None else per[known])
    rng = random_stream(0, "bootstrap")
    draws = (rng.integers(len(names), size=(RESAMPLES // 20, len(names))) for _ in range(20))
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = [above[draw].sum(1) / below[draw].sum(1) for draw in draws]
        low, high = np.nanquantile(ratios, [0.025, 0.975])
    return (float(low), float(high)) if np.isfinite([low, high]).all() else None
