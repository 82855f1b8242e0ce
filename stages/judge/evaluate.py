"""Judging a trained head on a cache, beside random choice, the pose alone, and the emptiest view."""

import math
from dataclasses import dataclass
from itertools import filterfalse
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline.cache.documents import differences
from pipeline.cache.errors import DataError
from pipeline.cache.files import Location
from pipeline.cache.opening import open_cache
from pipeline.cache.store.reader import Cache
from pipeline.models.compute.devices import pick_device, torch_threads
from pipeline.models.compute.threads import prefetched, spans
from pipeline.models.errors import InputError
from pipeline.models.heads.arrays import Arrays
from pipeline.models.heads.base import Batch, to_device
from pipeline.models.heads.blocks.coral import PRIOR_FLOOR, class_probabilities, exceeds, rank_score
from pipeline.models.heads.settings import HeadSettings
from pipeline.models.learning.losses import coral_loss
from pipeline.models.learning.metrics import independent, ranking_metrics, spearman, summarise
from pipeline.models.learning.splits import SPLITS, SplitRule
from pipeline.stages.feedback import SILENT, Feedback
from pipeline.stages.runs.checkpoints import RunRecord, read_checkpoint
from pipeline.stages.runs.familiarity import Marks, familiarity
from pipeline.stages.runs.inputs import collate, input_names, labelled_example, usable_keys
from pipeline.stages.wording import listing

BATCH_SIZE = 8


@dataclass(frozen=True)
class Evaluation:
    """`summary` is plain JSON. `scores` has each snippet's (N,) scores, NaN for a candidate without a finite label."""

    summary: dict[str, Any]
    scores: dict[str, np.ndarray]


class OrdinalTally:
    """Sums over candidates for the metrics that concern classes, not the order within a snippet."""

    def __init__(self, priors: np.ndarray) -> None:
        self.classes = len(priors) + 1
        self.prior_logits = torch.logit(torch.from_numpy(priors).float(), PRIOR_FLOOR)
        self.sums = torch.zeros(4, dtype=torch.float64)
        self.confusion = np.zeros((self.classes, self.classes), np.int64)

    def add(self, logits: Tensor, labels: Tensor) -> None:
        """(M, K - 1) and (M,)."""
        targets = exceeds(labels, self.classes - 1)
        likeliest = class_probabilities(logits).topk(min(3, self.classes)).indices
        values = [
            coral_loss(logits, targets),
            coral_loss(self.prior_logits.expand_as(logits), targets),
            likeliest == labels[:, None],
            (logits.diff() > 0) / max(self.classes - 2, 1),
        ]
        self.sums += torch.stack([value.sum(dtype=torch.float64) for value in values])
        np.add.at(self.confusion, (labels.numpy(), (logits > 0).sum(-1).numpy()), 1)

    def summary(self) -> dict[str, Any]:
        loss, prior_loss, top3, disorder = (self.sums / self.confusion.sum()).tolist()
        chance = (self.classes - 1) * math.log(2)
        return {
            "top3_accuracy": top3,
            "loss": loss,
            "loss_ratio": loss / chance,
            "prior_loss": prior_loss,
            "prior_loss_ratio": prior_loss / chance,
            "thresholds_out_of_order": disorder,
            "label_histogram": self.confusion.sum(1).tolist(),
            "confusion": self.confusion.tolist(),
        }


def evaluate(
    cache_dir: Location, run: Location, split: str = "test", *, device: str = "auto", feedback: Feedback = SILENT
) -> Evaluation:
    """`split` is train, val, test or all, by the run's own rule. The cache need not be the one that it trained on."""
    checkpoint, cache, target = read_checkpoint(run), open_cache(cache_dir), pick_device(device)
    record, settings, baseline = checkpoint.record, checkpoint.record.settings_of_head(), checkpoint.pose_baseline()
    keys = split_keys(cache, settings, record.binner.provenance.split, split, feedback)
    if changes := record.volume_changes(cache.settings("evl")):
        raise DataError(f"the volumes of {cache.url} come from another network than the head trained on: {changes[0]}")
    head, names = checkpoint.head().to(target), input_names(settings)

    def load(group: list[str]) -> tuple[list[str], list[Arrays], Batch]:
        examples = [labelled_example(cache, key, head, names, record.binner, with_coverage=True) for key in group]
        return group, examples, collate(head, examples)

    tally, scores, pooled = OrdinalTally(record.binner.priors), {}, []
    rows: dict[str, list[list[float]]] = {"head": [], "random": [], "pose_only": [], "most_empty": []}
    groups = [keys[span] for span in spans(len(keys), BATCH_SIZE)]
    with torch.no_grad(), torch_threads(settings.useful_threads), feedback.progress("evaluate", len(keys)) as advance:
        for group, examples, batch in prefetched(load, groups, 2):
            logits = head(to_device(batch, target)).cpu()
            tally.add(logits[batch["mask"]], batch["label"][batch["mask"]])
            for key, example, padded in zip(group, examples, rank_score(logits).numpy(), strict=True):
                rri = example["rri"]
                choices = {
                    "head": padded[: len(rri)],
                    "random": np.zeros(len(rri)),
                    "pose_only": baseline.score(example["baseline_pose"]),
                    "most_empty": -example["coverage"],
                }
                if not np.isfinite(choices["head"]).all():
                    raise DataError(f"{cache.url}: snippet {key} gives scores that are not finite")
                for name, values in choices.items():
                    rows[name].append(ranking_metrics(values, rri))
                pooled.append(np.stack([choices["head"], rri]))
                scores[key] = np.full(len(example["labelled"]), np.nan)
                scores[key][example["labelled"]] = choices["head"]
            advance(len(group))
    scenes = [cache.scene(key) for key in keys]
    buildings = [cache.building(key) for key in keys]
    results = {name: summarise(np.array(values), independent(scenes, buildings)) for name, values in rows.items()}
    overall = spearman(*np.concatenate(pooled, axis=1))
    summary = {
        "head": record.head,
        "epoch": len(record.epochs),
        "split": split,
        "scenes": len(set(scenes)),
        "buildings": len(set(buildings)),
        "snippets": len(keys),
        "constant_snippets": sum(math.isnan(row[0]) for row in rows["head"]),
        **_independence(cache, record, set(scenes), feedback),
        **results.pop("head"),
        "baselines": results,
        "pooled_spearman": None if math.isnan(overall) else overall,
        **tally.summary(),
    }
    return Evaluation(summary, scores)


def split_keys(cache: Cache, head: HeadSettings, rule: SplitRule, split: str, feedback: Feedback = SILENT) -> list[str]:
    """The snippets of a split that the head can score; at least one. Rollout states are not judged."""
    if split not in (*SPLITS, "all"):
        raise InputError(f"there is no split {split!r}; choose from {', '.join(SPLITS)}, all")
    rule = rule.meeting(buildings := cache.buildings())
    chosen = {scene for scene, building in buildings.items() if split in ("all", rule.of(scene, building))}
    snippets = filterfalse(cache.is_state, usable_keys(cache, head, feedback))
    if not (keys := [key for key in snippets if cache.scene(key) in chosen]):
        raise InputError(f"{cache.url} has no {split} scene; label more scenes, or choose another --split")
    return keys


def _independence(cache: Cache, record: RunRecord, scenes: set[str], feedback: Feedback) -> dict[str, Any]:
    """Which of the scenes' buildings the run has met, and whether the labels mean the same."""
    marks, buildings = cache.marks(), cache.buildings()
    known = record.marks or _marks_by_labels(cache, record, marks)
    trained, selected, by_name = familiarity(record, scenes, marks, known)
    changes = differences(record.binner.provenance.labels, cache.settings("label") or {}, "label")

    def places(some: list[str]) -> str:
        return listing(sorted({buildings[scene] for scene in some}))

    if trained:
        feedback.say(f"Not all scenes are unseen: the head trained in the buildings of {places(trained)}.")
    if selected:
        feedback.say(f"The best epoch was chosen in the buildings of {places(selected)}, which flatters it a little.")
    if by_name:
        feedback.say("The run or the cache does not know all its meshes, so some scenes were told apart by name alone.")
    if changes:
        feedback.say(f"These labels were made with other settings than the head's: {'; '.join(changes)}.")
    return {
        "building_names": sorted({buildings[scene] for scene in scenes}),
        "unseen": not (trained or selected),
        "training_scenes": trained,
        "validation_scenes": selected,
        "label_changes": changes,
    }


def _marks_by_labels(cache: Cache, record: RunRecord, marks: Marks) -> Marks:
    """For a run that noted none: the marks of those scenes that still have the very labels which it met."""
    met, scenes = record.binner.provenance.scenes | record.val_scenes, cache.labelled_scenes()
    shared = met.keys() & marks.keys() & scenes.keys()
    return {scene: marks[scene] for scene in shared if cache.digest(scenes[scene]) == met[scene]}
