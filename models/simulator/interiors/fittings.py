"""What halls, offices and classrooms hold, and the clutter of any room."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from pipeline.models.geometry.poses import rigid, transform
from pipeline.models.simulator import materials
from pipeline.models.simulator.interiors import furniture as make
from pipeline.models.simulator.interiors.furnishing import Room, bounds_of
from pipeline.models.simulator.interiors.furniture import Piece, piece_of, placement
from pipeline.models.simulator.interiors.shapes import ball, box, lathe

_MOST_IN_ROWS = 60


def fill_with_rows(room: Room) -> None:
    """One kind of thing again and again, with aisles between."""
    rng = room.rng
    makers: list[Callable[[Generator], list[Piece]]] = [make.desk, make.dining, make.shelves, _cubicle, _pile]
    if room.height > 3.8:
        makers += [lambda rng: _rack(rng, rng.uniform(2.2, min(room.height - 0.8, 6)))] * 6
    maker, turns = makers[rng.integers(len(makers))], rng.integers(4)
    groups = [maker(rng) for _ in range(rng.integers(1, 4))]
    size = np.max([np.ptp(bounds_of(group), axis=0)[:2] for group in groups], axis=0)
    gaps = np.array([rng.choice([0.05, rng.uniform(0.3, 1.2)]), rng.uniform(0.9, 2.6)])
    pitch = np.roll(size + gaps, turns)
    margin = np.roll(size, turns) / 2 + rng.uniform(0.6, 1.6, 2)
    places = _grid(room.inside + np.array([margin, -margin]), pitch)
    for x, y in places[: rng.integers(_MOST_IN_ROWS // 3, _MOST_IN_ROWS)]:
        _put(room, groups[rng.integers(len(groups))], placement(x, y, 0, turns * np.pi / 2))


def add_structure(room: Room) -> None:
    """Pillars, and beams or ducts under the ceiling."""
    rng, height, paint = room.rng, room.height, materials.paint(room.rng)
    if room.size.min() > 6 and rng.random() < 0.5:
        half = rng.uniform(0.12, 0.35)
        square, round_ = box([-half, -half, 0], [half, half, height]), lathe([0, 0, 0], [(half, 0), (half, height)])
        pillar = piece_of("other", ([square if rng.random() < 0.6 else round_], paint))
        for x, y in _grid(room.inside + np.array([[2.5], [-2.5]]), rng.uniform(4, 8, 2)):
            _put(room, [pillar], placement(x, y))
    if height > 2.7 and rng.random() < 0.3:
        axis, drop = rng.integers(2), rng.uniform(0.1, min(0.2 * height, height - 2.4))
        first, last = room.inside[:, axis]
        for middle in np.arange(first + 0.6, last - 0.6, rng.uniform(1.2, 4)):
            low, high = room.inside.copy()
            low[axis], high[axis] = middle - 0.1, middle + 0.1
            room.pieces.append(piece_of("other", ([box([*low, height - drop], [*high, height - 0.01])], paint)))


def add_clutter(room: Room, density: float) -> None:
    """About `density` things a m², of any shape and turned any way: on the floor, on furniture and on walls."""
    rng = room.rng
    tops = [bounds for bounds in room.taken if 0.3 < bounds[1, 2] < 2.2 and bounds[0, 2] < 0.1]
    for _ in range(rng.poisson(density * min(room.size.prod(), 150))):
        where = rng.random()
        if where < 0.35 and tops:
            low, high = tops[rng.integers(len(tops))]
            x, y = rng.uniform(low[:2], high[:2])
            room.pieces.append(_oddment(rng, 0.35).moved(placement(x, y, high[2])))
        elif where < 0.55:
            room.place([_oddment(rng, 0.6).moved(placement(z=rng.uniform(0.8, 2)))], room.against_wall, tries=3)
        else:
            room.place([_oddment(rng, 1.1)], room.free if rng.random() < 0.5 else room.against_wall, tries=3)


def stairs(rng: Generator, length: float, width: float, rise: float) -> Piece:
    """A straight flight that climbs along x, from the origin; solid or open, and perhaps with a railing."""
    count, is_solid, has_railing = round(rise / 0.19), rng.random() < 0.5, rng.random() < 0.7
    going, shapes = length / count, []
    for step in range(count):
        x, z = step * going, (step + 1) * rise / count
        shapes.append(box([x, 0, 0 if is_solid else z - 0.05], [x + going, width, z]))
        if has_railing:
            shapes.append(box([x, width - 0.04, z], [x + 0.04, width, z + 0.9]))
            shapes.append(box([x, width - 0.06, z + 0.9], [x + going, width, z + 0.95]))
    return piece_of("other", (shapes, materials.wood(rng)))


def _grid(corners: np.ndarray, pitch: np.ndarray) -> np.ndarray:
    """(N, 2) places within the box (2, 2), row after row."""
    axes = (np.arange(low, high, step) for low, high, step in zip(*corners, pitch, strict=True))
    return np.stack(np.meshgrid(*axes), -1).reshape(-1, 2)


def _put(room: Room, group: list[Piece], middle: np.ndarray) -> None:
    room.place(group, lambda low, high: middle @ placement(*-(low + high)[:2] / 2), tries=1)


def _rack(rng: Generator, height: float) -> list[Piece]:
    half, depth = rng.uniform([0.9, 0.6], [2, 1.2])
    levels = np.arange(0.15, height, rng.uniform(0.6, 1.4))
    frame = [box([x, y, 0], [x + 0.07, y + 0.07, height]) for x in (-half, half - 0.07) for y in (0, depth - 0.07)]
    frame += [box([-half, 0, z], [half, depth, z + 0.06]) for z in levels]
    fullness = rng.uniform(0.2, 1)
    goods = [
        box(
            [x, 0.05, z + 0.06],
            [x + rng.uniform(0.3, 0.55), depth * rng.uniform(0.5, 0.95), z + rng.uniform(0.25, 0.58)],
        )
        for z in levels
        for x in np.arange(0.1 - half, half - 0.6, 0.6)
        if rng.random() < fullness
    ]
    shelves = piece_of("shelves", (frame, materials.lacquer(rng)))
    return [shelves, piece_of("container", (goods, materials.printed(rng)))] if goods else [shelves]


def _pile(rng: Generator) -> list[Piece]:
    side, heights = rng.uniform(0.4, 0.9), rng.uniform(0.3, rng.uniform(0.8, 2.2), rng.integers(1, 4, 2))
    boxes = [
        box([i * side, j * side, 0], [(i + 0.95) * side, (j + 0.95) * side, z]) for (i, j), z in np.ndenumerate(heights)
    ]
    return [piece_of("container", (boxes, materials.wood(rng)))]


def _cubicle(rng: Generator) -> list[Piece]:
    half, depth, height = rng.uniform([1, 1.2, 1.1], [1.3, 2.2, 1.9])
    screens = [box([-half, -0.07, 0], [half, -0.02, height]), box([-half, -0.02, 0], [0.05 - half, depth, height])]
    return [piece_of("other", (screens, materials.fabric(rng))), *make.desk(rng)]


def _oddment(rng: Generator, largest: float) -> Piece:
    """A few boxes, balls and rods in a heap that stands on z = 0."""
    shapes = []
    for _ in range(rng.integers(1, 5)):
        a, b, c = largest / 2 * rng.random(3) ** 1.5 + 0.015
        rod = lathe([0, 0, 0], [(0, -c), (a / 3, -c), (b / 3, c), (0, c)], sides=6)
        shape = (box([-a, -b, 1 - c], [a, b, 1 + c]) - [0, 0, 1], ball([0, 0, 0], a, c), rod)[rng.integers(3)]
        turn = Rotation.from_rotvec(rng.normal(0, [0.5, 0.5, 3]) * [*[rng.random() < 0.5] * 2, 1]).as_matrix()
        shapes.append(transform(rigid(turn, rng.normal(0, largest / 7, 3)), shape))
    lowest = min(shape[..., 2].min() for shape in shapes)
    return piece_of("other", ([shape - [0, 0, lowest] for shape in shapes], materials.fabric(rng)))
