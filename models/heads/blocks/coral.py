"""CORAL ordinal regression: K classes as K - 1 thresholds on one shared value."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

PRIOR_FLOOR = 1e-6


class CoralLayer(nn.Module):
    """(..., width) to (..., K - 1) logits of P(label > k)."""

    def __init__(self, width: int, num_classes: int) -> None:
        super().__init__()
        self.value = nn.Linear(width, 1, bias=False)
        self.bias = nn.Parameter(torch.arange(num_classes - 1, 0, -1) / (num_classes - 1))

    def start_from_priors(self, priors: Tensor) -> None:
        """Set the biases to the logits of `priors` (K - 1,), the shares of labels above each class."""
        with torch.no_grad():
            self.bias.copy_(torch.logit(priors, PRIOR_FLOOR))

    def forward(self, features: Tensor) -> Tensor:
        # Half precision here would tie candidates that differ.
        with torch.autocast(features.device.type, enabled=False):
            return self.value(features.float()) + self.bias


def exceeds(labels: Tensor, num_thresholds: int) -> Tensor:
    """Classes (...) to the targets (..., K - 1): 1.0 where label > k."""
    return (labels[..., None] > torch.arange(num_thresholds, device=labels.device)).float()


def rank_score(logits: Tensor) -> Tensor:
    """(...) in [0, 1]: the expected class over K - 1. In float64, where confident scores stay apart."""
    return logits.double().sigmoid().mean(-1)


def class_probabilities(logits: Tensor) -> Tensor:
    """(..., K). Thresholds out of order would give negative differences, which count as zero."""
    above = logits.sigmoid()
    differences = (F.pad(above, (1, 0), value=1.0) - F.pad(above, (0, 1))).clamp_min(0)
    return differences / differences.sum(-1, keepdim=True)
