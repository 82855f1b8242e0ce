"""A room's inner surfaces: its floor, ceiling and walls, with their openings."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from pipeline.models.geometry.poses import transform
from pipeline.models.simulator import materials
from pipeline.models.simulator.interiors.furniture import Part, placement
from pipeline.models.simulator.interiors.layouts import Layout, Opening
from pipeline.models.simulator.interiors.shapes import box, panel


def walls_of(inside: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
    """Each wall's frame (x along it, y into the room) and length."""
    (x0, y0), (x1, y1) = inside
    for turns, corner in enumerate([(x0, y0), (x1, y0), (x1, y1), (x0, y1)]):
        yield placement(*corner, 0, turns * np.pi / 2), (x1 - x0, y1 - y0)[turns % 2]


def room_shell(
    rng: Generator,
    layout: Layout,
    number: int,
    trim: materials.Material,
    floor_gap: np.ndarray | None = None,
    ceiling_gap: np.ndarray | None = None,
) -> list[Part]:
    """The gaps (2, 2) are left for stairs."""
    inside, paint = layout.inside(number), materials.paint(rng)
    ceiling = _slab(inside, layout.height, ceiling_gap)[:, [0, 3, 2, 1]]
    parts = [(_slab(inside, 0, floor_gap), materials.flooring(rng)), (ceiling, materials.blank((0.95, 0.95, 0.93)))]
    for frame, length in walls_of(inside):
        gaps = []
        for opening in layout.openings_of(number):
            along, off = (opening.centre - frame[:2, 3]) @ frame[:2, :2]
            if abs(off) < layout.wall:
                half = (opening.end - opening.start) / 2
                gaps.append((along - half, along + half, opening.sill, opening.height))
        wall, trims = _wall(length, layout.height, sorted(gaps))
        covering = materials.tiles(rng) if rng.random() < 0.06 else paint
        parts += [(transform(frame, wall), covering), (transform(frame, trims), trim)]
    return parts


def lining(opening: Opening, wall: float) -> np.ndarray:
    """The jambs, lintel and threshold, facing into the opening."""
    half = (opening.end - opening.start) / 2
    quads = box([-wall / 2, -half, 1 + opening.sill], [wall / 2, half, 1 + opening.height])[2:, ::-1]
    x, y = opening.centre
    return transform(placement(x, y, -1, opening.axis * np.pi / 2), quads)


def _slab(inside: np.ndarray, height: float, gap: np.ndarray | None) -> np.ndarray:
    """Quads that face up."""
    (x0, y0), (x1, y1) = inside
    strips = [(x0, y0, x1, y1)]
    if gap is not None:
        (a, b), (c, d) = gap
        strips = [(x0, y0, a, y1), (c, y0, x1, y1), (a, y0, c, b), (a, d, c, y1)]
    return np.concatenate([panel([a, b, height], [c - a, 0, 0], [0, d - b, 0]) for a, b, c, d in strips])


def _wall(length: float, top: float, gaps: list[tuple[float, float, float, float]]) -> tuple[np.ndarray, np.ndarray]:
    """Its quads, and those of its skirting and casings. A gap is a start, an end, a sill and a height."""
    wall, trims, reached = [], [], 0.0
    for start, end, sill, height in [*gaps, (length, length, 0, top)]:
        wall.append(panel([reached, 0, 0], [0, 0, top], [start - reached, 0, 0]))
        trims.append(box([reached, 0, 0], [start, 0.015, 0.09])[3:])
        if end > start:
            wall.append(panel([start, 0, height], [0, 0, top - height], [end - start, 0, 0]))
            casing = [(start - 0.07, start, sill), (end, end + 0.07, sill), (start, end, height)]
            trims += [np.delete(box([a, 0, z], [b, 0.02, height + 0.07]), 2, axis=0) for a, b, z in casing]
        if sill:
            wall.append(panel([start, 0, 0], [0, 0, sill], [end - start, 0, 0]))
        reached = end
    return np.concatenate(wall), np.concatenate(trims)
