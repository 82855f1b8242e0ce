"""What each ray of a view meets in the map, until it ends on covered surface or is lost in the unknown.

Lengths are in voxels. Covered surface stops every ray, so one that passes near points has found a gap among them.
"""

import math
from typing import Any

import numpy as np

from pipeline.models.compute.jit import compiled, compiled_with, inlined
from pipeline.models.compute.simd import bit_count, item
from pipeline.models.heads.scout.lens import SIDE, Lens
from pipeline.models.mapping.classical import levels_of
from pipeline.models.mapping.samples import Known
from pipeline.models.mapping.voxels import CLOSENESS, LIT, NEAR_POINTS, RANGE, VOXEL, cell_bit, is_inside

CHANNELS = (
    *("hit", "hit distance", "hit seen from", "hit covered", "near points before the hit"),
    *("unknown", "unknown distance", "unknown length", "unknown past a gap", "known again", "room for the unknown"),
    *("gap", "gap distance", "wall", "wall distance", "void length", "slope", "floor or ceiling distance"),
    *("hit thinly seen", "near points thinly seen"),
)
TARGET_CHANNELS = ("target", "target distance", "hit in target", "target left open")

_F: Any = np.float32
_START, _REACH, _MOST_UNKNOWN, _FURTHEST_PLANE = _F(0.6), _F(RANGE / VOXEL - 5), _F(16), _F(50)
_STEP, _FINE_STEP, _RIM = _F(0.8), _F(0.25), _F(0.01)
_WALL_VOXELS = 7
"""So many with points above one another are more than a floor and a ceiling: a wall, which may go on unseen."""
_LEVELS_WITHIN = 30


def ray_images(known: Known, reference: np.ndarray, views: np.ndarray, lens: Lens, target: tuple | None) -> np.ndarray:
    """(N, SIDE, SIDE, channels) uint8 for the `views` (N, 4, 4): the mean over each part's rays, from 0 to 1 as 255.

    The floor and the ceiling are those near the `reference` (4, 4). `target` is a box's pose (4, 4) and size (3,).
    """
    eye = known.poses(reference[None])[0, :, 3]
    nearby = tuple(slice(max(int(x) - _LEVELS_WITHIN, 0), max(int(x) + _LEVELS_WITHIN, 0)) for x in eye[:2])
    floor, ceiling = levels_of(_cells_by_layer(np.ascontiguousarray(known.covered[nearby])), eye[2])
    box = np.empty((0, 5), np.float32)
    if target:
        pose = known.poses(target[0][None])[0]
        box = np.column_stack([pose[:, :3].T, -pose[:, 3] @ pose[:, :3], target[1] / (2 * VOXEL)]).astype(np.float32)
    images = np.empty((len(views), SIDE**2, len(CHANNELS) + len(TARGET_CHANNELS) * bool(target)), np.uint8)
    grids = known.sight, known.covered, known.votes, np.full(math.prod(known.sight.shape[:2]), -1, np.int8)
    _cast(grids, known.poses(views).astype(np.float32), lens.rays, (_F(floor), _F(ceiling)), box, images)
    return images.reshape(len(views), SIDE, SIDE, -1)


@compiled
def _cells_by_layer(covered: np.ndarray) -> np.ndarray:
    counts = np.zeros(covered.shape[2], np.int64)
    for column in covered.reshape(covered.shape[0] * covered.shape[1], covered.shape[2]):
        for layer in range(len(column)):
            counts[layer] += bit_count(column[layer])
    return counts


@inlined
def _is_wall(sight: np.ndarray, walls: np.ndarray, column: int) -> bool:
    """`walls` keeps the answers, with -1 where none was asked for."""
    if walls[column] < 0:
        count = 0
        for layer in range(sight.shape[2]):
            count += item(sight, column * sight.shape[2] + layer) & NEAR_POINTS
        walls[column] = count >= _WALL_VOXELS * NEAR_POINTS
    return walls[column] > 0


@inlined
def _within(start: float, rate: float, size: int) -> float:
    """How far a ray from inside goes before it comes within rounding of the grid's end, along one axis."""
    return ((_F(size) - _RIM if rate > 0 else _RIM) - start) / rate if rate else _REACH


@inlined
def _thinness(cells: int, votes: int) -> float:
    """Near 1 if each covered cell owes that to one point."""
    return min(np.sqrt(_F(cells) / _F(votes + 1)), _F(1))


@inlined
def _share(length: float, whole: float) -> float:
    return min(max(length * _F(1 / whole), _F(0)), _F(1))


@inlined
def _far(distance: float) -> float:
    return np.sqrt(distance * _F(1 / _REACH))


@inlined
def _leaves_at(sight: np.ndarray, origin: tuple, ray: tuple) -> float:
    """Where a ray leaves the grid or its reach; 0 if it starts outside."""
    x, y, z = origin[0] + _START * ray[0], origin[1] + _START * ray[1], origin[2] + _START * ray[2]
    if not is_inside(sight, x, y, z) & is_inside(sight, x + _RIM, y + _RIM, z + _RIM):
        return _F(0)
    across = min(_within(origin[0], ray[0], sight.shape[0]), _within(origin[1], ray[1], sight.shape[1]))
    return min(min(across, _within(origin[2], ray[2], sight.shape[2])), _REACH)


@inlined
def _sight_at(sight: np.ndarray, origin: tuple, ray: tuple, along: float) -> int:
    x, y, z = origin[0] + along * ray[0], origin[1] + along * ray[1], origin[2] + along * ray[2]
    return item(sight, (np.int64(x) * sight.shape[1] + np.int64(y)) * sight.shape[2] + np.int64(z))


@inlined
def _follow(grids: tuple, origin: tuple, ray: tuple, plane: float, sums: np.ndarray) -> tuple[float, float]:
    """Add one ray to `sums`. Returns where it hit, or infinity; and how far it went in known free space."""
    (sight, covered, votes, walls), none = grids, _F(0)
    along, first_unknown, first_near, last_near, first_wall = _START, none, none, _F(-9), none
    unknown, void, known_again, is_past_a_gap, hit, thinnest = none, none, none, False, _F(np.inf), none
    end = _leaves_at(sight, origin, ray)
    while along < end and _sight_at(sight, origin, ray, along) & (LIT | NEAR_POINTS) == LIT:
        along += _STEP
    while along < end and unknown < _MOST_UNKNOWN:
        x, y, z = origin[0] + along * ray[0], origin[1] + along * ray[1], origin[2] + along * ray[2]
        column = np.int64(x) * sight.shape[1] + np.int64(y)
        at = column * sight.shape[2] + np.int64(z)
        seen, step = item(sight, at), _STEP
        if seen & NEAR_POINTS:
            cells = bit_count(item(covered, at))
            if item(covered, at) & cell_bit(x, y, z):
                hit = along
                sums[2] += _share(CLOSENESS - (seen & CLOSENESS), CLOSENESS)
                sums[3] += _share(cells, 48)
                sums[18] += _thinness(cells, item(votes, at))
                break
            first_near, last_near, step = first_near or along, along, _FINE_STEP
            thinnest = max(thinnest, _F(cells) / _F(item(votes, at) + 1))
        if not seen & CLOSENESS:
            if not first_unknown:
                first_unknown, is_past_a_gap = along, along - last_near < 1.5
            if not first_wall and _is_wall(sight, walls, column):
                first_wall = along
            unknown += step
        else:
            known_again += step if first_unknown else none
            void += none if seen & LIT else step
        along += step
    if end <= along < _REACH:  # All is unknown outside the grid.
        if not first_unknown:
            first_unknown, is_past_a_gap = along, along - last_near < 1.5
        unknown = _MOST_UNKNOWN
    sums[19] += min(np.sqrt(thinnest), _F(1))
    if hit < np.inf:
        sums[0], sums[1], sums[4] = sums[0] + 1, sums[1] + _far(hit), sums[4] + _share(hit - (first_near or hit), 5)
    elif first_near:
        sums[11], sums[12] = sums[11] + 1, sums[12] + _far(first_near)
    if first_unknown:
        sums[5], sums[6], sums[7] = (
            sums[5] + 1,
            sums[6] + _far(first_unknown),
            sums[7] + np.sqrt(_share(unknown, _MOST_UNKNOWN)),
        )
        sums[8], sums[9] = sums[8] + is_past_a_gap, sums[9] + _share(known_again, 5)
        sums[10] += _share(plane - first_unknown + 2, 20)
    if first_wall:
        sums[13], sums[14] = sums[13] + 1, sums[14] + _far(first_wall)
    sums[15] += _share(void, 10)
    return hit, min(first_unknown or hit, first_near or hit)


@inlined
def _meet_target(box: np.ndarray, origin: tuple, ray: tuple, hit: float, doubt: float, sums: np.ndarray) -> None:
    """Each row of `box` is an axis, its offset and the half side."""
    enter, leave = _F(0), _F(np.inf)
    for a, b, c, offset, half in box:
        start, rate = a * origin[0] + b * origin[1] + c * origin[2] + offset, a * ray[0] + b * ray[1] + c * ray[2]
        middle, spread = -start / (rate or _F(1e-9)), half / max(abs(rate), _F(1e-9))
        enter, leave = max(enter, middle - spread), min(leave, middle + spread)
    if enter < leave and enter < hit + 1:
        sums[0], sums[1] = sums[0] + 1, sums[1] + min(_far(enter), _F(1))
        sums[2] += hit < leave + _FINE_STEP
        sums[3] += np.sqrt(_share(min(leave, hit) - max(enter, doubt), 8))


@compiled_with(fastmath={"contract"})
def _cast(grids: tuple, poses: np.ndarray, rays: np.ndarray, levels: tuple, box: np.ndarray, out: np.ndarray) -> None:
    sums, own = np.empty(out.shape[2], np.float32), len(CHANNELS)
    of_target = sums[own:]
    for view in range(len(poses)):
        pose = poses[view]
        origin = pose[0, 3], pose[1, 3], pose[2, 3]
        for part in range(len(rays)):
            sums[:] = 0
            for number in range(rays.shape[1]):
                a, b, c = rays[part, number, 0], rays[part, number, 1], rays[part, number, 2]
                x, y = (
                    pose[0, 0] * a + pose[0, 1] * b + pose[0, 2] * c,
                    pose[1, 0] * a + pose[1, 1] * b + pose[1, 2] * c,
                )
                z = pose[2, 0] * a + pose[2, 1] * b + pose[2, 2] * c
                plane = min(max((levels[int(z > 0)] - origin[2]) / (z or _F(1e-9)), _F(0)), _FURTHEST_PLANE)
                hit, doubt = _follow(grids, origin, (x, y, z), plane, sums)
                sums[16], sums[17] = sums[16] + (z + 1) / 2, sums[17] + np.sqrt(_share(plane, _FURTHEST_PLANE))
                if len(box):
                    _meet_target(box, origin, (x, y, z), hit, doubt, of_target)
            for channel in range(len(sums)):
                out[view, part, channel] = min(sums[channel] * _F(255 / rays.shape[1]), _F(255))
