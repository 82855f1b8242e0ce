"""CPU kernels that ask the mesh's tree for the nearest face: to a point, and along a ray.

Both walk nearest child first. `pending` (depth, 16) holds how far away each level's unvisited children are, and
`path` (depth,) the node at each level.
"""

import numpy as np

from pipeline.models.compute.jit import inlined, kernel
from pipeline.models.compute.simd import (
    LANES,
    bits,
    item,
    lane_min,
    lanes_of,
    load,
    lowest_bit,
    select,
    store,
)
from pipeline.models.mesh.lanes import frames_at, geometry, point_at, triple
from pipeline.models.mesh.primitives import INFINITY, ZERO
from pipeline.models.mesh.tree import BOX_ROWS
from pipeline.models.mesh.triangles import CORNER_ROWS, FRAME_ROWS


@inlined
def enter(boxes: np.ndarray, node: int, distances: float, pending: np.ndarray, path: np.ndarray, level: int) -> None:
    store(pending, level * LANES, distances + load(boxes, (node * BOX_ROWS + 6) * LANES))
    path[np.uint64(level)] = node


@inlined
def next_child(pending: np.ndarray, level: int, limit: float) -> tuple[int, int]:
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
def leaf_facing(corners: np.ndarray, leaf: int, origin: tuple) -> tuple:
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
                enter(boxes, child, geometry.box_distance2(low, high, point), pending, path, level)
            else:
                best = min(best, lane_min(geometry.triangle_distance2(frames_at(frames, ~child * FRAME_ROWS), point)))
            level, lane = next_child(pending, level, best)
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
                enter(boxes, child, geometry.box_entry(low, high, origin, inverse, best), pending, path, level)
            else:
                hits = geometry.hit(leaf_facing(corners, ~child, origin), direction, ZERO)
                if bits(hits < best):
                    best = lane_min(hits)
                    faces[index] = item(members, ~child * LANES + lowest_bit(bits(hits <= best)))
            level, lane = next_child(pending, level, best)
            if level < 0:
                break
            child = item(children, item(path, level) * LANES + lane)
        lengths[index] = best
