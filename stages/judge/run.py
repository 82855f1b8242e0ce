"""A trained run as an entrant of `evaluate`."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import torch

from pipeline.cache.documents import differences
from pipeline.cache.errors import DataError
from pipeline.cache.store.join import meaning_changes
from pipeline.cache.store.reader import Cache
from pipeline.models.compute.devices import pick_device, torch_threads
from pipeline.models.compute.threads import prefetched, spans, usable_cores
from pipeline.models.heads.arrays import Arrays
from pipeline.models.heads.base import to_device
from pipeline.models.heads.blocks.coral import rank_score
from pipeline.models.learning.gains import Metric
from pipeline.stages.binner.stored import stored_split
from pipeline.stages.feedback import Feedback
from pipeline.stages.judge.classes import OrdinalTally
from pipeline.stages.judge.entrant import Entrant, Met
from pipeline.stages.observe.reading import naming
from pipeline.stages.runs.checkpoints import Checkpoint, RunRecord
from pipeline.stages.runs.familiarity import Marks, familiarity
from pipeline.stages.runs.inputs import collate, head_inputs, input_names, usable_keys
from pipeline.stages.runs.shipped import SHIPPED, changes_that_matter

BATCH_SIZE, MOST_WORKERS = 8, 4


class RunEntrant(Entrant):
    """It is judged by its own metric unless another is asked for, and on its own split unless it held nothing out."""

    def __init__(self, cache: Cache, checkpoint: Checkpoint, metric: Metric | None, device: str) -> None:
        self.cache, self._record, self._device = cache, checkpoint.record, pick_device(device)
        record, self._head = self._record, checkpoint.head().to(self._device)
        self._is_shipped, provenance = checkpoint.is_shipped, record.binner.provenance
        self.name, self.metric = SHIPPED if checkpoint.is_shipped else record.head, metric or record.metric
        self.rule = provenance.split if provenance.split.holdout else stored_split(cache)
        self._tally = OrdinalTally(record.binner.priors) if self.metric == record.metric else None
        # One that was fitted to other candidates would be a weaker baseline than the cache allows.
        fits = self._tally and not meaning_changes(provenance.labels, cache.settings("label") or {})
        self.pose_baseline = checkpoint.pose_baseline() if fits else None

    def usable_keys(self, feedback: Feedback) -> list[str]:
        keys = usable_keys(self.cache, self._record.settings_of_head(), feedback)
        if changes := self._record.volume_changes(self.cache.settings("evl")):
            raise DataError(
                f"the volumes of {self.cache.url} come from another network than the head trained on: {changes[0]}"
            )
        return keys

    def scores(self, keys: list[str]) -> Iterator[np.ndarray]:
        settings, head = self._record.settings_of_head(), self._head

        def inputs(key: str) -> Arrays:
            with naming(f"{self.cache.url}: snippet {key}"):
                return head_inputs(head, input_names(settings, self.cache[key]), self.cache[key])

        @torch.no_grad()
        def score(group: list[str]) -> list[torch.Tensor]:
            batch = collate(head, list(map(inputs, group)))
            padded = head(to_device(batch, self._device)).cpu()
            return [logits[mask] for logits, mask in zip(padded, batch["mask"], strict=True)]

        # Whole batches side by side keep the cores busy; torch's own threads would spin while snippets are read.
        groups, workers = [keys[span] for span in spans(len(keys), BATCH_SIZE)], min(usable_cores(), MOST_WORKERS)
        with torch_threads(settings.useful_threads or usable_cores() // workers):
            for key, logits in zip(keys, chain.from_iterable(prefetched(score, groups, workers)), strict=True):
                self._count(key, logits)
                yield rank_score(logits).numpy()

    def _count(self, key: str, logits: torch.Tensor) -> None:
        if self._tally:
            binner, sample = self._record.binner, self.cache[key]
            finite = np.isfinite(gains := sample[binner.settings.label])
            classes = binner.classify(gains[finite], binner.settings.progress_of(sample))
            self._tally.add(logits[finite], torch.from_numpy(classes))

    def met(self, scenes: set[str], feedback: Feedback) -> Met:
        cache, record = self.cache, self._record
        marks = cache.marks()
        trained, validated, by_name = familiarity(
            record, scenes, marks, record.marks or _marks_by_labels(cache, record, marks)
        )
        if by_name:
            feedback.say(
                "The run or the cache does not know all its meshes, so some scenes were told apart by name alone."
            )
        changes = differences(record.binner.provenance.labels, cache.settings("label") or {}, "label")
        if notable := changes_that_matter(changes, self._is_shipped):
            feedback.say(f"These labels were made with other settings than the head's: {'; '.join(notable)}.")
        return Met(trained, validated, changes)

    def own_figures(self) -> dict[str, Any]:
        return {"epoch": len(self._record.epochs), **(self._tally.summary() if self._tally else {})}


def _marks_by_labels(cache: Cache, record: RunRecord, marks: Marks) -> Marks:
    """For a run that noted none: the marks of those scenes that still have the very labels which it met."""
    met, scenes = record.binner.provenance.scenes | record.val_scenes, cache.labelled_scenes()
    shared = met.keys() & marks.keys() & scenes.keys()
    return {scene: marks[scene] for scene in shared if cache.digest(scenes[scene]) == met[scene]}
