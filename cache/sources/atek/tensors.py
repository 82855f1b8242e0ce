"""One tensor in `torch.save`'s zip form, read and written without torch."""

import io
import math
import pickle
import struct
import zipfile
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from pipeline.cache.sources.atek.tar import MAX_MEMBER_BYTES, FormatError

_STORAGES = {
    "DoubleStorage": "f8",
    "FloatStorage": "f4",
    "HalfStorage": "f2",
    "LongStorage": "i8",
    "IntStorage": "i4",
    "ShortStorage": "i2",
    "CharStorage": "i1",
    "ByteStorage": "u1",
}
_STORAGE_NAMES = {np.dtype(code): name for name, code in _STORAGES.items()}
_MAX_DESCRIPTION_BYTES, _SMALL_BYTES = 4096, 4096


class _Layout(NamedTuple):
    storage: tuple[Any, ...]
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _LayoutUnpickler(pickle._Unpickler):
    """Knows only the names that describe a tensor, and maps them to inert stand-ins.

    The pure Python unpickler, because the compiled one sizes its memo by an index that the file chooses.
    """

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *arguments: _Layout(*arguments[:4])
        if (module, name) == ("collections", "OrderedDict"):
            return lambda: None
        if module == "torch" and name in _STORAGES:
            return _STORAGES[name]
        raise FormatError(f"it holds code or an object other than a plain tensor ({module}.{name}), which is refused")

    def persistent_load(self, pid: Any) -> Any:
        return pid


def decode_tensor(content: bytes) -> np.ndarray:
    """A read-only array. The zip's checksums are verified."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}

            def read(name: str, limit: int) -> bytes:
                if entries[name].file_size > limit:
                    raise FormatError(f"it holds more than one plain tensor of at most {MAX_MEMBER_BYTES:,} bytes")
                return archive.read(entries[name])

            layout = _LayoutUnpickler(io.BytesIO(read("data.pkl", _MAX_DESCRIPTION_BYTES))).load()
            if not isinstance(layout, _Layout):
                raise FormatError("it holds something other than one plain tensor")
            order = ">" if "byteorder" in entries and read("byteorder", 8) == b"big" else "<"
            dtype = np.dtype(order + layout.storage[1])
            storage = read(f"data/{layout.storage[2]}", MAX_MEMBER_BYTES)
        if math.prod(map(int, layout.shape)) * dtype.itemsize > MAX_MEMBER_BYTES:
            raise FormatError(f"its shape {layout.shape} is past the limit of {MAX_MEMBER_BYTES:,} bytes")
        if 0 in layout.shape:
            return np.empty(layout.shape, dtype)
        # NumPy checks that the view stays inside the storage.
        strides = [int(stride) * dtype.itemsize for stride in layout.strides]
        return np.ndarray(layout.shape, dtype, storage, int(layout.offset) * dtype.itemsize, strides)
    except FormatError:
        raise
    except Exception as error:  # Damaged zips and pickles raise errors of nearly every type.
        raise FormatError(f"it is damaged, or not a tensor in torch.save's zip form ({error})") from None


def encode_tensor(array: np.ndarray) -> bytes:
    """The same bytes for the same array; `torch.load(weights_only=True)` reads them."""
    encode = _encoded_once if array.nbytes <= _SMALL_BYTES else _encoded
    return encode(array.dtype, array.shape, array.tobytes())


def _encoded(dtype: np.dtype, shape: tuple[int, ...], content: bytes) -> bytes:
    def integers(values: Any) -> bytes:
        return b"".join(pickle.BININT + struct.pack("<i", value) for value in values)

    def text(value: bytes) -> bytes:
        return pickle.BINUNICODE + struct.pack("<I", len(value)) + value

    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    storage = b"(%bctorch\n%b\n%b%b%btQ" % (
        text(b"storage"),
        _STORAGE_NAMES[dtype].encode(),
        text(b"0"),
        text(b"cpu"),
        integers([math.prod(shape)]),
    )
    description = b"\x80\x02ctorch._utils\n_rebuild_tensor_v2\n(%b%b(%bt(%bt\x89ccollections\nOrderedDict\n)RtR." % (
        storage,
        integers([0]),
        integers(shape),
        integers(strides),
    )
    entries = {"data.pkl": description, "byteorder": b"little", "data/0": content, "version": b"3\n"}
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, entry in entries.items():
            archive.writestr(zipfile.ZipInfo(f"archive/{name}"), entry)
    return stream.getvalue()


_encoded_once = lru_cache(maxsize=1024)(_encoded)
"""Most small tensors come again in the next frame or snippet."""
