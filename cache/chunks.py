"""A unit's samples as Zarr v3 arrays, and back.

Each array has one row for each snippet, padded with zeros to the largest, and is one Zarr shard whose inner chunks
are the rows. The bytes are made here because zarr-python spends more on opening an array than a snippet's whole
budget for storage; the tests hold them to what it reads.
"""

import json
import math
import re
from collections.abc import Sequence
from typing import Any

import google_crc32c
import numpy as np
import xxhash
from numcodecs import blosc

from cache import files
from cache.records import Sample
from cache.store import METADATA, DamageError

Layout = dict[str, Any]
"""Where an array's rows lie and what they must hash to, as kept in the unit's record."""

DETAILS = "details"
IN_DETAILS = frozenset(
    {
        *("camera", "world_from_reference", "trajectory", "views_so_far", "valid_pixels"),
        *("accuracy_before", "accuracy_after", "completeness_before", "completeness_after"),
        *("candidate_index", "candidate_component", "draw_passed", "draw_origin", "pruned"),
        *("world_from_target", "target_size", "world_from_voxel", "voxel_extent"),
        *("box_world_from_object", "box_size", "box_score", "box_class"),
    }
)
"""Arrays of a few numbers. They are columns of one float64 array, since each Zarr array costs two files."""

_COMPRESSOR, _LEVEL = "zstd", 1
_BYTES = {"name": "bytes", "configuration": {"endian": "little"}}
_CRC = {"name": "crc32c"}

blosc.use_threads = False  # Callers bring their own threads.


def encode(samples: Sequence[Sample]) -> tuple[dict[str, Layout], dict[str, bytes]]:
    """Each array's layout by name, and the files to write by their path in the unit."""
    names = sorted(samples[0]) if samples else []
    if any(sorted(sample) != names for sample in samples):
        raise ValueError("the samples of a unit must have the same arrays")
    layouts: dict[str, Layout] = {}
    contents: dict[str, bytes] = {}
    columns: dict[str, Layout] = {}
    table: list[np.ndarray] = []
    for name in names:
        if name == DETAILS or not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
            raise ValueError(f"{name!r} cannot name an array")
        layout, rows = _padded([np.asarray(sample[name]) for sample in samples])
        if name in IN_DETAILS:
            columns[name] = {**layout, "column": sum(block.shape[1] for block in table)}
            table.append(np.reshape(rows, (len(rows), -1)).astype(np.float64))
        else:
            layouts[name] = layout | _encode_array(name, rows, layout, contents)
    if table:
        layout, rows = _padded(list(np.hstack(table)))
        layouts[DETAILS] = layout | _encode_array(DETAILS, rows, {"columns": columns}, contents)
    return layouts | columns, contents


def _padded(rows: list[np.ndarray]) -> tuple[Layout, list[np.ndarray]]:
    dtype = np.result_type(*rows)
    if dtype.kind not in "biuf" or len({row.ndim for row in rows}) > 1:
        raise ValueError(f"cannot store arrays of {dtype} with shapes {[row.shape for row in rows]}")
    shape = tuple(max(1, *sides) for sides in zip(*(row.shape for row in rows), strict=True))
    layout: Layout = {"dtype": dtype.name, "shape": shape}
    if any(row.shape != shape for row in rows):
        layout["shapes"] = [row.shape for row in rows]
    padded = []
    for row in rows:
        if row.shape != shape or row.dtype != dtype:
            row, values = np.zeros(shape, dtype), row
            row[tuple(map(slice, values.shape))] = values
        padded.append(row)
    return layout, padded


def _encode_array(name: str, rows: list[np.ndarray], attributes: Layout, contents: dict[str, bytes]) -> Layout:
    first = rows[0]
    chunks = [
        _with_crc(blosc.compress(np.ravel(row).view(np.uint8), _COMPRESSOR.encode(), _LEVEL, typesize=first.itemsize))
        for row in rows
    ]
    sizes = np.array([len(chunk) for chunk in chunks])
    ends = np.cumsum(sizes)
    index = np.stack([ends - sizes, sizes], axis=1).astype("<u8").tobytes()
    compression = {"cname": _COMPRESSOR, "clevel": _LEVEL, "shuffle": "shuffle", "typesize": first.itemsize}
    sharding = {
        "chunk_shape": [1, *first.shape],
        "codecs": [_BYTES, {"name": "blosc", "configuration": {**compression, "blocksize": 0}}, _CRC],
        "index_codecs": [_BYTES, _CRC],
    }
    shape = [len(rows), *first.shape]
    metadata = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": shape,
        "data_type": first.dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": shape}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": first.dtype.type(0).item(),
        "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
        "attributes": {key: attributes[key] for key in ("shapes", "columns") if key in attributes},
    }
    written = {
        _data_path(name, first.ndim): b"".join([*chunks, _with_crc(index)]),
        f"{name}/{METADATA}": json.dumps(metadata).encode(),
    }
    contents.update(written)
    return {
        "offsets": [0, *ends.tolist()],
        "checksums": [xxhash.xxh3_64_hexdigest(chunk) for chunk in chunks],
        "files": {path: files.digest_bytes(data) for path, data in written.items()},
    }


def _with_crc(data: bytes) -> bytes:
    return data + google_crc32c.value(data).to_bytes(4, "little")


def _data_path(name: str, row_dimensions: int) -> str:
    return f"{name}/c.0" + ".0" * row_dimensions


def holder(layouts: dict[str, Layout], name: str) -> str:
    """The Zarr array in which a sample's array is stored."""
    return DETAILS if "column" in layouts[name] else name


def read_row(unit: str, name: str, layout: Layout, row: int) -> np.ndarray:
    """One padded row of the Zarr array `name` in the unit's folder, checked against the record."""
    url = files.join(unit, _data_path(name, len(layout["shape"])))
    chunk = files.read_if_there(url, *layout["offsets"][row : row + 2])
    if chunk is None:
        raise DamageError(f"{url} is lost")
    if xxhash.xxh3_64_hexdigest(chunk) != layout["checksums"][row]:
        raise DamageError(f"{url} fails its checksum")
    values = np.empty(math.prod(layout["shape"]), layout["dtype"])
    blosc.decompress(memoryview(chunk)[:-4], values.view(np.uint8))
    return values.reshape(layout["shape"])


def trimmed(stored: np.ndarray, layout: Layout, row: int) -> np.ndarray:
    """A sample's array from the padded row of its holder."""
    if "column" in layout:
        values = stored[layout["column"] :][: math.prod(layout["shape"])]
        stored = values.astype(layout["dtype"]).reshape(layout["shape"])
    return np.ascontiguousarray(stored[tuple(map(slice, layout["shapes"][row]))]) if "shapes" in layout else stored
