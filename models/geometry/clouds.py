"""The point cloud that a snippet's frames add up to."""

from dataclasses import dataclass

import numpy as np

from pipeline.models.compute.rows import group_equal_rows


@dataclass(frozen=True)
class Cloud:
    """Distinct `points` (P, 3) float32, how many rows each merges (P,), and their mean `inv_dist_std` (P,) in 1/m."""

    points: np.ndarray
    obs_count: np.ndarray
    inv_dist_std: np.ndarray


def merge_points(points: np.ndarray, inv_dist_std: np.ndarray, obs_count: np.ndarray | None = None) -> Cloud:
    """Drop the rows that are not finite and merge the exactly equal, in order of first appearance.

    `obs_count` is for rows that are merged already. An uncertainty that is not finite counts as 0.
    """
    points = np.asarray(points, np.float32)
    firsts, groups = group_equal_rows(points)
    counts = np.bincount(groups, obs_count, len(firsts))
    known = np.where(np.isfinite(inv_dist_std), inv_dist_std, 0)
    totals = np.bincount(groups, known if obs_count is None else known * obs_count, len(firsts))
    distinct = np.take(points, firsts, axis=0)
    x, y, z = np.isfinite(distinct).T
    finite = np.flatnonzero(x & y & z)
    return Cloud(
        distinct.take(finite, 0), counts[finite].astype(np.int32), (totals / counts)[finite].astype(np.float32)
    )
