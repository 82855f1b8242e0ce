"""Training losses. Padding is weighted by zero rather than indexed away, which would make a GPU wait."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pipeline.models.heads.base import Batch
from pipeline.models.heads.blocks.coral import PRIOR_FLOOR, class_probabilities, exceeds, log_gain
from pipeline.models.learning.binner import Binner
from pipeline.models.learning.settings import LossSettings

_LARGEST_LOG, _LEAST_WORTH, _CHOOSING_POWER = 8.0, 0.01, 4.0


def coral_loss(logits: Tensor, targets: Tensor, positive_weight: Tensor | None = None) -> Tensor:
    """(..., K - 1) to (...): binary cross-entropy, summed over thresholds."""
    return F.binary_cross_entropy_with_logits(logits, targets, reduction="none", pos_weight=positive_weight).sum(-1)


def focal_loss(logits: Tensor, targets: Tensor, alpha: Tensor | float, gamma: float) -> Tensor:
    """(..., K - 1) to (...), summed over thresholds. `alpha` weighs the positives."""
    margin = logits * (2 * targets - 1)
    weight = targets * alpha + (1 - targets) * (1 - alpha)
    return -(weight * (gamma * F.logsigmoid(-margin)).exp() * F.logsigmoid(margin)).sum(-1)


def ranking_loss(values: Tensor, gain: Tensor, mask: Tensor, sharpness: float) -> Tensor:
    """Cross-entropy of the softmax over each snippet's `values` (B, N) against shares of gain ** sharpness.

    The mean over the snippets in which any view gains something.
    """
    gains = gain.clamp_min(0) * mask
    best = gains.amax(-1, keepdim=True)
    shares = (gains / best.clamp_min(1e-30)) ** sharpness
    shares = shares / shares.sum(-1, keepdim=True).clamp_min(1)
    log_chances = values.masked_fill(~mask, -1e30).log_softmax(-1)
    return -(shares * log_chances).sum() / (best > 0).sum().clamp_min(1)


def regret_loss(values: Tensor, gain: Tensor, mask: Tensor, weights: Tensor | float = 1.0) -> Tensor:
    """The mean regret of choosing at random by the softmax over each snippet's `values` (B, N), by its weight (B,)."""
    chances = values.masked_fill(~mask, -1e30).softmax(-1)
    return (weights * (gain.masked_fill(~mask, -1e30).amax(-1) - (chances * gain).sum(-1))).mean()


def poisson_loss(logs: Tensor, gain: Tensor, mask: Tensor, weights: Tensor | float = 1.0) -> Tensor:
    """Half the deviance of the expected gains, given as `logs` (B, N). It is least when they are the true means."""
    gain = gain.clamp_min(0)
    deviance = logs.exp() - gain + torch.xlogy(gain, gain) - gain * logs
    return (weights * (deviance * mask).sum(-1) / mask.sum(-1)).mean()


class Objective(nn.Module):
    """The weighted sum of the losses that the settings ask for. Batches need `mask`, `gain` and `label`."""

    priors: Tensor
    log_edges: Tensor

    def __init__(self, settings: LossSettings, binner: Binner) -> None:
        super().__init__()
        self.settings, self.scale = settings, binner.scale
        self.register_buffer("priors", torch.tensor(binner.priors, dtype=torch.float32), persistent=False)
        self.register_buffer("log_edges", torch.tensor(binner.log_edges, dtype=torch.float32), persistent=False)
        if settings.auxiliary != "none":
            means = np.divide(binner.bin_means, self.scale)
            steps = np.diff(means).clip(1e-6)
            self.first_value = nn.Parameter(torch.tensor(means[:1], dtype=torch.float32))
            self.raw_steps = nn.Parameter(torch.tensor(np.log(np.expm1(steps)), dtype=torch.float32))

    def bin_values(self) -> Tensor:
        """(K,): the learned gain of each class, increasing by construction."""
        return torch.cat([self.first_value, F.softplus(self.raw_steps)]).cumsum(0)

    def forward(self, logits: Tensor, batch: Batch, epoch: int) -> tuple[Tensor, Tensor]:
        """The loss to minimise, and the plain CORAL loss of a real candidate, which compares across settings."""
        settings, mask, gain = self.settings, batch["mask"], batch["gain"] / self.scale
        targets = exceeds(batch["label"], logits.shape[-1])
        weights = shares = mask / mask.sum()
        if blend := settings.coverage_blend * max(0.0, 1 - epoch / settings.coverage_epochs):
            weights = mask * (1 - blend + blend * (0.2 + 0.8 * batch["coverage"]))
            weights = weights / weights.sum()
        each = plain = coral_loss(logits, targets)
        if settings.loss != "coral":
            priors = self.priors if settings.balance_from == "binner" else (targets * shares[..., None]).sum((0, 1))
            priors = priors.clamp(PRIOR_FLOOR, 1 - PRIOR_FLOOR)
            if settings.loss == "focal":
                each = focal_loss(logits, targets, settings.focal_alpha or 1 - priors, settings.focal_gamma)
            else:
                each = coral_loss(logits, targets, (1 - priors) / priors)
        each = settings.coral_weight * each
        if settings.auxiliary != "none":
            miss = F.huber_loss if settings.auxiliary == "huber" else F.mse_loss
            floor = min(settings.auxiliary_floor, settings.auxiliary_weight)
            weight = max(settings.auxiliary_weight * settings.auxiliary_decay**epoch, floor)
            each = each + weight * miss(class_probabilities(logits) @ self.bin_values(), gain, reduction="none")
        total = (each * weights).sum()
        if settings.ranking_weight:
            ranking = ranking_loss(logits.mean(-1), gain, mask, settings.ranking_sharpness)
            total = total + settings.ranking_weight * ranking
        logs = log_gain(logits, self.log_edges).clamp(max=_LARGEST_LOG)
        balance: Tensor | float = 1.0
        if settings.snippet_balance:  # By what is expected, since weighing by the labels would bias the means.
            expected = logs.detach().exp() if settings.poisson_weight else gain
            balance = ((expected * mask).sum(-1) / mask.sum(-1) + _LEAST_WORTH) ** -settings.snippet_balance
        if settings.regret_weight:
            values = _CHOOSING_POWER * logs if settings.poisson_weight else logits.mean(-1)
            total = total + settings.regret_weight * regret_loss(values, gain, mask, balance)
        if settings.poisson_weight:
            total = total + settings.poisson_weight * poisson_loss(logs, gain, mask, balance)
        return total, (plain.detach() * shares).sum()
