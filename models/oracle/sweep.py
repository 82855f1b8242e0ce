"""The CPU kernel for completeness: how much nearer several clouds bring the mesh's elements.

Most elements are metres from every point, the worst case for a nearest-neighbour query from each. So the points are
carried down the elements' tree instead, in a list that sheds all that cannot be the nearest to anything below.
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
    lanes_of,
    load,
    lowest_bit,
    pack,
    select,
    splat,
    store,
)
from pipeline.models.mesh.lanes import frames_at, geometry, point_at, triple
from pipeline.models.mesh.primitives import HALF, INFINITY, ZERO
from pipeline.models.mesh.tree import BOX_ROWS, NO_CHILD
from pipeline.models.mesh.triangles import FRAME_ROWS

ANCHOR_SAMPLES = 128
"""Any point is a valid anchor, so a long list is only sampled for a good one."""


@inlined
def _flag_children(
    boxes: np.ndarray,
    reaches2: np.ndarray,
    node: int,
    points: np.ndarray,
    lists: np.ndarray,
    flags: np.ndarray,
    start: int,
    count: int,
) -> int:
    """Flag each listed point with the children that it may be nearest to. Returns the children that any may be."""
    low, high = triple(boxes, node * BOX_ROWS), triple(boxes, node * BOX_ROWS + 3)
    centre, reach2 = geometry.times(geometry.plus(low, high), HALF), load(reaches2, node * LANES)
    nearest, x, y, z = splat(INFINITY), splat(0), splat(0), splat(0)
    at, step = start, count // ANCHOR_SAMPLES | 1
    while at < start + count:
        point = point_at(points, item(lists, at))
        distance2 = geometry.point_distance2(centre, point)
        nearer, nearest = distance2 < nearest, min(distance2, nearest)
        x, y, z = select(nearer, point[0], x), select(nearer, point[1], y), select(nearer, point[2], z)
        at += step
    reached = 0
    for at in range(start, start + count):
        kept = bits(geometry.may_be_nearest(low, high, reach2, (x, y, z), point_at(points, item(lists, at))))
        flags[np.uint64(at)] = kept
        reached |= kept
    return reached


@inlined
def _hand_down(lists: np.ndarray, flags: np.ndarray, start: int, count: int, lane: int, target: int) -> int:
    """Copy one child's points to the list at `target`, and return their number."""
    kept = 0
    while count > LANES:
        kept += pack(lists, target + kept, load(lists, start), flagged(flags, start, 1 << lane))
        start, count = start + LANES, count - LANES
    last = flagged(flags, start, 1 << lane) & lanes_of((1 << count) - 1)
    return kept + pack(lists, target + kept, load(lists, start), last)


@inlined
def _measure(shapes: np.ndarray, leaf: int, points: np.ndarray, lists: np.ndarray, start: int, count: int) -> float:
    """Each of a leaf's elements' squared distance to the nearest listed point."""
    nearest = splat(INFINITY)
    if shapes.shape[1] == FRAME_ROWS:
        frames = frames_at(shapes, leaf * FRAME_ROWS)
        for at in range(start, start + count):
            nearest = min(geometry.triangle_distance2(frames, point_at(points, item(lists, at))), nearest)
    else:
        centres = triple(shapes, leaf * 3)
        for at in range(start, start + count):
            nearest = min(geometry.point_distance2(centres, point_at(points, item(lists, at))), nearest)
    return nearest


@kernel
def sweep(elements: tuple, state: tuple, clouds: tuple, work: tuple, keep: bool, gains: np.ndarray) -> None:
    """Add to `gains` (clouds,) the weighted fall in squared distance that each cloud brings about on its own.

    `state` is each element's squared distance so far, and each child's greatest; `keep` lowers the first in place.
    `clouds` is all points (P, 3) and where each cloud starts. In `work`, every level has a list and flags of P + 16
    entries (or more), each cloud's count, its node, and the children still to visit. Level 0 holds the whole clouds.
    """
    boxes, children, shapes, weights = elements
    distances2, reaches2 = state
    points, starts = clouds
    lists, flags, counts, path, waiting = work
    stride = len(lists) // len(counts)
    level, node = 0, len(boxes) - 1
    while level >= 0:
        here, below = level * stride, (level + 1) * stride
        if node >= 0:
            leaves, inner = bits(flagged(children, node * LANES, NO_CHILD)), 0
            for cloud in range(len(starts)):
                count, start = counts[level, cloud], starts[cloud]
                if count == 0:
                    continue
                reached = _flag_children(boxes, reaches2, node, points, lists, flags, here + start, count)
                inner, reached, gain = inner | (reached & ~leaves), reached & leaves, splat(0)
                while reached:
                    lane = lowest_bit(reached)
                    leaf, reached = ~item(children, node * LANES + lane), reached & (reached - 1)
                    kept = _hand_down(lists, flags, here + start, count, lane, below + start)
                    before = load(distances2, leaf * LANES)
                    after = min(_measure(shapes, leaf, points, lists, below + start, kept), before)
                    gain = gain + (before - after) * load(weights, leaf * LANES)
                    if keep:
                        store(distances2, leaf * LANES, after)
                gains[cloud] += lane_sum(gain)
            path[level], waiting[level] = node, inner
        if waiting[level]:
            lane = lowest_bit(waiting[level])
            waiting[level] &= waiting[level] - 1
            for cloud in range(len(starts)):
                start, count = starts[cloud], counts[level, cloud]
                counts[level + 1, cloud] = _hand_down(lists, flags, here + start, count, lane, below + start)
            level, node = level + 1, item(children, path[level] * LANES + lane)
        else:
            level, node = level - 1, -1


@kernel
def summarise(children: np.ndarray, weights: np.ndarray, distances2: np.ndarray, reaches2: np.ndarray) -> float:
    """Set each child's reach to the greatest squared distance below it, and return the weighted sum of them all."""
    total = 0.0
    for node in range(len(children)):
        for lane in range(LANES):
            child = children[node, lane]
            if child >= 0:
                reaches2[node, lane] = lane_max(load(reaches2, child * LANES))
            elif child == NO_CHILD:
                reaches2[node, lane] = ZERO
            else:
                reaches2[node, lane] = lane_max(load(distances2, ~child * LANES))
                total += lane_sum(load(distances2, ~child * LANES) * load(weights, ~child * LANES))
    return total
