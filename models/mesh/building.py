"""Finding where in a mesh the building is: by its walls, and the floor that has a roof over it. z is up."""

from itertools import product
from typing import NamedTuple

import numpy as np

from pipeline.models.compute.rows import group_equal_rows
from pipeline.models.mesh.faces import Faces, SurfacePoints, components

_CELL = 1.0
"""Metres. Surface in neighbouring cells belongs together."""

_ROOM_HEIGHT, _HIGHEST_ROOF = 1.8, 20.0
_LEAST_WALLS = 10.0
"""m² of wall that face each of two ways, as those of a room of 2.5 x 2.4 m do. A tree or a backdrop has less."""

_ANNEX_SHARE = 0.25
_ISLAND_GAP, _ISLAND_GAP_SHARE, _LEAST_ISLAND = 3.5, 0.5, 1.0


class Building(NamedTuple):
    """Its `box` (2, 3), and which faces (F,) stand in it as its `walls`. It may be less than a room."""

    box: np.ndarray
    walls: np.ndarray
    is_a_room: bool

    @property
    def width(self) -> float:
        return float(np.ptp(self.box[:, :2], axis=0).max())


def find_building(mesh: Faces, solid: np.ndarray, slabs: np.ndarray) -> Building | None:
    """Among the `solid` faces. Where no walls make a room, it is all but the scraps. None if there is no surface.

    `slabs` are further faces that count only as floor under a roof, or as that roof.
    """
    upright, level = mesh.sample(solid & ~mesh.level), mesh.sample(solid & mesh.level)
    if len(upright.points):
        points = np.concatenate([upright.points, _roofed(np.concatenate([level.points, mesh.sample(slabs).points]))])
        groups = _groups(points)
        walls = _walls_by_group(mesh, upright, groups[: len(upright.points)])
        if walls.max() >= _LEAST_WALLS:
            chosen = np.flatnonzero(walls >= max(_LEAST_WALLS, _ANNEX_SHARE * walls.max()))
            is_main = _with_islands(points, groups, chosen, upright.area)
            return _building(mesh, points, upright.faces, is_main, is_a_room=True)
    points = np.concatenate([upright.points, level.points])
    if not len(points):
        return None
    groups = _groups(points)
    areas = np.bincount(groups, np.repeat([upright.area, level.area], [len(upright.points), len(level.points)]))
    is_main = areas[groups] >= _ANNEX_SHARE * areas.max()
    if areas[np.unique(groups[is_main])].sum() < (1 - _ANNEX_SHARE) * areas.sum():
        is_main[:] = True  # Loose pieces, of which none is the main thing.
    return _building(mesh, points, np.concatenate([upright.faces, level.faces]), is_main, is_a_room=False)


def _with_islands(points: np.ndarray, groups: np.ndarray, chosen: np.ndarray, area: float) -> np.ndarray:
    """(S,): the points of the chosen groups and of those near their box. A scan leaves parts of a room unconnected."""
    is_main, is_large = np.isin(groups, chosen), (area * np.bincount(groups) >= _LEAST_ISLAND)[groups]
    gap = max(_ISLAND_GAP, _ISLAND_GAP_SHARE * np.ptp(points[is_main], axis=0).max())
    while True:
        low, high = points[is_main].min(axis=0) - gap, points[is_main].max(axis=0) + gap
        near = is_large & ~is_main & ((points >= low) & (points <= high)).all(axis=1)
        if not near.any():
            return is_main
        is_main |= np.isin(groups, groups[near])


def _building(mesh: Faces, points: np.ndarray, faces: np.ndarray, chosen: np.ndarray, is_a_room: bool) -> Building:
    """`faces` are those of the first `points`, and count in the box with all their extent."""
    walls = np.zeros(len(mesh.faces), bool)
    walls[faces[chosen[: len(faces)]]] = True
    low, high = mesh.box(walls)
    blur = np.array([_CELL, _CELL, 0])  # Ground in the same column of cells as a roof's edge passes for roofed.
    low, high = np.minimum(low, points[chosen].min(axis=0) + blur), np.maximum(high, points[chosen].max(axis=0) - blur)
    return Building(np.array([low, high]), walls, is_a_room)


def _cells(points: np.ndarray) -> np.ndarray:
    return np.clip(np.floor(points / _CELL), -(2**30), 2**30).astype(np.int32)


def _roofed(level: np.ndarray) -> np.ndarray:
    """Those points on level surface that have more of it a room's height above or below."""
    column = group_equal_rows(_cells(level * [1, 1, 0]))[1]
    headroom = _heights(level, column)[column]
    return level[(headroom > _ROOM_HEIGHT) & (headroom < _HIGHEST_ROOF)]


def _groups(points: np.ndarray) -> np.ndarray:
    """(S,): one number for the points whose cells touch."""
    cells = _cells(points)
    firsts, cell_of_point = group_equal_rows(cells)
    # Two cells touch if they share a corner.
    corners = cells[firsts, None] + np.array(list(product((0, 1), repeat=3)), np.int32)
    corner_numbers = len(firsts) + group_equal_rows(corners.reshape(-1, 3))[1]
    owners = np.repeat(np.arange(len(firsts), dtype=np.int32), 8)
    return components(9 * len(firsts), owners, corner_numbers)[cell_of_point]


def _walls_by_group(mesh: Faces, upright: SurfacePoints, groups: np.ndarray) -> np.ndarray:
    """Each group's vertical area that faces the way which least of it does; 0 if it is lower than a room."""
    x, y, _ = mesh.normals[:, upright.faces] * mesh.vertical[upright.faces]
    xx, xy, yy = (upright.area * np.bincount(groups, values) for values in (x * x, x * y, y * y))
    least_eigenvalue = (xx + yy) / 2 - np.hypot((xx - yy) / 2, xy)
    return least_eigenvalue * (_heights(upright.points, groups) > _ROOM_HEIGHT)


def _heights(points: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """By group number, from its lowest point to its highest."""
    count = groups.max(initial=-1) + 1
    lowest, highest = np.full(count, np.inf), np.full(count, -np.inf)
    np.minimum.at(lowest, groups, points[:, 2])
    np.maximum.at(highest, groups, points[:, 2])
    return highest - lowest
