"""A Zarr store that holds all that it reads to a unit's record. Zarr's own would read a lost file as zeros."""

import asyncio
from collections.abc import Mapping
from typing import Any

import google_crc32c
import xxhash
from zarr.abc.store import RangeByteRequest, Store

from pipeline.cache import files
from pipeline.cache.store.groups import DamageError


class CheckedStore(Store):
    """The files of one unit's array, for reading."""

    supports_writes = supports_deletes = supports_listing = supports_partial_writes = False
    # Reading an array needs none of these.
    set = delete = exists = list = list_dir = list_prefix = None  # type: ignore[assignment]
    get_partial_values = set_partial_values = None  # type: ignore[assignment]

    def __init__(self, unit: str, digests: Mapping[str, str], chunks: Mapping[int, str]) -> None:
        """`digests` are those of whole files by path, and `chunks` the rows' checksums by their offset."""
        super().__init__(read_only=True)
        self._unit, self._digests, self._chunks = unit, digests, chunks

    def __eq__(self, other: object) -> bool:
        return self is other

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        if files.is_remote(self._unit):  # All threads share zarr's event loop, which must not wait for a server.
            return prototype.buffer.from_bytes(await asyncio.to_thread(self._read, key, byte_range))
        return prototype.buffer.from_bytes(self._read(key, byte_range))

    def _read(self, path: str, byte_range: Any) -> bytes:
        url = files.join(self._unit, path)
        if byte_range is None:
            content = files.read_if_there(url)
            is_intact = content and files.digest_bytes(content) == self._digests.get(path)
        elif isinstance(byte_range, RangeByteRequest):
            content = files.read_if_there(url, byte_range.start, byte_range.end)
            is_intact = content and xxhash.xxh3_64_hexdigest(content) == self._chunks.get(byte_range.start)
        else:  # The shard's index, which ends in a CRC of its own.
            content = files.read_if_there(url, -byte_range.suffix)
            is_intact = content and google_crc32c.value(content[:-4]).to_bytes(4, "little") == content[-4:]
        if content is None or not is_intact:
            raise DamageError(f"{url} {'is lost' if content is None else 'fails its checksum'}")
        return content
