"""Putting units into the cache and taking them out, safely at any moment of being killed.

A unit's folder is named for its contents, every file appears whole, and the record comes last. So two writers of one
unit write either the same bytes or different folders, and no lock or rename of a folder is needed.
"""

import json
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pipeline.cache import files
from pipeline.cache.documents import Described, differences
from pipeline.cache.errors import DataError
from pipeline.cache.records import UnitResult
from pipeline.cache.store.arrays import Contents, encode
from pipeline.cache.store.catalog import Catalog
from pipeline.cache.store.changes import CHANGE_NAME, changes_folder, write_changes
from pipeline.cache.store.groups import METADATA, Ledger, StageSettings, create
from pipeline.cache.store.unit import UNIT_NAME, InputFile, Unit, record_url, write_unit

ABANDONED_AFTER = 3600.0
"""Seconds after which unfinished files are taken for a killed run's. Writing a unit takes a few at most."""


def commit(
    cache: str,
    stage: str,
    result: UnitResult,
    *,
    settings: Described,
    shard: InputFile,
    started: float,
    meshes: Mapping[str, InputFile] | None = None,
    history: str | None = None,
    replacing: Described | None = None,
    partial: bool = False,
) -> str:
    """Store one shard's result, and return the unit's name.

    The stage must accept its `settings`, or still have those that this run is `replacing`.
    """
    fingerprint = files.digest_json(settings)
    keys = sorted(result.samples)
    scenes = [result.scenes[key] for key in keys]
    with result.timed("write"):
        layouts, contents = encode([result.samples[key] for key in keys])
        described = Contents(settings=dict(settings), arrays=layouts)
        inputs = [fingerprint, {scene: mesh.digest for scene, mesh in (meshes or {}).items()}, history]
        changes, changes_size = _commit_changes(changes_folder(cache, stage), result)
        content = files.digest_json([inputs, keys, scenes, result.rejected, described.model_dump(), changes])
        scene = re.sub(r"[^A-Za-z0-9]", "_", scenes[0] if scenes else "none")[:40].strip("_")
        name = f"{scene}-{shard.digest[:12]}-{content[:12]}"
        folder = files.join(cache, stage, name)
        begun_before = files.exists(folder)
        urls = [files.join(folder, path) for path in contents]
        with ThreadPoolExecutor(16) as pool:
            each: Callable[..., Iterable[None]] = pool.map if files.is_remote(cache) else map
            list(each(files.write_bytes, urls, contents.values()))
    stored = StageSettings.read(cache, stage)
    if stored is None or (fingerprint not in stored.variants and stored.settings != replacing):
        raise files.WriteError(f"another run has changed the {stage} settings of {cache}; this one stops")
    unit = Unit(
        name,
        shard,
        tuple(keys),
        tuple(scenes),
        frozenset(layouts),
        fingerprint=fingerprint,
        meshes=dict(meshes or {}),
        history=history,
        started=started,
        rejected=result.rejected,
        seconds={step: round(seconds, 5) for step, seconds in result.seconds.items()},
        size=sum(map(len, contents.values())) + changes_size,
        digests=tuple(result.digests[key] for key in keys if result.digests),
        left_out=result.left_out,
        spans=result.spans,
        partial=partial,
        buildings=result.buildings,
        notes=result.notes,
        changes=changes,
        change_counts=tuple(len(result.changes[key]) for key in keys if changes),
    )
    write_unit(cache, stage, unit, described)
    if begun_before:
        files.remove_partial(folder)
    return name


def _commit_changes(folder: str, result: UnitResult) -> tuple[dict[str, tuple[str, ...]], int]:
    """The names of each scene's changes, and the size of those that the unit's own snippets made."""
    longest = {result.scenes[key]: key for key in sorted(result.changes, key=lambda key: len(result.changes[key]))}
    written = {scene: write_changes(folder, result.changes[key]) for scene, key in sorted(longest.items())}
    own = {(result.scenes[key], len(changes) - 1) for key, changes in result.changes.items()}
    return {scene: names for scene, (names, _) in written.items()}, sum(written[scene][1][n] for scene, n in own)


def discard(cache: str, stage: str, name: str) -> None:
    """Delete a unit, its record first, so that it never counts with a part missing."""
    files.remove(record_url(cache, stage, name))
    files.remove(files.join(cache, stage, name))


def withdraw(catalog: Catalog, units: Sequence[Unit]) -> None:
    """Delete units. The ledger forgets them first, or they would seem lost if this process were killed."""
    cache, stage = catalog.cache, catalog.stage
    if counted := {unit.shard.digest for unit in units if catalog.counts(unit)}:
        ledger = Ledger.read(cache, stage)
        ledger.done = {digest: entry for digest, entry in ledger.done.items() if digest not in counted}
        ledger.retired |= {unit.name: unit.started for unit in units}
        ledger.write(cache, stage)
    _discard_with_changes(catalog, units)


def _discard_with_changes(catalog: Catalog, units: Sequence[Unit]) -> None:
    for unit in units:
        discard(catalog.cache, catalog.stage, unit.name)
    _discard_unneeded(catalog.cache, catalog.stage, _changes_of(units))


def _discard_unneeded(cache: str, stage: str, changes: set[str]) -> None:
    """The records are read anew, since another run may have come to need some."""
    if changes:
        for name in changes - _changes_of(Catalog.read(cache, stage).found):
            files.remove(files.join(changes_folder(cache, stage), name))


def _changes_of(units: Iterable[Unit]) -> set[str]:
    return {name for unit in units for name in unit.all_changes}


def flush(cache: str, stage: str, units: Sequence[Unit]) -> None:
    """Have the device hold all that these units need."""
    for unit in units:
        files.flush_below(files.join(cache, stage, unit.name))
    for name in _changes_of(units):
        files.flush_below(files.join(changes_folder(cache, stage), name))


def sweep(catalog: Catalog) -> None:
    """Delete what killed runs left: units that they were deleting, and folders that they began long ago."""
    cache, stage, long_ago = catalog.cache, catalog.stage, time.time() - ABANDONED_AFTER
    _discard_with_changes(catalog, catalog.retired)
    for name in catalog.unfinished:
        changed = files.modified_below(files.join(cache, stage, name))
        if changed and METADATA not in changed and max(changed.values()) < long_ago:
            files.remove(files.join(cache, stage, name))
    folder = changes_folder(cache, stage)
    unneeded = filter(CHANGE_NAME.fullmatch, set(files.list_folder(folder)) - _changes_of(catalog.found))
    changed_at = {name: files.modified_below(files.join(folder, name)).values() for name in unneeded}
    _discard_unneeded(cache, stage, {name for name, times in changed_at.items() if times and max(times) < long_ago})


def write_samples(
    cache: Any,
    result: UnitResult,
    *,
    stage: str = "label",
    settings: Described | None = None,
    name: str | None = None,
    meshes: Mapping[str, InputFile] | None = None,
) -> str:
    """Store samples that come from no shard as one unit, replacing the unit that had this `name`.

    The cache is made if need be. The default name is made of the keys. Returns the name of the unit's folder.
    """
    url, wanted = files.absolute(cache), json.loads(json.dumps(dict(settings or {})))
    create(url)
    if (stored := StageSettings.read(url, stage)) is None:
        StageSettings.of(wanted).write(url, stage, replace=False)
    elif changes := differences(stored.settings, wanted):
        raise DataError(f"{url} holds {stage} samples of other settings ({'; '.join(changes)}); use another cache")
    name = name or files.digest_json(sorted(result.samples))
    source = InputFile(name, 0, "", files.digest_json(name))
    written = commit(url, stage, result, settings=wanted, shard=source, started=time.time(), meshes=meshes)
    for other in files.list_folder(files.join(url, stage)):
        if f"-{source.digest[:12]}-" in other and other != written and UNIT_NAME.fullmatch(other):
            discard(url, stage, other)
    return written


def note_done(cache: str, stage: str) -> None:
    """After the last `write_samples`: enter the stage's units in its ledger, so that losing one is noticed."""
    catalog = Catalog.read(cache, stage)
    sweep(catalog)
    if catalog.units:
        catalog.ledger.done |= catalog.ledger_entries()
        catalog.ledger.retired = {}
        catalog.ledger.write(cache, stage)
