"""CORAL ordinal regression: K classes as K - 1 thresholds on one shared value."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

PRIOR_FLOOR = 1e-6
_SLOPE = 2.0
"""Of a logit in the log of the gain. At 2, a gain is within twice or half the expected one in six cases of ten."""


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

    def meet(self, log_edges: Tensor) -> None:
        """Hear of `Binner.log_edges` (K - 1,), before training."""

    def forward(self, features: Tensor) -> Tensor:
        # Half precision here would tie candidates that differ.
        with torch.autocast(features.device.type, enabled=False):
            return self.value(features.float()) + self.bias


class LogGainLayer(CoralLayer):
    """For a head whose one feature is the log of its expected gain. It learns nothing: the classes' edges set it."""

    def __init__(self, num_classes: int) -> None:
        nn.Module.__init__(self)
        self.register_buffer("bias", torch.zeros(num_classes - 1))

    def start_from_priors(self, priors: Tensor) -> None:
        pass

    def meet(self, log_edges: Tensor) -> None:
        self.bias.copy_(-_SLOPE * log_edges)

    def forward(self, features: Tensor) -> Tensor:
        return _SLOPE * features.float() + self.bias


def log_gain(logits: Tensor, log_edges: Tensor) -> Tensor:
    """(..., K - 1) to (...): what `LogGainLayer` was given, and what a Poisson loss teaches any head to mean."""
    return logits.mean(-1) / _SLOPE + log_edges.mean()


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
