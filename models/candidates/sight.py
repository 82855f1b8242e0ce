"""Without a mesh: which places a walk has shown to be on this side of every wall."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

_SECTORS = 120
_WITNESSES = 3
"""So many points must agree, since one in a few hundred is an outlier, often behind a wall."""
_AGREEMENT = 0.65
"""The share of the cameras that faced a place which must have seen past it. Near ones count for more."""
_WALKED = 0.25
"""Metres. So near to where a camera was, a body was too."""
_PATH_STEP = 0.1


class FloorInSight:
    """Walls are upright, so a point at any height shows that none stands between it and the camera that saw it.

    `eyes` (T, 3) are the cameras' positions, and `frames` the world points (P, 3) that each saw.
    """

    def __init__(self, eyes: np.ndarray, frames: list[np.ndarray]) -> None:
        self._eyes = eyes[:, :2]
        reaches = np.array([_reaches(points[:, :2] - eye) for eye, points in zip(self._eyes, frames, strict=True)])
        # A sector that grazes a door's frame is only half free.
        self._reaches = np.min([np.roll(reaches, shift, axis=1) for shift in (-1, 0, 1)], axis=0)

    def holds(self, positions: np.ndarray, margin: float) -> np.ndarray:
        """(N,): which of `positions` (N, 3) were walked, or seen past by `margin` metres."""
        faced, passed, nearest = np.zeros(len(positions)), np.zeros(len(positions)), np.inf
        for eye, reaches in zip(self._eyes, self._reaches, strict=True):
            offsets = positions[:, :2] - eye
            distances, reach = np.hypot(*offsets.T), reaches[_sector(offsets)]
            vote = (reach > 0) / (distances + 0.5) ** 2
            faced += vote
            passed += vote * (distances + margin < reach)
            nearest = np.minimum(nearest, distances)
        return (passed > _AGREEMENT * faced) | (nearest < _WALKED)


@dataclass(frozen=True)
class KnownSpace:
    """Stands in for the mesh in pruning: views keep clear of the points so far, and out of places not yet seen.

    `to_points(places, limit)` gives distances, and `is_free(places)` tells which were seen to be free.
    """

    to_points: Callable[[np.ndarray, float], np.ndarray]
    is_free: Callable[[np.ndarray], np.ndarray]

    def distance(self, points: np.ndarray, limit: float = np.inf) -> np.ndarray:
        return self.to_points(points, limit)

    def cast(self, origin: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A blank wall has no points, so a way is blocked unless the cameras saw past all of it."""
        steps = min(int(np.linalg.norm(directions, axis=1).max() / _PATH_STEP) + 1, 100)
        way = np.linspace(origin, origin + directions, steps + 1)[1:]
        is_free = self.is_free(way.reshape(-1, 3)).reshape(steps, -1).all(axis=0)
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
