"""Pieces of furniture with random proportions. Each stands on z = 0, centred on x = 0, with its back to y = 0."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
from numpy.random import Generator

from pipeline.models.geometry.poses import transform
from pipeline.models.simulator.interiors.shapes import ball, box, lathe
from pipeline.models.simulator.materials import Material, blank, fabric, foliage, lacquer, paint, printed, tiles, wood

Part = tuple[np.ndarray, Material]


@dataclass(frozen=True)
class Piece:
    """An object's quads in its own frame, and where that frame is."""

    category: str
    parts: list[Part]
    pose: np.ndarray

    def moved(self, pose: np.ndarray) -> "Piece":
        return Piece(self.category, self.parts, pose @ self.pose)

    def bounds(self) -> np.ndarray:
        """(2, 3), in its own frame."""
        corners = np.concatenate([quads for quads, _ in self.parts]).reshape(-1, 3)
        return np.array([corners.min(axis=0), corners.max(axis=0)])

    def placed_parts(self) -> list[Part]:
        return [(transform(self.pose, quads), material) for quads, material in self.parts]


Maker = Callable[[Generator], list[Piece]]
"""Makes a group of pieces that are placed together, such as a table and its chairs."""


def placement(x: float = 0, y: float = 0, z: float = 0, yaw: float = 0) -> np.ndarray:
    cos, sin = np.cos(yaw), np.sin(yaw)
    return np.array([[cos, -sin, 0, x], [sin, cos, 0, y], [0, 0, 1, z], [0, 0, 0, 1]])


def sofa(rng: Generator, widths: tuple[float, float] = (1.6, 2.6)) -> list[Piece]:
    half, depth, back, arm = rng.uniform(*widths) / 2, rng.uniform(0.8, 1), rng.uniform(0.75, 1), rng.uniform(0.1, 0.22)
    frame = [_block(half, 0, 0.2, 0, back), _block(half - arm, 0.2, depth, 0, 0.28)]
    frame += [box([side * half, 0.2, 0], [side * (half - arm), depth, 0.62]) for side in (-1, 1)]
    seams = np.linspace(arm - half, half - arm, max(round(half * 2.6), 1) + 1)
    cushions = [box([a + 0.01, 0.2, 0.28], [b - 0.01, depth + 0.03, 0.45]) for a, b in pairwise(seams)]
    seat = piece_of("sofa" if half > 0.7 else "chair", (frame, fabric(rng)), (cushions, fabric(rng)))
    return [seat, *(_pillow(rng, x, 0.35, 0.6) for x in seams[:-1] + 0.25 if rng.random() < 0.5)]


def armchair(rng: Generator) -> list[Piece]:
    return sofa(rng, (0.75, 1))


def lounge(rng: Generator) -> list[Piece]:
    """A sofa behind a low table."""
    low = _table(rng, rng.uniform(0.35, 0.6), rng.uniform(0.45, 0.65), rng.uniform(0.35, 0.48))
    return [*sofa(rng), *(piece.moved(placement(rng.uniform(-0.2, 0.2), 1.35)) for piece in low)]


def bed(rng: Generator) -> list[Piece]:
    half, length, top = rng.uniform(0.48, 0.95), rng.uniform(2, 2.2), rng.uniform(0.45, 0.65)
    frame = [_block(half, 0, 0.07, 0, rng.uniform(0.8, 1.35)), _block(half, 0.07, length, 0, 0.28)]
    pieces = [piece_of("bed", (frame, wood(rng)), ([_block(half - 0.03, 0.07, length - 0.03, 0.28, top)], fabric(rng)))]
    pieces += [_pillow(rng, x, 0.35, top + 0.1) for x in ([0] if half < 0.65 else [-half / 2, half / 2])]
    for side in (-1, 1):
        if rng.random() < 0.6:
            pieces += [p.moved(placement(side * (half + 0.3))) for p in _chest(rng, "dresser", 0.22, 0.4, 0.5, 1, 2)]
    return pieces


def dining(rng: Generator) -> list[Piece]:
    half, depth, material = rng.uniform(0.45, 1), rng.uniform(0.75, 1), wood(rng)
    places = np.linspace(-half, half, 2 * int(half / 0.31) + 1)[1::2]
    chairs = [
        _chair(material).moved(placement(x, y, 0, yaw + rng.normal(0, 0.15)))
        for x, (y, yaw) in product(places, ((-0.35, 0), (depth + 0.35, np.pi)))
        if rng.random() < 0.85
    ]
    return [*_table(rng, half, depth, 0.75), *chairs]


def desk(rng: Generator) -> list[Piece]:
    depth = rng.uniform(0.55, 0.8)
    chair = _chair(lacquer(rng)).moved(placement(rng.uniform(-0.2, 0.2), depth + 0.4, 0, np.pi + rng.normal(0, 0.3)))
    return [*_table(rng, rng.uniform(0.5, 0.9), depth, 0.74), chair, _screen(rng, 0.28).moved(placement(z=0.74))]


def television(rng: Generator) -> list[Piece]:
    half, height = rng.uniform(0.6, 1), rng.uniform(0.4, 0.6)
    return [*_chest(rng, "cabinet", half, 0.42, height, 3, 1), _screen(rng, 0.7 * half).moved(placement(z=height))]


def wardrobe(rng: Generator) -> list[Piece]:
    doors = int(rng.integers(1, 5))
    return _chest(
        rng, "cabinet", doors * rng.uniform(0.25, 0.33), rng.uniform(0.5, 0.68), rng.uniform(1.7, 2.3), doors, 1
    )


def dresser(rng: Generator) -> list[Piece]:
    half, depth, height = rng.uniform([0.35, 0.38, 0.7], [0.85, 0.52, 1.25])
    return _chest(rng, "dresser", half, depth, height, 1 + int(half > 0.6), int(height / 0.24))


def counter(rng: Generator) -> list[Piece]:
    """Kitchen units, with tiles and cupboards above them."""
    doors = int(rng.integers(3, 7))
    half = 0.3 * doors
    above = [piece.moved(placement(z=1.45)) for piece in _chest(rng, "cabinet", half, 0.34, 0.72, doors, 1)]
    return [
        *_chest(rng, "cabinet", half, 0.62, 0.9, doors, 2),
        *above,
        piece_of("other", ([_block(half, 0, 0.02, 0.9, 1.45)], tiles(rng))),
    ]


def island(rng: Generator) -> list[Piece]:
    return _chest(rng, "cabinet", rng.uniform(0.5, 1), rng.uniform(0.7, 1), 0.92, 3, 2)


def shelves(rng: Generator) -> list[Piece]:
    half, depth, height = rng.uniform([0.3, 0.28, 1.1], [0.9, 0.42, 2.2])
    levels = np.linspace(0.05, height - 0.03, round(height / 0.38) + 1)
    frame = [box([side * half, 0, 0], [side * (half - 0.03), depth, height]) for side in (-1, 1)]
    frame += [_block(half - 0.03, 0, depth, z, z + 0.03) for z in levels]
    frame += [_block(half - 0.03, 0, 0.015, 0, height)] * int(rng.random() < 0.6)
    books = [
        box(
            [side * (half - 0.03), 0.03, z + 0.03],
            [side * half * rng.uniform(0, 0.7), depth - 0.06, z + rng.uniform(0.18, 0.28)],
        )
        for z, side in product(levels[:-1], (-1, 1))
        if rng.random() < 0.7
    ]
    return [piece_of("shelves", (frame, wood(rng)), (books, printed(rng, (0.05, 0.4))))]


def lamp(rng: Generator) -> list[Piece]:
    radius, height = rng.uniform(0.15, 0.26), rng.uniform(1.3, 1.85)
    stand = lathe([0, radius, 0], [(0.14, 0), (0.14, 0.03), (0.018, 0.04), (0.018, height - 0.1)], sides=6)
    shade = lathe([0, radius, height], [(radius, -0.3), (radius * rng.uniform(0.5, 1), 0)])
    return [piece_of("lamp", ([stand], lacquer(rng)), ([shade], paint(rng)))]


def plant(rng: Generator) -> list[Piece]:
    height = rng.uniform(0.7, 1.7)
    pot = lathe([0, 0.35, 0], [(0.12, 0), (0.18, 0.32), (0.02, 0.3), (0.015, height - 0.1)], sides=8)
    centres = rng.uniform([-0.16, 0.19, 0.55], [0.16, 0.51, height], (rng.integers(3, 7), 3))
    leaves = [ball(centre, rng.uniform(0.1, 0.19), rng.uniform(0.08, 0.22)) for centre in centres]
    return [piece_of("plant", ([pot], lacquer(rng)), (leaves, foliage(rng)))]


def crates(rng: Generator) -> list[Piece]:
    sizes = -np.sort(-rng.uniform(0.25, 0.6, rng.integers(1, 4)))
    return [
        piece_of("container", ([_block(size / 2, 0, size, 0, 0.8 * size)], wood(rng))).moved(
            placement(z=z, yaw=rng.normal(0, 0.15))
        )
        for size, z in zip(sizes, 0.8 * (np.cumsum(sizes) - sizes), strict=True)
    ]


def rug(rng: Generator) -> list[Piece]:
    half, depth, thickness = rng.uniform([0.5, 0.8, 0.008], [1.3, 2, 0.02])
    return [
        piece_of(
            "floormat", ([_block(half, 0, depth, 0, thickness)], printed(rng) if rng.random() < 0.5 else fabric(rng))
        )
    ]


def picture(rng: Generator) -> list[Piece]:
    half, bottom, height = rng.uniform([0.2, 1.15, 0.35], [0.65, 1.45, 0.85])
    canvas = _block(half - 0.04, 0.03, 0.035, bottom + 0.04, bottom + height - 0.04)
    return [
        piece_of("picture", ([_block(half, 0, 0.03, bottom, bottom + height)], lacquer(rng)), ([canvas], printed(rng)))
    ]


def window(rng: Generator) -> list[Piece]:
    half, sill, top = rng.uniform([0.4, 0.6, 2], [1.1, 1.1, 2.3])
    frame = [_block(half + 0.06, 0, 0.14, sill - 0.04, sill), _block(half + 0.03, 0, 0.05, top, top + 0.06)]
    frame += [box([x - 0.03, 0, sill], [x + 0.03, 0.05, top]) for x in np.linspace(-half, half, round(half * 3) + 1)]
    return [piece_of("window", (frame, lacquer(rng)), ([_block(half, 0, 0.01, sill, top)], blank((0.85, 0.95, 1.0))))]


def pendant(rng: Generator) -> list[Piece]:
    """A lamp that hangs from z = 0."""
    drop, radius = rng.uniform(0.2, 0.38), rng.uniform(0.12, 0.3)
    return [piece_of("lamp", ([lathe([0, 0, 0], [(radius, -drop), (0.03, 0.14 - drop), (0.01, 0)])], lacquer(rng)))]


def piece_of(category: str, *parts: tuple[list[np.ndarray], Material]) -> Piece:
    return Piece(category, [(np.concatenate(shapes), material) for shapes, material in parts if shapes], np.eye(4))


def _block(half: float, back: float, front: float, bottom: float, top: float) -> np.ndarray:
    return box([-half, back, bottom], [half, front, top])


def _legs(half: float, depth: float, height: float) -> list[np.ndarray]:
    return [
        box([x, y, 0], [x + 0.045, y + 0.045, height])
        for x, y in product((0.02 - half, half - 0.065), (0.02, depth - 0.065))
    ]


def _chair(material: Material) -> Piece:
    shapes = [*_legs(0.22, 0.44, 0.42), _block(0.22, 0, 0.44, 0.42, 0.47), _block(0.22, 0, 0.04, 0.47, 0.92)]
    return piece_of("chair", (shapes, material))


def _table(rng: Generator, half: float, depth: float, height: float) -> list[Piece]:
    shapes = [*_legs(half, depth, height - 0.04), _block(half, 0, depth, height - 0.04, height)]
    return [piece_of("table", (shapes, wood(rng))), *_ornaments(rng, half, depth, height)]


def _chest(
    rng: Generator, category: str, half: float, depth: float, height: float, columns: int, rows: int
) -> list[Piece]:
    """A carcass with a grid of doors or drawers on its front."""
    cells = list(
        product(pairwise(np.linspace(-half, half, columns + 1)), pairwise(np.linspace(0.06, height, rows + 1)))
    )
    fronts = [
        box([a + 0.015, depth, c + 0.015], [b - 0.015, depth + 0.02, d - 0.015])[[0, 1, 3, 4]]
        for (a, b), (c, d) in cells
    ]
    body = piece_of(
        category, ([_block(half, 0, depth, 0, height)], lacquer(rng)), (fronts, (wood, lacquer)[rng.integers(2)](rng))
    )
    return [body, *(_ornaments(rng, half, depth, height) if height < 1.3 else [])]


def _ornaments(rng: Generator, half: float, depth: float, top: float) -> list[Piece]:
    vases = []
    for _ in range(rng.poisson(1.5 * half)):
        radius, height = rng.uniform(0.05, 0.11), rng.uniform(0.12, 0.4)
        centre = [rng.uniform(0.11 - half, half - 0.11), rng.uniform(0.11, depth - 0.11), top]
        profile = [(0.6 * radius, 0), (radius, 0.4 * height), (radius * rng.uniform(0.3, 1), height)]
        vases.append(piece_of("vase", ([lathe(centre, profile, sides=7)], fabric(rng))))
    return vases


def _pillow(rng: Generator, x: float, y: float, z: float) -> Piece:
    return piece_of("pillow", ([ball([x, y, z], 0.22, 0.14)], fabric(rng)))


def _screen(rng: Generator, half: float) -> Piece:
    shapes = [_block(0.08, 0.08, 0.22, 0, 0.1), _block(half, 0.13, 0.17, 0.1, 0.1 + 1.15 * half)]
    return piece_of("other", (shapes, blank((rng.uniform(0.05, 0.15),) * 3)))
