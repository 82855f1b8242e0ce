"""Buildings as varied as real ones: one tiny room to a floor of 50 m, halls and storeys, whole or as scanned."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from pipeline.models.geometry.poses import transform
from pipeline.models.simulator import materials
from pipeline.models.simulator.interiors import fittings, wear
from pipeline.models.simulator.interiors.assembly import assemble
from pipeline.models.simulator.interiors.furnishing import Room, bounds_of, furnish
from pipeline.models.simulator.interiors.furniture import Part, Piece, placement
from pipeline.models.simulator.interiors.layouts import Layout, Plan, varied_layout
from pipeline.models.simulator.interiors.shapes import box
from pipeline.models.simulator.interiors.shells import lining, room_shell, walls_of
from pipeline.models.simulator.scenes import Scene

KINDS = {
    "room": (0.30, Plan(length=(2.3, 9), width=(2.3, 7), room_area=(200, 200), height=(2.3, 3.6))),
    "suite": (0.14, Plan(length=(6, 12), width=(3, 9), room_area=(12, 50), height=(2.3, 3.6))),
    "home": (0.24, Plan(length=(8, 22), width=(6, 13), room_area=(14, 70), height=(2.4, 3.4))),
    "floor": (0.16, Plan(length=(18, 50), width=(10, 25), room_area=(25, 160), height=(2.5, 3.8))),
    "hall": (0.16, Plan(length=(10, 35), width=(7, 22), room_area=(250, 1200), height=(3.5, 11))),
}
"""Each one's share of all buildings, and the ranges of its layout."""

_SLAB, _STAIR_WIDTH = 0.25, 0.95
_FINEST_AREA = 150.0
"""m² of floor. A larger building has larger triangles."""


class Stairwell(NamedTuple):
    room: int
    flight: Piece

    @property
    def bounds(self) -> np.ndarray:
        return bounds_of([self.flight])


def random_building(rng: Generator, edge: float, kind: str | None = None) -> Scene:
    """Of one of the `KINDS`. Its lowest floor is at z = 0, and its `floor` is that of any storey."""
    kind = kind or rng.choice(list(KINDS), p=[share for share, _ in KINDS.values()])
    layout = varied_layout(rng, KINDS[kind][1])
    rise = layout.height + _SLAB
    may_have_storeys = kind != "floor" and rise < 4.2 and np.ptp(layout.rooms, axis=(0, 1)).min() > 5.5
    well = _stairwell(rng, layout, rise) if may_have_storeys and rng.random() < 0.35 else None
    storeys = int(rng.choice([2, 3], p=[0.8, 0.2])) if well else 1
    shell, pieces = [], []
    for storey in range(storeys):
        own_shell, own_pieces = _storey(rng, layout, well if storey else None, well if storey < storeys - 1 else None)
        lift = placement(z=storey * rise)
        shell += [(transform(lift, quads), material) for quads, material in own_shell]
        pieces += [piece.moved(lift) for piece in own_pieces]
    area = storeys * np.ptp(layout.rooms, axis=1).prod(axis=1).sum()
    scene, top_floor = assemble(shell, pieces, edge * max(1, area / _FINEST_AREA) ** 0.4), (storeys - 1) * rise
    scene = wear.open_up(rng, wear.bend(rng, scene, top_floor), top_floor)
    if rng.random() < 0.4:
        is_unfinished = storeys == 1 and rng.random() < 0.4
        scene = wear.scan(rng, wear.leave_unfinished(rng, scene) if is_unfinished else scene)
    return replace(wear.with_fitted_boxes(scene), floor=rng.integers(storeys) * rise)


def _storey(
    rng: Generator, layout: Layout, from_below: Stairwell | None, upwards: Stairwell | None
) -> tuple[list[Part], list[Piece]]:
    trim, clutter, is_bare = materials.lacquer(rng), rng.choice([0, 0.3, 1]) * rng.random(), rng.random() < 0.1
    shell, pieces = [(lining(opening, layout.wall), trim) for opening in layout.openings], []
    for number in range(len(layout.rooms)):
        wells = [well.bounds if well and well.room == number else None for well in (from_below, upwards)]
        gaps = [None if bounds is None else bounds[:, :2] for bounds in wells]
        shell += room_shell(rng, layout, number, trim, *gaps)
        room = Room(rng, layout, number)
        room.taken += [bounds for bounds in wells if bounds is not None]
        if upwards and (gap := gaps[1]) is not None:
            shell.append((box([*gap[0], layout.height], [*gap[1], layout.height + _SLAB])[:4, ::-1], trim))
            pieces.append(upwards.flight)
        fittings.add_structure(room)
        if room.size.min() > 4.5 and rng.random() < min(room.size.prod() / 120, 0.85) and not is_bare:
            fittings.fill_with_rows(room)
        if not is_bare:
            furnish(room)
        fittings.add_clutter(room, clutter)
        pieces += room.pieces
    return shell, pieces


def _stairwell(rng: Generator, layout: Layout, rise: float) -> Stairwell | None:
    """Along a wall, clear of the doorways, if any room has the space."""
    length = rise * rng.uniform(1, 1.3)
    flight = fittings.stairs(rng, length, _STAIR_WIDTH, rise)
    for number in rng.permutation(len(layout.rooms)).tolist():
        inside = layout.inside(number)
        doors = np.array([x.centre for x in layout.openings_of(number) if not x.sill]).reshape(-1, 2)
        for frame, wall in walls_of(inside):
            if wall > length + 1 and np.ptp(inside, axis=0).min() > 2.4:
                well = Stairwell(number, flight.moved(frame @ placement(rng.uniform(0.5, wall - length - 0.5), 0.02)))
                low, high = well.bounds[:, :2]
                if not ((doors > low - 1) & (doors < high + 1)).all(axis=1).any():
                    return well
    return None
