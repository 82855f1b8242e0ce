"""One epoch of training and validation. All randomness follows from the seed and the epoch's number."""

import math
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import asdict
from itertools import islice
from time import perf_counter

import numpy as np
import torch
from pydantic import TypeAdapter
from torch import Tensor

from pipeline.models.compute.memory import reuse_freed_memory
from pipeline.models.compute.streams import random_stream
from pipeline.models.compute.threads import spans
from pipeline.models.errors import InputError
from pipeline.models.heads.base import Batch
from pipeline.models.heads.blocks.coral import exceeds, rank_score
from pipeline.models.heads.blocks.projection import subsample
from pipeline.models.heads.registry import build_head
from pipeline.models.learning.losses import Objective, coral_loss
from pipeline.models.learning.metrics import mean_metrics, ranking_metrics
from pipeline.models.learning.pose_baseline import FITTED_SNIPPETS, PoseBaseline, fit_pose_baseline
from pipeline.stages.runs.checkpoints import Checkpoint
from pipeline.stages.runs.history import Epoch
from pipeline.stages.runs.settings import TrainSettings
from pipeline.stages.train.data import TrainingData
from pipeline.stages.train.examples import DEVICE_SHARE
from pipeline.stages.train.parts import InParts
from pipeline.stages.train.schedule import Epochs, learning_rate

_MOMENTS = {"mean": "exp_avg", "square": "exp_avg_sq", "step": "step"}
"""The optimiser's state, as checkpoints name it and as torch does."""


class Trainer:
    """A head with its objective and optimiser. Each batch runs in `parts` side by side."""

    def __init__(
        self, data: TrainingData, settings: TrainSettings, device: torch.device, workers: int, parts: int = 1
    ) -> None:
        self.data, self.settings, self.device, self.workers = data, settings, device, workers
        reuse_freed_memory()
        self._seed("weights")
        self.head = build_head(data.settings, data.binner.num_classes).to(device)
        self.objective = Objective(settings, data.binner).to(device)
        self.head.coral.meet(self.objective.log_edges)
        if settings.bias_init == "prior_logits":
            self.head.coral.start_from_priors(self.objective.priors)
        self.parameters = [*self.head.parameters(), *self.objective.parameters()]
        self.optimizer = torch.optim.AdamW(self.parameters, weight_decay=settings.weight_decay, fused=True)
        native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        self.mixed = settings.precision == "bf16" or (settings.precision == "auto" and native)
        self._parts = InParts(self.head, parts) if parts > 1 else None
        self.pose_baseline: PoseBaseline | None = None
        self._waiting = 0.0

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.data.train) / self.settings.batch_size)

    def run_epoch(self, earlier: Epochs, advance: Callable[[], None]) -> Epoch:
        """Train and validate, and return the epoch's entry of the history."""
        settings, epoch = self.settings, len(earlier)
        start, self._waiting = perf_counter(), 0.0
        if self.device.type == "cuda":
            self.data.examples.move_to(self.head, self.device, DEVICE_SHARE * torch.cuda.mem_get_info()[0])
            self._waiting = perf_counter() - start
        self._seed(epoch)
        self.head.train()
        order = random_stream(settings.seed, "order", epoch).permutation(self.data.train)
        losses, rate = torch.zeros(2, device=self.device), 0.0
        with closing(self._batches(order, self.data.val)) as batches:  # one stream, so validation is prefetched too
            for step, batch in enumerate(islice(batches, self.steps_per_epoch)):
                rate = learning_rate(settings, (epoch + step / self.steps_per_epoch) / settings.epochs, earlier)
                losses += self._step(batch, epoch, rate)
                advance()
            objective, plain = (losses / self.steps_per_epoch).tolist()
            if not math.isfinite(objective):
                raise InputError(f"the loss is not finite in epoch {epoch + 1}; lower train.learning_rate")
            entry = {"epoch": epoch + 1, "train_loss": plain, "objective": objective, "learning_rate": rate}
            entry |= {"snippets": len(order), "train_seconds": perf_counter() - start}
            scores = self._validate(batches) if len(self.data.val) else {}
        times = {"seconds": perf_counter() - start, "waiting_seconds": self._waiting}
        return TypeAdapter(Epoch).validate_python(entry | scores | times)

    def _step(self, batch: Batch, epoch: int, rate: float) -> Tensor:
        if self.settings.augment:
            batch = self.head.augment(batch)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixed):
            logits = (self._parts or self.head)(batch)
        loss, plain = self.objective(logits, batch, epoch)
        loss.backward()
        if self._parts:
            self._parts.backward(logits)
        if self.settings.gradient_clip:
            torch.nn.utils.clip_grad_norm_(self.parameters, self.settings.gradient_clip, foreach=True)
        self.optimizer.param_groups[0]["lr"] = rate
        self.optimizer.step()
        self.optimizer.zero_grad()
        return torch.stack([loss.detach(), plain])

    @torch.no_grad()
    def _validate(self, batches: Iterator[Batch]) -> dict[str, float | None]:
        """In float32, as the head will be used."""
        self.head.eval()
        rows, total, count = [], 0.0, 0
        for batch in batches:
            logits = (self._parts or self.head)(batch)
            losses = coral_loss(logits, exceeds(batch["label"], logits.shape[-1]))
            scores, gains, losses, mask = (
                torch.stack([rank_score(logits), batch["gain"], losses, batch["mask"]]).cpu().numpy()
            )
            real = mask > 0
            if not np.isfinite(scores[real]).all():
                raise InputError("the head's scores are not finite; lower train.learning_rate")
            rows += [ranking_metrics(s[keep], r[keep]) for s, r, keep in zip(scores, gains, real, strict=True)]
            total, count = total + losses[real].sum(), count + real.sum()
        metrics = {"loss": float(total / count)} | mean_metrics(np.array(rows))
        return {f"val_{name}": value for name, value in metrics.items()}

    def _batches(self, *passes: np.ndarray) -> Generator[Batch, None, None]:
        groups = [indices[span] for indices in passes for span in spans(len(indices), self.settings.batch_size)]
        asked = perf_counter()
        for batch in self.data.examples.batches(self.head, groups, self.device, self.workers):
            self._waiting += perf_counter() - asked
            yield batch
            asked = perf_counter()

    def _seed(self, purpose: str | int) -> None:
        torch.manual_seed(int(random_stream(self.settings.seed, "torch", purpose).integers(2**63)))

    def weights(self) -> dict[str, dict[str, Tensor]]:
        """The parts of a checkpoint that scoring and evaluation need."""
        if self.pose_baseline is None:
            chosen = self.data.train[subsample(len(self.data.train), FITTED_SNIPPETS)].tolist()
            examples = (self.data.examples[index] for index in chosen)
            self.pose_baseline = fit_pose_baseline((x["baseline_pose"], x["gain"]) for x in examples)
        baseline = {name: torch.from_numpy(array) for name, array in asdict(self.pose_baseline).items()}
        return {"head": self.head.state_dict(), "pose_baseline": baseline}

    def state(self) -> dict[str, dict[str, Tensor]]:
        """`weights`, and what resuming needs."""
        states = self.optimizer.state_dict()["state"]
        moments = {f"{index}.{ours}": states[index][theirs] for index in states for ours, theirs in _MOMENTS.items()}
        return self.weights() | {"objective": self.objective.state_dict(), "optimizer": moments}

    def restore(self, checkpoint: Checkpoint) -> None:
        self.head.load_state_dict(checkpoint.part("head"))
        self.objective.load_state_dict(checkpoint.part("objective"))
        self.pose_baseline = checkpoint.pose_baseline()
        stored = self.optimizer.state_dict()
        for name, tensor in checkpoint.part("optimizer").items():
            index, moment = name.split(".")
            stored["state"].setdefault(int(index), {})[_MOMENTS[moment]] = tensor.clone()
        self.optimizer.load_state_dict(stored)
