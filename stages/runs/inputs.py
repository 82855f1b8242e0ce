"""From samples to a head's batches, the same way in training, in judging and in use."""

from collections.abc import Container, Iterable, Sequence

import numpy as np

from pipeline.cache import schema
from pipeline.cache.errors import DataError
from pipeline.cache.schema import SCHEMA
from pipeline.cache.store.reader import Cache
from pipeline.models.errors import InputError
from pipeline.models.heads.arrays import Arrays, Inputs
from pipeline.models.heads.base import Batch, Head, pad_and_stack
from pipeline.models.heads.blocks.projection import view_features
from pipeline.models.heads.settings import HeadSettings
from pipeline.models.learning.binner import Binner
from pipeline.models.learning.pose_baseline import pose_descriptors
from pipeline.models.learning.splits import SPLITS, SplitRule
from pipeline.stages.feedback import Feedback

TARGETS = ("mask", "gain", "label", "coverage", "baseline_pose")
POSE_ARRAYS = ("world_from_camera", "world_from_reference", "camera")


def input_names(settings: HeadSettings, sample: Container[str] = ()) -> tuple[str, ...]:
    """What the head needs, and what it can use of this `sample`."""
    optional = settings.optional_arrays if all(name in sample for name in settings.optional_arrays) else ()
    names = tuple(dict.fromkeys([*POSE_ARRAYS, *settings.arrays(), *optional]))
    if others := sorted(set(names) - schema.names(role="input")):
        raise InputError(f"head {settings.name} reads {', '.join(others)}, which the schema does not have as inputs")
    return names


def head_inputs(head: Head, names: Sequence[str], sample: Inputs) -> Arrays:
    """The one way from a sample to a head's features, in training and in use. The head sees only the named arrays."""
    prepared = head.prepare({name: sample[name] for name in names})
    return prepared | {"mask": np.ones(len(sample["world_from_camera"]), bool)}


def collate(head: Head, examples: Sequence[Arrays]) -> Batch:
    """The head's own batch of its inputs, with those of the `TARGETS` that the examples have."""
    inputs = [{name: array for name, array in example.items() if name not in TARGETS} for example in examples]
    targets = [{name: example[name] for name in TARGETS if name in example} for example in examples]
    return head.collate(inputs) | pad_and_stack(targets)


def labelled_example(
    cache: Cache, key: str, head: Head, names: Sequence[str], binner: Binner, with_coverage: bool = False
) -> Arrays:
    """`head_inputs` and the targets, for the candidates whose label is finite."""
    stored = cache[key]
    finite = np.isfinite(stored[binner.settings.label])
    try:
        if not finite.any():
            raise InputError("it has no finite label")
        read = [*names, "points"] if with_coverage else names
        sample = {name: stored[name][finite] if SCHEMA[name].per_candidate else stored[name] for name in read}
        gains = stored[binner.settings.label][finite]
        example = head_inputs(head, names, sample) | {
            "gain": gains.astype(np.float32),
            "label": binner.classify(gains, binner.settings.progress_of(stored)),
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


def split_keys(cache: Cache, keys: Iterable[str], rule: SplitRule, split: str, with_states: bool = False) -> list[str]:
    """Those of `keys` in a split, or in "all"; at least one. Rollout states serve only for training."""
    if split not in (*SPLITS, "all"):
        raise InputError(f"there is no split {split!r}; choose from {', '.join(SPLITS)}, all")
    rule = rule.meeting(buildings := cache.buildings())
    scenes = {scene for scene, building in buildings.items() if split in ("all", rule.of(scene, building))}
    if not (chosen := [key for key in keys if cache.scene(key) in scenes and (with_states or not cache.is_state(key))]):
        raise InputError(f"{cache.url} has no {split} scene; label more scenes, or choose another split")
    return chosen
