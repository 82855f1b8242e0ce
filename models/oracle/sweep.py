"""The CPU kernel for completeness and coverage: how much nearer a cloud brings the mesh's elements.

Most elements are metres from every point, the worst case for a nearest-neighbour query from each. So the cloud's
patches are carried down the elements' tree instead, in a list that sheds all that cannot be nearest to anything below.
Several clouds go down together, so that each leaf is fetched from memory once for all of them.
"""

import numpy as np

from pipeline.models.compute.jit import inlined, kernel
from pipeline.models.compute.simd import (
    LANES,
    bits,
    flagged,
    item,
    lane_max,
    lane_sum,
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
from pipeline.models.oracle.culling import flag_children, hand_down, nearest_point, sift

MOST_SIFTED = 40
"""Where no more points can be nearest to anything in a node of leaves, they are measured without their patches."""

_FEW_PATCHES = 4
"""Up to so many, measuring every point is quicker than choosing among them."""
_WORTH_SIFTING = 32
_EVERY_LANE = (1 << LANES) - 1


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
        anchor = nearest_point(geometry.times(geometry.plus(low, high), HALF), points, patches)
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


@inlined
def _child_box(boxes: np.ndarray, reaches2: np.ndarray, node: int, lane: int) -> tuple:
    row = node * BOX_ROWS
    return lane_triple(boxes, row, lane), lane_triple(boxes, row + 3, lane), item(reaches2, node * LANES + lane)


@inlined
def _tally(sums: tuple, weights: np.ndarray, distances2: np.ndarray, leaf: int, after: float, how: tuple) -> tuple:
    """Add a leaf's new distances to each lane's two sums."""
    (falls, newly), (near2, _, keep) = sums, how
    before, weight = load(distances2, leaf * LANES), load(weights, leaf * LANES)
    if keep:
        store(distances2, leaf * LANES, after)
    return falls + (before - after) * weight, newly + select((after < near2) & (before >= near2), weight, ZERO)


@inlined
def _by_patches(
    elements: tuple, state: tuple, points: np.ndarray, work: tuple, node: int, leaves: int, where: tuple, how: tuple
) -> tuple:
    """The sums over a node's `leaves` (bits), for one cloud's flagged list."""
    (boxes, children, shapes, weights), (distances2, reaches2) = elements, state
    (lists, flags, anchors), (here, below, count) = work, where
    sums = splat(0), splat(0)
    while leaves:
        lane = lowest_bit(leaves)
        leaf, leaves = ~item(children, node * LANES + lane), leaves & (leaves - 1)
        before = load(distances2, leaf * LANES)
        own = lists[below : below + hand_down(lists, flags, here, count, lane, below)]
        if len(own) <= _FEW_PATCHES and shapes.shape[1] != FRAME_ROWS:
            after = _measure_all(triple(shapes, leaf * 3), before, points, own)
        else:
            low, high, reach2 = _child_box(boxes, reaches2, node, lane)
            box = low, high, reach2, lane_triple(anchors, 0, lane)
            after = _measure_some(shapes, leaf, before, box, points, own, how[1])
        sums = _tally(sums, weights, distances2, leaf, after, how)
    return sums


@inlined
def _by_points(elements: tuple, distances2: np.ndarray, spans: tuple, node: int, few: np.ndarray, how: tuple) -> tuple:
    """The sums over a node that has only leaves of centres, for a `few` points (P, 3)."""
    (_, children, shapes, weights), (low, high, reach2) = elements, spans
    gaps2, sums = splat(INFINITY), (splat(0), splat(0))
    for at in range(len(few)):
        gaps2 = min(geometry.box_distance2(low, high, point_at(few, at)), gaps2)
    leaves = bits(gaps2 < reach2)
    while leaves:
        leaf, leaves = ~item(children, node * LANES + lowest_bit(leaves)), leaves & (leaves - 1)
        centres, after = triple(shapes, leaf * 3), load(distances2, leaf * LANES)
        for at in range(len(few)):
            after = min(geometry.point_distance2(centres, point_at(few, at)), after)
        sums = _tally(sums, weights, distances2, leaf, after, how)
    return sums


@kernel
def sweep(
    elements: tuple, state: tuple, patches: tuple, ends: np.ndarray, work: tuple, how: tuple, sums: np.ndarray
) -> None:
    """Add to `sums` (2, clouds) how far each lowers the weighted squared distances, and the weight it newly covers.

    Cloud n has the `patches` from `ends[n]` to `ends[n + 1]`. `state` is each element's squared distance so far, and
    each child's reach. `how` is the squared coverage distance; `near_only`, with which the reaches are that or 0 and
    only the second sum is right; and `keep`, which lowers the distances in place. In `work`, every level has a list and
    flags with `SPARE` entries to spare, each cloud's count, its node, and the children still to visit; last come
    (3, 16) anchors and (`MOST_SIFTED`, 3) points.
    """
    boxes, children, reaches2, near_only = elements[0], elements[1], state[1], how[1]
    lists, flags, counts, path, waiting, anchors, few = work
    stride, clouds, level, node, lane = len(lists) // len(counts), len(ends) - 1, 0, len(boxes) - 1, 0
    may_sift, own = not near_only and elements[2].shape[1] != FRAME_ROWS, (lists, flags, anchors)
    for patch in range(ends[clouds]):
        lists[patch] = patch
    for cloud in range(clouds):
        counts[0, cloud] = ends[cloud + 1] - ends[cloud]
    while level >= 0:
        here, below = level * stride, (level + 1) * stride
        if node >= 0:
            row, leaves = node * BOX_ROWS, bits(flagged(children, node * LANES, NO_CHILD))
            spans = triple(boxes, row), triple(boxes, row + 3), load(reaches2, node * LANES)
            path[level], waiting[level] = node, 0
            for cloud in range(clouds):
                start, count, sifted = here + ends[cloud], counts[level, cloud], -1
                if not count:
                    continue
                if may_sift and level and leaves == _EVERY_LANE and count <= _WORTH_SIFTING:
                    box = _child_box(boxes, reaches2, path[level - 1], lane)
                    sifted = sift(box, patches[0], lists[start : start + count], few)
                if sifted >= 0:
                    falls, newly = _by_points(elements, state[0], spans, node, few[:sifted], how)
                else:
                    reached = flag_children(spans, patches, own, start, count, near_only)
                    where = start, start + stride, count
                    falls, newly = _by_patches(elements, state, patches[0], own, node, reached & leaves, where, how)
                    waiting[level] |= reached & ~leaves
                sums[0, cloud] += lane_sum(falls)
                sums[1, cloud] += lane_sum(newly)
        if waiting[level]:
            lane = lowest_bit(waiting[level])
            waiting[level] &= waiting[level] - 1
            for cloud in range(clouds):
                start, count = ends[cloud], counts[level, cloud]
                counts[level + 1, cloud] = hand_down(lists, flags, here + start, count, lane, below + start)
            level, node = level + 1, item(children, path[level] * LANES + lane)
        else:
            level, node = level - 1, -1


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
