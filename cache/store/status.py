"""What a cache holds and what it lacks, from its records alone."""

from collections import Counter
from typing import Any

from pipeline.cache.store import groups
from pipeline.cache.store.catalog import Catalog
from pipeline.cache.store.groups import STAGES, check_format
from pipeline.cache.store.join import mismatch_advice, mismatches, stale_states
from pipeline.cache.store.unit import Unit


def status(cache: str) -> dict[str, Any]:
    """Plain JSON values. Units are shards; `seconds` adds up the time by step over all units."""
    check_format(cache)
    stages, keys = {}, {}
    catalogs = labels, volumes, states = [Catalog.read(cache, stage) for stage in STAGES]
    stale = {unit.name for unit in stale_states(states, labels, volumes)}
    for catalog in catalogs:
        if catalog.settings or catalog.damage:
            units = [unit for unit in catalog.units.values() if catalog is not states or unit.name not in stale]
            stages[catalog.stage] = _stage_status(catalog, units)
            keys[catalog.stage] = {key for unit in units for key in unit.keys}
    return {
        "cache": cache,
        "version": groups.VERSION,
        "snippets": len(set().union(*keys.values())),
        "snippets_with_labels_and_volumes": len(keys.get("label", set()) & keys.get("evl", set())),
        "bytes": sum(stage["bytes"] for stage in stages.values()),
        "mismatches": [
            mismatch_advice(pair) for pair in mismatches(cache, labels.units.values(), volumes.units.values())
        ],
        "stages": stages,
    }


def _stage_status(catalog: Catalog, units: list[Unit]) -> dict[str, Any]:
    waiting = catalog.waiting()
    seconds: Counter[str] = Counter()
    arrays: Counter[str] = Counter()
    for unit in units:
        seconds.update(unit.seconds)
        arrays.update(dict.fromkeys(unit.arrays, len(unit.keys)))
    return {
        "done": len(units),
        "failed": {url: reason for url, reason in waiting.items() if reason},
        "missing": [url for url, reason in waiting.items() if not reason],
        "damaged": catalog.problems(),
        "unused_units": len(catalog.found) - len(units),
        "left_out": {unit.meshes[scene].url: what for unit in units for scene, what in (unit.left_out or {}).items()},
        "rejected": {key: reason for unit in units for key, reason in unit.rejected.items()},
        "snippets": sum(len(unit.keys) for unit in units),
        "scenes": len({scene for unit in units for scene in unit.scenes}),
        "bytes": sum(unit.size for unit in units),
        "seconds": {step: round(total, 3) for step, total in seconds.most_common()},
        "arrays": dict(sorted(arrays.items())),
        "settings": catalog.settings and catalog.settings.settings,
    }
