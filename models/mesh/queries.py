"""CPU kernels that ask the mesh's tree for the nearest face: to a point, along a ray, along sixteen rays at once.

All walk nearest child first. `pending` (depth, 16) holds how far away each level's unvisited children are, and
`path` (depth,) the node at each level.
"""

import numpy as np

from pipeline.models.compute.jit import inlined, kernel
from pipeline.models.compute.simd import (
    LANES,
    bits,
    item,
    lane_max,
    lane_min,
    lanes_of,
    load,
    lowest_bit,
    pack,
    select,
    splat,
    store,
)
from pipeline.models.mesh.lanes import frames_at, geometry, lane_triple, point_at, triple
from pipeline.models.mesh.primitives import INFINITY, ROUNDING, ZERO
from pipeline.models.mesh.tree import BOX_ROWS
from pipeline.models.mesh.triangles import CORNER_ROWS, FRAME_ROWS

FACING_ROWS = 13


@inlined
def _enter(boxes: np.ndarray, node: int, distances: float, pending: np.ndarray, path: np.ndarray, level: int) -> None:
    store(pending, level * LANES, distances + load(boxes, (node * BOX_ROWS + 6) * LANES))
    path[np.uint64(level)] = node


@inlined
def _next_child(pending: np.ndarray, level: int, limit: float) -> tuple[int, int]:
    """The level and lane of the next child nearer than `limit`, which is struck off; level -1 when there is none."""
    while level >= 0:
        distances = load(pending, level * LANES)
        if bits(distances < limit):
            lane = lowest_bit(bits(distances <= lane_min(distances)))
            store(pending, level * LANES, select(lanes_of(1 << lane), INFINITY, distances))
            return level, lane
        level -= 1
    return -1, 0


@inlined
def _facing(corners: np.ndarray, leaf: int, origin: tuple) -> tuple:
    row = leaf * CORNER_ROWS
    return geometry.facing(triple(corners, row), triple(corners, row + 3), triple(corners, row + 6), origin)


@kernel
def nearest_faces(tree: tuple, frames: np.ndarray, points: np.ndarray, distances2: np.ndarray) -> None:
    """Lower each of `distances2` to its point's squared distance from the mesh."""
    boxes, children, pending, path = tree
    for index in range(len(points)):
        point, best = point_at(points, index), distances2[index]
        child, level = len(boxes) - 1, -1
        while True:
            if child >= 0:
                level += 1
                low, high = triple(boxes, child * BOX_ROWS), triple(boxes, child * BOX_ROWS + 3)
                _enter(boxes, child, geometry.box_distance2(low, high, point), pending, path, level)
            else:
                best = min(best, lane_min(geometry.triangle_distance2(frames_at(frames, ~child * FRAME_ROWS), point)))
            level, lane = _next_child(pending, level, best)
            if level < 0:
                break
            child = item(children, item(path, level) * LANES + lane)
        distances2[index] = best


@kernel
def cast_rays(
    tree: tuple, corners: np.ndarray, members: np.ndarray, origins: np.ndarray, directions: np.ndarray, out: tuple
) -> None:
    """For each ray, lower `out[0]` to its first hit and put the face in `out[1]`."""
    boxes, children, pending, path = tree
    lengths, faces = out
    for index in range(len(directions)):
        origin, direction = point_at(origins, index), point_at(directions, index)
        inverse, best = geometry.reciprocals(direction), lengths[index]
        child, level = len(boxes) - 1, -1
        while True:
            if child >= 0:
                level += 1
                low, high = triple(boxes, child * BOX_ROWS), triple(boxes, child * BOX_ROWS + 3)
                _enter(boxes, child, geometry.box_entry(low, high, origin, inverse, best), pending, path, level)
            else:
                hits = geometry.hit(_facing(corners, ~child, origin), direction, ZERO)
                if bits(hits < best):
                    best = lane_min(hits)
                    faces[index] = item(members, ~child * LANES + lowest_bit(bits(hits <= best)))
            level, lane = _next_child(pending, level, best)
            if level < 0:
                break
            child = item(children, item(path, level) * LANES + lane)
        lengths[index] = best


@inlined
def _reaches(centre: tuple, size: tuple, normal: tuple) -> float:
    """Not negative if a box reaches the inner side of a plane through the camera. `centre` is twice its offset."""
    return geometry.dot(normal, centre) + geometry.dot(geometry.magnitudes(normal), size)


@kernel
def render_tiles(
    tree: tuple,
    corners: np.ndarray,
    members: np.ndarray,
    pose: np.ndarray,
    tiles: tuple,
    scratch: np.ndarray,
    out: tuple,
) -> None:
    """Depth (0 for no hit) and face (-1) of each of `tiles.Tiles`' rays, seen from `pose`: x, y, z axes and origin.

    A tile's frustum picks a node's children, sixteen at once; its rays then test each box and triangle together.
    """
    boxes, children, pending, path = tree
    rays, windows, near = tiles
    depths, faces = out
    right, down, forward, origin = point_at(pose, 0), point_at(pose, 1), point_at(pose, 2), point_at(pose, 3)
    for tile in range(len(rays)):
        x, y, far = triple(rays, tile * 3)
        direction = geometry.ray(right, down, forward, x, y)
        inverse = geometry.reciprocals(direction)
        planes = (
            geometry.minus(right, geometry.times(forward, windows[tile, 0])),
            geometry.minus(geometry.times(forward, windows[tile, 1]), right),
            geometry.minus(down, geometry.times(forward, windows[tile, 2])),
            geometry.minus(geometry.times(forward, windows[tile, 3]), down),
        )
        lengths2 = geometry.dot(direction, direction) * ROUNDING
        best, slots, leaves = far, splat(0), splat(-1)
        limit2 = lane_max(best * best * lengths2)
        child, level = len(boxes) - 1, -1
        while True:
            if child >= 0:
                level += 1
                low, high = triple(boxes, child * BOX_ROWS), triple(boxes, child * BOX_ROWS + 3)
                centre = geometry.plus(geometry.minus(low, origin), geometry.minus(high, origin))
                size = geometry.minus(high, low)
                across = min(_reaches(centre, size, planes[0]), _reaches(centre, size, planes[1]))
                inside = min(across, min(_reaches(centre, size, planes[2]), _reaches(centre, size, planes[3]))) >= ZERO
                distances2 = select(inside, geometry.box_distance2(low, high, origin), INFINITY)
                _enter(boxes, child, distances2, pending, path, level)
            else:
                first, second, third, normal, offset = _facing(corners, ~child, origin)
                for row, vector in enumerate((first, second, third, normal)):
                    store(scratch, 3 * row * LANES, vector[0])
                    store(scratch, (3 * row + 1) * LANES, vector[1])
                    store(scratch, (3 * row + 2) * LANES, vector[2])
                store(scratch, 12 * LANES, offset)
                before = best
                for lane in range(LANES):
                    triangle = (
                        lane_triple(scratch, 0, lane),
                        lane_triple(scratch, 3, lane),
                        lane_triple(scratch, 6, lane),
                        lane_triple(scratch, 9, lane),
                        item(scratch, 12 * LANES + lane),
                    )
                    hits = geometry.hit(triangle, direction, near)
                    slots, best = select(hits < best, lane, slots), min(hits, best)
                leaves, limit2 = select(best < before, ~child, leaves), lane_max(best * best * lengths2)
            while True:
                level, lane = _next_child(pending, level, limit2)
                if level < 0:
                    break
                row = item(path, level) * BOX_ROWS
                box_low, box_high = lane_triple(boxes, row, lane), lane_triple(boxes, row + 3, lane)
                if bits(geometry.box_entry(box_low, box_high, origin, inverse, best) < best):
                    break
            if level < 0:
                break
            child = item(children, item(path, level) * LANES + lane)
        store(depths, tile * LANES, select(best < far, best, ZERO))
        if len(faces):
            store(scratch, 0, leaves)
            store(scratch, LANES, slots)
            for lane in range(LANES):
                leaf = int(scratch[0, lane])
                faces[tile, lane] = members[leaf, int(scratch[1, lane])] if leaf >= 0 else -1


@kernel
def unproject_tiles(
    pose: np.ndarray, rays: np.ndarray, depths: np.ndarray, scratch: np.ndarray, points: np.ndarray
) -> int:
    """Write the point of every pixel that hit, and return their number."""
    right, down, forward, origin = point_at(pose, 0), point_at(pose, 1), point_at(pose, 2), point_at(pose, 3)
    count = 0
    for tile in range(len(rays)):
        x, y, _ = triple(rays, tile * 3)
        depth = load(depths, tile * LANES)
        direction = geometry.ray(right, down, forward, x, y)
        seen, found = geometry.plus(origin, geometry.times(direction, depth)), 0
        for axis in range(3):
            found = pack(scratch, axis * LANES, seen[axis], depth > ZERO)
        for lane in range(found):
            points[count, 0], points[count, 1], points[count, 2] = lane_triple(scratch, 0, lane)
            count += 1
    return count
