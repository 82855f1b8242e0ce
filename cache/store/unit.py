"""A unit's completion record: what was stored for one shard, and from what."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, TypeAdapter

from pipeline.cache import files
from pipeline.cache.records import Spans
from pipeline.cache.store.arrays import DETAILS, Contents
from pipeline.cache.store.changes import CLOUD
from pipeline.cache.store.groups import METADATA, DamageError, parse_group, write_group

UNIT_NAME = re.compile(r"\w*-[0-9a-f]{12}-[0-9a-f]{12}")
"""Scene, then the shard's digest, then the digest of what was stored. Nothing else in a stage is ours to touch."""


class InputFile(NamedTuple):
    """While its size and stamp stay the same it is not read again; its digest is what counts."""

    url: str
    size: int
    stamp: str
    digest: str


@cache
def _one_object(value: Any) -> Any:
    return value


_Shared = AfterValidator(_one_object)  # Thousands of units have equal values.


class Unit(NamedTuple):
    """The record without the layout of its arrays, which is large and read when needed.

    `meshes` is by scene, `history` is the digest of the earlier shards that were used, and `started` is when the
    run began, in seconds since 1970. `digests` go with `keys`; they and the fields after them are as in `UnitResult`,
    and the first release noted none of them. A `partial` unit has had some of its scenes dropped. Under history,
    `changes` names those of each scene, and `change_counts` how many of them make the cloud of each key.
    """

    name: str
    shard: InputFile
    keys: tuple[str, ...]
    scenes: Annotated[tuple[str, ...], _Shared]
    arrays: Annotated[frozenset[str], _Shared]
    fingerprint: Annotated[str, _Shared] = ""
    meshes: Mapping[str, Annotated[InputFile, _Shared]] = {}
    history: str | None = None
    started: float = 0.0
    rejected: Mapping[str, str] = {}
    seconds: Mapping[Annotated[str, _Shared], float] = {}
    size: int = 0
    digests: tuple[str, ...] = ()
    left_out: Mapping[str, str] | None = None
    spans: Spans | None = None
    partial: bool = False
    buildings: Mapping[str, Annotated[str, _Shared]] = {}
    notes: tuple[str, ...] = ()
    changes: Mapping[str, tuple[Annotated[str, _Shared], ...]] = {}
    change_counts: tuple[int, ...] = ()

    @property
    def all_changes(self) -> set[str]:
        return {name for names in self.changes.values() for name in names}

    def changes_of(self, key: str) -> tuple[str, ...]:
        row = self.keys.index(key)
        return self.changes[self.scenes[row]][: self.change_counts[row]]

    @property
    def all_scenes(self) -> set[str]:
        """Also those whose every snippet was rejected."""
        return {*self.scenes, *self.meshes}

    @property
    def inputs(self) -> str:
        """Equal for units that were made from the same files."""
        return inputs_digest(self.shard, self.meshes, self.history, self.left_out)

    def surface(self, scene: str) -> tuple[str, bool]:
        """Equal for units whose scene was labelled against the same surface."""
        return self.meshes[scene].digest, scene in (self.left_out or ())


_UNIT = TypeAdapter(Unit)


def inputs_digest(
    shard: InputFile, meshes: Mapping[str, InputFile], history: str | None, left_out: Mapping[str, str] | None
) -> str:
    mesh_digests = sorted((scene, mesh.digest) for scene, mesh in meshes.items())
    return repr((shard.digest, mesh_digests, history, sorted(left_out or ())))


def record_url(cache: str, stage: str, name: str) -> str:
    return files.join(cache, stage, name, METADATA)


def parse_unit(data: bytes, cache: str, stage: str, name: str) -> Unit:
    record = parse_group(data, url := record_url(cache, stage, name), f"{stage} unit")
    if record["name"] != name:
        raise DamageError(f"{url} belongs elsewhere")
    del record["settings"]
    arrays = {*record["arrays"], *(CLOUD if record.get("changes") else ())} - {DETAILS}
    return _UNIT.validate_python(record | {"arrays": arrays})


def write_unit(cache: str, stage: str, unit: Unit, contents: Contents) -> None:
    record = unit._asdict() | contents.model_dump(exclude_defaults=True)
    write_group(record_url(cache, stage, unit.name), f"{stage} unit", record)
