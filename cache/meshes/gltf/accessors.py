"""A glTF's arrays, from its buffers."""

import numpy as np

from pipeline.cache.meshes.gltf.schema import Accessor, Document, Place
from pipeline.cache.meshes.parsers import EXPORT_AGAIN

_COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5124: "<i4", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC3": 3, "VEC4": 4, "MAT4": 16}


class Accessors:
    def __init__(self, document: Document, buffers: list[memoryview]) -> None:
        self._document, self._buffers = document, buffers
        self._size = sum(map(len, buffers))

    def count(self, index: int) -> int:
        return self._document.accessors[index].count

    def numbers(self, index: int, kind: str, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """(N, width) float64 of some rows."""
        stored = self._stored(index, kind)[rows]
        if self._document.accessors[index].normalized and stored.dtype.kind != "f":
            return np.maximum(stored / np.iinfo(stored.dtype).max, -1)
        return stored.astype(np.float64)

    def indices(self, index: int, kind: str = "SCALAR") -> np.ndarray:
        """(N, width) whole numbers from zero up."""
        stored = self._stored(index, kind)
        if stored.dtype.kind == "f" or stored.min(initial=0) < 0:
            raise ValueError(f"accessor {index} should hold indices, but does not; {EXPORT_AGAIN}")
        return stored

    def check_filled(self, index: int) -> None:
        """An accessor without data reads as zeros. For a surface, that means an extension holds the data."""
        accessor = self._document.accessors[index]
        if accessor.buffer_view is None and accessor.sparse is None:
            raise ValueError(f"accessor {index} has no data; export it without compression")

    def _stored(self, index: int, kind: str) -> np.ndarray:
        accessor = self._document.accessors[index]
        if accessor.type != kind or accessor.component_type not in _COMPONENTS:
            found = f"{accessor.type} of type {accessor.component_type}"
            raise ValueError(f"accessor {index} holds {found}, where a plain {kind} belongs; {EXPORT_AGAIN}")
        try:
            return self._with_sparse(accessor, np.dtype(_COMPONENTS[accessor.component_type]), _WIDTHS[kind])
        except IndexError:
            raise ValueError(f"accessor {index} reaches beyond its data; {EXPORT_AGAIN}") from None

    def _with_sparse(self, accessor: Accessor, dtype: np.dtype, width: int) -> np.ndarray:
        if accessor.count > self._size:  # Zeros take no room in the file, so nothing else bounds them.
            raise IndexError
        if accessor.buffer_view is None:
            values = np.broadcast_to(dtype.type(0), (accessor.count, width))
        else:
            place = Place.model_construct(buffer_view=accessor.buffer_view, byte_offset=accessor.byte_offset)
            values = self._view(place, dtype, accessor.count, width)
        if sparse := accessor.sparse:
            rows = self._view(sparse.indices, np.dtype(_COMPONENTS[sparse.indices.component_type]), sparse.count, 1)
            values = values.copy()
            values[rows[:, 0]] = self._view(sparse.values, dtype, sparse.count, width)
        return values

    def _view(self, place: Place, dtype: np.dtype, count: int, width: int) -> np.ndarray:
        view = self._document.buffer_views[place.buffer_view]
        data = self._buffers[view.buffer][view.byte_offset :][: view.byte_length][place.byte_offset :]
        row_size = width * dtype.itemsize
        stride = view.byte_stride or row_size
        if stride < row_size or (count - 1) * stride + row_size > len(data):
            raise IndexError
        return np.ndarray((count, width), dtype, data, strides=(stride, dtype.itemsize))
