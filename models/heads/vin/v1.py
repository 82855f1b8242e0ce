"""VIN v1: the pose, a pooled field, the grid's pose, and the field sampled in each frustum."""

from torch import Tensor, nn

from pipeline.models.heads.arrays import Arrays, Inputs
from pipeline.models.heads.base import Batch
from pipeline.models.heads.blocks.layers import Attention
from pipeline.models.heads.blocks.pose_encoders import relative_poses
from pipeline.models.heads.vin.field import FieldOutput
from pipeline.models.heads.vin.settings import VinV1Settings
from pipeline.models.heads.vin.shared import Vin


class VinV1(Vin):
    def __init__(self, settings: VinV1Settings, num_classes: int) -> None:
        mode = settings.global_pool_mode if settings.use_global_pool else "none"
        grid = settings.pool_grid if mode == "attn" else 1
        super().__init__(settings, num_classes, (128, 256, 64), grid, with_maximum=mode == "mean_max")
        self.settings, self.mode = settings, mode
        width = settings.field_dim
        if mode == "attn":
            self.query, self.tokens = nn.Linear(self.pose.width, width), nn.Linear(width, width)
            self.attention = Attention(width)
        pooled = {"none": 0, "mean": width, "mean_max": 2 * width, "attn": width}[mode]
        self.finish(pooled + self.pose.width * settings.use_voxel_pose_encoding)

    def prepare(self, sample: Inputs) -> Arrays:
        prepared = super().prepare(sample)
        if self.settings.use_voxel_pose_encoding:
            pose = relative_poses(sample["world_from_reference"], sample["world_from_voxel"][None])
            # The grid is anchored on the reference: what is left is rounding, whose direction must not count.
            pose[..., 3] *= abs(pose[..., 3]).max() > 1e-3
            prepared["grid_pose"] = pose
        return prepared

    def features(self, batch: Batch, pose: Tensor, field: FieldOutput | None) -> list[Tensor]:
        parts = []
        if field is not None and self.mode == "attn":
            tokens = self.tokens(field.tokens)
            parts.append(self.attention(self.query(pose), tokens, tokens))
        elif field is not None and self.mode != "none":
            parts += [field.tokens] if field.maximum is None else [field.tokens, field.maximum[:, None]]
        if self.settings.use_voxel_pose_encoding:
            parts.append(self.pose(batch["grid_pose"]))
        return parts
