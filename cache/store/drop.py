"""Taking scenes, stages and stale rollout states out of a cache."""

from collections.abc import Collection

from pipeline.cache import files
from pipeline.cache.errors import DataError
from pipeline.cache.records import UnitResult
from pipeline.cache.store import writer
from pipeline.cache.store.catalog import Catalog
from pipeline.cache.store.changes import changes_folder
from pipeline.cache.store.groups import STAGES, DamageError, check_format, ledger_url, settings_url
from pipeline.cache.store.join import stale_states
from pipeline.cache.store.reader import StoredSample
from pipeline.cache.store.unit import Unit


def drop(cache: str, scenes: Collection[str] = (), stages: Collection[str] = ()) -> dict[str, int]:
    """Delete the scenes (or all) from the stages (or from each), and return how many samples each stage lost.

    States go with the labels that they were made beside.
    """
    check_format(cache)
    wanted = {*stages, "rollout"} if "label" in stages else stages or STAGES
    names = [name for name in STAGES if name in wanted]
    catalogs = [Catalog.read(cache, name) for name in reversed(names)]
    for catalog in catalogs:
        if catalog.damage:
            raise DamageError(catalog.problems()[0])
    held = {scene for catalog in catalogs for unit in catalog.found + catalog.retired for scene in unit.all_scenes}
    if unknown := sorted(set(scenes) - held):
        example = f"; its scenes have names like {min(held)!r}" if held else ""
        raise DataError(f"{cache} has no scene {unknown[0]!r} in {', '.join(names)}{example}")
    return {catalog.stage: drop_scenes(catalog, set(scenes) or held) for catalog in catalogs}


def drop_scenes(catalog: Catalog, scenes: set[str]) -> int:
    """Returns the number of samples that readers lose."""
    count = sum(scene in scenes for unit in catalog.units.values() for scene in unit.scenes)
    affected = [unit for unit in catalog.found if unit.all_scenes & scenes]
    shared = [unit for unit in affected if catalog.counts(unit) and set(unit.scenes) - scenes]
    for unit in shared:
        _write_without(catalog, unit, scenes)
    writer.withdraw(catalog, affected)
    if affected or catalog.retired:
        _tidy(catalog.cache, catalog.stage)
    return count


def drop_stale_states(cache: str) -> int:
    """Returns their number."""
    labels, volumes, states = (Catalog.read(cache, stage) for stage in STAGES)
    stale = stale_states(states, labels, volumes)
    writer.withdraw(states, stale)
    if stale:
        _tidy(cache, states.stage)
    return sum(len(unit.keys) for unit in stale)


def _write_without(catalog: Catalog, unit: Unit, scenes: set[str]) -> None:
    """The rest of a unit of several scenes. It is marked, so that running the stage on its shard restores it."""
    rest = UnitResult(seconds=dict(unit.seconds), left_out=unit.left_out, buildings=dict(unit.buildings))
    rest.digests = dict(zip(unit.keys, unit.digests, strict=False))
    for key, scene in zip(unit.keys, unit.scenes, strict=True):
        if scene not in scenes:
            rest.add(key, scene, dict(StoredSample(catalog.cache, key, {catalog.stage: unit})))
    writer.commit(
        catalog.cache,
        catalog.stage,
        rest,
        settings=catalog.contents(unit).settings,
        shard=unit.shard,
        started=unit.started,
        meshes={scene: mesh for scene, mesh in unit.meshes.items() if scene not in scenes},
        history=unit.history,
        partial=True,
    )


def _tidy(cache: str, stage: str) -> None:
    """Note what is left. A stage with nothing left forgets its settings, so that it takes any again."""
    writer.note_done(cache, stage)
    catalog = Catalog.read(cache, stage)
    if not (catalog.found or catalog.damage or catalog.lost()):
        files.remove(files.parent(ledger_url(cache, stage)))
        files.remove(changes_folder(cache, stage))
        files.remove(settings_url(cache, stage))
        files.remove_if_empty(files.join(cache, stage))
