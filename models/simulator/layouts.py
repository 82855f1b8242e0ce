"""Random layouts: rectangular rooms that tile an outline, all joined by doorways."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.random import Generator

_NARROWEST_ROOM = 2.5
_JAMB = 0.25


@dataclass(frozen=True)
class Doorway:
    """An opening between two rooms, in the wall at `position` on `axis`, from `start` to `end` on the other axis."""

    rooms: tuple[int, int]
    axis: int
    position: float
    start: float
    end: float
    height: float

    @property
    def centre(self) -> np.ndarray:
        return np.roll([self.position, (self.start + self.end) / 2], self.axis)


@dataclass(frozen=True)
class Layout:
    """`rooms` (R, 2, 2) holds each room's low and high corner, on the walls' centre lines."""

    rooms: np.ndarray
    doorways: list[Doorway]
    height: float
    wall: float


def random_layout(rng: Generator) -> Layout:
    while True:
        corner = rng.uniform(-10, 0, 2)
        outline = np.array([corner, corner + rng.permutation([rng.uniform(7.5, 16), rng.uniform(6, 12)])])
        rooms = _split(rng, outline, largest=rng.uniform(20, 42), corridor=rng.random() < 0.4)
        # Leaving out rooms on the outside gives L, T and U shapes.
        rooms = [room for room in rooms if (room == outline).sum() < 2 or rng.random() > 0.22]
        doorways = _join(rng, rooms)
        if len(rooms) >= 3 and doorways:
            return Layout(np.array(rooms), doorways, rng.uniform(2.5, 3.3), rng.uniform(0.1, 0.22))


def _split(rng: Generator, room: np.ndarray, largest: float, corridor: bool = False) -> list[np.ndarray]:
    size = room[1] - room[0]
    axis = int(np.argmax(size * rng.uniform(0.8, 1.2, 2)))
    gap = rng.uniform(1.5, 2) if corridor else 0
    if size.prod() < largest * rng.uniform(0.6, 1.4) or size[axis] < 2 * _NARROWEST_ROOM + gap:
        return [room]
    cut = room[0, axis] + rng.uniform(_NARROWEST_ROOM, size[axis] - _NARROWEST_ROOM - gap)
    low, middle, high = room.copy(), room.copy(), room.copy()
    low[1, axis], middle[:, axis], high[0, axis] = cut, (cut, cut + gap), cut + gap
    return [*[middle] * corridor, *_split(rng, low, largest), *_split(rng, high, largest)]


def _join(rng: Generator, rooms: list[np.ndarray]) -> list[Doorway]:
    """A random spanning tree of doorways that favours corridors, and a few loops; none if the rooms fall apart."""
    walls = []
    for a, b in combinations(range(len(rooms)), 2):
        low, high = np.maximum(rooms[a][0], rooms[b][0]), np.minimum(rooms[a][1], rooms[b][1])
        for axis in (0, 1):
            if low[axis] == high[axis] and high[1 - axis] - low[1 - axis] > 1 + 2 * _JAMB:
                is_corridor = min(np.ptp(rooms[a], axis=0).min(), np.ptp(rooms[b], axis=0).min()) < _NARROWEST_ROOM
                walls.append(
                    (rng.random() - is_corridor, a, b, axis, low[axis], low[1 - axis] + _JAMB, high[1 - axis] - _JAMB)
                )
    group, doorways = np.arange(len(rooms)), []
    for _, a, b, axis, position, first, last in sorted(walls):
        if group[a] != group[b] or rng.random() < 0.2:
            group[group == group[b]] = group[a]
            is_arch = rng.random() < 0.25
            width = min(rng.uniform(1.3, 3.5) if is_arch else rng.uniform(0.9, 1.1), last - first)
            start = first + rng.random() * (last - first - width)
            doorways.append(Doorway((a, b), axis, position, start, start + width, 2.3 if is_arch else 2.05))
    return doorways if len(set(group)) == 1 else []
