"""The cache's own documents. Each is the zarr.json of a Zarr group, so that stock Zarr shows it as attributes."""

import json
from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel

from pipeline.cache import files
from pipeline.cache.documents import Described
from pipeline.cache.errors import DataError
from pipeline.cache.folders import STORE_ROOT, is_export

FORMAT = "pipeline-cache"
VERSION = 1
STAGES = ("label", "evl", "rollout")
METADATA = STORE_ROOT

_OPENING = b'{"zarr_format":3,"node_type":"group","attributes":{"checksum":"'
_CHECKSUM = slice(len(_OPENING), len(_OPENING) + 32)


class DamageError(DataError):
    """Something in the cache that is not as it was written."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.problem}. Run `pipeline verify --repair` on the cache, then the stage again."


def write_group(url: str, holds: str, values: Mapping[str, Any], *, replace: bool = True) -> None:
    """A group's metadata, whose first attribute is the checksum of all the bytes that follow it.

    Other documents have a checksum of their values. For a cache's thousands of records that would double `status`.
    """
    rest = b'",' + json.dumps({"holds": holds, **values}, separators=(",", ":")).encode()[1:] + b"}"
    files.write_bytes(url, _OPENING + files.digest_bytes(rest).encode() + rest, replace=replace)


def parse_group(data: bytes | None, url: str, holds: str | None = None) -> dict[str, Any]:
    if data is None:
        raise DamageError(f"{url} is lost")
    if not data.startswith(_OPENING) or data[_CHECKSUM] != files.digest_bytes(data[_CHECKSUM.stop :]).encode():
        raise DamageError(f"{url} fails its checksum")
    values = json.loads(data)["attributes"]
    if holds not in (None, values.pop("holds", None)):
        raise DamageError(f"{url} belongs elsewhere")
    del values["checksum"]
    return values


def read_group(url: str) -> dict[str, Any]:
    return parse_group(files.read_if_there(url), url)


def check_format(cache: str) -> None:
    """Refuse anything but a cache that this version reads."""
    url = files.join(cache, METADATA)
    data = files.read_if_there(url)
    try:
        attributes = json.loads(data or b"")["attributes"]
        version = attributes["version"] if attributes["format"] == FORMAT else None
    except (ValueError, LookupError, TypeError, RecursionError):
        version = None
    if not isinstance(version, int):
        if any((files.read_if_there(settings_url(cache, stage)) or b"").startswith(_OPENING) for stage in STAGES):
            raise DamageError(f"{url} is {'lost' if data is None else 'damaged'}")
        if is_export(cache):
            raise DataError(f"{cache} is a WebDataset export, not a Zarr cache")
        if data is None:
            raise DataError(f"there is no cache at {cache}; `pipeline label` makes one")
        raise DataError(f"{cache} is not a pipeline cache: {url} belongs to something else, or is damaged")
    if version > VERSION:
        raise DataError(f"{cache} has format version {version}, too new for this one ({VERSION}); upgrade pipeline")
    if version < VERSION:
        raise DataError(f"{cache} has format version {version}, too old for this one ({VERSION}); make a new cache")


def write_root(cache: str) -> None:
    root = {"zarr_format": 3, "node_type": "group", "attributes": {"format": FORMAT, "version": VERSION}}
    files.write_bytes(files.join(cache, METADATA), json.dumps(root).encode())


def create(cache: str) -> None:
    """Make sure that there is a cache."""
    if files.read_if_there(files.join(cache, METADATA)) is None and not is_export(cache):
        write_root(cache)
    check_format(cache)


def settings_url(cache: str, stage: str) -> str:
    return files.join(cache, stage, METADATA)


def ledger_url(cache: str, stage: str) -> str:
    return files.join(cache, f"{stage}_ledger", METADATA)


class StageSettings(BaseModel):
    """What shapes a stage's arrays. Only units whose fingerprint is among the `variants` count.

    Besides `settings` itself, the variants are settings that give a part of the same arrays, with the same values.
    """

    settings: Described
    variants: dict[str, Described]

    @classmethod
    def of(cls, settings: Described, *parts: Described) -> Self:
        return cls(settings=settings, variants={files.digest_json(variant): variant for variant in (*parts, settings)})

    @classmethod
    def read(cls, cache: str, stage: str) -> Self | None:
        data = files.read_if_there(url := settings_url(cache, stage))
        return None if data is None else cls(**parse_group(data, url, f"{stage} settings"))

    def write(self, cache: str, stage: str, *, replace: bool) -> None:
        write_group(settings_url(cache, stage), f"{stage} settings", self.model_dump(), replace=replace)


class Ledger(BaseModel):
    """What runs have noted, so that absence shows: the units' own records alone decide what is done.

    `done` maps a shard's digest to its URL and fingerprint. `waiting` maps the URL of each shard that was asked for
    and is not done to the reason why it failed, or to None. `retired` maps the units that are being deleted to the
    time of their run; they count no longer, so that several go at one stroke.
    """

    done: dict[str, tuple[str, str]] = {}
    waiting: dict[str, str | None] = {}
    retired: dict[str, float] = {}

    @classmethod
    def read(cls, cache: str, stage: str) -> Self:
        data = files.read_if_there(url := ledger_url(cache, stage))
        return cls() if data is None else cls(**parse_group(data, url, f"{stage} ledger"))

    def write(self, cache: str, stage: str) -> None:
        write_group(ledger_url(cache, stage), f"{stage} ledger", self.model_dump())
