"""A WebDataset export on disk: plain tars by split, an index of each, and a manifest that is written last."""

import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple, Self
from urllib.parse import quote

import numpy as np

from cache import files
from cache.atek_tar import BLOCK
from cache.atek_writer import write_members
from cache.errors import DataError

VERSION = 1
MANIFEST = "export.json"
SHARD_FILE = re.compile(r"\w*-[0-9a-f]{16}\.(tar|json)")
_STATE_KEY = re.compile(r"_(oracle|coverage|random|run[0-9a-f]{8})_step\d+\Z")


class Shard(NamedTuple):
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


@dataclass(frozen=True)
class Manifest:
    """`settings` are the cache's, by stage. There are no `shards` until the first export has finished.

    `marks` are those of `Cache.marks`, and `states` the keys that are rollout states.
    """

    settings: dict[str, Any] = field(default_factory=dict)
    split: dict[str, Any] = field(default_factory=dict)
    shards: list[Shard] = field(default_factory=list)
    marks: dict[str, list[str]] = field(default_factory=dict)
    states: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, export: str) -> Self:
        document = _read_checked(files.join(export, MANIFEST), "run `pipeline export --overwrite`")
        shards = [Shard(**shard) for shard in document["shards"]]
        if "states" not in document:  # In the first release only their keys told them apart.
            keys = [key for shard in shards for key in shard.keys] if "rollout" in document["settings"] else []
            document["states"] = list(filter(_STATE_KEY.search, keys))
        return cls(document["settings"], document["split"], shards, document.get("marks", {}), document["states"])

    def write(self, export: str, *, replace: bool = True) -> None:
        document = vars(self) | {"shards": [shard._asdict() for shard in self.shards]}
        files.write_bytes(files.join(export, MANIFEST), _with_checksum(document), replace=replace)


def is_export(url: str) -> bool:
    return files.exists(files.join(url, MANIFEST))


def tar_url(export: str, name: str) -> str:
    return files.join(export, f"{name}.tar")


def index_url(export: str, name: str) -> str:
    return files.join(export, "index", f"{files.base_name(name)}.json")


def write_shard(export: str, shard: Shard, entries: Iterable[Entry]) -> None:
    """Write the tar, one sample in memory at a time, and then its index."""
    samples: dict[str, Any] = {}

    def members(tar: IO[bytes]) -> Iterator[tuple[str, bytes]]:
        for key, arrays, checksums, sources in entries:
            stem = quote(key, safe="").replace(".", "%2E")  # WebDataset ends a key at the first dot.
            yield f"{stem}.json", json.dumps({"key": key, "scene": shard.scene}).encode()
            samples[key] = {"sources": sources, "arrays": {}}
            for name in shard.arrays:
                np.save(stream := io.BytesIO(), arrays[name], allow_pickle=False)
                yield f"{stem}.{name}.npy", (content := stream.getvalue())
                offset = tar.tell() - len(content) - -len(content) % BLOCK
                samples[key]["arrays"][name] = [files.digest_bytes(content), checksums[name], offset, len(content)]

    url = tar_url(export, shard.name)
    with files.writing(url) as file:
        write_members(file, members(file))
        file.flush()
        digest = files.digest_file(file.name)
    index = {"name": shard.name, "digest": digest, "stat": files.stat(url), "samples": samples}
    files.write_bytes(index_url(export, shard.name), _with_checksum(index))


def read_index(export: str, name: str) -> dict[str, Any]:
    """`samples[key]["arrays"][array]` is the member's digest, the cache's checksum, its offset and its size."""
    index = _read_checked(url := index_url(export, name), "run `pipeline export` again")
    if index.get("name") != name:
        raise DataError(f"{url} belongs to another shard; run `pipeline export` again")
    return index


def check_shard(export: str, name: str, *, trust_stamp: bool = False) -> str | None:
    """What is wrong with a shard, if anything. With `trust_stamp`, a file untouched since its writing is not read."""
    url = tar_url(export, name)
    try:
        index = read_index(export, name)
        if (trust_stamp and list(files.stat(url)) == index["stat"]) or files.digest_file(url) == index["digest"]:
            return None
    except DataError as error:
        return str(error)
    return damaged(url)


def damaged(tar: str) -> str:
    return f"{tar} fails its checksum; delete it and run `pipeline export` again"


def _with_checksum(document: dict[str, Any]) -> bytes:
    document = {"format": "pipeline-export", "version": VERSION, **document}
    return json.dumps(document | {"checksum": files.digest_json(document)}).encode()


def _read_checked(url: str, remedy: str) -> dict[str, Any]:
    try:
        document = json.loads(files.read_bytes(url))
        version, checksum = int(document["version"]), document.pop("checksum")
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        raise DataError(f"{url} is damaged, or belongs to something else; {remedy}") from None
    if version != VERSION:
        advice = "too new; upgrade pipeline" if version > VERSION else f"too old; {remedy}"
        raise DataError(f"{url} has format version {version}, not {VERSION}, which is {advice}")
    if checksum != files.digest_json(document):
        raise DataError(f"{url} fails its checksum; {remedy}")
    return document
