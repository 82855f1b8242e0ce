"""Clouds as patches: sixteen points that lie close together, and their box. The sweep keeps or drops a patch whole."""

from typing import NamedTuple

import numpy as np

from pipeline.models.compute.jit import compiled, inlined, kernel
from pipeline.models.compute.simd import (
    LANES,
    bit_count,
    bits,
    item,
    lane_max,
    lane_min,
    lanes_of,
    load,
    lowest_bit,
    select,
    store,
)
from pipeline.models.mesh.lanes import geometry, point_at, triple
from pipeline.models.mesh.primitives import INFINITY, ZERO
from pipeline.models.mesh.tree import aligned

PATCHES_A_TILE = 3
_DEPTH_STEP = np.float32(1.2)
"""A tile on a silhouette would have a box metres long, so what lies this many times as deep is another patch."""
_FEWEST = 8
_CODE_BITS = 21


class Patches(NamedTuple):
    """`points` (n, 3, 16), in which a patch of fewer repeats one, and `boxes` (n, 6): lowest and highest corner."""

    points: np.ndarray
    boxes: np.ndarray

    @classmethod
    def room_for(cls, count: int) -> "Patches":
        return cls(aligned((count, 3, LANES)), np.empty((count, 6), np.float32))

    def first(self, count: int) -> "Patches":
        return Patches(self.points[:count], self.boxes[:count])


def patches_of_cloud(points: np.ndarray) -> Patches:
    """Of float32 `points` (P, 3) in any order."""
    codes = _morton_codes(points)
    order, patches = np.argsort(codes), Patches.room_for(len(points) // _FEWEST + 1)
    return patches.first(_cut(points, order, codes[order], *patches))


@inlined
def _finish(points: np.ndarray, boxes: np.ndarray, patch: int, seen: tuple, chosen: int) -> None:
    """Write the `chosen` lanes of `seen` as a patch."""
    for axis in range(3):
        at = (3 * patch + axis) * LANES
        store(points, at, seen[axis])
        values = select(lanes_of(chosen), seen[axis], item(points, at + lowest_bit(chosen)))
        store(points, at, values)
        boxes[patch, axis], boxes[patch, 3 + axis] = lane_min(values), lane_max(values)


@kernel
def patches_of_tiles(
    pose: np.ndarray, rays: np.ndarray, depths: np.ndarray, crop: np.ndarray, points: np.ndarray, boxes: np.ndarray
) -> tuple[int, int, int]:
    """Of the tiles' `depths`, inside `Crop.rows`. Returns the patches, the pixels that hit, and those in the crop."""
    right, down, forward, origin = point_at(pose, 0), point_at(pose, 1), point_at(pose, 2), point_at(pose, 3)
    patches = hits = counted = 0
    for tile in range(len(rays)):
        x, y, _ = triple(rays, tile * 3)
        depth = load(depths, tile * LANES)
        seen = geometry.plus(origin, geometry.times(geometry.ray(right, down, forward, x, y), depth))
        left = bits(depth > ZERO)
        hits += bit_count(left)
        for side in range(len(crop)):
            across = geometry.dot((crop[side, 0], crop[side, 1], crop[side, 2]), seen) + crop[side, 3]
            left &= bits(abs(across) <= crop[side, 4])
        counted += bit_count(left)
        last = patches + PATCHES_A_TILE - 1
        while left:
            nearest = lane_min(select(lanes_of(left), depth, INFINITY))
            chosen = left if patches == last else left & bits(depth <= nearest * _DEPTH_STEP)
            _finish(points, boxes, patches, seen, chosen)
            patches, left = patches + 1, left & ~chosen
    return patches, hits, counted


@inlined
def _spread(number: np.uint64) -> np.uint64:
    """Its 21 bits, with two zeros after each."""
    number = (number | number << np.uint64(32)) & np.uint64(0x1F00000000FFFF)
    number = (number | number << np.uint64(16)) & np.uint64(0x1F0000FF0000FF)
    number = (number | number << np.uint64(8)) & np.uint64(0x100F00F00F00F00F)
    number = (number | number << np.uint64(4)) & np.uint64(0x10C30C30C30C30C3)
    return (number | number << np.uint64(2)) & np.uint64(0x1249249249249249)


@compiled
def _morton_codes(points: np.ndarray) -> np.ndarray:
    codes, largest = np.zeros(len(points), np.uint64), np.float32(1e-30)
    for value in points.flat:
        largest = max(largest, abs(value))
    scale = (2 ** (_CODE_BITS - 1) - 1) / largest
    for row in range(len(points)):
        for axis in range(3):
            codes[row] |= _spread(np.uint64(points[row, axis] * scale + 2 ** (_CODE_BITS - 1))) << np.uint64(axis)
    return codes


@kernel
def _cut(cloud: np.ndarray, order: np.ndarray, codes: np.ndarray, points: np.ndarray, boxes: np.ndarray) -> int:
    """Cut the sorted points where their curve leaps furthest. Returns the number of patches."""
    start = patches = 0
    while start < len(order):
        end = min(start + LANES, len(order))
        if end < len(order):
            for cut in range(end - 1, start + _FEWEST - 1, -1):
                if codes[cut - 1] ^ codes[cut] > 2 * (codes[end - 1] ^ codes[end]):
                    end = cut
        for lane in range(end - start):
            x, y, z = point_at(cloud, order[start + lane])
            points[patches, 0, lane], points[patches, 1, lane], points[patches, 2, lane] = x, y, z
        _finish(points, boxes, patches, triple(points, 3 * patches), (1 << (end - start)) - 1)
        start, patches = end, patches + 1
    return patches
