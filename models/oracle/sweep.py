"""The CPU kernel for completeness and coverage: how much nearer a cloud brings the mesh's elements.

Most elements are metres from every point, the worst case for a nearest-neighbour query from each. So the cloud's
patches are carried down the elements' tree instead, in a list that sheds all that cannot be nearest to anything below.
"""

import numpy as np

from pipeline.models.compute.jit import inlined, kernel
from pipeline.models.compute.simd import (
    LANES,
    bits,
    flagged,
    item,
    lane_max,
    lane_min,
    lane_sum,
    lanes_of,
    load,
    lowest_bit,
    select,
    splat,
    store,
)
from pipeline.models.mesh.lanes import frames_at, geometry, lane_triple, point_at, triple
from pipeline.models.mesh.primitives import HALF, INFINITY, ZERO
from pipeline.models.mesh.tree import BOX_ROWS, NO_CHILD
from pipeline.models.mesh.triangles import FRAME_ROWS

ANCHOR_SAMPLES = 64
"""Any point is a valid anchor, so a long list is only sampled for a good one."""
SPARE = 3 * LANES
"""Flags are read so many at a time."""

_MIDDLE_PIXEL = 5
_FEW_PATCHES = 4
"""Up to so many, measuring every point is quicker than choosing among them."""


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
def _nearest_point(centre: tuple, points: np.ndarray, patches: np.ndarray) -> tuple:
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
def _flag_children(children: tuple, patches: tuple, work: tuple, start: int, count: int, near_only: bool) -> int:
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
def _hand_down(lists: np.ndarray, flags: np.ndarray, start: int, count: int, lane: int, target: int) -> int:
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
def _measure_all(centres: tuple, nearest: float, points: np.ndarray, patches: np.ndarray) -> float:
    """Lower the squared distances of a leaf's centres by every point of these patches."""
    for patch in patches:
        least = splat(INFINITY)
        for lane in range(LANES):
            least = min(geometry.point_distance2(centres, lane_triple(points, 3 * patch, lane)), least)
        nearest = min(nearest, least)
    return nearest


@inlined
def _measure_some(
    shapes: np.ndarray, leaf: int, nearest: float, box: tuple, points: np.ndarray, patches: np.ndarray, near_only: bool
) -> float:
    """The same for centres or faces, by those points that may be nearest to anything in the leaf's `box`."""
    low, high, reach2, anchor = box
    if shapes.shape[1] == FRAME_ROWS:  # Faces cost so much to measure that the best anchor pays.
        anchor = _nearest_point(geometry.times(geometry.plus(low, high), HALF), points, patches)
    for first in range(0, len(patches), 4):  # One loop over four patches' bits is mispredicted less often than four.
        chosen = 0
        for part in range(min(len(patches) - first, 4)):
            seen = triple(points, 3 * item(patches, first + part))
            if near_only:
                chosen |= bits(geometry.box_distance2(low, high, seen) < reach2) << part * LANES
            else:
                chosen |= bits(geometry.may_be_nearest(low, high, reach2, anchor, seen)) << part * LANES
        while chosen:
            bit, chosen = lowest_bit(chosen), chosen & (chosen - 1)
            point = lane_triple(points, 3 * item(patches, first + (bit >> 4)), bit & 15)
            if shapes.shape[1] == FRAME_ROWS:
                nearest = min(geometry.triangle_distance2(frames_at(shapes, leaf * FRAME_ROWS), point), nearest)
            else:
                nearest = min(geometry.point_distance2(triple(shapes, leaf * 3), point), nearest)
        if near_only and not bits(nearest >= reach2):
            break
    return nearest


@kernel
def sweep(
    elements: tuple, state: tuple, patches: tuple, work: tuple, near2: np.float32, near_only: bool, keep: bool
) -> tuple[float, float]:
    """By the elements' weights: how far the cloud lowers their squared distances, and those it brings below `near2`.

    `state` is each element's squared distance so far, and each child's reach; `keep` lowers the first in place. With
    `near_only` the reaches are `near2` or 0, and only the second sum is right. In `work`, every level has a list and
    flags with `SPARE` entries to spare, a count, its node, and the children still to visit; last come (3, 16) anchors.
    """
    boxes, children, shapes, weights = elements
    distances2, reaches2 = state
    lists, flags, counts, path, waiting, anchors = work
    stride, fall, covered = len(lists) // len(counts), 0.0, 0.0
    level, node, counts[0] = 0, len(boxes) - 1, len(patches[0])
    for patch in range(counts[0]):
        lists[patch] = patch
    while level >= 0:
        here, below, count = level * stride, (level + 1) * stride, counts[level]
        if node >= 0:
            row, leaves = node * BOX_ROWS, bits(flagged(children, node * LANES, NO_CHILD))
            spans = triple(boxes, row), triple(boxes, row + 3), load(reaches2, node * LANES)
            reached = _flag_children(spans, patches, (lists, flags, anchors), here, count, near_only)
            path[level], waiting[level], reached = node, reached & ~leaves, reached & leaves
            falls, newly = splat(0), splat(0)
            while reached:
                lane = lowest_bit(reached)
                leaf, reached = ~item(children, node * LANES + lane), reached & (reached - 1)
                before, weight = load(distances2, leaf * LANES), load(weights, leaf * LANES)
                own = lists[below : below + _hand_down(lists, flags, here, count, lane, below)]
                if len(own) <= _FEW_PATCHES and shapes.shape[1] != FRAME_ROWS:
                    after = _measure_all(triple(shapes, leaf * 3), before, patches[0], own)
                else:
                    low, high = lane_triple(boxes, row, lane), lane_triple(boxes, row + 3, lane)
                    box = low, high, item(reaches2, node * LANES + lane), lane_triple(anchors, 0, lane)
                    after = _measure_some(shapes, leaf, before, box, patches[0], own, near_only)
                falls = falls + (before - after) * weight
                newly = newly + select((after < near2) & (before >= near2), weight, ZERO)
                if keep:
                    store(distances2, leaf * LANES, after)
            fall, covered = fall + lane_sum(falls), covered + lane_sum(newly)
        if waiting[level]:
            lane = lowest_bit(waiting[level])
            waiting[level] &= waiting[level] - 1
            counts[level + 1] = _hand_down(lists, flags, here, count, lane, below)
            level, node = level + 1, item(children, path[level] * LANES + lane)
        else:
            level, node = level - 1, -1
    return fall, covered


@kernel
def summarise(children: np.ndarray, weights: np.ndarray, state: tuple, near2: np.float32) -> float:
    """Set each child's reaches from the distances below it, and return the weighted sum of those.

    `state` is the squared distances, the greatest of them below each child, and `near2` where that is no less, else 0.
    """
    distances2, reaches2, near_reaches2 = state
    total = 0.0
    for node in range(len(children)):
        sums = splat(0)
        for lane in range(LANES):
            child = children[node, lane]
            if child >= 0:
                reach2 = lane_max(load(reaches2, child * LANES))
            elif child == NO_CHILD:
                reach2 = ZERO
            else:
                reach2 = lane_max(load(distances2, ~child * LANES))
                sums = sums + load(distances2, ~child * LANES) * load(weights, ~child * LANES)
            reaches2[node, lane], near_reaches2[node, lane] = reach2, near2 if reach2 >= near2 else ZERO
        total += lane_sum(sums)
    return total
