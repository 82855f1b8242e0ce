"""The cache's own documents. Each is the zarr.json of a Zarr group, so that stock Zarr shows it as attributes."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from cache import files
from cache.errors import DataError
from cache.export_format import is_export

FORMAT = "pipeline-cache"
VERSION = 1
STAGES = ("label", "evl", "rollout")
METADATA = "zarr.json"

_OPENING = b'{"zarr_format":3,"node_type":"group","attributes":{"checksum":"'
_CHECKSUM = slice(len(_OPENING), len(_OPENING) + 32)


class DamageError(DataError):
    """Something in the cache that is not as it was written."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.problem}. Run `pipeline verify --repair` on the cache, then the stage again."


def seal(attributes: dict[str, Any]) -> bytes:
    """A group's metadata whose first attribute is the checksum of all the bytes that follow it."""
    rest = b'",' + json.dumps(attributes, separators=(",", ":")).encode()[1:] + b"}"
    return _OPENING + files.digest_bytes(rest).encode() + rest


def unseal(data: bytes, url: str) -> dict[str, Any]:
    if not data.startswith(_OPENING) or data[_CHECKSUM] != files.digest_bytes(data[_CHECKSUM.stop :]).encode():
        raise DamageError(f"{url} fails its checksum")
    attributes = json.loads(data)["attributes"]
    del attributes["checksum"]
    return attributes


def _read_sealed(url: str, stage: str, kind: str) -> dict[str, Any] | None:
    if (data := files.read_if_there(url)) is None:
        return None
    attributes = unseal(data, url)
    if attributes.pop("holds", None) != f"{stage} {kind}":
        raise DamageError(f"{url} belongs elsewhere")
    return attributes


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


@dataclass(frozen=True)
class StageSettings:
    """What shapes a stage's arrays. Only units whose fingerprint is among the `variants` count.

    Besides `settings` itself, the variants are settings that give a part of the same arrays, with the same values.
    """

    settings: dict[str, Any]
    variants: dict[str, dict[str, Any]]

    @classmethod
    def of(cls, settings: dict[str, Any], *parts: dict[str, Any]) -> "StageSettings":
        return cls(settings, {files.digest_json(variant): variant for variant in (*parts, settings)})

    @classmethod
    def read(cls, cache: str, stage: str) -> "StageSettings | None":
        attributes = _read_sealed(settings_url(cache, stage), stage, "settings")
        return None if attributes is None else cls(**attributes)

    def write(self, cache: str, stage: str, *, replace: bool) -> None:
        data = seal({"holds": f"{stage} settings", **asdict(self)})
        files.write_bytes(settings_url(cache, stage), data, replace=replace)


def ledger_url(cache: str, stage: str) -> str:
    return files.join(cache, f"{stage}_ledger", METADATA)


@dataclass
class Ledger:
    """What runs have noted, so that absence shows: the units' own records alone decide what is done.

    `done` maps a shard's digest to its URL and fingerprint. `waiting` maps the URL of each shard that was asked for
    and is not done to the reason why it failed, or to None. `retired` maps the units that are being deleted to the
    time of their run; they count no longer, so that several go at one stroke.
    """

    done: dict[str, list[str]] = field(default_factory=dict)
    waiting: dict[str, str | None] = field(default_factory=dict)
    retired: dict[str, float] = field(default_factory=dict)

    @classmethod
    def read(cls, cache: str, stage: str) -> "Ledger":
        return cls(**(_read_sealed(ledger_url(cache, stage), stage, "ledger") or {}))

    def write(self, cache: str, stage: str) -> None:
        files.write_bytes(ledger_url(cache, stage), seal({"holds": f"{stage} ledger", **vars(self)}))


def differences(stored: Any, wanted: Any, name: str = "") -> list[str]:
    """Each setting that differs between two JSON values, in words."""
    if isinstance(stored, dict) and isinstance(wanted, dict):
        return [
            line
            for key in {**stored, **wanted}
            for line in differences(stored.get(key), wanted.get(key), f"{name}.{key}" if name else key)
        ]
    return [] if stored == wanted else [f"{name} was {json.dumps(stored)} and is now {json.dumps(wanted)}"]
