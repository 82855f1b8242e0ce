"""Turns EVL's dense box volumes into a short list of boxes."""

import numpy as np
from scipy.ndimage import maximum_filter

from pipeline.models.geometry.poses import UP, direction, rigid
from pipeline.models.volumes.grid import LENGTH, voxel_centres

MIN_SCORE, MAX_BOXES = 0.2, 128


def decode_boxes(
    cent_pr: np.ndarray, bbox_pr: np.ndarray, clas_pr: np.ndarray, world_from_voxel: np.ndarray
) -> dict[str, np.ndarray]:
    """The boxes at the peaks of `cent_pr` (N, N, N), best first, from `bbox_pr` (7, N, N, N) and `clas_pr`."""
    side = len(cent_pr)
    radius = max(1, int(0.12 * side / LENGTH)) + 1
    voxels = np.flatnonzero(_peaks(cent_pr, 2 * radius + 1) & (cent_pr >= MIN_SCORE))
    z, y, x = np.unravel_index(voxels[np.argsort(-cent_pr.flat[voxels], kind="stable")[:MAX_BOXES]], cent_pr.shape)
    size, offset, yaw = np.split(bbox_pr[:, z, y, x].T, [3, 6], axis=1)
    ahead = direction(yaw[:, 0].astype(np.float64), 0)
    axes = np.stack([ahead, np.cross(UP, ahead), np.broadcast_to(UP, ahead.shape)], axis=-1)
    voxel_from_object = rigid(axes, voxel_centres(side)[z, y, x] - offset)
    return {
        "box_world_from_object": world_from_voxel @ voxel_from_object,
        "box_size": np.ascontiguousarray(size),
        "box_score": cent_pr[z, y, x],
        "box_class": clas_pr[:, z, y, x].argmax(axis=0).astype(np.uint8),
    }


def _peaks(scores: np.ndarray, window: int) -> np.ndarray:
    """EVL's suppression: local maxima, and twice more those of what lies outside every maximum's window."""
    peaks = np.zeros(scores.shape, bool)
    for _ in range(3):
        suppressed = maximum_filter(peaks, window)
        rest = np.where(suppressed, 0, scores)
        peaks |= (rest == maximum_filter(rest, window)) & ~suppressed
    return peaks
