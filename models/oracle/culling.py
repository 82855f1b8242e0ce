"""For `sweep`: shedding the patches, and the points, that cannot be nearest to anything in a box."""

import numpy as np

from pipeline.models.compute.jit import inlined
from pipeline.models.compute.simd import (
    LANES,
    bit_count,
    bits,
    flagged,
    item,
    lane_max,
    lane_min,
    lanes_of,
    lowest_bit,
    select,
    splat,
    store,
)
from pipeline.models.mesh.lanes import geometry, lane_triple, point_at, triple
from pipeline.models.mesh.primitives import HALF, INFINITY, ZERO

ANCHOR_SAMPLES = 64
"""Any point is a valid anchor, so a long list is only sampled for a good one."""
SPARE = 3 * LANES
"""Flags are read so many at a time."""

_MIDDLE_PIXEL = 5


@inlined
def _nearer(centre: tuple, best: tuple, point: tuple) -> tuple:
    """`best` is each lane's squared distance to its nearest point so far, and that point."""
    nearest, x, y, z = best
    distance2 = geometry.point_distance2(centre, point)
    is_nearer = distance2 < nearest
    x, y, z = select(is_nearer, point[0], x), select(is_nearer, point[1], y), select(is_nearer, point[2], z)
    return min(distance2, nearest), x, y, z


@inlined
def _anchors(centre: tuple, points: np.ndarray, lists: np.ndarray, start: int, count: int) -> tuple:
    """For each child, a listed point near to its centre: one of each patch is tried, and all of a winning patch."""
    best, winners = (splat(INFINITY), splat(0), splat(0), splat(0)), splat(0)
    at, step = 0, count // ANCHOR_SAMPLES | 1
    while at < count:
        before = best[0]
        best = _nearer(centre, best, lane_triple(points, 3 * item(lists, start + at), _MIDDLE_PIXEL))
        winners, at = select(best[0] < before, at, winners), at + step
    winner = item(lists, start + min(int(lane_min(winners)), count - 1))
    for lane in range(LANES):
        best = _nearer(centre, best, lane_triple(points, 3 * winner, lane))
    return best[1:]


@inlined
def nearest_point(centre: tuple, points: np.ndarray, patches: np.ndarray) -> tuple:
    nearest, winners = splat(INFINITY), splat(0)
    for at in range(len(patches)):
        distance2 = geometry.point_distance2(centre, triple(points, 3 * item(patches, at)))
        nearest, winners = min(distance2, nearest), select(distance2 < nearest, at, winners)
    lane = lowest_bit(bits(nearest <= lane_min(nearest)))
    at = int(lane_max(select(lanes_of(1 << lane), winners, ZERO)))
    return lane_triple(points, 3 * item(patches, at), lane)


@inlined
def _box_of(boxes: np.ndarray, patch: int) -> tuple:
    return point_at(boxes, 2 * patch), point_at(boxes, 2 * patch + 1)


@inlined
def flag_children(children: tuple, patches: tuple, work: tuple, start: int, count: int, near_only: bool) -> int:
    """Flag each listed patch with the children that it may be nearest to. Returns the children that any may be."""
    (low, high, reach2), (points, boxes), (lists, flags, anchors) = children, patches, work
    reached = 0
    if near_only:
        for at in range(start, start + count):
            kept = bits(geometry.boxes_distance2(low, high, _box_of(boxes, item(lists, at))) < reach2)
            flags[np.uint64(at)], reached = kept, reached | kept
        return reached
    anchor = _anchors(geometry.times(geometry.plus(low, high), HALF), points, lists, start, count)
    for axis in range(3):
        store(anchors, axis * LANES, anchor[axis])
    to_beat = geometry.squares_to_beat(low, anchor), geometry.squares_to_beat(high, anchor)
    for at in range(start, start + count):
        kept = bits(geometry.may_hold_nearest(low, high, reach2, to_beat, _box_of(boxes, item(lists, at))))
        flags[np.uint64(at)], reached = kept, reached | kept
    return reached


@inlined
def hand_down(lists: np.ndarray, flags: np.ndarray, start: int, count: int, lane: int, target: int) -> int:
    """Copy one child's patches to the list at `target`, and return their number."""
    kept = 0
    for first in range(start, start + count, SPARE):
        chosen = 0
        for part in range(0, SPARE, LANES):
            chosen |= bits(flagged(flags, first + part, 1 << lane)) << part
        chosen &= (1 << min(start + count - first, SPARE)) - 1
        while chosen:
            lists[np.uint64(target + kept)] = item(lists, first + lowest_bit(chosen))
            kept, chosen = kept + 1, chosen & (chosen - 1)
    return kept


@inlined
def sift(box: tuple, points: np.ndarray, patches: np.ndarray, few: np.ndarray) -> int:
    """Write to `few` the points that may be nearest to anything in the box. Returns their number; -1 for too many."""
    low, high, reach2 = box
    anchor, count = nearest_point(geometry.times(geometry.plus(low, high), HALF), points, patches), 0
    for patch in patches:
        chosen = bits(geometry.may_be_nearest(low, high, reach2, anchor, triple(points, 3 * patch)))
        if count + bit_count(chosen) > len(few):
            return -1
        while chosen:
            few[count, 0], few[count, 1], few[count, 2] = lane_triple(points, 3 * patch, lowest_bit(chosen))
            count, chosen = count + 1, chosen & (chosen - 1)
    return count
