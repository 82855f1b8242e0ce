"""Without a mesh: which places a walk has shown to be on this side of every wall."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pipeline.models.compute.jit import compiled, inlined

_SECTORS = 120
_WITNESSES = 3
"""So many points must agree, since one in a few hundred is an outlier, often behind a wall."""
_AGREEMENT = 0.65
"""The share of the cameras that faced a place which must have seen past it. Near ones count for more."""
_WALKED = 0.25
"""Metres. So near to where a camera was, a body was too."""
_SAME_STOREY = 2.0
"""Metres. A camera that was further above or below a place tells nothing of its walls."""
_PATH_STEP = 0.1

_TABLE = 128
_ENDS = np.arange(1, _SECTORS // 2) * (2 * np.pi / _SECTORS)
_WAY_TO_END = np.append(1 - np.cos(_ENDS) / (np.abs(np.cos(_ENDS)) + np.sin(_ENDS)), np.inf)
_SECTOR_BELOW = np.searchsorted(_WAY_TO_END, np.arange(2 * _TABLE + 1) / _TABLE)


class FloorInSight:
    """Walls are upright, so a point at any height shows that none stands between it and the camera that saw it.

    `eyes` (T, 3) are the cameras' positions, and `frames` the world points (P, 3) that each saw.
    """

    def __init__(self, eyes: np.ndarray, frames: list[np.ndarray]) -> None:
        self._eyes = np.array(eyes, np.float64)
        offsets = (points[:, :2] - eye[:2] for eye, points in zip(self._eyes, frames, strict=True))
        reaches = np.array([_reaches(np.ascontiguousarray(some)) for some in offsets])
        # A sector that grazes a door's frame is only half free.
        self._reaches = np.min([np.roll(reaches, shift, axis=1) for shift in (-1, 0, 1)], axis=0)

    def holds(self, positions: np.ndarray, margin: float, or_walked: bool = True) -> np.ndarray:
        """(N,): which of `positions` (N, 3) were seen past by `margin` metres, or walked."""
        walked = _WALKED if or_walked else 0.0
        return _holds(self._eyes, self._reaches, np.array(positions, np.float64), float(margin), walked)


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


@inlined
def _sector(x: float, y: float) -> int:
    """Of a finite offset. The way round a diamond grows with the angle, and needs no arc tangent."""
    way = 1 - x / max(abs(x) + abs(y), 1e-300)
    sector = _SECTOR_BELOW[np.uint64(way * _TABLE)]
    sector += way >= _WAY_TO_END[sector]
    return sector if y >= 0 else _SECTORS - 1 - sector


@inlined
def _keep_if_far(farthest: np.ndarray, value: float) -> None:
    """`farthest` holds distinct values, the greatest first."""
    rank = len(farthest)
    while rank and farthest[rank - 1] < value:
        rank -= 1
    if rank < len(farthest) and not (rank and farthest[rank - 1] == value):
        for lower in range(len(farthest) - 1, rank, -1):
            farthest[lower] = farthest[lower - 1]
        farthest[rank] = value


@compiled
def _reaches(offsets: np.ndarray) -> np.ndarray:
    """For each sector, how far the camera saw. A point that is listed twice counts once."""
    farthest = np.zeros((_SECTORS, _WITNESSES))
    for row in range(len(offsets)):
        x, y = offsets[row, 0], offsets[row, 1]
        range2 = x * x + y * y
        if np.isfinite(range2):
            _keep_if_far(farthest[_sector(x, y)], range2)
    return np.sqrt(farthest[:, -1])


@compiled
def _holds(eyes: np.ndarray, reaches: np.ndarray, places: np.ndarray, margin: float, walked: float) -> np.ndarray:
    found = np.empty(len(places), np.bool_)
    for place in range(len(places)):
        faced, passed, nearest = 0.0, 0.0, np.inf
        for eye in range(len(eyes)):
            x, y = places[place, 0] - eyes[eye, 0], places[place, 1] - eyes[eye, 1]
            distance = np.sqrt(x * x + y * y)
            if np.isfinite(distance) and abs(places[place, 2] - eyes[eye, 2]) < _SAME_STOREY:
                reach = reaches[eye, _sector(x, y)]
                vote = 1 / (distance + 0.5) ** 2 if reach > 0 else 0.0
                faced += vote
                passed += vote if distance + margin < reach else 0.0
                nearest = min(nearest, distance)
        found[place] = passed > _AGREEMENT * faced or nearest < walked
    return found
