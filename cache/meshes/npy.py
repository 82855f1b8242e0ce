"""Points in a NumPy array."""

import io
import math
from tokenize import TokenError

import numpy as np

from pipeline.cache.meshes.parsers import CUT_SHORT, EXPORT_AGAIN, Polygons, check_counts, read_content

MAX_COLUMNS = 16
"""Room for colour, normal and the like. A wider array is more likely an image."""


def parse_npy(url: str) -> Polygons:
    stored = _array(read_content(url))
    if {"x", "y", "z"} <= set(stored.dtype.names or ()):
        stored = np.stack([stored[axis].reshape(-1) for axis in "xyz"], axis=1)
    if stored.dtype.kind not in "fiu" or not _has_a_row_per_point(stored):
        raise ValueError(f"it holds {stored.dtype} of shape {stored.shape}; save numbers of shape (N, 3)")
    return Polygons(stored[:, :3])


def _array(content: bytes) -> np.ndarray:
    """A view. `np.load` would first set aside whatever memory the header asks for."""
    stream = io.BytesIO(content)
    try:
        is_first_version = np.lib.format.read_magic(stream) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        shape, is_fortran, dtype = read_header(stream)
    except (ValueError, SyntaxError, TokenError, TypeError):
        raise ValueError(f"it has no header of a NumPy array; {EXPORT_AGAIN}") from None
    if dtype.hasobject:
        raise ValueError("it holds pickled objects; save numbers of shape (N, 3)")
    check_counts(max(shape, default=0))
    if math.prod(shape) * dtype.itemsize > len(content) - stream.tell():
        raise ValueError(CUT_SHORT)
    return np.ndarray(shape, dtype, content, stream.tell(), order="F" if is_fortran else "C")


def _has_a_row_per_point(stored: np.ndarray) -> bool:
    if stored.ndim != 2:
        return False
    rows, columns = stored.shape
    return columns == 3 or (3 < columns <= MAX_COLUMNS and columns < rows)
