"""The figures that concern a head's classes, not the order within a snippet."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline.models.heads.blocks.coral import PRIOR_FLOOR, class_probabilities, exceeds
from pipeline.models.learning.losses import coral_loss


class OrdinalTally:
    """Sums over candidates."""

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
