"""The oracle's CUDA kernels: the CPU's method and geometry, with a thread in the place of each lane."""

from typing import Any

import numpy as np
from numba import cuda

from pipeline.models.compute.jit import can_cache, versioned
from pipeline.models.compute.simd import LANES
from pipeline.models.mesh.primitives import HALF, INFINITY, ZERO, compile_with
from pipeline.models.mesh.tree import MAX_DEPTH
from pipeline.models.mesh.triangles import FRAME_ROWS

WIDEST_BLOCK = 256
NOWHERE = np.float32(1e17)
"""Where a pixel that hits nothing puts its point: beyond the reach of every box."""

_device = cuda.jit(device=True)
geometry = compile_with(_device)


def _kernel(function: Any) -> Any:
    return cuda.jit(cache=can_cache(function))(versioned(function))


@_device
def _triple(rows: Any, block: int, row: int, lane: int) -> tuple:
    return rows[block, row, lane], rows[block, row + 1, lane], rows[block, row + 2, lane]


@_device
def _point(points: Any, index: int) -> tuple:
    return points[index, 0], points[index, 1], points[index, 2]


@_device
def _frame(frames: Any, leaf: int, lane: int) -> tuple:
    first = _triple(frames, leaf, 0, lane) + _triple(frames, leaf, 3, lane) + _triple(frames, leaf, 6, lane)
    second = _triple(frames, leaf, 9, lane) + _triple(frames, leaf, 12, lane) + _triple(frames, leaf, 15, lane)
    return first + second + (frames[leaf, 18, lane], frames[leaf, 19, lane])


@_device
def _to_box(boxes: Any, node: int, lane: int, is_ray: bool, origin: tuple, inverse: tuple, best: float) -> float:
    low, high = _triple(boxes, node, 0, lane), _triple(boxes, node, 3, lane)
    if is_ray:
        return geometry.box_entry(low, high, origin, inverse, best) + boxes[node, 6, lane]
    return geometry.box_distance2(low, high, origin) + boxes[node, 6, lane]


@_device
def _to_face(shapes: Any, leaf: int, lane: int, is_ray: bool, origin: tuple, direction: tuple, near: float) -> float:
    if not is_ray:
        return geometry.triangle_distance2(_frame(shapes, leaf, lane), origin)
    a, b, c = _triple(shapes, leaf, 0, lane), _triple(shapes, leaf, 3, lane), _triple(shapes, leaf, 6, lane)
    return geometry.hit(geometry.facing(a, b, c, origin), direction, near)


@_device
def _nearest(
    boxes: Any, children: Any, shapes: Any, is_ray: bool, origin: tuple, direction: tuple, near: float, best: float
) -> float:
    """The first hit along a ray, or a point's squared distance to the mesh, if it is less than `best`."""
    path, waiting = cuda.local.array(MAX_DEPTH, np.int32), cuda.local.array(MAX_DEPTH, np.int32)
    inverse = geometry.reciprocals(direction)
    level = 0
    path[0], waiting[0] = len(boxes) - 1, (1 << LANES) - 1
    while level >= 0:
        node, left, nearest, chosen = path[level], 0, best, -1
        for lane in range(LANES):
            if waiting[level] >> lane & 1:
                distance = _to_box(boxes, node, lane, is_ray, origin, inverse, best)
                if distance < best:
                    left |= 1 << lane
                if distance < nearest:
                    nearest, chosen = distance, lane
        if chosen < 0:
            level -= 1
            continue
        waiting[level], child = left ^ (1 << chosen), children[node, chosen]
        if child >= 0:
            level += 1
            path[level], waiting[level] = child, (1 << LANES) - 1
        else:
            for lane in range(LANES):
                best = min(_to_face(shapes, ~child, lane, is_ray, origin, direction, near), best)
    return best


@_kernel
def nearest_faces(boxes: Any, children: Any, frames: Any, points: Any, distances2: Any) -> None:
    """A thread for each point."""
    index = cuda.grid(1)
    if index < len(points):
        point = _point(points, index)
        distances2[index] = _nearest(boxes, children, frames, False, point, point, ZERO, INFINITY)


@_kernel
def see(
    boxes: Any, children: Any, corners: Any, poses: Any, rays: Any, near: float, crop: Any, points: Any, counts: Any
) -> None:
    """A thread for each pixel (x) of each view (y): its point if that is in the crop. `counts` (2, views) gets each
    view's hits, and those of them in the crop."""
    pixel, view = cuda.grid(2)
    tile, lane = pixel // LANES, pixel % LANES
    if tile < len(rays):
        (x, y, far), pose = _triple(rays, tile, 0, lane), poses[view]
        origin, direction = _point(pose, 3), geometry.ray(_point(pose, 0), _point(pose, 1), _point(pose, 2), x, y)
        depth = _nearest(boxes, children, corners, True, origin, direction, near, far)
        point = NOWHERE, NOWHERE, NOWHERE
        if depth < far:
            seen, inside = geometry.plus(origin, geometry.times(direction, depth)), True
            for axis in range(len(crop)):
                if abs(geometry.dot(_point(crop, axis), seen) + crop[axis, 3]) > crop[axis, 4]:
                    inside = False
            cuda.atomic.add(counts[0], view, 1)
            if inside:
                point = seen
                cuda.atomic.add(counts[1], view, 1)
        row = view * len(rays) * LANES + pixel
        points[row, 0], points[row, 1], points[row, 2] = point


@_device
def _listed(points: Any, pool: Any, is_root: bool, at: int) -> tuple:
    index = at if is_root else np.int64(pool[at])
    return index, _point(points, index)


@_kernel
def hand_down(
    boxes: Any, children: Any, reaches2: Any, slots: Any, points: Any, pool: Any, used: Any, spans: Any
) -> None:
    """A block for each child (x) and cloud (y): list the parent's points that may be nearest to anything in the child.

    `slots` holds node * 16 + lane. `spans` (nodes + leaves, clouds, 2) has each list's start in `pool` and length;
    a leaf's row is counted from the end. `used` counts what the lists ask for, even when the pool is full.
    """
    distances = cuda.shared.array(WIDEST_BLOCK, np.float32)
    numbers = cuda.shared.array(WIDEST_BLOCK, np.int64)
    granted = cuda.shared.array(1, np.int64)
    thread, threads, cloud = cuda.threadIdx.x, cuda.blockDim.x, cuda.blockIdx.y
    node, lane = slots[cuda.blockIdx.x] // LANES, slots[cuda.blockIdx.x] % LANES
    child, is_root = children[node, lane], node == len(boxes) - 1
    count = len(points) // spans.shape[1] if is_root else spans[node, cloud, 1]
    start = cloud * count if is_root else spans[node, cloud, 0]
    if count == 0:
        if thread == 0:
            spans[child, cloud, 0], spans[child, cloud, 1] = 0, 0
        return
    low, high, reach2 = _triple(boxes, node, 0, lane), _triple(boxes, node, 3, lane), reaches2[node, lane]
    centre, step = geometry.times(geometry.plus(low, high), HALF), count // (4 * threads) | 1

    nearest, anchor_index = INFINITY, 0
    for at in range(start + thread * step, start + count, threads * step):
        index, point = _listed(points, pool, is_root, at)
        distance2 = geometry.point_distance2(centre, point)
        if distance2 < nearest:
            nearest, anchor_index = distance2, index
    distances[thread], numbers[thread] = nearest, anchor_index
    cuda.syncthreads()
    nearest = INFINITY
    for other in range(min(threads, count)):
        if distances[other] < nearest:
            nearest, anchor_index = distances[other], numbers[other]
    anchor, kept = _point(points, anchor_index), 0
    cuda.syncthreads()

    for at in range(start + thread, start + count, threads):
        if geometry.may_be_nearest(low, high, reach2, anchor, _listed(points, pool, is_root, at)[1]):
            kept += 1
    numbers[thread] = kept
    cuda.syncthreads()
    if thread == 0:
        total = 0
        for other in range(min(threads, count)):
            numbers[other], total = total, total + numbers[other]
        first = np.int64(cuda.atomic.add(used, 0, np.uint64(total))) if total else 0
        fits = first + total <= len(pool)
        spans[child, cloud, 0], spans[child, cloud, 1] = first, total if fits else 0
        granted[0] = first if fits else -1
    cuda.syncthreads()
    if granted[0] >= 0:
        target = granted[0] + numbers[thread]
        end = target + kept
        for at in range(start + thread, start + count, threads):
            index, point = _listed(points, pool, is_root, at)
            if target < end and geometry.may_be_nearest(low, high, reach2, anchor, point):
                pool[target] = index
                target += 1
        # The compiler may round the test differently here; any real point is a harmless filler.
        for at in range(target, end):
            pool[at] = anchor_index


@_kernel
def measure(
    shapes: Any, weights: Any, distances2: Any, points: Any, pool: Any, spans: Any, near2: float, keep: bool, gains: Any
) -> None:
    """Threads (x) share out the elements for each cloud (y). `gains` (2, clouds, blocks) gets each block's two sums of
    `sweep.sweep`."""
    sums = cuda.shared.array((2, WIDEST_BLOCK), np.float64)
    first, cloud = cuda.grid(2)
    gain = covered = 0.0
    for element in range(first, len(shapes) * LANES, cuda.gridDim.x * cuda.blockDim.x):
        leaf, lane = element // LANES, element % LANES
        start, count = spans[~leaf, cloud, 0], spans[~leaf, cloud, 1]
        before = after = distances2[leaf, lane]
        if count and shapes.shape[1] == FRAME_ROWS:
            frame = _frame(shapes, leaf, lane)
            for at in range(start, start + count):
                after = min(geometry.triangle_distance2(frame, _point(points, pool[at])), after)
        elif count:
            centre = _triple(shapes, leaf, 0, lane)
            for at in range(start, start + count):
                after = min(geometry.point_distance2(centre, _point(points, pool[at])), after)
        gain += np.float64((before - after) * weights[leaf, lane])
        if after < near2 <= before:
            covered += np.float64(weights[leaf, lane])
        if keep:
            distances2[leaf, lane] = after
    sums[0, cuda.threadIdx.x], sums[1, cuda.threadIdx.x] = gain, covered
    cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        for other in range(1, cuda.blockDim.x):
            gain, covered = gain + sums[0, other], covered + sums[1, other]
        gains[0, cloud, cuda.blockIdx.x], gains[1, cloud, cuda.blockIdx.x] = gain, covered
