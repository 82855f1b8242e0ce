"""A unit's samples as Zarr arrays, and back.

Each array has one row for each snippet, padded with zeros to the largest, and is one Zarr shard whose inner chunks
are the rows. zarr-python writes them. A row is read as one checked range of bytes instead: zarr-python takes a lost
file for zeros, and opening each array with it makes `fit-binner` four times as slow.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import xxhash
from pydantic import BaseModel

from pipeline.cache import files, schema
from pipeline.cache.records import Sample
from pipeline.cache.store.groups import METADATA, DamageError, read_group

DETAILS = "details"
"""The float64 array whose columns are the schema's packed arrays."""

_CRC_BYTES = 4
_PACKED = schema.names(packed=True)


class Layout(BaseModel):
    """An array's padded `shape`, its rows' own `shapes` if they differ, and its `column` in the details, if packed.

    Otherwise it has `files` with their digests, and each row's chunk has an offset in the shard and a checksum.
    """

    dtype: str
    shape: tuple[int, ...]
    shapes: list[tuple[int, ...]] | None = None
    column: int | None = None
    offsets: list[int] = []
    checksums: list[str] = []
    files: dict[str, str] = {}


class Contents(BaseModel):
    """The part of a unit's record that only reading its arrays needs."""

    settings: dict[str, Any]
    arrays: dict[str, Layout]


@lru_cache(maxsize=512)
def read_contents(unit: str) -> Contents:
    """A unit's folder is named for its contents, so they can be kept."""
    return Contents.model_validate(read_group(files.join(unit, METADATA)))


def encode(samples: Sequence[Sample]) -> tuple[dict[str, Layout], dict[str, bytes]]:
    """Each array's layout by name, and the files to write by their path in the unit."""
    names = sorted(samples[0]) if samples else []
    if uneven := {name for sample in samples for name in sample.keys() ^ names}:
        raise ValueError(f"the samples of a unit must have the same arrays, but only some have {min(uneven)}")
    layouts, columns, table = {}, {}, list[np.ndarray]()
    contents: dict[str, bytes] = {}
    for name in names:
        if name == DETAILS or not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
            raise ValueError(f"{name!r} cannot name an array")
        layout, rows = _padded([np.asarray(sample[name]) for sample in samples])
        layouts[name] = layout
        if name in _PACKED:
            layout.column = sum(block.shape[1] for block in table)
            columns[name] = layout.model_dump(exclude_defaults=True)
            table.append(rows.reshape(len(rows), -1).astype(np.float64))
        else:
            contents |= _as_zarr(name, rows, layout, layout.model_dump(include={"shapes"}, exclude_defaults=True))
    if table:
        layouts[DETAILS], rows = _padded(list(np.hstack(table)))
        contents |= _as_zarr(DETAILS, rows, layouts[DETAILS], {"columns": columns})
    return layouts, contents


def _padded(rows: list[np.ndarray]) -> tuple[Layout, np.ndarray]:
    dtype, shapes = np.result_type(*rows), [row.shape for row in rows]
    if dtype.kind not in "biuf" or len(set(map(len, shapes))) > 1:
        raise ValueError(f"cannot store arrays of {dtype} with shapes {shapes}")
    shape = tuple(max(1, *sides) for sides in zip(*shapes, strict=True))
    padded = np.zeros((len(rows), *shape), dtype)
    for number, row in enumerate(rows):
        padded[number, ...][tuple(map(slice, row.shape))] = row
    return Layout(dtype=dtype.name, shape=shape, shapes=None if set(shapes) == {shape} else shapes), padded


def zarr_files(data: np.ndarray, **layout: Any) -> dict[str, bytes]:
    """A Zarr array's files by name. `layout` has zarr's own options, such as chunks."""
    import zarr.codecs

    buffers: dict[str, Any] = {}
    zarr.create_array(
        buffers,
        data=data,
        compressors=[zarr.codecs.BloscCodec(cname="zstd", clevel=1, shuffle="shuffle"), zarr.codecs.Crc32cCodec()],
        chunk_key_encoding={"name": "default", "separator": "."},
        config={"write_empty_chunks": True},  # So that a missing file is always a lost one.
        **layout,
    )
    return {key: buffer.to_bytes() for key, buffer in buffers.items()}


def unpack(chunk: bytes) -> bytes:
    """The values in a chunk that has passed its checksum."""
    from numcodecs import blosc

    blosc.use_threads = False  # Callers bring their own, and may fork.
    return blosc.decompress(chunk[:-_CRC_BYTES])


def _as_zarr(name: str, rows: np.ndarray, layout: Layout, attributes: dict[str, Any]) -> dict[str, bytes]:
    """The array's two files. Their checksums go into `layout`."""
    written = zarr_files(rows, chunks=(1, *layout.shape), shards=rows.shape, attributes=attributes)
    contents = {f"{name}/{key}": content for key, content in written.items()}
    shard = contents[_shard_path(contents)]
    index = np.frombuffer(shard[-16 * len(rows) - _CRC_BYTES : -_CRC_BYTES], "<u8").reshape(-1, 2).tolist()
    layout.offsets = [start for start, _ in index] + [sum(index[-1])]
    if [sum(entry) for entry in index] != layout.offsets[1:] or layout.offsets[-1] > len(shard):
        raise files.WriteError(f"this version of zarr did not write every row of {name} in order; use another")
    layout.checksums = [xxhash.xxh3_64_hexdigest(shard[start : start + size]) for start, size in index]
    layout.files = {path: files.digest_bytes(content) for path, content in contents.items()}
    return contents


def holder(layouts: Mapping[str, Layout], name: str) -> str:
    """The Zarr array in which a sample's array is stored."""
    return name if layouts[name].column is None else DETAILS


def read_row(unit: str, name: str, row: int) -> np.ndarray:
    """One sample's array from the unit's folder, checked against the record."""
    layouts = read_contents(unit).arrays
    layout, padded = layouts[name], _padded_row(unit, layouts[holder(layouts, name)], row)
    if layout.column is not None:
        padded = padded[layout.column :][: math.prod(layout.shape)].reshape(layout.shape)
    own_part = tuple(map(slice, layout.shapes[row])) if layout.shapes else ...
    return np.array(padded[own_part], layout.dtype, order="C")


def _padded_row(unit: str, layout: Layout, row: int) -> np.ndarray:
    url = files.join(unit, _shard_path(layout.files))
    chunk = files.read_if_there(url, *layout.offsets[row : row + 2])
    if chunk is None or xxhash.xxh3_64_hexdigest(chunk) != layout.checksums[row]:
        raise DamageError(f"{url} {'is lost' if chunk is None else 'fails its checksum'}")
    return np.frombuffer(unpack(chunk), layout.dtype).reshape(layout.shape)


def _shard_path(paths: Iterable[str]) -> str:
    return next(path for path in paths if not path.endswith(METADATA))
