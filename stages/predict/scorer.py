"""A trained head in use: candidate poses in, scores out, with no mesh."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from pipeline.cache.files import Location
from pipeline.cache.records import Sample, Snippet
from pipeline.models.compute.devices import pick_device, torch_threads
from pipeline.models.errors import InputError
from pipeline.models.geometry.cameras import Camera
from pipeline.models.geometry.upright import why_not_upright
from pipeline.models.heads.arrays import Inputs
from pipeline.models.heads.base import to_device
from pipeline.models.heads.blocks.coral import class_probabilities, log_gain, rank_score
from pipeline.models.learning.gains import GAINS, Metric
from pipeline.stages.observe.captures.capture import Capture
from pipeline.stages.observe.history import Histories, Start
from pipeline.stages.observe.settings import LabelSettings
from pipeline.stages.observe.state import State
from pipeline.stages.predict.checks import checked_inputs
from pipeline.stages.predict.observer import Observer
from pipeline.stages.runs.checkpoints import Checkpoint, read_checkpoint
from pipeline.stages.runs.inputs import collate, head_inputs, input_names

VIEWS_AT_ONCE = 256


@dataclass(frozen=True)
class Prediction:
    """For each of N candidates its score, a rank in [0, 1], and the gain by the `metric` that the head expects."""

    scores: np.ndarray
    expected_gain: np.ndarray
    metric: Metric

    @property
    def expected_rri(self) -> np.ndarray:
        if self.metric != "rri":
            raise InputError(f"this head was trained for {self.metric}; read expected_gain")
        return self.expected_gain

    def described(self, candidate: int) -> dict[str, float]:
        """As files and JSON give it."""
        expected = f"expected_{GAINS[self.metric].array}"
        return {"index": candidate, "score": self.scores[candidate], expected: self.expected_gain[candidate]}

    @property
    def order(self) -> np.ndarray:
        """The candidates' indices, best first."""
        return np.argsort(-self.scores, kind="stable")


class Scorer:
    """Ranks candidate views. A `sample` is any mapping with the names in `arrays`, such as an entry of a cache."""

    def __init__(self, checkpoint: Checkpoint, device: str = "cpu", check_upright: bool = True) -> None:
        if not isinstance(checkpoint, Checkpoint):
            raise InputError("open a run with Scorer.load(RUN)")
        self.checkpoint, self.record, self.device = checkpoint, checkpoint.record, pick_device(device)
        self.head = checkpoint.head().to(self.device)
        self._settings = self.record.settings_of_head()
        self.arrays, self.reads_map = input_names(self._settings), self.record.reads_map
        self._check_upright, self._histories = check_upright, Histories()
        self._observers: dict[str | None, Observer] = {}

    @classmethod
    def load(cls, run: Location | None = None, device: str = "cpu", *, check_upright: bool = True) -> Self:
        """From a run's folder, for its best checkpoint, or from one checkpoint's file. By default, the shipped head."""
        return cls(read_checkpoint(run), device, check_upright)

    def observe(self, snippet: Snippet | Capture, checkpoint: str | None = None) -> Sample:
        """The sample of a new snippet or a whole capture, without candidates. `checkpoint` is EVL's, if needed.

        If the head trained with history, the snippet adds to those of its scene that were observed before it.
        """
        if checkpoint not in self._observers:
            self._observers[checkpoint] = Observer(self.record, checkpoint, self.device.type)
        observer = self._observers[checkpoint]
        if isinstance(snippet, Capture):
            return observer.samples([observer.capture_state(snippet)])[0]
        start = self._histories.add(snippet) if observer.labels.history else Start(snippet)
        return observer.samples([observer.state(start)])[0]

    def forget(self) -> None:
        """Drop the snippets that were observed so far."""
        self._histories = Histories()

    def score(
        self, sample: Inputs, world_from_camera: np.ndarray | None = None, camera: Camera | None = None
    ) -> np.ndarray:
        """(N,) float64, higher is better. The poses (N, 4, 4) and the camera default to the sample's own."""
        return rank_score(self._logits(sample, world_from_camera, camera)).numpy()

    __call__ = score

    def predict(
        self, sample: Inputs, world_from_camera: np.ndarray | None = None, camera: Camera | None = None
    ) -> Prediction:
        """`score`, with the order and the expected gain."""
        logits = self._logits(sample, world_from_camera, camera)
        if self.record.train.poisson_weight:
            expected = (
                log_gain(logits.double(), torch.from_numpy(self.record.binner.log_edges)).exp().numpy()
                * self.record.binner.scale
            )
        else:
            expected = class_probabilities(logits).numpy() @ self.record.binner.bin_means
        return Prediction(rank_score(logits).numpy(), expected, self.record.metric)

    def choose(self, state: State, views: np.ndarray) -> np.ndarray:
        """(N,) for the next of many steps from a `state`; higher is better.

        A head that tells the m² of coverage is also drawn towards good views that it has passed by.
        """
        sample = state.inputs(with_map=self.reads_map)
        if self.record.reads_volumes:
            sample |= state.volumes(self.record.needs_network, self.record.grid_side)
        if not self.record.train.poisson_weight or self.record.metric != "coverage":
            return self.score(sample, views)
        step = int(sample["views_so_far"])
        return state.leads.scores(state.voxels, step, views, lambda poses: self.predict(sample, poses).expected_gain)

    @cached_property
    def _trained_on_upright_views(self) -> bool:
        laws = LabelSettings.from_described(self.record.binner.provenance.labels).candidates.components
        return all(law.roll_jitter <= 45 for law in laws)

    @torch.no_grad()
    def _logits(self, sample: Inputs, world_from_camera: np.ndarray | None, camera: Camera | None) -> Tensor:
        names = input_names(self._settings, sample if isinstance(sample, Mapping) else ())
        inputs = checked_inputs(self.record.head, names, sample, world_from_camera=world_from_camera, camera=camera)
        poses = inputs["world_from_camera"]
        if self._check_upright:
            walked = inputs.get("trajectory", inputs["world_from_reference"][None])
            if cause := why_not_upright(walked, poses if self._trained_on_upright_views else poses[:0]):
                raise InputError(cause)
        parts = [torch.empty(0, self.record.binner.num_classes - 1)]
        for start in range(0, len(poses), VIEWS_AT_ONCE):
            inputs["world_from_camera"] = poses[start : start + VIEWS_AT_ONCE]
            batch = collate(self.head, [head_inputs(self.head, names, inputs)])
            with torch_threads(1):  # For one snippet, waking further threads takes longer than they save.
                parts.append(self.head(to_device(batch, self.device))[0].cpu())
        logits = torch.cat(parts)
        if not logits.isfinite().all():
            raise InputError("the sample holds values that are not finite")
        return logits
