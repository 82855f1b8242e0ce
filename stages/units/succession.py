"""Which old units may go under --overwrite: only those whose snippets the run named, and has done again."""

from collections.abc import Collection, Mapping
from itertools import zip_longest
from typing import NamedTuple

from pipeline.cache.store.catalog import Catalog
from pipeline.cache.store.groups import StageSettings
from pipeline.cache.store.unit import Unit


class Succession(NamedTuple):
    """A scene's old units go together or stay together. `reasons` has a line for each cause of staying."""

    retired: list[Unit]
    reasons: list[str]


def succession(
    catalog: Catalog, new: Mapping[str, Unit], named: Collection[str], settings: StageSettings, misfits: set[str]
) -> Succession:
    """`new` are the run's units by shard, `named` all its shards, and `settings` those that the stage is to have.

    `misfits` names the units whose snippets are not the other stage's. Any unit with their keys may replace them.
    """
    names = {unit.name for unit in new.values()}
    digests = {unit.shard.digest for unit in new.values()}
    stored = {key for unit in new.values() for key in unit.keys}
    rejected = {key for unit in new.values() for key in unit.rejected}
    snippets = {pair for unit in new.values() for pair in zip(unit.keys, unit.digests, strict=False)}
    filled = {scene for unit in new.values() for scene in unit.scenes}
    surfaces = {scene: unit.surface(scene) for unit in new.values() for scene in unit.meshes}

    def is_redone(unit: Unit) -> bool:
        return unit.shard.url in new or unit.shard.digest in digests

    def is_in_the_way(unit: Unit) -> bool:
        other_mesh = any(surfaces.get(scene, unit.surface(scene)) != unit.surface(scene) for scene in unit.meshes)
        other_settings = unit.fingerprint not in settings.variants
        return other_settings or is_redone(unit) or other_mesh or not stored.isdisjoint(unit.keys)

    # Units that do not count are included, or one of them would step in for the retired.
    old = [x for x in catalog.found if x.name not in names and catalog.accepts(x.fingerprint) and is_in_the_way(x)]
    reasons: dict[str, str] = {}
    for unit in filter(catalog.counts, old):
        for key, scene, digest in zip_longest(unit.keys, unit.scenes, unit.digests):
            if key in rejected and scene not in filled:
                reasons[scene] = f"scene {scene} would have no snippet left; `pipeline drop` it if that is right"
            elif not (is_redone(unit) or (key, digest) in snippets or (key in stored and unit.name in misfits)):
                cause = "failed" if unit.shard.url in named else "is not named by --shards"
                reasons[scene] = f"scene {scene}: {unit.shard.url} {cause}"

    staying = set(reasons)
    while shared := {scene for unit in old if unit.all_scenes & staying for scene in unit.all_scenes} - staying:
        staying |= shared
    return Succession([unit for unit in old if not unit.all_scenes & staying], sorted(reasons.values()))
