"""Random layouts: rectangular rooms that tile an outline, all joined by doorways."""

from dataclasses import dataclass
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

_NARROWEST_ROOM = 2.5
_JAMB = 0.25


@dataclass(frozen=True)
class Opening:
    """In the wall at `position` on `axis`, from `start` to `end` on the other axis, and from `sill` up to `height`.

    One that has a single room leads outside.
    """

    rooms: tuple[int, ...]
    axis: int
    position: float
    start: float
    end: float
    height: float
    sill: float = 0.0

    @property
    def centre(self) -> np.ndarray:
        return np.roll([self.position, (self.start + self.end) / 2], self.axis)


@dataclass(frozen=True)
class Layout:
    """`rooms` (R, 2, 2) holds each room's low and high corner, on the walls' centre lines."""

    rooms: np.ndarray
    openings: list[Opening]
    height: float
    wall: float

    def inside(self, room: int) -> np.ndarray:
        """(2, 2), on the walls' faces."""
        return self.rooms[room] + np.array([[1], [-1]]) * self.wall / 2

    def openings_of(self, room: int) -> list[Opening]:
        return [opening for opening in self.openings if room in opening.rooms]


class Plan(NamedTuple):
    """The ranges from which a layout's measures are drawn, in metres and m²."""

    length: tuple[float, float]
    width: tuple[float, float]
    room_area: tuple[float, float]
    height: tuple[float, float]


def random_layout(rng: Generator) -> Layout:
    while True:
        corner = rng.uniform(-10, 0, 2)
        outline = np.array([corner, corner + rng.permutation([rng.uniform(7.5, 16), rng.uniform(6, 12)])])
        rooms = _split(rng, outline, largest=rng.uniform(20, 42), corridors=int(rng.random() < 0.4))
        # Leaving out rooms on the outside gives L, T and U shapes.
        rooms = [room for room in rooms if (room == outline).sum() < 2 or rng.random() > 0.22]
        doorways = _join(rng, rooms)
        if len(rooms) >= 3 and doorways:
            return Layout(np.array(rooms), doorways, rng.uniform(2.5, 3.3), rng.uniform(0.1, 0.22))


def varied_layout(rng: Generator, plan: Plan) -> Layout:
    """With open windows and doors in some outer walls, and corridors along a large floor."""
    length, width, largest, height = np.exp(rng.uniform(*np.log(plan).T))
    outline = np.array([[0, 0], [length, width]])
    while True:
        corridors = int(rng.random() < 0.5) + 2 * (length * width > 8 * largest)
        rooms = _split(rng, outline, largest, corridors, along=rng.random() < 0.6)
        if len(rooms) > 2:
            rooms = [room for room in rooms if (room == outline).sum() < 2 or rng.random() > 0.2]
        if (doorways := _join(rng, rooms)) or len(rooms) == 1:
            break
    windows = _outer_openings(rng, np.array(rooms), height, share=rng.choice([0, 0, 0.3, 0.8]))
    return Layout(np.array(rooms), doorways + windows, max(height, 2.4 * bool(doorways)), rng.uniform(0.08, 0.3))


def _outer_openings(rng: Generator, rooms: np.ndarray, ceiling: float, share: float) -> list[Opening]:
    """A row of windows, or a door, in that `share` of the walls that no other room touches."""
    openings = []
    for number, axis, side in product(range(len(rooms)), (0, 1), (0, 1)):
        position, (first, last) = rooms[number, side, axis], rooms[number, :, 1 - axis] + [0.5, -0.5]
        beside = (rooms[:, 0, 1 - axis] < last + 0.5) & (rooms[:, 1, 1 - axis] > first - 0.5)
        if (beside & (rooms[:, 1 - side, axis] == position)).any() or last - first < 0.8 or rng.random() >= share:
            continue
        width, sill = min(rng.uniform(0.8, 2.8), last - first), rng.uniform(0.3, 1.2) * (rng.random() < 0.75)
        starts = np.arange(first, last - width + 1e-9, width + rng.uniform(0.2, 2))
        top = rng.uniform(2, min(ceiling - 0.1, 4))
        chosen = starts if sill else [rng.choice(starts)]
        openings += [Opening((number,), axis, position, start, start + width, top, sill) for start in chosen]
    return openings


def _split(
    rng: Generator, room: np.ndarray, largest: float, corridors: int = 0, along: bool = False
) -> list[np.ndarray]:
    """The first `corridors` levels of cuts leave one each. With `along`, the first cut runs the long way if it can."""
    size, corridor = room[1] - room[0], corridors > 0
    axis = int(np.argmax(size * rng.uniform(0.8, 1.2, 2)))
    if along and size.min() > 2 * _NARROWEST_ROOM + 2:
        axis = int(np.argmin(size))
    gap = rng.uniform(1.5, 2) if corridor else 0
    if size.prod() < largest * rng.uniform(0.6, 1.4) or size[axis] < 2 * _NARROWEST_ROOM + gap:
        return [room]
    cut = room[0, axis] + rng.uniform(_NARROWEST_ROOM, size[axis] - _NARROWEST_ROOM - gap)
    low, middle, high = room.copy(), room.copy(), room.copy()
    low[1, axis], middle[:, axis], high[0, axis] = cut, (cut, cut + gap), cut + gap
    sides = [part for side in (low, high) for part in _split(rng, side, largest, corridors - 1)]
    return [middle, *sides] if corridor else sides


def _join(rng: Generator, rooms: list[np.ndarray]) -> list[Opening]:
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
            doorways.append(Opening((a, b), axis, position, start, start + width, 2.3 if is_arch else 2.05))
    return doorways if len(set(group)) == 1 else []
