"""Finding all the ground indoors in a mesh of a building, and sharing walks among its storeys and regions."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.ndimage import binary_dilation, distance_transform_edt, label, maximum_filter
from scipy.spatial import ConvexHull

from pipeline.models.errors import InputError
from pipeline.models.geometry.poses import UP, direction
from pipeline.models.mesh.index import MeshIndex
from pipeline.models.simulator.ground import CELL, UNEVENNESS, FloorPlan, Ground, grid_over, reach, survey
from pipeline.models.simulator.scenes import MESH_HINT

_MAX_SIDE = 120.0
_PROBE_SPACING, _HEADROOM, _LEAST_LEVEL = 0.25, 1.9, 1.0
_SIGHT_LINES, _ROOF_SHELTER, _INDOORS, _MOSTLY_INDOORS = 16, 0.3, 0.8, 0.55
_MOST_DROP = 0.3
_WIDE_MARGIN, _BEYOND_WALLS = 0.6, 4.0
_LEAST_SIDE_REGION = 4.0
"""m². Beside a larger region, a smaller one than this is a cupboard, a shaft or a gap behind furniture."""

_ROUND = 256
"""After so many walks the order of the regions repeats."""


class Level(NamedTuple):
    """A `height` at which there is an `area` of surface with headroom, and the `box` (2, 2) around that."""

    height: float
    area: float
    box: np.ndarray


def survey_building(index: MeshIndex) -> tuple[list[Ground], bool]:
    """The regions to walk, the largest first, and whether they are indoors. If none is, there is one in the open."""
    width, depth, height = np.ptp(index.bounds, axis=0)
    if not 1 < height < 200 or depth < 4.5 < height:
        sides = f"{width:.3g} x {depth:.3g} x {height:.3g}"
        raise InputError(f"the mesh measures {sides} m, which is not like a building with z up; {MESH_HINT}")
    if not (levels := _levels(index)):
        raise InputError(f"the mesh has no level floor to walk on; {MESH_HINT}")
    grounds = [ground for level in levels for ground in _indoor_grounds(index, level)]
    if not grounds:
        large = (level for level in levels if level.area >= 0.3 * levels[0].area)
        lowest = min(large, key=lambda level: level.height)
        return [survey(index, lowest.height, lowest.box)], False
    if not all(map(_is_bare, grounds)):  # Then a bare box on top of a ceiling is the hollow above a room.
        grounds = [ground for ground in grounds if not (_is_bare(ground) and _is_a_ceilings_back(index, ground))]
    largest, *others = sorted(grounds, key=lambda ground: -ground.area)
    return [largest, *(ground for ground in others if ground.area >= _LEAST_SIDE_REGION)], True


def ground_of_walk(grounds: list[Ground], number: int) -> Ground:
    """Successive walks take each storey's largest region, then share all regions by area, favouring the small."""
    weights, walks = np.array([ground.area for ground in grounds]) ** (2 / 3), np.zeros(len(grounds))
    firsts = np.sort(np.unique([ground.floor for ground in grounds], return_index=True)[1])
    for turn in range(number % _ROUND + 1):
        chosen = firsts[turn] if turn < len(firsts) else np.argmax(weights / (2 * walks + 1))
        walks[chosen] += 1
    return grounds[chosen]


def _levels(index: MeshIndex) -> list[Level]:
    """The largest first. Table tops and roofs are among them."""
    spots, levels = _standing_spots(index), []
    while len(spots):
        heights = spots[:, 2]
        starts, ends = (np.searchsorted(heights, heights + side * UNEVENNESS / 2) for side in (-1, 1))
        best = np.argmax(ends - starts)
        height = float(np.median(heights[starts[best] : ends[best]]))
        on_it = np.abs(heights - height) <= UNEVENNESS
        if (area := on_it.sum() * _PROBE_SPACING**2) < _LEAST_LEVEL:
            break
        places = spots[on_it, :2]
        levels.append(Level(height, area, np.array([places.min(axis=0) - 0.5, places.max(axis=0) + 0.5])))
        spots = spots[~on_it]
    return levels


def _standing_spots(index: MeshIndex) -> np.ndarray:
    """(S, 3), from low to high: where plumb lines through the whole mesh meet surface that has headroom."""
    box = np.clip(index.bounds, index.origin - _MAX_SIDE / 2, index.origin + _MAX_SIDE / 2)[:, :2]
    plumbs = np.insert(grid_over(box, _PROBE_SPACING).reshape(-1, 2), 2, index.bounds[1, 2] + _HEADROOM + 1, axis=1)
    found = []
    while len(plumbs):
        fall = reach(index, plumbs, -UP)
        plumbs, fall = plumbs[np.isfinite(fall)], fall[np.isfinite(fall)]
        plumbs[:, 2] -= fall
        found.append(plumbs[fall > _HEADROOM])
        plumbs[:, 2] -= 0.01
    spots = np.concatenate(found)
    return spots[np.argsort(spots[:, 2], kind="stable")]


def _indoor_grounds(index: MeshIndex, level: Level) -> Iterator[Ground]:
    plan = FloorPlan(index, level.height, level.box)
    if not plan.free.any():
        return
    for region in plan.regions(_with_open_sides(_indoors(index, plan), plan.free)):
        rim = maximum_filter(region, 3) & ~region
        if plan.drops[rim].mean() < _MOST_DROP:  # A floor ends at walls, and the top of a table or rack in a drop.
            yield plan.ground(region)


def _indoors(index: MeshIndex, plan: FloorPlan) -> np.ndarray:
    """The free cells that have walls nearly all round, and those joined to them that have walls on most sides.

    Beside a building half of the horizon is open, and a quarter even in its corners. A roof counts as some wall.
    """
    blocks = np.argwhere(plan.free) // 3  # One cell looks round for the nine of its block.
    _, lookouts, block = np.unique(blocks @ [plan.free.shape[1], 1], return_index=True, return_inverse=True)
    eyes = plan.eyes(plan.free)[lookouts]
    around = direction(np.linspace(0, 2 * np.pi, _SIGHT_LINES, endpoint=False) + 0.1, 0.0)
    walls = np.mean([np.isfinite(reach(index, eyes, ray)) for ray in around], axis=0)
    shelter = np.zeros(plan.free.shape)
    shelter[plan.free] = (walls + _ROOF_SHELTER * np.isfinite(reach(index, eyes, UP)))[block]
    regions = label(shelter > _MOSTLY_INDOORS)[0]
    return np.isin(regions, regions[shelter >= _INDOORS])


def _with_open_sides(indoors: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Adds some of the floor beyond any opening far wider than a door, as where a scan ends before the walls do."""
    if np.array_equal(indoors, free):
        return indoors
    wide = distance_transform_edt(free) * CELL > _WIDE_MARGIN
    middle = binary_dilation(indoors & wide, iterations=round(_BEYOND_WALLS / CELL), mask=wide)
    return indoors | binary_dilation(middle, iterations=round(_WIDE_MARGIN / CELL), mask=free)


def _is_bare(ground: Ground) -> bool:
    """Without furniture, doorways or a stairwell, a region fills its convex hull."""
    return bool(ground.area > 0.98 * ConvexHull(ground.places, qhull_options="QJ").volume)


def _is_a_ceilings_back(index: MeshIndex, ground: Ground) -> bool:
    """Whether a room lies right below, with no slab between."""
    below = reach(index, np.insert(ground.places, 2, ground.floor - 0.02, axis=1), -UP)
    return bool(_HEADROOM < np.median(below) < np.inf)
