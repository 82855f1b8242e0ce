"""What VIN v1 and v2 share: a pose code, the scene field, and a trunk over concatenated features."""

import torch
from torch import Tensor, nn

from pipeline.models.heads.arrays import Arrays, Inputs
from pipeline.models.heads.base import Batch, Head
from pipeline.models.heads.blocks.layers import trunk
from pipeline.models.heads.blocks.pose_encoders import HarmonicEncoder, R6dEncoder, ShellEncoder, relative_poses
from pipeline.models.heads.vin import voxels
from pipeline.models.heads.vin.field import FieldOutput, SceneField
from pipeline.models.heads.vin.settings import VinSettings


def pose_encoder(settings: VinSettings, r6d_sizes: tuple[int, int, int]) -> R6dEncoder | ShellEncoder | HarmonicEncoder:
    if settings.pose_encoder == "r6d_lff":
        return R6dEncoder(*r6d_sizes, settings.include_input)
    if settings.pose_encoder == "shell_lff":
        return ShellEncoder(settings.include_input)
    return HarmonicEncoder(settings.lmax, settings.sh_normalization, settings.radius_log_input)


class Vin(Head):
    """A version adds its blocks in `features`, and calls `finish` with their total width."""

    trunk: nn.Module

    def __init__(
        self,
        settings: VinSettings,
        num_classes: int,
        r6d_sizes: tuple[int, int, int],
        pool_grid: int,
        with_maximum: bool = False,
    ) -> None:
        super().__init__(settings.hidden, num_classes)
        self.shared, self.pool_grid = settings, pool_grid
        self.pose = pose_encoder(settings, r6d_sizes)
        self.field = SceneField(settings, with_maximum) if settings.uses_field else None

    def finish(self, width: int) -> None:
        shared = self.shared
        width += self.pose.width + 3 * shared.stage_proxy
        width += shared.voxel_frustum * (shared.field_dim + 2 * shared.use_valid_frac)
        self.trunk = trunk(width, shared.hidden, shared.layers, shared.dropout, shared.activation)

    def prepare(self, sample: Inputs) -> Arrays:
        prepared = {"pose": relative_poses(sample["world_from_reference"], sample["world_from_camera"])}
        if self.field is not None:
            prepared |= voxels.prepare_field(sample, self.shared, self.pool_grid)
        if self.shared.stage_proxy:
            prepared["progress"] = voxels.progress_so_far(sample, self.shared)
        return prepared

    def features(self, batch: Batch, pose: Tensor, field: FieldOutput | None) -> list[Tensor]:
        """This version's own features, each (B, N, width), or (B, 1, width) if the candidates share it."""
        raise NotImplementedError

    def embed(self, batch: Batch) -> Tensor:
        pose = self.pose(batch["pose"])
        field = None if self.field is None else self.field(batch)
        parts = [pose, *self.features(batch, pose, field)]
        if field is not None and field.local is not None:
            parts.append(field.local)
            if self.shared.use_valid_frac:
                parts.append(with_complement(batch["frustum_valid"]))
        if self.shared.stage_proxy:
            parts.append(batch["progress"][:, None])
        return self.trunk(torch.cat([part.expand(*pose.shape[:2], -1) for part in parts], -1))


def with_complement(share: Tensor) -> Tensor:
    return torch.stack([share, 1 - share], -1)
