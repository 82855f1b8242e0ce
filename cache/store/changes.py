"""The points of samples that have a history, stored once for all of them.

Such a sample's cloud is that of the snippet before it, with some rows rewritten and others added. Each of these
changes is a Zarr array of its own, named for its bytes, and a unit's record lists those that its samples need.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from pipeline.cache import files
from pipeline.cache.records import Sample
from pipeline.cache.store.arrays import unpack, zarr_files
from pipeline.cache.store.groups import METADATA, DamageError, write_group

CLOUD = ("points", "obs_count", "inv_dist_std")
CHANGE_NAME = re.compile(r"[0-9a-f]{32}")
"""A digest of the chunk, then one of the metadata."""
_CHUNK = "c.0.0"
_FILES = (_CHUNK, METADATA)
_FIELDS = 6


def change_between(before: Mapping[str, np.ndarray], after: Mapping[str, np.ndarray]) -> np.ndarray:
    """(6, K) uint32: the numbers of the rows that differ, then the bits of their x, y, z, count and uncertainty.

    `after` starts with the points of `before`, and a row that was rewritten has another count.
    """
    known = len(before["points"])
    rewritten = np.flatnonzero(before["obs_count"] != after["obs_count"][:known])
    rows = np.r_[rewritten, known : len(after["points"])].astype(np.uint32)
    return np.vstack([rows, *(after[name].take(rows, 0).view(np.uint32).T for name in CLOUD)])


def changes_folder(cache: str, stage: str) -> str:
    return files.join(cache, f"{stage}_history")


def write_changes(folder: str, changes: Sequence[np.ndarray]) -> tuple[tuple[str, ...], list[int]]:
    """Store those that are missing or damaged. Returns the name and the size of each."""
    names, sizes, wanted = [], [], dict[str, bytes]()
    for change in changes:
        contents = zarr_files(change, chunks=change.shape)
        names.append("".join(_mark(contents[path]) for path in _FILES))
        sizes.append(sum(map(len, contents.values())))
        wanted |= {files.join(folder, names[-1], path): contents[path] for path in _FILES}

    def store(url: str) -> None:
        if files.read_if_there(url) != wanted[url]:
            files.write_bytes(url, wanted[url])

    write_group(files.join(folder, METADATA), "changes to clouds", {})
    list(files.each(store, list(wanted)))
    return tuple(names), sizes


def read_cloud(folder: str, names: Sequence[str]) -> Sample:
    """What these changes make of an empty cloud."""
    chunks = _checked(folder, names, _CHUNK)
    changes = [np.frombuffer(unpack(chunk), np.uint32).reshape(_FIELDS, -1) for chunk in chunks]
    size = max(int(change[0, -1]) for change in changes) + 1
    fields = np.empty((_FIELDS - 1, size), np.uint32)
    for rows, *values in changes:
        places = rows.astype(np.intp)
        for field, value in zip(fields, values, strict=True):
            field[places] = value
    points = np.ascontiguousarray(fields[:3].T).view(np.float32)
    return dict(zip(CLOUD, (points, fields[3].astype(np.int32), fields[4].view(np.float32).copy()), strict=True))


def first_fault(folder: str, names: Sequence[str]) -> str | None:
    try:
        for path in _FILES:
            list(_checked(folder, names, path))
    except DamageError as error:
        return error.problem
    return None


def _checked(folder: str, names: Sequence[str], path: str) -> Iterator[bytes]:
    urls = [files.join(folder, name, path) for name in names]
    for name, url, data in zip(names, urls, files.read_each(urls), strict=True):
        if data is None or _mark(data) != (name[:16] if path == _CHUNK else name[16:]):
            raise DamageError(f"{url} {'is lost' if data is None else 'fails its checksum'}")
        yield data


def _mark(data: bytes) -> str:
    return files.digest_bytes(data)[:16]
