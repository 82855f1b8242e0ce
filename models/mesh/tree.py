"""A bounding-box tree with sixteen children to a node and sixteen elements to a leaf: one vector of each."""

import math
from dataclasses import dataclass

import numpy as np

from pipeline.models.compute.jit import compiled, inlined
from pipeline.models.compute.simd import LANES, item, load, splat, store

BOX_ROWS = 7
NO_CHILD = np.iinfo(np.int32).min

_BINS = 16
_KEYS = 4
_RECORD = 8
_SAMPLE = 128
_BALANCED_BELOW = 48
MAX_DEPTH = _BALANCED_BELOW + 32


@dataclass(frozen=True)
class Tree:
    """Children come before their parents, so the root is the last node.

    `boxes` (nodes, 7, 16): each child's lowest and highest corner, then 0, or infinity in a lane without a child.
    `children` (nodes, 16): a node's index, `~leaf` for a leaf, or `NO_CHILD`.
    `members` (leaves, 16): element indices; a leaf with fewer than sixteen (`sizes`) repeats its last.
    """

    boxes: np.ndarray
    children: np.ndarray
    members: np.ndarray
    sizes: np.ndarray
    levels: np.ndarray
    depth: int

    @property
    def filled(self) -> np.ndarray:
        """(leaves, 16): which members are not repeats."""
        return np.arange(LANES) < self.sizes[:, None]


def aligned(shape: tuple[int, ...], dtype: type = np.float32) -> np.ndarray:
    """An uninitialised array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


def build_tree(vertices: np.ndarray, elements: np.ndarray) -> Tree:
    """The tree over `elements` (E, corners) int32, which index `vertices` (V, 3) float32."""
    count = len(elements)
    records, order = np.zeros((count + 1, _RECORD), np.float32), np.arange(count, dtype=np.int32)
    _describe(vertices, elements, records)
    # Each part is (first element, end, left part, depth); its right part follows the left. Unused rows cost nothing.
    parts = np.empty((2 * count + 1, 4), np.int32)
    parts = parts[: _bisect(records, order, parts, elements.shape[1] == 1)]
    tops = _node_tops(parts)
    leaves, nodes = int((parts[:, 2] < 0).sum()), int(tops.sum())
    boxes, children = aligned((nodes, BOX_ROWS, LANES)), np.full((nodes, LANES), NO_CHILD, np.int32)
    boxes[:, :-1], boxes[:, -1] = 0, np.inf
    members, sizes = np.empty((leaves, LANES), np.int32), np.empty(leaves, np.int32)
    levels = np.zeros(nodes, np.int32)
    _collapse(records, order, parts, tops, boxes, children, members, sizes, levels)
    return Tree(boxes, children, members, sizes, levels, int(levels.max()) + 1)


@compiled
def _describe(vertices: np.ndarray, elements: np.ndarray, records: np.ndarray) -> None:
    """Each record is the lowest corner, the negated highest, and the size: one minimum joins two boxes."""
    for element in range(len(elements)):
        for axis in range(3):
            low = high = vertices[elements[element, 0], axis]
            for corner in range(1, elements.shape[1]):
                value = vertices[elements[element, corner], axis]
                low, high = min(low, value), max(high, value)
            records[element, axis], records[element, 3 + axis] = low, -high
            records[element, 6] += high - low


@inlined
def _key(records: np.ndarray, element: int | np.int64, axis: int) -> float:
    """Position on three axes, and size on a fourth, along which large faces are parted from small ones."""
    at = element * _RECORD
    return item(records, at + 6) if axis == 3 else item(records, at + axis) - item(records, at + 3 + axis)


@inlined
def _cost(box: np.ndarray, count: int) -> float:
    """Area, as rays feel it, and some diameter, as distance bounds do, times the leaves that `count` fills."""
    x, y, z = -box[3] - box[0], -box[4] - box[1], -box[5] - box[2]
    return (x * y + y * z + z * x + 0.25 * (x * x + y * y + z * z)) * ((count + LANES - 1) // LANES)


@inlined
def _swap(records: np.ndarray, order: np.ndarray, one: np.uint64, other: np.uint64) -> None:
    order[one], order[other] = order[other], order[one]
    for field in range(_RECORD):
        records[one, field], records[other, field] = records[other, field], records[one, field]


@compiled
def _bisect(records: np.ndarray, order: np.ndarray, parts: np.ndarray, are_points: bool) -> int:
    """Reorder the elements into a binary tree of parts, by the cheapest of the binned cuts. Returns the parts made."""
    bins, counts = np.empty((_KEYS * _BINS, LANES), np.float32), np.empty(_KEYS * _BINS, np.int64)
    box, right_costs = np.empty(LANES, np.float32), np.empty(_BINS)
    least, scale = np.empty(_KEYS, np.float32), np.empty(_KEYS, np.float32)
    pending, keys = np.zeros(MAX_DEPTH + 1, np.int64), 3 if are_points else _KEYS
    parts[0, 0], parts[0, 1], parts[0, 3] = 0, len(order), 0
    made, waiting = 1, 1
    while waiting:
        waiting -= 1
        part = pending[waiting]
        first, end, depth = np.int64(parts[part, 0]), np.int64(parts[part, 1]), parts[part, 3]
        parts[part, 2] = -1
        if end - first <= LANES:
            continue
        # A sample of points tells a good cut. Among faces it could miss the few large ones.
        step = (end - first) // _SAMPLE | 1 if are_points else 1
        for axis in range(keys):
            low = high = _key(records, first, axis)
            for element in range(first, end, step):
                key = _key(records, element, axis)
                low, high = key if key < low else low, key if key > high else high
            least[axis], scale[axis] = low, (_BINS - 0.01) / (high - low) if high - low > 1e-30 else 0
        for slot in range(keys * _BINS):
            store(bins, slot * LANES, np.inf)
            counts[slot] = 0
        for element in range(first, end, step):
            record = load(records, element * _RECORD)
            for axis in range(keys):
                slot = axis * _BINS + int((_key(records, element, axis) - least[axis]) * scale[axis])
                store(bins, slot * LANES, min(load(bins, slot * LANES), record))
                counts[np.uint64(slot)] += step

        best, best_axis, best_bin = np.inf, -1, 0
        for axis in range(keys if depth < _BALANCED_BELOW else 0):
            if scale[axis] == 0:
                continue
            joined, count = splat(np.inf), 0
            for cut in range(_BINS - 1, 0, -1):
                slot = axis * _BINS + cut
                joined, count = min(joined, load(bins, slot * LANES)), count + item(counts, slot)
                store(box, 0, joined)
                right_costs[np.uint64(cut)] = _cost(box, count) if count else np.inf
            joined, count = splat(np.inf), 0
            for cut in range(_BINS - 1):
                slot = axis * _BINS + cut
                joined, count = min(joined, load(bins, slot * LANES)), count + item(counts, slot)
                store(box, 0, joined)
                cost = _cost(box, count) + item(right_costs, cut + 1)
                if cost < best:
                    best, best_axis, best_bin = cost, axis, cut

        middle = (first + end) // 2
        if best_axis >= 0:
            middle, start, factor = first, least[best_axis], scale[best_axis]
            for element in range(first, end):  # Swapping always is quicker than a branch that cannot be foreseen.
                goes_left = (_key(records, element, best_axis) - start) * factor < best_bin + 1
                _swap(records, order, np.uint64(middle), np.uint64(element))
                middle += goes_left
        parts[part, 2] = made
        parts[made, 0], parts[made, 1], parts[made, 3] = first, middle, depth + 1
        parts[made + 1, 0], parts[made + 1, 1], parts[made + 1, 3] = middle, end, depth + 1
        pending[waiting], pending[waiting + 1] = made + 1, made
        made, waiting = made + 2, waiting + 2
    return made


@compiled
def _node_tops(parts: np.ndarray) -> np.ndarray:
    """Which parts become nodes. Each round closes the largest parts that have at most sixteen children."""
    widths, tops = np.ones(len(parts), np.int32), np.zeros(len(parts), np.bool_)
    while True:
        for part in range(len(parts) - 1, -1, -1):
            left = parts[part, 2]
            widths[part] = 1 if left < 0 or tops[part] else widths[left] + widths[left + 1]
            if widths[part] > LANES:
                for side in range(left, left + 2):
                    tops[side] |= 1 < widths[side] <= LANES
        if widths[0] <= LANES:
            break
    tops[0] = True
    return tops


@compiled
def _collapse(
    records: np.ndarray,
    order: np.ndarray,
    parts: np.ndarray,
    tops: np.ndarray,
    boxes: np.ndarray,
    children: np.ndarray,
    members: np.ndarray,
    sizes: np.ndarray,
    levels: np.ndarray,
) -> None:
    """Fill in the wide tree's arrays."""
    node_of, extents = np.empty(len(parts), np.int32), np.empty((len(boxes), LANES), np.float32)
    pending, box = np.empty(LANES + 1, np.int64), np.empty(LANES, np.float32)
    nodes = leaves = 0
    for top in range(len(parts) - 1, -1, -1):
        if not tops[top]:
            continue
        pending[0], waiting, lane, whole = top, 1, 0, splat(np.inf)
        while waiting:
            waiting -= 1
            part = pending[waiting]
            if part != top and tops[part]:
                children[nodes, lane], extent = node_of[part], load(extents, node_of[part] * LANES)
            elif parts[part, 2] >= 0:
                pending[waiting], pending[waiting + 1] = parts[part, 2] + 1, parts[part, 2]
                waiting += 2
                continue
            else:
                extent = splat(np.inf)
                for member in range(LANES):
                    element = min(parts[part, 0] + member, parts[part, 1] - 1)
                    members[leaves, member], extent = order[element], min(extent, load(records, element * _RECORD))
                children[nodes, lane], sizes[leaves] = ~leaves, parts[part, 1] - parts[part, 0]
                leaves += 1
            store(box, 0, extent - abs(extent) * 3e-7)
            for axis in range(3):
                boxes[nodes, axis, lane], boxes[nodes, 3 + axis, lane] = box[axis], -box[3 + axis]
            boxes[nodes, 6, lane], whole, lane = 0, min(whole, extent), lane + 1
        store(extents, nodes * LANES, whole)
        node_of[top], nodes = nodes, nodes + 1
    for node in range(nodes - 1, -1, -1):
        for lane in range(LANES):
            if children[node, lane] >= 0:
                levels[children[node, lane]] = levels[node] + 1
