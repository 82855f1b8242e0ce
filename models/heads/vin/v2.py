"""VIN v2: the pose, a field token that the pose attends to, and blocks that look at the known points."""

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.models.geometry.poses import invert, transform
from pipeline.models.heads.arrays import Arrays, Inputs
from pipeline.models.heads.base import Batch
from pipeline.models.heads.blocks import projection
from pipeline.models.heads.blocks.layers import Attention, AttentionBlock, Film, LearnedFourier
from pipeline.models.heads.blocks.pose_encoders import R6dEncoder, relative_poses
from pipeline.models.heads.vin import voxels
from pipeline.models.heads.vin.field import FieldOutput
from pipeline.models.heads.vin.pointnext import PointNeXt, prepare_points
from pipeline.models.heads.vin.settings import VinV2Settings
from pipeline.models.heads.vin.shared import Vin, with_complement

POINT_WIDTH = 128
PLANE_WIDTH = 16


class GlobalToken(nn.Module):
    """Each pose attends to the pooled field, whose keys know where they are."""

    def __init__(self, pose_width: int, width: int) -> None:
        super().__init__()
        self.query, self.value = nn.Linear(pose_width, width), nn.Linear(width, width)
        self.position = nn.Sequential(LearnedFourier(3, 32, 32, 16), nn.Linear(16, width))
        self.block = AttentionBlock(width)

    def forward(self, pose: Tensor, tokens: Tensor, positions: Tensor) -> Tensor:
        """`positions` is (B, 1, T, 3) if the candidates share their keys, or (B, N, T, 3)."""
        values = self.value(tokens)[:, None].expand(-1, positions.shape[1], -1, -1).flatten(0, 1)
        keys = values + self.position(positions.flatten(0, 1))
        query = self.query(pose)
        return self.block(query.reshape(len(keys), -1, query.shape[-1]), keys, values).view_as(query)


class PointAttention(nn.Module):
    """Each pose attends to the points as its own view sees them."""

    def __init__(self, pose_width: int, width: int, embed_visibility: bool) -> None:
        super().__init__()
        self.query, self.token = nn.Linear(pose_width, width), nn.Linear(5, width)
        self.visibility = nn.Parameter(torch.randn(2, width)) if embed_visibility else None
        self.block = AttentionBlock(width)

    def forward(self, pose: Tensor, batch: Batch) -> Tensor:
        tokens, mask = self.token(batch["point_tokens"]), batch["point_mask"]
        if self.visibility is not None:
            tokens = tokens + torch.where(batch["point_visible"][..., None], self.visibility[1], self.visibility[0])
        tokens, query = tokens.flatten(0, 1), self.query(pose)
        attended = self.block(query.flatten(0, 1)[:, None], tokens, tokens, mask.flatten(0, 1))
        return attended.view_as(query) * mask.any(-1, keepdim=True)


class TrajectoryAttention(nn.Module):
    """Each pose attends to the poses walked so far."""

    def __init__(self, pose_width: int) -> None:
        super().__init__()
        self.encoder = R6dEncoder(width=pose_width)
        self.attention, self.norm = Attention(pose_width), nn.LayerNorm(pose_width)

    def forward(self, pose: Tensor, batch: Batch) -> Tensor:
        frames = self.encoder(batch["trajectory"])
        return self.norm(self.attention(pose, frames, frames, batch["trajectory_mask"]))


def view_plane_cnn() -> nn.Sequential:
    """(views, 3, G, G) to (views, PLANE_WIDTH)."""
    convolutions = [nn.Conv2d(3, 8, 3, padding=1), nn.GELU(), nn.Conv2d(8, 8, 3, padding=1), nn.GELU()]
    return nn.Sequential(*convolutions, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(32, PLANE_WIDTH))


class VinV2(Vin):
    def __init__(self, settings: VinV2Settings, num_classes: int) -> None:
        super().__init__(settings, num_classes, (64, 128, 32), settings.pool_grid if settings.use_global_pool else 1)
        self.settings = settings
        pose, width, pooled = self.pose.width, settings.field_dim, settings.use_global_pool
        embed = settings.invisible_points == "embed"
        self.global_token = GlobalToken(pose, width) if pooled else None
        self.gate = nn.Linear(1, width) if pooled and settings.voxel_gate else None
        self.points = PointNeXt(POINT_WIDTH) if settings.point_encoder else None
        self.point_film = Film(POINT_WIDTH, width) if pooled and settings.point_encoder else None
        self.view_film = Film(5, width) if pooled and settings.projection_features else None
        self.point_attention = PointAttention(pose, width, embed) if settings.semidense_frustum else None
        self.trajectory = TrajectoryAttention(pose) if settings.trajectory else None
        self.view_plane = view_plane_cnn() if settings.view_plane else None
        self.finish(
            width * (pooled + settings.semidense_frustum)
            + 5 * settings.projection_features
            + 2 * (settings.voxel_valid_feature + settings.hull_counts)
            + POINT_WIDTH * settings.point_encoder
            + pose * settings.trajectory
            + PLANE_WIDTH * settings.view_plane
        )

    def prepare(self, sample: Inputs) -> Arrays:
        settings, prepared = self.settings, super().prepare(sample)
        if settings.use_global_pool:
            prepared["token_positions"] = self._token_positions(sample)
        if self.gate is not None or settings.voxel_valid_feature:
            prepared["observed"] = voxels.observed_at_cameras(sample, settings)
        if settings.projection_features:
            prepared["view"] = projection.view_features(sample, settings.max_points, settings.screen_grid)
        if settings.semidense_frustum:
            keep_invisible = settings.invisible_points == "embed"
            prepared |= projection.point_tokens(sample, settings.max_points, settings.frustum_tokens, keep_invisible)
        if settings.view_plane or settings.hull_counts:
            planes = projection.view_planes(sample, settings.max_points, settings.view_plane_grid)
            if settings.view_plane:
                prepared["planes"] = planes
            if settings.hull_counts:
                prepared["hull"] = projection.hull_shares(planes[:, 0] > 0)
        if settings.point_encoder:
            points, rows = projection.reference_points(sample, settings.encoder_points)
            prepared |= prepare_points(points, sample["inv_dist_std"][rows])
        if settings.trajectory:
            prepared["trajectory"] = relative_poses(sample["world_from_reference"], sample["trajectory"])
            prepared["trajectory_mask"] = np.ones(len(sample["trajectory"]), bool)
        return prepared

    def _token_positions(self, sample: Inputs) -> np.ndarray:
        """In half-extents: (1, T, 3) about the grid's centre in reference axes, or (N, T, 3) in each camera's frame."""
        low, high = sample["voxel_extent"].reshape(3, 2).T
        centres, world_from_voxel = voxels.token_centres(sample, self.pool_grid), sample["world_from_voxel"]
        if self.settings.candidate_relative_keys:
            positions = transform(invert(sample["world_from_camera"]) @ world_from_voxel, centres)
        else:
            rotation = sample["world_from_reference"][:3, :3].T @ world_from_voxel[:3, :3]
            positions = (centres - (low + high) / 2)[None] @ rotation.T
        return (positions / ((high - low).max() / 2)).astype(np.float32)

    def features(self, batch: Batch, pose: Tensor, field: FieldOutput | None) -> list[Tensor]:
        parts = [batch[name] for name in ("view", "hull") if name in batch]
        cloud = None if self.points is None else self.points(batch)[:, None]
        if self.global_token is not None and field is not None:
            token = self.global_token(pose, field.tokens, batch["token_positions"])
            if self.gate is not None:
                token = token * self.gate(batch["observed"][..., None]).sigmoid()
            if self.point_film is not None:
                token = self.point_film(token, cloud)
            parts.append(token if self.view_film is None else self.view_film(token, batch["view"]))
        if cloud is not None:
            parts.append(cloud)
        if self.settings.voxel_valid_feature:
            parts.append(with_complement(batch["observed"]))
        parts += [block(pose, batch) for block in (self.point_attention, self.trajectory) if block is not None]
        if self.view_plane is not None:
            parts.append(self.view_plane(batch["planes"].flatten(0, 1)).unflatten(0, pose.shape[:2]))
        return parts
