"""A WebDataset export on disk: plain tars by split, an index of each, and a manifest that is written last."""

import json
import re
import tarfile
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple, Self
from urllib.parse import quote

import numpy as np
from pydantic import BaseModel, model_validator

from pipeline.cache import files
from pipeline.cache.documents import Described, Format
from pipeline.cache.errors import DataError
from pipeline.cache.folders import EXPORT_MANIFEST

SHARD_FILE = re.compile(r"\w*-[0-9a-f]{16}\.(tar|json)")
_STATE_KEY = re.compile(r"_(oracle|coverage|random|run[0-9a-f]{8})_step\d+\Z")


class Shard(BaseModel):
    """One tar of one scene. Its `name`, split/scene-digest, follows from its contents."""

    name: str
    scene: str
    keys: list[str]
    arrays: list[str]


class Entry(NamedTuple):
    """A sample to export, with the cache's checksum of each array and the files that it came from."""

    key: str
    arrays: Mapping[str, np.ndarray]
    checksums: dict[str, str]
    sources: dict[str, str]


class _Document(BaseModel):
    format: Literal["pipeline-export"] = "pipeline-export"
    version: int = 1


class Manifest(_Document):
    """`settings` are the cache's, by stage. There are no `shards` until the first export has finished.

    `marks` are those of `Cache.marks`, and `states` the keys that are rollout states. `buildings` has those of
    the scenes that are not a building of their own.
    """

    settings: dict[str, Described] = {}
    split: Described = {}
    shards: list[Shard] = []
    marks: dict[str, list[str]] = {}
    states: list[str] = []
    buildings: dict[str, str] = {}

    @model_validator(mode="after")
    def _knows_its_states(self) -> Self:
        if "states" not in self.model_fields_set and "rollout" in self.settings:  # The first release did not say.
            self.states = [key for shard in self.shards for key in shard.keys if _STATE_KEY.search(key)]
        return self


class Member(NamedTuple):
    """An array in a tar: the digest of its bytes, the checksum that the cache had for it, and where it lies."""

    digest: str
    checksum: str
    offset: int
    size: int


class Indexed(BaseModel):
    sources: dict[str, str]
    arrays: dict[str, Member]


class Index(_Document):
    """A tar's `digest`, its size and stamp when it was written, and its samples by key."""

    name: str
    digest: str
    stat: tuple[int, str]
    samples: dict[str, Indexed]


MANIFEST = Format(Manifest, EXPORT_MANIFEST, "run `pipeline export --overwrite`")


def index_of(shard: str) -> Format[Index]:
    return Format(Index, f"index/{files.base_name(shard)}.json", "run `pipeline export` again")


def tar_url(export: str, shard: str) -> str:
    return files.join(export, f"{shard}.tar")


def write_shard(export: str, shard: Shard, entries: Iterable[Entry]) -> None:
    """Write the tar, one sample in memory at a time, and then its index."""
    import webdataset  # It brings torch, which reading does without.

    url, written = tar_url(export, shard.name), []
    with files.writing(url) as file:
        with webdataset.TarWriter(file, encoder=False, mtime=0, format="PAX_FORMAT", user="", group="") as tar:
            for key, arrays, checksums, sources in entries:
                stem = quote(key, safe="").replace(".", "%2E")  # WebDataset ends a key at the first dot.
                members = {f"{name}.npy": webdataset.writer.numpy_dumps(arrays[name]) for name in shard.arrays}
                tar.write({"__key__": stem, "json": json.dumps({"key": key, "scene": shard.scene}).encode(), **members})
                sums = {name: (files.digest_bytes(members[f"{name}.npy"]), checksums[name]) for name in shard.arrays}
                written.append((key, stem, sources, sums))
        file.flush()
        digest = files.digest_file(file.name)
        with tarfile.open(file.name) as listing:
            spans = {member.name: (member.offset_data, member.size) for member in listing}
    samples = {
        key: Indexed(sources=sources, arrays={name: Member(*sums[name], *spans[f"{stem}.{name}.npy"]) for name in sums})
        for key, stem, sources, sums in written
    }
    index_of(shard.name).write(export, Index(name=shard.name, digest=digest, stat=files.stat(url), samples=samples))


def read_index(export: str, shard: str) -> Index:
    index = index_of(shard).read(export)
    if index.name != shard:
        raise DataError(f"{index_of(shard).url(export)} belongs to another shard; run `pipeline export` again")
    return index


def check_shard(export: str, shard: str, *, trust_stamp: bool = False) -> str | None:
    """What is wrong with a shard, if anything. With `trust_stamp`, a file untouched since its writing is not read."""
    url = tar_url(export, shard)
    try:
        index = read_index(export, shard)
        if (trust_stamp and files.stat(url) == index.stat) or files.digest_file(url) == index.digest:
            return None
    except DataError as error:
        return str(error)
    return damaged(url)


def damaged(tar: str) -> str:
    return f"{tar} fails its checksum; delete it and run `pipeline export` again"
