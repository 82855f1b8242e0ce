"""The scene field: a 1x1x1 convolution, GroupNorm and GELU over the voxels, then pooled or sampled.

The convolution is linear, so GroupNorm's statistics follow from the mean and covariance of the inputs, which have no
weights. The two layers then fold into one affine map for each snippet, and the volume is crossed only once.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pipeline.models.heads.base import Batch
from pipeline.models.heads.blocks.layers import group_count
from pipeline.models.heads.vin.pooling import activate, activated_sums
from pipeline.models.heads.vin.settings import VinSettings
from pipeline.models.heads.vin.voxels import field_width, is_dense


@dataclass(frozen=True)
class FieldOutput:
    """`tokens` (B, G³, C) window means; `maximum` (B, C) and the views' `local` (B, N, C) where asked for."""

    tokens: Tensor
    maximum: Tensor | None
    local: Tensor | None


class SceneField(nn.Module):
    """Takes what `voxels.prepare_field` gives."""

    def __init__(self, settings: VinSettings, with_maximum: bool = False) -> None:
        super().__init__()
        width = settings.field_dim
        self.projection = nn.Linear(field_width(settings), width, bias=False)
        self.norm = nn.GroupNorm(group_count(width), width)
        self.dense, self.with_maximum, self.with_local = is_dense(settings), with_maximum, settings.voxel_frustum
        self.unknown = nn.Parameter(torch.zeros(width)) if self.with_local and settings.use_unknown_token else None

    def forward(self, batch: Batch) -> FieldOutput:
        weight, bias = self._folded(batch["field_mean"], batch["field_covariance"])
        tokens, maximum, local = (self._dense if self.dense else self._palette)(batch, weight, bias)
        if local is not None and self.unknown is not None:
            local = local + (1 - batch["frustum_valid"][..., None]) * self.unknown
        return FieldOutput(tokens, maximum, local)

    def _folded(self, mean: Tensor, covariance: Tensor) -> tuple[Tensor, Tensor]:
        """The weight (B, C, F) and bias (B, C, 1) of the convolution followed by GroupNorm."""
        weight, groups = self.projection.weight, (self.norm.num_groups, -1)
        with torch.autocast(mean.device.type, enabled=False):
            means = F.linear(mean, weight).unflatten(1, groups)
            variances = (weight @ covariance * weight).sum(-1).unflatten(1, groups)
            centre = means.mean(-1, keepdim=True)
            variance = (variances + (means - centre).square()).mean(-1, keepdim=True)
            scale = self.norm.weight.unflatten(0, groups) * (variance.clamp_min(0) + self.norm.eps).rsqrt()
            return scale.flatten(1)[..., None] * weight, (self.norm.bias - (scale * centre).flatten(1))[..., None]

    def _palette(self, batch: Batch, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor | None, Tensor | None]:
        rows = activate(batch["field"], weight, bias)[:, 0].mT
        maximum = rows.masked_fill(~batch["field_mask"][..., None], -torch.inf).amax(1) if self.with_maximum else None
        return batch["pool"] @ rows, maximum, batch["frustum_weights"] @ rows if self.with_local else None

    def _dense(self, batch: Batch, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor | None, Tensor | None]:
        rows, real = batch["field"], batch["field_mask"]
        tokens = activated_sums(rows, real, weight, bias) / batch["window_sizes"][..., None]
        maximum = activate(rows, weight, bias).amax((1, 3)) if self.with_maximum else None
        if not self.with_local:
            return tokens, maximum, None
        return tokens, maximum, activated_sums(batch["frustum_rows"], batch["frustum_weights"], weight, bias)
