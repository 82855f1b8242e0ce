"""The labels that a binner is fitted on, and how they differ from those that a stored one met."""

from collections.abc import Mapping
from dataclasses import dataclass

from pipeline.cache.documents import differences
from pipeline.cache.store.reader import Cache
from pipeline.models.learning.binner import Provenance
from pipeline.models.learning.splits import SplitRule, SplitSettings, deal, split_scenes
from pipeline.stages.wording import listing


@dataclass(frozen=True)
class TrainingLabels:
    """A cache's labelled keys by training scene, and the fingerprints that a binner of them carries."""

    cache: Cache
    keys: dict[str, list[str]]
    provenance: Provenance

    @classmethod
    def of(cls, cache: Cache, split: SplitRule, label: str) -> "TrainingLabels":
        scenes = cache.labelled_scenes(label)
        keys = {scene: scenes[scene] for scene in split_scenes(cache.buildings(), split)["train"] if scene in scenes}
        digests = {scene: cache.digest(scene_keys, [label]) for scene, scene_keys in keys.items()}
        return cls(cache, keys, Provenance(labels=cache.settings("label") or {}, split=split, scenes=digests))


def rule_for(cache: Cache, asked: SplitSettings | None, stored: SplitRule | None = None) -> SplitRule:
    """The stored rule as it is, unless another is asked for."""
    if isinstance(asked, SplitRule):
        return asked
    if stored and (asked is None or asked.asked == stored.asked):
        return stored
    return deal(asked or SplitSettings(), cache.buildings())


def extended_rule(cache: Cache, asked: SplitSettings, stored: Provenance | None) -> SplitRule:
    """For a cache that may have grown since. Under the same settings, whatever the stored rule knows stays put."""
    buildings = cache.buildings()
    if not stored or asked.asked != stored.split.asked:
        return deal(asked, buildings)
    known = {*stored.scenes, *stored.split.dealt, *stored.split.by_walk}
    kept = {scene: stored.split.of(scene, name) for scene, name in buildings.items() if scene in known or name in known}
    return deal(asked, buildings, kept)


def provenance_changes(old: Provenance, new: Provenance) -> list[str]:
    changes = differences(old.labels, new.labels, "label")
    changes += differences(old.split.asked.model_dump(), new.split.asked.model_dump(), "split")
    return changes + scene_changes(old.scenes, new.scenes, "training")


def scene_changes(old: Mapping[str, str], new: Mapping[str, str], kind: str) -> list[str]:
    """What differs between two mappings of scenes to digests."""
    groups = {
        "added": new.keys() - old.keys(),
        "removed": old.keys() - new.keys(),
        "with other labels": {scene for scene in old.keys() & new.keys() if old[scene] != new[scene]},
    }
    return [f"{kind} scenes {what}: {listing(sorted(scenes))}" for what, scenes in groups.items() if scenes]
