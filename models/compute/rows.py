"""Finding equal rows by hashing, in time linear in their number."""

import numpy as np

from pipeline.models.compute.jit import compiled


def group_equal_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For `rows` (N, 3) of 32-bit numbers: each distinct row's first index, in order, and each row's group (N,)."""
    # Adding zero turns -0.0 into 0.0, so that equal numbers have equal bits.
    words = np.ascontiguousarray(rows + rows.dtype.type(0)).view(np.uint32)
    firsts, groups = np.empty(len(rows), np.int32), np.empty(len(rows), np.int32)
    table = np.zeros(1 << (len(rows) * 3 // 2 + 1).bit_length(), np.int32)
    return firsts[: _group(words, table, firsts, groups)], groups


@compiled
def _group(words: np.ndarray, table: np.ndarray, firsts: np.ndarray, groups: np.ndarray) -> int:
    found, wrap = 0, np.uint64(len(table) - 1)
    for row in range(len(words)):
        x, y, z = words[row, 0], words[row, 1], words[row, 2]
        mixed = ((np.uint64(x) << np.uint64(32)) | np.uint64(y)) * np.uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ (mixed >> np.uint64(32)) ^ np.uint64(z)) * np.uint64(0xC2B2AE3D27D4EB4F)
        slot = (mixed >> np.uint64(32)) & wrap
        while table[slot]:
            first = np.uint64(firsts[np.uint64(table[slot] - 1)])
            if words[first, 0] == x and words[first, 1] == y and words[first, 2] == z:
                break
            slot = (slot + np.uint64(1)) & wrap
        if not table[slot]:
            firsts[found] = row
            found += 1
            table[slot] = found
        groups[row] = table[slot] - 1
    return found
