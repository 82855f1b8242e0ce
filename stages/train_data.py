"""From a cache to what a head trains on: the split, the binner, and one example for each snippet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import filterfalse
from pathlib import Path

import numpy as np

from cache.errors import DataError
from cache.reader import Cache, open_cache
from models.binner import Binner, BinnerSettings
from models.errors import InputError
from models.heads.base import Arrays, Head, Sample
from models.heads.pose_baseline import pose_descriptors
from models.heads.projection import view_features
from models.heads.registry import HeadSettings, build_head
from models.splits import SplitSettings
from stages.feedback import SILENT, Feedback
from stages.fit_binner import Location, binner_for_training, labelled_scenes
from stages.train_examples import Examples
from stages.train_settings import TrainSettings

POSE_ARRAYS = ("world_from_camera", "world_from_reference", "camera")


def input_names(settings: HeadSettings) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*POSE_ARRAYS, *settings.arrays()]))


def head_inputs(head: Head, names: Sequence[str], sample: Sample) -> Arrays:
    """The one way from a sample to a head's features, in training and in use. The head sees only the named arrays."""
    prepared = head.prepare({name: sample[name] for name in names})
    return prepared | {"mask": np.ones(len(sample["world_from_camera"]), bool)}


def labelled_example(
    cache: Cache, key: str, head: Head, names: Sequence[str], binner: Binner, with_coverage: bool = False
) -> Arrays:
    """`head_inputs` and the targets, for the candidates whose label is finite."""
    stored = cache[key]
    finite = np.isfinite(stored["rri"])
    try:
        if not finite.any():
            raise InputError("it has no finite label")
        sample = {name: stored[name] for name in [*names, *["points"] * with_coverage]}
        sample["world_from_camera"], rri = stored["world_from_camera"][finite], stored["rri"][finite]
        example = head_inputs(head, names, sample) | {
            "labelled": finite,
            "rri": rri.astype(np.float32),
            "label": binner.classify(rri, binner.settings.stage_of(stored)),
            "baseline_pose": pose_descriptors(sample),
        }
    except InputError as error:
        raise DataError(f"{cache.url}: snippet {key}: {error}") from error
    return example | {"coverage": view_features(sample)[:, 0]} if with_coverage else example


def usable_keys(cache: Cache, settings: HeadSettings, feedback: Feedback) -> list[str]:
    """The labelled keys that have all that the head reads."""
    names, labelled = input_names(settings), cache.keys_with("rri")
    keys = cache.keys_with("rri", *names)
    if not keys:
        if not (with_volumes := cache.keys_with("rri", "counts")) and "counts" in names:
            raise DataError(
                f"head {settings.name} reads volumes such as counts, which the labelled snippets of {cache.url} lack. "
                "Add them with `pipeline cache-evl` on the same shards, with --evidence-only or --checkpoint"
            )
        missing = sorted(set(names) - cache.arrays(with_volumes or labelled))
        raise DataError(
            f"head {settings.name} reads {', '.join(missing)}, which the labelled snippets of {cache.url} lack. "
            "`pipeline cache-evl` adds them: --evidence-only the masks and counts, --checkpoint occ_pr and cent_pr, "
            "and --fields the rest"
        )
    if skipped := len(labelled) - len(keys):
        feedback.say(f"Leaving out {skipped} labelled snippets without volumes; `pipeline cache-evl` adds them.")
    return keys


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
    scenes = labelled_scenes(cache)
    fullest = cache.keys_with("rri", "counts") or cache.keys_with("rri")
    fullest = [key for key in fullest if not cache.is_state(key)] or fullest  # States may lack the network's volumes.
    first = cache[fullest[0]]
    head_settings = head_settings.adapted({name: first[name].shape for name in cache.arrays(fullest)})
    keys = usable_keys(cache, head_settings, feedback)
    binner = binner_for_training(cache, binner_settings, split, feedback)
    split = binner.provenance.split
    split_of = {scene: split.of(scene) for scene in scenes}
    groups = np.array([split_of[cache.scene(key)] for key in keys])
    is_state = np.array([cache.is_state(key) for key in keys])
    train, val = np.flatnonzero(groups == "train"), np.flatnonzero((groups == "val") & ~is_state)
    val_scenes = [scene for scene in scenes if split_of[scene] == "val"]
    if not len(train) or (split.holdout and not len(val)):
        lacking = "validation" if len(train) else "training"
        raise DataError(f"no {lacking} scene of {cache.url} has volumes; run `pipeline cache-evl` on all the shards")
    keys = [keys[index] for index in (*train, *val)]
    preparer, names = build_head(head_settings, binner.num_classes), input_names(head_settings)

    def make(index: int) -> Arrays:
        return labelled_example(cache, keys[index], preparer, names, binner, settings.coverage_blend > 0)

    return TrainingData(
        cache,
        head_settings,
        binner,
        keys,
        np.arange(len(train)),
        np.arange(len(train), len(keys)),
        {scene: cache.digest(filterfalse(cache.is_state, scenes[scene])) for scene in val_scenes},
        Examples(make, len(keys), settings.feature_memory_gb * 1e9, spill_dir),
    )
