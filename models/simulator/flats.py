"""A furnished flat: the rooms' inner surfaces, and furniture that leaves every doorway reachable."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from numpy.random import Generator

from pipeline.models.geometry.poses import transform
from pipeline.models.simulator import furniture as make
from pipeline.models.simulator import materials
from pipeline.models.simulator.furniture import Maker, Part, Piece, placement
from pipeline.models.simulator.layouts import Doorway, Layout, random_layout
from pipeline.models.simulator.scenes import Scene, SceneObject
from pipeline.models.simulator.shapes import box, panel, tessellate

# For each kind of room: what stands against its walls, and what stands free.
_ROOM_KINDS: list[tuple[list[Maker], list[Maker]]] = [
    ([make.lounge, make.television, make.shelves, make.sofa], [make.armchair, make.lounge]),
    ([make.bed, make.wardrobe, make.dresser, make.desk], [make.armchair]),
    ([make.counter, make.wardrobe, make.counter], [make.dining, make.island]),
    ([make.desk, make.shelves, make.shelves, make.armchair], [make.desk, make.shelves]),
    ([make.dresser, make.shelves, make.wardrobe], [make.dining, make.plant]),
]
_FILLERS: list[Maker] = [make.lamp, make.plant, make.crates, make.dresser, make.shelves, make.armchair]
_LANE = 0.45
"""Half the width of the way that is kept clear from each doorway to the room's hub."""


def random_flat(rng: Generator, edge: float) -> Scene:
    """A flat whose triangles have sides of about `edge` metres, or less on small parts."""
    layout = random_layout(rng)
    trim = materials.lacquer(rng)
    shell = [(_door_lining(doorway, layout.wall), trim) for doorway in layout.doorways]
    pieces: list[Piece] = []
    for number, outline in enumerate(layout.rooms):
        inside = outline + np.array([[1], [-1]]) * layout.wall / 2
        doorways = [doorway for doorway in layout.doorways if number in doorway.rooms]
        shell += _room_shell(rng, inside, doorways, layout, trim)
        pieces += _furnish(rng, inside, doorways, layout)

    owned = [(-1, part) for part in shell] + [
        (n, part) for n, piece in enumerate(pieces) for part in piece.placed_parts()
    ]
    quads = [part[0] for _, part in owned]
    vertices, faces, face_quad = tessellate(np.concatenate(quads), edge)
    face_part = np.repeat(np.arange(len(quads)), [len(some) for some in quads])[face_quad]
    objects = []
    for piece in pieces:
        low, high = piece.bounds()
        objects.append(SceneObject(piece.category, piece.pose @ placement(*(low + high) / 2), high - low))
    face_object = np.array([owner for owner, _ in owned])[face_part]
    return Scene(vertices, faces, [part[1] for _, part in owned], face_part, objects, face_object, floor=0.0)


def _walls(inside: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
    """Each wall's frame (x along it, y into the room) and length."""
    (x0, y0), (x1, y1) = inside
    for turns, corner in enumerate([(x0, y0), (x1, y0), (x1, y1), (x0, y1)]):
        yield placement(*corner, 0, turns * np.pi / 2), (x1 - x0, y1 - y0)[turns % 2]


def _room_shell(
    rng: Generator, inside: np.ndarray, doorways: list[Doorway], layout: Layout, trim: materials.Material
) -> list[Part]:
    (x, y), (width, depth) = inside[0], inside[1] - inside[0]
    paint = materials.paint(rng)
    parts = [
        (panel([x, y, 0], [width, 0, 0], [0, depth, 0]), materials.flooring(rng)),
        (panel([x, y, layout.height], [0, depth, 0], [width, 0, 0]), materials.blank((0.95, 0.95, 0.93))),
    ]
    for frame, length in _walls(inside):
        openings = []
        for doorway in doorways:
            along, off = (doorway.centre - frame[:2, 3]) @ frame[:2, :2]
            if abs(off) < layout.wall:
                half = (doorway.end - doorway.start) / 2
                openings.append((along - half, along + half, doorway.height))
        wall, trims, reached = [], [], 0.0
        for start, end, height in [*sorted(openings), (length, length, layout.height)]:
            wall.append(panel([reached, 0, 0], [0, 0, layout.height], [start - reached, 0, 0]))
            trims.append(box([reached, 0, 0], [start, 0.015, 0.09])[3:])
            if end > start:
                wall.append(panel([start, 0, height], [0, 0, layout.height - height], [end - start, 0, 0]))
                casing = [(start - 0.07, start, 0), (end, end + 0.07, 0), (start, end, height)]
                trims += [np.delete(box([a, 0, z], [b, 0.02, height + 0.07]), 2, axis=0) for a, b, z in casing]
            reached = end
        covering = materials.tiles(rng) if rng.random() < 0.06 else paint
        parts += [(transform(frame, np.concatenate(wall)), covering), (transform(frame, np.concatenate(trims)), trim)]
    return parts


def _door_lining(doorway: Doorway, wall: float) -> np.ndarray:
    """The jambs, lintel and threshold, facing into the opening."""
    half = (doorway.end - doorway.start) / 2
    lining = box([-wall / 2, -half, 1], [wall / 2, half, 1 + doorway.height])[2:, ::-1]
    x, y = doorway.centre
    return transform(placement(x, y, -1, doorway.axis * np.pi / 2), lining)


def _furnish(rng: Generator, inside: np.ndarray, doorways: list[Doorway], layout: Layout) -> list[Piece]:
    size, walls = inside[1] - inside[0], list(_walls(inside))
    taken = _lanes(inside[0] + size * rng.uniform(0.35, 0.65, 2), doorways)
    pieces: list[Piece] = []

    def against_wall(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        frame, length = walls[rng.integers(4)]
        return frame @ placement(rng.random() * (length - high[0] + low[0]) - low[0], 0.002 - low[1])

    def free(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        yaw = rng.integers(4) * np.pi / 2 + (rng.normal(0, 0.4) if rng.random() < 0.35 else 0)
        x, y = rng.uniform(*inside)
        return placement(x, y, 0, yaw) @ placement(*-(low + high)[:2] / 2)

    def place(maker: Maker, is_free: bool, obstacles: list[np.ndarray]) -> None:
        group = maker(rng)
        corners = np.concatenate([transform(piece.pose, _corners(piece.bounds())) for piece in group])
        bounds = np.array([corners.min(axis=0), corners.max(axis=0)])
        corners, others = _corners(bounds), np.array(obstacles).reshape(-1, 2, 3)
        for _ in range(25):
            pose = (free if is_free else against_wall)(*bounds)
            moved = transform(pose, corners)
            low, high = moved.min(axis=0), moved.max(axis=0)
            fits = (low[:2] >= inside[0]).all() and (high[:2] <= inside[1]).all()
            if fits and not ((low < others[:, 1] + 0.03) & (high > others[:, 0] - 0.03)).all(axis=1).any():
                obstacles.append(np.array([low, high]))
                pieces.extend(piece.moved(pose) for piece in group)
                return

    if size.min() > 2:
        at_walls, standing_free = _ROOM_KINDS[rng.integers(len(_ROOM_KINDS))]
        for maker in at_walls:
            place(maker, False, taken)
        for maker in standing_free[: 1 + int(size.prod() > 20)]:
            place(maker, True, taken)
        if rng.random() < 0.6:
            place(make.rug, True, [])
    for _ in range(rng.poisson(size.prod() * rng.uniform(0.05, 0.3))):
        place(_FILLERS[rng.integers(len(_FILLERS))], rng.random() < 0.2, taken)
    for maker in [make.window] * int(rng.integers(3)) + [make.picture] * rng.poisson(size.sum() / 4):
        place(maker, False, taken)
    if rng.random() < 0.7:
        x, y = inside.mean(axis=0)
        pieces += [piece.moved(placement(x, y, layout.height)) for piece in make.pendant(rng)]
    return pieces


def _lanes(hub: np.ndarray, doorways: list[Doorway]) -> list[np.ndarray]:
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
