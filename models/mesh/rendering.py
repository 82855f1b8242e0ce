"""The CPU kernel for depth maps, through any lens.

A block of sixteen tiles walks the tree together, nearest child first. Each child's box is tested against the sixteen
tiles at once, a leaf's sixteen triangles against each tile that it meets, and those that remain against its rays.
Depths are kept as their reciprocals, which are linear across a triangle.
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
    select,
    splat,
    store,
)
from pipeline.models.mesh.lanes import geometry, lane_triple, point_at, triple
from pipeline.models.mesh.primitives import EDGE_SLACK, HALF, INFINITY, ONE, ROUNDING, ZERO
from pipeline.models.mesh.queries import enter, leaf_facing, next_child
from pipeline.models.mesh.tree import BOX_ROWS

SCRATCH_ROWS = 13
_BOX_MARGIN = np.float32(1e-5)
_SMALL_BOX = 3
"""A box whose sides sum to fewer tiles is tested ray by ray: on a fine mesh most are hidden, or lie between rays."""


@inlined
def _frustum(axes: tuple, left: float, right: float, top: float, bottom: float) -> tuple:
    """The inward normals of the four planes through the camera around a window at z = 1."""
    across, down, forward = axes
    return (
        geometry.minus(across, geometry.times(forward, left)),
        geometry.minus(geometry.times(forward, right), across),
        geometry.minus(down, geometry.times(forward, top)),
        geometry.minus(geometry.times(forward, bottom), down),
    )


@inlined
def _reaches(centre: tuple, size: tuple, normal: tuple) -> float:
    return geometry.dot(normal, centre) + geometry.dot(geometry.magnitudes(normal), size)


@inlined
def _around(low: tuple, high: tuple, origin: tuple) -> tuple:
    """Twice a box's offset from the camera, and its size."""
    return geometry.plus(geometry.minus(low, origin), geometry.minus(high, origin)), geometry.minus(high, low)


@inlined
def _meets(centre: tuple, size: tuple, planes: tuple) -> np.bool:
    across = min(_reaches(centre, size, planes[0]), _reaches(centre, size, planes[1]))
    return min(across, min(_reaches(centre, size, planes[2]), _reaches(centre, size, planes[3]))) >= ZERO


@inlined
def _set_up(corners: np.ndarray, leaf: int, axes: tuple, origin: tuple, scratch: np.ndarray) -> None:
    """Write each triangle as four linear functions of a ray's x and y: its edges, positive inside, and 1 / depth."""
    first, second, third, normal, offset = leaf_facing(corners, leaf, origin)
    sign = select(offset < ZERO, -ONE, ONE)  # Any other factor would round a shared edge's two planes apart.
    for row, (plane, factor) in enumerate(((first, sign), (second, sign), (third, sign), (normal, ONE / offset))):
        for axis in range(3):
            store(scratch, (3 * row + axis) * LANES, geometry.dot(plane, axes[axis]) * factor)
    store(scratch, 12 * LANES, abs(offset) * EDGE_SLACK)


@inlined
def _greatest(line: tuple, window: tuple) -> float:
    """Of a linear function within a window, given as its middle and half sides."""
    x, y, half_x, half_y = window
    return line[2] + line[0] * x + line[1] * y + abs(line[0]) * half_x + abs(line[1]) * half_y


@inlined
def _touching(scratch: np.ndarray, windows: np.ndarray, block: int, lane: int, farthest: float) -> int:
    """The triangles that may show in one tile, whose farthest pixel has this reciprocal depth."""
    left, right, top = lane_triple(windows, 4 * block, lane)
    bottom = item(windows, (4 * block + 3) * LANES + lane)
    window = (left + right) * HALF, (top + bottom) * HALF, (right - left) * HALF, (bottom - top) * HALF
    inside = min(_greatest(triple(scratch, 0), window), _greatest(triple(scratch, 3), window))
    inside = min(inside, _greatest(triple(scratch, 6), window))
    return bits((inside >= ZERO) & (_greatest(triple(scratch, 9), window) > farthest))


@inlined
def _tiles_entering(low: tuple, high: tuple, view: tuple, tiles: np.ndarray, met: int) -> int:
    """Of the `tiles` that are `met` (bits), those with a ray that enters a box before what it has hit."""
    (axes, origin, rays, nearness), kept = view, 0
    # Rounding may give a ray along an edge to either triangle, so it must enter the boxes of both.
    corners = geometry.magnitudes(geometry.minus(low, origin)), geometry.magnitudes(geometry.minus(high, origin))
    margin = geometry.dot(geometry.plus(corners[0], corners[1]), (_BOX_MARGIN, _BOX_MARGIN, _BOX_MARGIN))
    low, high = geometry.minus(low, (margin, margin, margin)), geometry.plus(high, (margin, margin, margin))
    while met:
        lane, met = lowest_bit(met), met & (met - 1)
        tile = item(tiles, lane)
        x, y = load(rays, 3 * tile * LANES), load(rays, (3 * tile + 1) * LANES)
        inverse = geometry.reciprocals(geometry.ray(axes[0], axes[1], axes[2], x, y))
        entry = geometry.box_entry(low, high, origin, inverse, splat(INFINITY))
        if bits(entry * load(nearness, tile * LANES) < ROUNDING):
            kept |= 1 << lane
    return kept


@inlined
def _at(scratch: np.ndarray, row: int, triangle: int, x: float, y: float) -> float:
    line = lane_triple(scratch, row, triangle)
    return x * line[0] + line[2] + y * line[1]


@inlined
def _draw(
    scratch: np.ndarray, chosen: int, names: np.ndarray, tile: int, rays: np.ndarray, limit: float, out: tuple
) -> float:
    """Draw the `chosen` triangles into a tile, but nothing nearer than 1 / `limit`. Returns its farthest pixel."""
    nearness, faces = out
    x, y, best = load(rays, 3 * tile * LANES), load(rays, (3 * tile + 1) * LANES), load(nearness, tile * LANES)
    while chosen:
        triangle, chosen = lowest_bit(chosen), chosen & (chosen - 1)
        inside = min(
            min(_at(scratch, 0, triangle, x, y), _at(scratch, 3, triangle, x, y)), _at(scratch, 6, triangle, x, y)
        )
        own = _at(scratch, 9, triangle, x, y)
        shows = (inside >= own * item(scratch, 12 * LANES + triangle)) & (own < limit)
        if len(faces):
            store(faces, tile * LANES, select(shows & (own > best), item(names, triangle), load(faces, tile * LANES)))
        best = max(select(shows, own, ZERO), best)
    store(nearness, tile * LANES, best)
    return lane_min(best)


@kernel
def render_tiles(tree: tuple, mesh: tuple, pose: np.ndarray, tiles: tuple, scratch: np.ndarray, out: tuple) -> None:
    """Depth (0 for no hit) of each of `tiles.Tiles`' rays, seen from `pose`: x, y, z axes and origin.

    `mesh` is the leaves' corners, their faces' numbers viewed as floats, and their sizes. If `out` has room for faces,
    those that are hit are written there.
    """
    boxes, children, pending, path = tree
    corners, names, sizes = mesh
    rays, blocks, windows, near = tiles
    axes, origin, depths = (point_at(pose, 0), point_at(pose, 1), point_at(pose, 2)), point_at(pose, 3), out[0]
    for tile in range(len(rays)):
        store(depths, tile * LANES, ONE / load(rays, (3 * tile + 2) * LANES))
    for block in range(len(blocks)):
        (left, right, top), bottom = triple(windows, 4 * block), load(windows, (4 * block + 3) * LANES)
        whole = _frustum(axes, lane_min(left), lane_max(right), lane_min(top), lane_max(bottom))
        each, widest, tallest = _frustum(axes, left, right, top, bottom), max(-left, right), max(-top, bottom)
        lengths2, farthest = (widest * widest + tallest * tallest + ONE) * ROUNDING, splat(INFINITY)
        for lane in range(LANES):
            if blocks[block, lane] >= 0:
                farthest = select(lanes_of(1 << lane), lane_min(load(depths, blocks[block, lane] * LANES)), farthest)
        limit2, small = lane_max(lengths2 / (farthest * farthest)), _SMALL_BOX * lane_max(right - left)
        child, level, met = len(boxes) - 1, -1, 0
        while True:
            if child >= 0:
                level += 1
                low, high = triple(boxes, child * BOX_ROWS), triple(boxes, child * BOX_ROWS + 3)
                centre, size = _around(low, high, origin)
                distances2 = select(_meets(centre, size, whole), geometry.box_distance2(low, high, origin), INFINITY)
                enter(boxes, child, distances2, pending, path, level)
            else:
                _set_up(corners, ~child, axes, origin, scratch)
                filled, drawn = (1 << item(sizes, ~child)) - 1, farthest
                while met:
                    lane, met = lowest_bit(met), met & (met - 1)
                    tile = item(blocks, block * LANES + lane)
                    behind = lane_min(load(depths, tile * LANES))
                    chosen = filled & _touching(scratch, windows, block, lane, behind)
                    if chosen:
                        least = _draw(scratch, chosen, names[~child], tile, rays, ONE / near, out)
                        drawn = select(lanes_of(1 << lane), least, drawn)
                farthest, limit2 = drawn, lane_max(lengths2 / (drawn * drawn))
            while True:
                level, lane = next_child(pending, level, limit2)
                if level < 0:
                    break
                row = item(path, level) * BOX_ROWS
                box_low, box_high = lane_triple(boxes, row, lane), lane_triple(boxes, row + 3, lane)
                middle, sides = _around(box_low, box_high, origin)
                depth = (geometry.dot(axes[2], middle) - geometry.dot(geometry.magnitudes(axes[2]), sides)) * HALF
                met = bits(_meets(middle, sides, each) & (farthest * depth < ROUNDING) & (farthest < INFINITY))
                if met and sides[0] + sides[1] + sides[2] < small * depth:
                    met = _tiles_entering(box_low, box_high, (axes, origin, rays, depths), blocks[block], met)
                if met:
                    break
            if level < 0:
                break
            child = item(children, item(path, level) * LANES + lane)
    for tile in range(len(rays)):
        found = load(depths, tile * LANES)
        store(depths, tile * LANES, select(found > ONE / load(rays, (3 * tile + 2) * LANES), ONE / found, ZERO))
