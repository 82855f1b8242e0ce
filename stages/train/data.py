"""From a cache to what a head trains on: the split, the binner, and one example for each snippet."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import filterfalse
from pathlib import Path

import numpy as np

from pipeline.cache.errors import DataError
from pipeline.cache.files import Location
from pipeline.cache.opening import open_cache
from pipeline.cache.store.reader import Cache
from pipeline.models.heads.arrays import Arrays
from pipeline.models.heads.registry import HEAD_FOR_TARGETS, build_head
from pipeline.models.heads.settings import TARGET_ARRAYS, HeadSettings
from pipeline.models.learning.binner import Binner, BinnerSettings
from pipeline.models.learning.splits import SplitSettings
from pipeline.stages.binner.fit import binner_for_training
from pipeline.stages.feedback import SILENT, Feedback
from pipeline.stages.runs.inputs import input_names, labelled_example, usable_keys
from pipeline.stages.runs.settings import TrainSettings
from pipeline.stages.train.default_head import has_targets
from pipeline.stages.train.examples import Examples


@dataclass(frozen=True)
class TrainingData:
    """`train` and `val` are indices into `keys` and `examples`. Runs that differ in seed or optimiser can share one."""

    cache: Cache
    settings: HeadSettings
    binner: Binner
    keys: list[str]
    train: np.ndarray
    val: np.ndarray
    val_scenes: Mapping[str, str]
    examples: Examples


def load_training_data(
    cache_dir: Location,
    head_settings: HeadSettings,
    settings: TrainSettings,
    spill_dir: Path,
    binner_settings: BinnerSettings | None = None,
    split: SplitSettings | None = None,
    feedback: Feedback = SILENT,
) -> TrainingData:
    """Reads no more than one snippet, unless it has to fit a binner."""
    cache = open_cache(cache_dir)
    cache.labelled_scenes()  # Refuses a cache without labels.
    fullest = cache.keys_with("rri", "counts") or cache.keys_with("rri")
    fullest = [key for key in fullest if not cache.is_state(key)] or fullest  # States may lack the network's volumes.
    first = cache[fullest[0]]
    head_settings = head_settings.adapted({name: first[name].shape for name in cache.arrays(fullest)})
    if has_targets(cache) and set(TARGET_ARRAYS).isdisjoint(head_settings.arrays()):
        feedback.say(f"The labels have a target, which this head is not told; --head {HEAD_FOR_TARGETS} is.")
    keys = usable_keys(cache, head_settings, feedback)
    binner = binner_for_training(cache, binner_settings, split, feedback)
    split, label = binner.provenance.split, binner.settings.label
    scenes, usable, keys = cache.labelled_scenes(label), len(keys), [key for key in keys if label in cache[key]]
    if len(keys) < usable:
        feedback.say(f"Leaving out {usable - len(keys)} rollout states without {label}; drop them, and plan again.")
    split_of = {scene: split.of(scene, building) for scene, building in cache.buildings().items()}
    groups = np.array([split_of[cache.scene(key)] for key in keys])
    is_state = np.array([cache.is_state(key) for key in keys])
    train, val = np.flatnonzero(groups == "train"), np.flatnonzero((groups == "val") & ~is_state)
    val_scenes = [scene for scene in scenes if split_of[scene] == "val"]
    if not len(train) or (split.holdout and not len(val)):
        lacking = "validation" if len(train) else "training"
        raise DataError(f"no {lacking} scene of {cache.url} has volumes; run `pipeline cache-evl` on all the shards")
    keys = [keys[index] for index in (*train, *val)]
    preparer = build_head(head_settings, binner.num_classes)

    def make(index: int) -> Arrays:
        names = input_names(head_settings, cache[keys[index]])
        return labelled_example(cache, keys[index], preparer, names, binner, settings.coverage_blend > 0)

    return TrainingData(
        cache,
        head_settings,
        binner,
        keys,
        np.arange(len(train)),
        np.arange(len(train), len(keys)),
        {scene: cache.digest(filterfalse(cache.is_state, scenes[scene]), [label]) for scene in val_scenes},
        Examples(make, len(keys), settings.feature_memory_gb * 1e9, spill_dir),
    )
