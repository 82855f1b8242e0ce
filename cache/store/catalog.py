"""Which units of a stage are done, according to their completion records."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from pipeline.cache import files
from pipeline.cache.store.arrays import Contents, read_contents
from pipeline.cache.store.groups import DamageError, Ledger, StageSettings, ledger_url, settings_url
from pipeline.cache.store.unit import UNIT_NAME, Unit, parse_unit, record_url


class Clash(NamedTuple):
    """A unit that does not count, because it cannot stand beside an older one."""

    unit: Unit
    older: Unit
    reason: str


@dataclass
class Catalog:
    """One stage of a cache. Every process that lists the same records comes to the same `units`.

    Of all that were `found`, `units` maps each shard's digest to the unit that counts. The others wait to replace
    those, or have been replaced. `retired` ones were being deleted. `unfinished` names folders without a record,
    and `damage` maps the URL of a document to what is wrong with it.
    """

    cache: str
    stage: str
    settings: StageSettings | None = None
    ledger: Ledger = field(default_factory=Ledger)
    units: dict[str, Unit] = field(default_factory=dict)
    found: list[Unit] = field(default_factory=list)
    retired: list[Unit] = field(default_factory=list)
    clashes: list[Clash] = field(default_factory=list)
    unfinished: list[str] = field(default_factory=list)
    damage: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, cache: str, stage: str) -> "Catalog":
        # A run writes settings, records and ledger in that order, so the reverse order is safe beside it.
        self = cls(cache, stage)
        try:
            self.ledger = Ledger.read(cache, stage)
        except DamageError as error:
            self.damage[ledger_url(cache, stage)] = error.problem
        for unit in self._read_units():
            (self.retired if self.ledger.retired.get(unit.name) == unit.started else self.found).append(unit)
        url = settings_url(cache, stage)
        try:
            self.settings = StageSettings.read(cache, stage)
        except DamageError as error:
            self.damage[url] = error.problem
        if self.settings is None and (self.found or self.ledger.done):
            self.damage.setdefault(url, f"{url} is lost")
        self._choose()
        return self

    def _read_units(self) -> Iterator[Unit]:
        names = list(filter(UNIT_NAME.fullmatch, files.list_folder(files.join(self.cache, self.stage))))
        urls = [record_url(self.cache, self.stage, name) for name in names]
        for name, url, data in zip(names, urls, files.read_each(urls), strict=True):
            if data is None:
                self.unfinished.append(name)
                continue
            try:
                yield parse_unit(data, self.cache, self.stage, name)
            except DamageError as error:
                self.damage[url] = error.problem

    def _choose(self) -> None:
        """The older unit wins, so that readers keep to old results until a run withdraws them."""
        best: dict[str, Unit] = {}
        for unit in sorted(self.found, key=lambda unit: (-len(unit.arrays), unit.partial, unit.started, unit.name)):
            if self.accepts(unit.fingerprint):
                best.setdefault(unit.shard.digest, unit)
        by_key: dict[str, Unit] = {}
        by_scene: dict[str, Unit] = {}
        for unit in sorted(best.values(), key=lambda unit: (unit.started, unit.shard.url)):
            if clash := _clash(unit, by_key, by_scene):
                self.clashes.append(clash)
                continue
            self.units[unit.shard.digest] = unit
            by_key.update(dict.fromkeys(unit.keys, unit))
            by_scene.update(dict.fromkeys(unit.meshes, unit))

    def accepts(self, fingerprint: str) -> bool:
        return self.settings is not None and fingerprint in self.settings.variants

    def contents(self, unit: Unit) -> Contents:
        return read_contents(files.join(self.cache, self.stage, unit.name))

    def counts(self, unit: Unit) -> bool:
        return self.units.get(unit.shard.digest) is unit

    def ledger_entries(self) -> dict[str, tuple[str, str]]:
        return {digest: (unit.shard.url, unit.fingerprint) for digest, unit in self.units.items()}

    def lost(self) -> dict[str, str]:
        """By digest, the URL of each shard whose unit was complete once and has no record now."""
        present = {unit.shard.digest for unit in self.found if self.accepts(unit.fingerprint)}
        return {
            digest: url
            for digest, (url, fingerprint) in self.ledger.done.items()
            if digest not in present and self.accepts(fingerprint)
        }

    def problems(self) -> list[str]:
        """The damage that shows without reading any array."""
        named = " ".join(self.damage)
        lost = [url for digest, url in self.lost().items() if f"-{digest[:12]}-" not in named]
        return [*self.damage.values(), *(f"the {self.stage} unit of {url} is lost from {self.cache}" for url in lost)]

    def waiting(self) -> dict[str, str | None]:
        """The shards that were asked for and are not done, each with the reason if it failed."""
        done = {unit.shard.url: unit for unit in self.units.values()}
        waiting = {url: reason for url, reason in self.ledger.waiting.items() if reason or url not in done}
        return waiting | {clash.unit.shard.url: clash.reason for clash in self.clashes}


def _clash(unit: Unit, by_key: dict[str, Unit], by_scene: dict[str, Unit]) -> Clash | None:
    for key in unit.keys:
        if older := by_key.get(key):
            return Clash(unit, older, f"{unit.shard.url} repeats the key {key} of {older.shard.url}")
    for scene, mesh in unit.meshes.items():
        if (older := by_scene.get(scene)) and older.surface(scene) != unit.surface(scene):
            reason = f"{unit.shard.url}: the mesh {mesh.url} is not the one that {older.shard.url} was labelled with"
            return Clash(unit, older, reason)
    return None
