"""Learning rates, the best epoch and early stopping: pure functions of the history, so resuming needs no more."""

import math
from collections.abc import Sequence
from operator import itemgetter

from pipeline.stages.runs.history import Epoch
from pipeline.stages.runs.settings import TrainSettings

Epochs = Sequence[Epoch]


def learning_rate(settings: TrainSettings, progress: float, epochs: Epochs) -> float:
    """The rate once `progress`, from 0 to 1, of the whole run is done."""
    match settings.schedule:
        case "cosine":
            factor = _ease(1, 0, progress)
        case "one_cycle":
            factor = _ease(0.04, 1, progress / 0.3) if progress < 0.3 else _ease(1, 0, (progress - 0.3) / 0.7)
        case "plateau":
            factor = settings.plateau_factor ** _plateaus(settings, epochs)
        case "constant":
            factor = 1
    return settings.learning_rate * factor


def best_epoch(settings: TrainSettings, epochs: Epochs) -> int:
    """Counted from 1; the earliest of equals. Without validation scenes, the latest epoch."""
    if not epochs or "val_loss" not in epochs[-1]:
        return len(epochs)
    if settings.select == "spearman" and epochs[-1]["val_spearman"] is not None:
        return max(epochs, key=itemgetter("val_spearman"))["epoch"]
    return min(epochs, key=itemgetter("val_regret" if settings.select == "regret" else "val_loss"))["epoch"]


def is_finished(settings: TrainSettings, epochs: Epochs) -> bool:
    stalled = epochs and settings.patience and len(epochs) - best_epoch(settings, epochs) >= settings.patience
    return bool(stalled) or len(epochs) >= settings.epochs


def _plateaus(settings: TrainSettings, epochs: Epochs) -> int:
    """How often the loss has gone `plateau_patience` epochs without a new low."""
    lowest, waited, count = math.inf, 0, 0
    for epoch in epochs:
        loss = epoch.get("val_loss", epoch["train_loss"])
        lowest, waited = (loss, 0) if loss < lowest else (lowest, waited + 1)
        if waited and waited % settings.plateau_patience == 0:
            count += 1
    return count


def _ease(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2
