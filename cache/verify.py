"""Checking every file of a cache against its record, and clearing away what fails."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from pipeline.cache import files
from pipeline.cache.export.format import MANIFEST, Shard, check_shard, index_of
from pipeline.cache.folders import is_export
from pipeline.cache.store import writer
from pipeline.cache.store.catalog import Catalog
from pipeline.cache.store.changes import changes_folder, first_fault
from pipeline.cache.store.groups import (
    STAGES,
    DamageError,
    Ledger,
    StageSettings,
    check_format,
    ledger_url,
    settings_url,
    write_root,
)
from pipeline.cache.store.join import mismatch_advice, mismatches
from pipeline.cache.store.unit import UNIT_NAME, Unit


@dataclass
class Findings:
    """How many units were checked, and a line for each unit or document that is damaged.

    `mismatches` are between labels and volumes. No repair can tell which of the two is right.
    """

    units: int = 0
    damage: list[str] = field(default_factory=list)
    mismatches: list[str] = field(default_factory=list)


def verify(cache: str, track: Callable[[list[Any], str], Iterable[Any]], *, repair: bool = False) -> Findings:
    """With `repair`, damaged units are deleted and noted as waiting, so that the stage's next run redoes them.

    `track(units, description)` yields the units, and may show progress.
    """
    if is_export(cache):
        return _verify_export(cache, track(MANIFEST.read(cache).shards, "export"), repair)
    findings = Findings()
    try:
        check_format(cache)
    except DamageError as error:
        findings.damage.append(error.problem)
        if repair:
            write_root(cache)
    catalogs = {}
    for stage in STAGES:
        catalog = Catalog.read(cache, stage)
        if settings_url(cache, stage) in catalog.damage and repair:
            findings.damage.append(catalog.damage[settings_url(cache, stage)])
            _restore_settings(catalog)
            catalog = Catalog.read(cache, stage)
        units = list(catalog.units.values())
        damaged = {}
        for unit in track(units, stage) if units else units:
            if problem := _first_problem(catalog, unit):
                damaged[unit.shard.digest] = f"the {stage} unit of {unit.shard.url} is damaged: {problem}"
        findings.units += len(units)
        findings.damage += [*catalog.problems(), *damaged.values()]
        if repair:
            _repair(catalog, damaged)
        catalog.units = {digest: unit for digest, unit in catalog.units.items() if digest not in damaged}
        catalogs[stage] = catalog
    labels, volumes = (catalogs[stage].units.values() for stage in ("label", "evl"))
    findings.mismatches = [mismatch_advice(pair) for pair in mismatches(cache, labels, volumes)]
    if repair:
        files.remove_partial(cache, writer.ABANDONED_AFTER)
    return findings


def _verify_export(export: str, shards: Iterable[Shard], repair: bool) -> Findings:
    findings = Findings()
    for shard in shards:
        findings.units += 1
        if problem := check_shard(export, shard.name):
            findings.damage.append(problem)
            if repair:
                files.remove(index_of(shard.name).url(export))
    return findings


def _first_problem(catalog: Catalog, unit: Unit) -> str | None:
    for path, digest in (entry for layout in catalog.contents(unit).arrays.values() for entry in layout.files.items()):
        url = files.join(catalog.cache, catalog.stage, unit.name, path)
        # A failure to reach storage raises: it is no evidence against the unit.
        if (data := files.read_if_there(url)) is None:
            return f"{url} is lost"
        if files.digest_bytes(data) != digest:
            return f"{url} fails its checksum"
    return first_fault(changes_folder(catalog.cache, catalog.stage), sorted(unit.all_changes))


def _restore_settings(catalog: Catalog) -> None:
    """Every record holds its settings. Those of the units in the ledger count, or failing them the latest run's."""
    cache, stage = catalog.cache, catalog.stage
    if not catalog.found:
        files.remove(ledger_url(cache, stage))
        files.remove(settings_url(cache, stage))
        return
    examples = {unit.fingerprint: unit for unit in sorted(catalog.found, key=lambda unit: unit.started)}
    noted = {fingerprint for _, fingerprint in catalog.ledger.done.values()} & examples.keys()
    latest = max(catalog.found, key=lambda unit: unit.started)
    examples = {fingerprint: examples[fingerprint] for fingerprint in sorted(noted) or [latest.fingerprint]}
    fullest_first = sorted(examples.values(), key=lambda unit: -len(unit.arrays))
    variants = [catalog.contents(unit).settings for unit in fullest_first]
    StageSettings.of(*variants).write(cache, stage, replace=True)


def _repair(catalog: Catalog, damaged: dict[str, str]) -> None:
    cache, stage = catalog.cache, catalog.stage
    lost = catalog.lost()
    bad = [catalog.units.pop(digest) for digest in damaged]
    writer.sweep(catalog)
    if bad or lost or catalog.damage:
        urls = [*lost.values(), *(unit.shard.url for unit in bad)]
        Ledger(done=catalog.ledger_entries(), waiting=catalog.ledger.waiting | dict.fromkeys(urls)).write(cache, stage)
    unreadable = [files.base_name(files.parent(url)) for url in catalog.damage]
    for name in [*(unit.name for unit in bad), *filter(UNIT_NAME.fullmatch, unreadable)]:
        writer.discard(cache, stage, name)
