"""Points in a NumPy array."""

import io
from tokenize import TokenError

import numpy as np

from pipeline.cache.meshes.parsers import EXPORT_AGAIN, Polygons, read_content

MAX_COLUMNS = 16
"""Room for colour, normal and the like. A wider array is more likely an image."""


def parse_npy(url: str) -> Polygons:
    try:
        stored = np.lib.format.read_array(io.BytesIO(read_content(url)), allow_pickle=False)
    except (SyntaxError, TokenError, TypeError):
        raise ValueError(f"its header is damaged; {EXPORT_AGAIN}") from None
    if {"x", "y", "z"} <= set(stored.dtype.names or ()):
        stored = np.stack([stored[axis].reshape(-1) for axis in "xyz"], axis=1)
    if stored.dtype.kind not in "fiu" or not _has_a_row_per_point(stored):
        raise ValueError(f"it holds {stored.dtype} of shape {stored.shape}; save numbers of shape (N, 3)")
    return Polygons(stored[:, :3])


def _has_a_row_per_point(stored: np.ndarray) -> bool:
    if stored.ndim != 2:
        return False
    rows, columns = stored.shape
    return columns == 3 or (3 < columns <= MAX_COLUMNS and columns < rows)
