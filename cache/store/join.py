"""Whether the stages of a cache belong together: labels and volumes of the same snippets, states of the same labels."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from pipeline.cache import files
from pipeline.cache.documents import Described, differences
from pipeline.cache.store.arrays import read_row
from pipeline.cache.store.catalog import Catalog
from pipeline.cache.store.unit import Unit

_NOT_IN_A_LABELS_MEANING = ("seed", "history", "store_depth", "check_alignment")
_EVIDENCE_ONLY = {"grid_side": 48, "checkpoint_sha256": None}


class Mismatch(NamedTuple):
    """Two units that hold different snippets under one key."""

    key: str
    label: Unit
    evl: Unit

    def __str__(self) -> str:
        labelled, other = self.label.shard.url, self.evl.shard.url
        if labelled == other:
            return f"{other} changed between `label` and `cache-evl`, which saw two versions of it"
        return f"the snippet {self.key} has other poses or points in {labelled} (`label`) than in {other} (`cache-evl`)"


def mismatches(cache: str, labels: Iterable[Unit], volumes: Iterable[Unit]) -> Iterator[Mismatch]:
    """The first for each pair of units."""
    with_volumes = {key: unit for unit in volumes for key in unit.keys}
    for unit in labels:
        settled = {unit.shard.digest}
        for key in unit.keys:
            other = with_volumes.get(key)
            if other and other.shard.digest not in settled and not _same_snippet(cache, key, unit, other):
                settled.add(other.shard.digest)
                yield Mismatch(key, unit, other)


def mismatch_advice(mismatch: Mismatch) -> str:
    return f"{mismatch}; run both stages on the same shards with --overwrite, or `pipeline drop` the scene from one"


def _same_snippet(cache: str, key: str, label: Unit, evl: Unit) -> bool:
    if label.digests and evl.digests:
        return label.digests[label.keys.index(key)] == evl.digests[evl.keys.index(key)]
    # The first release noted no digests, but a grid stands at its snippet's last camera.
    if label.shard.url == evl.shard.url:
        return False
    if "trajectory" not in label.arrays or "world_from_voxel" not in evl.arrays:
        return True
    last_camera = read_row(files.join(cache, "label", label.name), "trajectory", label.keys.index(key))[-1]
    grid = read_row(files.join(cache, "evl", evl.name), "world_from_voxel", evl.keys.index(key))
    return bool(np.abs(last_camera[:3, 3] - grid[:3, 3]).max() < 1e-3)


def meaning_changes(old: Described, new: Described) -> list[str]:
    """How labels of the settings `new` mean something else than those of `old`."""
    before, after = ({k: v for k, v in x.items() if k not in _NOT_IN_A_LABELS_MEANING} for x in (old, new))
    return differences(before, after, "label")


def stale_states(states: Catalog, labels: Catalog, volumes: Catalog) -> list[Unit]:
    """The units of rollout states that were made with other settings, meshes or networks than the cache has now."""
    if not states.settings:
        return []
    made_with = states.settings.settings
    if labels.settings and labels.units and meaning_changes(labels.settings.settings, made_with.get("label", {})):
        return list(states.units.values())
    if volumes.settings and volumes.units and not _volumes_agree(made_with.get("evl"), volumes.settings.settings):
        return list(states.units.values())
    first_labelled: dict[str, Unit] = {}
    for unit in sorted(labels.units.values(), key=lambda unit: -unit.started):
        first_labelled |= dict.fromkeys(unit.meshes, unit)
    return [
        unit
        for unit in states.units.values()
        if any(_outlived(unit, first_labelled[scene], scene) for scene in first_labelled.keys() & set(unit.scenes))
    ]


def _volumes_agree(of_states: Described | None, of_cache: Described) -> bool:
    of_states = of_states or _EVIDENCE_ONLY
    both_ran_a_network = of_states["checkpoint_sha256"] and of_cache["checkpoint_sha256"]
    shared = ("grid_side", "checkpoint_sha256", "precision", "backbone") if both_ran_a_network else ("grid_side",)
    return all(of_states[name] == of_cache[name] for name in shared)


def _outlived(states: Unit, labels: Unit, scene: str) -> bool:
    if scene in states.meshes:
        return states.surface(scene) != labels.surface(scene)
    return states.started < labels.started  # The first release noted no mesh for states.
