"""Reading a cache: a mapping from each snippet's key to its arrays, which load when asked for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

import numpy as np

from pipeline.cache import files
from pipeline.cache.documents import Described
from pipeline.cache.errors import DataError
from pipeline.cache.store.arrays import holder, read_contents, read_row
from pipeline.cache.store.catalog import Catalog
from pipeline.cache.store.changes import CLOUD, changes_folder, read_cloud
from pipeline.cache.store.groups import STAGES, DamageError, check_format
from pipeline.cache.store.join import mismatch_advice, mismatches, stale_states
from pipeline.cache.store.unit import Unit


class Cache(Mapping[str, "StoredSample"]):
    """Keys are sorted. A sample has the arrays of every stage that is done for it. Safe to share and to pickle."""

    def __init__(self, url: str) -> None:
        check_format(url)
        self.url = url
        self._settings: dict[str, Described] = {}
        self._units: dict[str, dict[str, Unit]] = {}
        catalogs = labels, volumes, states = [Catalog.read(url, stage) for stage in STAGES]
        if problems := [problem for catalog in catalogs for problem in catalog.problems()]:
            raise DamageError(problems[0])
        if mismatch := next(mismatches(url, labels.units.values(), volumes.units.values()), None):
            raise DataError(f"{url} cannot be joined: {mismatch_advice(mismatch)}")
        for unit in stale_states(states, labels, volumes):
            del states.units[unit.shard.digest]
        for catalog in catalogs:
            if catalog.settings and catalog.units:
                self._settings[catalog.stage] = catalog.settings.settings
                self._units[catalog.stage] = {key: unit for unit in catalog.units.values() for key in unit.keys}
        self._keys = sorted(set().union(*self._units.values()))
        self._states = frozenset(self._units.get("rollout", ()))
        units = (unit for catalog in catalogs for unit in catalog.units.values())
        self._buildings = {scene: building for unit in units for scene, building in unit.buildings.items()}

    def _parts(self, key: str) -> dict[str, Unit]:
        parts = {stage: units[key] for stage, units in self._units.items() if key in units}
        if not parts:
            raise KeyError(key)
        return parts

    def __getitem__(self, key: str) -> "StoredSample":
        return StoredSample(self.url, key, self._parts(key))

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __repr__(self) -> str:
        return f"<cache of {len(self)} snippets at {self.url}>"

    def scene(self, key: str) -> str:
        unit = next(iter(self._parts(key).values()))
        return unit.scenes[unit.keys.index(key)]

    def building(self, key: str) -> str:
        """Named after the scene's mesh or capture; or else the scene, as a building of its own."""
        scene = self.scene(key)
        return self._buildings.get(scene, scene)

    def buildings(self) -> dict[str, str]:
        """Of each scene that has labels."""
        return {scene: self._buildings.get(scene, scene) for scene in self.labelled_scenes()}

    def is_state(self, key: str) -> bool:
        """Whether `plan` reached this sample, rather than a shard holding it. States serve only for training."""
        return key in self._states

    def marks(self) -> dict[str, list[str]]:
        """What each scene is known by whatever its name: its building, and digests of its mesh and of some snippets."""
        marks = {scene: {building_mark(building)} for scene, building in self._buildings.items()}
        units = {unit.name: unit for stage in ("label", "rollout") for unit in self._units.get(stage, {}).values()}
        for unit in units.values():
            a_snippet = dict(zip(unit.scenes, unit.digests, strict=False))
            for scene, mark in [*a_snippet.items(), *((scene, mesh.digest) for scene, mesh in unit.meshes.items())]:
                marks.setdefault(scene, set()).add(mark)
        return {scene: sorted(found) for scene, found in marks.items()}

    def keys_with(self, *names: str) -> list[str]:
        """The keys that have all of these arrays."""
        return [key for key in self._keys if _names(self._parts(key)).issuperset(names)]

    def labelled_scenes(self, label: str = "rri") -> dict[str, list[str]]:
        """The keys that have this label, by scene. There must be some, and no labelled snippet may lack it."""
        scenes: dict[str, list[str]] = {}
        for key in self.keys_with("rri"):
            if label in _names(self._parts(key)):
                scenes.setdefault(self.scene(key), []).append(key)
            elif not self.is_state(key):
                raise DataError(f"{self.url}: snippet {key} has no {label}; run `pipeline label` again, which adds it")
        if not scenes:
            raise DataError(f"{self.url} holds no labels; run `pipeline label` first")
        return scenes

    def arrays(self, keys: Iterable[str] | None = None) -> frozenset[str]:
        """The names of the arrays that every one of the keys has."""
        kinds = {_names(self._parts(key)) for key in (self._keys if keys is None else keys)}
        return frozenset.intersection(*kinds) if kinds else frozenset()

    def settings(self, stage: str) -> Described | None:
        """What shaped the stage's arrays, or None if it has stored none."""
        return self._settings.get(stage)

    def fingerprint(self, stage: str) -> str:
        return files.digest_json(self.settings(stage))

    def digest(self, keys: Iterable[str], names: Sequence[str] = ("rri",)) -> str:
        """Changes when the keys, or these arrays of theirs, do. It is made of stored checksums: no array is read."""
        return files.digest_json([[key, *map(self[key].checksum, names)] for key in sorted(keys)])

    def sources(self, key: str) -> dict[str, str]:
        """Where the snippet's "shard" and, if it is labelled, its "mesh" were last seen."""
        unit = next(iter(self._parts(key).values()))
        mesh = unit.meshes.get(self.scene(key))
        return {"shard": unit.shard.url, **({"mesh": mesh.url} if mesh else {})}


def building_mark(building: str) -> str:
    return f"building {building}"


def _names(parts: dict[str, Unit]) -> frozenset[str]:
    return _union(*[unit.arrays for unit in parts.values()])


@lru_cache
def _union(*sets: frozenset[str]) -> frozenset[str]:
    return frozenset().union(*sets)


class StoredSample(Mapping[str, np.ndarray]):
    """One snippet's arrays. Each is read once, and is the caller's to change."""

    def __init__(self, cache: str, key: str, parts: dict[str, Unit]) -> None:
        self._cache, self._key, self._parts = cache, key, parts
        self._read: dict[str, np.ndarray] = {}

    def _holder(self, name: str) -> tuple[str, Unit]:
        for stage, unit in self._parts.items():
            if name in unit.arrays:
                return stage, unit
        raise KeyError(f"{self._key} has no array {name!r}; it has {', '.join(self)}")

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._read:
            self._read[name] = self._load(name)
        return self._read[name]

    def _load(self, name: str) -> np.ndarray:
        stage, unit = self._holder(name)
        if unit.changes and name in CLOUD:
            self._read |= read_cloud(changes_folder(self._cache, stage), unit.changes_of(self._key))
            return self._read[name]
        return read_row(files.join(self._cache, stage, unit.name), name, unit.keys.index(self._key))

    def checksum(self, name: str) -> str:
        stage, unit = self._holder(name)
        if unit.changes and name in CLOUD:
            return files.digest_json(unit.changes_of(self._key))
        layouts = read_contents(files.join(self._cache, stage, unit.name)).arrays
        return layouts[holder(layouts, name)].checksums[unit.keys.index(self._key)]

    def __contains__(self, name: object) -> bool:
        return name in _names(self._parts)

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(_names(self._parts)))

    def __len__(self) -> int:
        return len(_names(self._parts))

    def __repr__(self) -> str:
        return f"<{self._key}: {', '.join(self)}>"
