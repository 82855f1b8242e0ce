"""Reads a WebDataset export like the Zarr store: each array is one checked, ranged read of a tar."""

import io
from functools import lru_cache

import numpy as np

from pipeline.cache import files
from pipeline.cache.errors import DataError
from pipeline.cache.export.format import MANIFEST, Indexed, damaged, read_index, tar_url
from pipeline.cache.store.reader import Cache, StoredSample
from pipeline.cache.store.unit import InputFile, Unit

_STAGE = "export"
_index = lru_cache(maxsize=128)(read_index)


class ExportedCache(Cache):
    """Keys, scenes, settings and digests are those of the cache that was exported."""

    def __init__(self, url: str) -> None:
        manifest = MANIFEST.read(url)
        if not manifest.shards:
            raise DataError(f"the export to {url} has not finished; run `pipeline export` again")
        self.url, self._settings, self._units = url, manifest.settings, {_STAGE: {}}
        for shard in manifest.shards:
            tar, keys = InputFile(tar_url(url, shard.name), 0, "", ""), tuple(shard.keys)
            unit = Unit(shard.name, tar, keys, (shard.scene,) * len(keys), frozenset(shard.arrays))
            self._units[_STAGE].update(dict.fromkeys(keys, unit))
        self._keys = sorted(self._units[_STAGE])
        self._states, self._marks = frozenset(manifest.states), manifest.marks
        self._buildings = manifest.buildings

    def marks(self) -> dict[str, list[str]]:
        return self._marks

    def __getitem__(self, key: str) -> "ExportedSample":
        return ExportedSample(self.url, key, self._parts(key))

    def sources(self, key: str) -> dict[str, str]:
        return dict(self[key].indexed().sources)


class ExportedSample(StoredSample):
    def indexed(self) -> Indexed:
        return _index(self._cache, self._parts[_STAGE].name).samples[self._key]

    def _load(self, name: str) -> np.ndarray:
        url, member = self._holder(name)[1].shard.url, self.indexed().arrays[name]
        content = files.read_bytes(url, member.offset, member.offset + member.size)
        if files.digest_bytes(content) != member.digest:
            raise DataError(damaged(url))
        return np.load(io.BytesIO(content), allow_pickle=False)

    def checksum(self, name: str) -> str:
        return self.indexed().arrays[name].checksum
