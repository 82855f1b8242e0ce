"""What a cache holds and what it lacks, from its records alone."""

from collections import Counter

from typing_extensions import TypedDict

from pipeline.cache.documents import Described
from pipeline.cache.store import groups
from pipeline.cache.store.catalog import Catalog
from pipeline.cache.store.groups import STAGES, check_format
from pipeline.cache.store.join import mismatch_advice, mismatches, stale_states
from pipeline.cache.store.unit import Unit


class StageStatus(TypedDict):
    """`done`, `failed` and `missing` are shards; `seconds` adds up the time by step, and `arrays` counts snippets."""

    done: int
    failed: dict[str, str]
    missing: list[str]
    damaged: list[str]
    unused_units: int
    left_out: dict[str, str]
    rejected: dict[str, str]
    snippets: int
    scenes: int
    bytes: int
    seconds: dict[str, float]
    arrays: dict[str, int]
    settings: Described | None


class Status(TypedDict):
    cache: str
    version: int
    snippets: int
    snippets_with_labels_and_volumes: int
    bytes: int
    mismatches: list[str]
    stages: dict[str, StageStatus]


def status(cache: str) -> Status:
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


def _stage_status(catalog: Catalog, units: list[Unit]) -> StageStatus:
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
        "settings": catalog.settings.settings if catalog.settings else None,
    }
