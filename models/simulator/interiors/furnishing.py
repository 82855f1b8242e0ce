"""Placing furniture in a room, so that every doorway stays reachable."""

from collections.abc import Callable
from itertools import product

import numpy as np
from numpy.random import Generator

from pipeline.models.geometry.poses import transform
from pipeline.models.simulator.interiors import furniture as make
from pipeline.models.simulator.interiors.furniture import Maker, Piece, placement
from pipeline.models.simulator.interiors.layouts import Layout, Opening
from pipeline.models.simulator.interiors.shells import walls_of

# For each kind of room: what stands against its walls, and what stands free.
_ROOM_KINDS: list[tuple[list[Maker], list[Maker]]] = [
    ([make.lounge, make.television, make.shelves, make.sofa], [make.armchair, make.lounge]),
    ([make.bed, make.wardrobe, make.dresser, make.desk], [make.armchair]),
    ([make.counter, make.wardrobe, make.counter], [make.dining, make.island]),
    ([make.desk, make.shelves, make.shelves, make.armchair], [make.desk, make.shelves]),
    ([make.dresser, make.shelves, make.wardrobe], [make.dining, make.plant]),
]
_FILLERS: list[Maker] = [make.lamp, make.plant, make.crates, make.dresser, make.shelves, make.armchair]
_LARGEST_HOMELY = 200.0
"""m². A larger room gets no more small furniture."""
_LANE = 0.45
"""Half the width of the way that is kept clear from each doorway to the room's hub."""

Pose = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Draws where a group goes, given the low and the high corner of its box."""


class Room:
    """The `pieces` that have been placed, and the boxes (2, 3) that are `taken`: by them, and by the ways."""

    def __init__(self, rng: Generator, layout: Layout, number: int) -> None:
        self.rng, self.inside, self.height = rng, layout.inside(number), layout.height
        self.size, self.pieces = self.inside[1] - self.inside[0], list[Piece]()
        doorways = [opening for opening in layout.openings_of(number) if not opening.sill]
        self.taken = _lanes(self.inside[0] + self.size * rng.uniform(0.35, 0.65, 2), doorways)
        self._walls = list(walls_of(self.inside))

    def against_wall(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        frame, length = self._walls[self.rng.integers(4)]
        return frame @ placement(self.rng.random() * (length - high[0] + low[0]) - low[0], 0.002 - low[1])

    def free(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        rng = self.rng
        yaw = rng.integers(4) * np.pi / 2 + (rng.normal(0, 0.4) if rng.random() < 0.35 else 0)
        x, y = rng.uniform(*self.inside)
        return placement(x, y, 0, yaw) @ placement(*-(low + high)[:2] / 2)

    def place(self, group: list[Piece], draw: Pose, *, tries: int = 25, is_in_the_way: bool = True) -> None:
        """Where it first fits, if it does."""
        bounds, obstacles = bounds_of(group), self.taken if is_in_the_way else []
        corners, others = _corners(bounds), np.array(obstacles).reshape(-1, 2, 3)
        for _ in range(tries):
            moved = transform(pose := draw(*bounds), corners)
            low, high = moved.min(axis=0), moved.max(axis=0)
            fits = (low[:2] >= self.inside[0]).all() and (high[:2] <= self.inside[1]).all()
            if fits and not ((low < others[:, 1] + 0.03) & (high > others[:, 0] - 0.03)).all(axis=1).any():
                obstacles.append(np.array([low, high]))
                self.pieces.extend(piece.moved(pose) for piece in group)
                return


def furnish(room: Room) -> None:
    """As in a home."""
    rng, size = room.rng, room.size
    if size.min() > 2:
        at_walls, standing_free = _ROOM_KINDS[rng.integers(len(_ROOM_KINDS))]
        for maker in at_walls:
            room.place(maker(rng), room.against_wall)
        for maker in standing_free[: 1 + int(size.prod() > 20)]:
            room.place(maker(rng), room.free)
        if rng.random() < 0.6:
            room.place(make.rug(rng), room.free, is_in_the_way=False)
    for _ in range(rng.poisson(min(size.prod(), _LARGEST_HOMELY) * rng.uniform(0.05, 0.3))):
        maker, draw = _FILLERS[rng.integers(len(_FILLERS))], room.free if rng.random() < 0.2 else room.against_wall
        room.place(maker(rng), draw)
    for maker in [make.window] * int(rng.integers(3)) + [make.picture] * rng.poisson(size.sum() / 4):
        room.place(maker(rng), room.against_wall)
    if rng.random() < 0.7:
        x, y = room.inside.mean(axis=0)
        room.pieces += [piece.moved(placement(x, y, room.height)) for piece in make.pendant(rng)]


def bounds_of(group: list[Piece]) -> np.ndarray:
    """(2, 3)."""
    corners = np.concatenate([transform(piece.pose, _corners(piece.bounds())) for piece in group])
    return np.array([corners.min(axis=0), corners.max(axis=0)])


def _lanes(hub: np.ndarray, doorways: list[Opening]) -> list[np.ndarray]:
    """Boxes (2, 3) that cover each doorway and an L-shaped way from it to the hub."""
    lanes = []
    for doorway in doorways:
        bend = np.where(np.arange(2) == doorway.axis, hub, doorway.centre)
        jambs = [np.roll([doorway.position, end], doorway.axis) for end in (doorway.start, doorway.end)]
        for (a, b), margin in (((doorway.centre, bend), _LANE), ((bend, hub), _LANE), (jambs, 0.2)):
            lanes.append(np.array([[*np.minimum(a, b) - margin, 0], [*np.maximum(a, b) + margin, 3]]))
    return lanes


def _corners(bounds: np.ndarray) -> np.ndarray:
    return np.array(list(product(*bounds.T)))
