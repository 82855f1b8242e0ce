"""Reads a WebDataset export like the Zarr store: each array is one checked, ranged read of a tar."""

import io
from functools import lru_cache
from typing import Any

import numpy as np

from cache import files
from cache.catalog import Source, Unit
from cache.errors import DataError
from cache.export_format import Manifest, damaged, read_index, tar_url
from cache.reader import Cache, StoredSample

_STAGE = "export"
_index = lru_cache(maxsize=128)(read_index)


class ExportedCache(Cache):
    """Keys, scenes, settings and digests are those of the cache that was exported."""

    def __init__(self, url: str) -> None:
        manifest = Manifest.read(url)
        if not manifest.shards:
            raise DataError(f"the export to {url} has not finished; run `pipeline export` again")
        self.url, self._settings, self._units = url, manifest.settings, {_STAGE: {}}
        for name, scene, keys, arrays in manifest.shards:
            tar, scenes = Source(tar_url(url, name), 0, "", ""), (scene,) * len(keys)
            unit = Unit(name, "", tar, {}, None, 0.0, tuple(keys), scenes, {}, {}, frozenset(arrays), 0)
            self._units[_STAGE].update(dict.fromkeys(keys, unit))
        self._keys = sorted(self._units[_STAGE])
        self._states, self._marks = frozenset(manifest.states), manifest.marks

    def marks(self) -> dict[str, list[str]]:
        return self._marks

    def __getitem__(self, key: str) -> "ExportedSample":
        return ExportedSample(self.url, key, self._parts(key))

    def sources(self, key: str) -> dict[str, str]:
        return dict(self[key].record()["sources"])


class ExportedSample(StoredSample):
    def record(self) -> dict[str, Any]:
        return _index(self._cache, self._parts[_STAGE].name)["samples"][self._key]

    def _member(self, name: str) -> list[Any]:
        if name not in self:
            raise KeyError(f"{self._key} has no array {name!r}; it has {', '.join(self)}")
        return self.record()["arrays"][name]

    def __getitem__(self, name: str) -> np.ndarray:
        if (_STAGE, name) not in self._rows:
            url, (digest, _, offset, size) = self._parts[_STAGE].shard.url, self._member(name)
            content = files.read_bytes(url, offset, offset + size)
            if files.digest_bytes(content) != digest:
                raise DataError(damaged(url))
            self._rows[_STAGE, name] = np.load(io.BytesIO(content), allow_pickle=False)
        return self._rows[_STAGE, name]

    def checksum(self, name: str) -> str:
        return self._member(name)[1]
