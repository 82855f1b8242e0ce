"""Without a mesh: which places a walk has shown to be on this side of every wall."""

import numpy as np

_SECTORS = 120
_WITNESSES = 3
"""So many points must agree, since one in a few hundred is an outlier, often behind a wall."""


class FloorInSight:
    """Walls are upright, so a point at any height shows that none stands between it and the camera that saw it.

    `eyes` (T, 3) are the cameras' positions, and `frames` the world points (P, 3) that each saw.
    """

    def __init__(self, eyes: np.ndarray, frames: list[np.ndarray]) -> None:
        self._eyes = eyes[:, :2]
        self._reaches = np.array(
            [_reaches(points[:, :2] - eye) for eye, points in zip(self._eyes, frames, strict=True)]
        )

    def holds(self, positions: np.ndarray, margin: float) -> np.ndarray:
        """(N,): which of `positions` (N, 3) some camera saw past by `margin` metres."""
        offsets = positions[None, :, :2] - self._eyes[:, None]
        reaches = np.take_along_axis(self._reaches, _sector(offsets), axis=1)
        return (np.linalg.norm(offsets, axis=-1) + margin < reaches).any(axis=0)


class KnownPoints:
    """Stands in for the mesh in pruning: views keep clear of the points so far, and out of places not yet seen."""

    def __init__(self, points: np.ndarray, floor: FloorInSight, margin: float) -> None:
        from scipy.spatial import KDTree

        self._tree, self._floor, self._margin = KDTree(points), floor, margin

    def distance(self, points: np.ndarray, limit: float = np.inf) -> np.ndarray:
        return self._tree.query(points, distance_upper_bound=limit)[0]

    def cast(self, origin: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A blank wall has no points, so a way is blocked unless it ends where the cameras saw past."""
        is_free = self._floor.holds(origin + directions, self._margin)
        return np.where(is_free, np.inf, 0), np.full(len(directions), -1)


def _sector(offsets: np.ndarray) -> np.ndarray:
    turns = np.arctan2(offsets[..., 1], offsets[..., 0]) / (2 * np.pi)
    return np.floor(turns * _SECTORS).astype(np.intp) % _SECTORS


def _reaches(offsets: np.ndarray) -> np.ndarray:
    """For each sector, how far the camera saw."""
    offsets = offsets[np.isfinite(offsets[:, 0] + offsets[:, 1])]
    ranges, firsts = np.unique(np.hypot(*offsets.T), return_index=True)  # A point that is listed twice counts once.
    sectors = _sector(offsets[firsts]).astype(np.uint8)
    counts = np.bincount(sectors, minlength=_SECTORS)
    ascending = np.append(ranges[np.argsort(sectors, kind="stable")], 0)
    return ascending[np.where(counts >= _WITNESSES, np.cumsum(counts) - _WITNESSES, -1)]
