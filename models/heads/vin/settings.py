"""The options of VIN v1 and v2. The defaults are those of the published designs."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, field_validator

from pipeline.models.heads.settings import HeadSettings, Shapes

Channel = Literal[
    "occ_pr",
    "occ_input",
    "cent_pr",
    "counts_norm",
    "observed",
    "unknown",
    "new_surface_prior",
    "free_input",
    "neck_feat",
]
PoseEncoder = Literal["r6d_lff", "shell_lff", "shell_sh"]
GridSide = Annotated[int, Field(ge=1, le=32)]
Width = Annotated[int, Field(ge=1, le=4096)]
Points = Annotated[int, Field(ge=1, le=1_000_000)]

EVIDENCE = ("occ_input", "counts", "free_input", "world_from_voxel", "voxel_extent")
# The channels that need EVL's network, with the cached array that each comes from.
NETWORK_CHANNELS = {"occ_pr": "occ_pr", "new_surface_prior": "occ_pr", "cent_pr": "cent_pr", "neck_feat": "neck_feat"}


class VinSettings(HeadSettings):
    """What both versions share."""

    default_channels: ClassVar[tuple[Channel, ...]]

    pose_encoder: PoseEncoder = "r6d_lff"
    include_input: bool = False
    lmax: int = Field(default=2, ge=0, le=8)
    sh_normalization: Literal["component", "norm"] = "component"
    radius_log_input: bool = False

    channels: tuple[Channel, ...] | None = None
    counts_norm: Literal["log1p", "linear"] = "log1p"
    occ_pr_is_logits: bool = False
    free_space: Literal["mask", "proxy"] = "mask"
    field_dim: int = Field(default=16, ge=1, le=256)
    use_global_pool: bool = True
    pool_grid: GridSide = 6

    voxel_frustum: bool = False
    frustum_grid: GridSide = 4
    frustum_depths: tuple[Annotated[float, Field(gt=0)], ...] = Field(
        default=(0.5, 1.0, 2.0, 3.0), min_length=1, max_length=64
    )
    use_unknown_token: bool = True
    use_valid_frac: bool = True

    stage_proxy: bool = False
    hidden: Width = 128
    layers: int = Field(default=2, ge=1, le=16)
    dropout: float = Field(default=0.05, ge=0, lt=1)
    activation: Literal["gelu", "relu"] = "gelu"

    @field_validator("channels")
    @classmethod
    def _distinct(cls, channels: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if channels is not None and (not channels or len(set(channels)) < len(channels)):
            raise ValueError("name at least one channel, and each only once")
        return channels

    @property
    def field_channels(self) -> tuple[Channel, ...]:
        return self.channels or self.default_channels

    @property
    def useful_threads(self) -> int | None:
        return None if "neck_feat" in self.field_channels else 1

    @property
    def uses_field(self) -> bool:
        return self.use_global_pool or self.voxel_frustum

    def arrays(self) -> tuple[str, ...]:
        names = [*EVIDENCE, "points"] if self.stage_proxy else []
        if self.uses_field:
            names += [*EVIDENCE, *(NETWORK_CHANNELS[name] for name in self.field_channels if name in NETWORK_CHANNELS)]
        return tuple(dict.fromkeys(names))

    def adapted(self, shapes: Shapes) -> Self:
        """Without a choice of channels, take those of the default ones that the cache can give."""
        present = [name for name in self.field_channels if NETWORK_CHANNELS.get(name, "counts") in shapes]
        if not self.uses_field or not present or self.channels:
            return self
        return self.model_copy(update={"channels": tuple(present)})

    def summary(self) -> str:
        return f"field channels {', '.join(self.field_channels)}" if self.uses_field else "no field channels"


class VinV1Settings(VinSettings):
    name = "vin-v1"
    default_channels = ("occ_pr", "occ_input", "counts_norm")

    pose_encoder: PoseEncoder = "shell_lff"
    global_pool_mode: Literal["mean", "mean_max", "attn"] = "attn"
    pool_grid: GridSide = 8
    use_voxel_pose_encoding: bool = True
    voxel_frustum: bool = True
    layers: int = Field(default=1, ge=1, le=16)
    dropout: float = Field(default=0.0, ge=0, lt=1)

    def arrays(self) -> tuple[str, ...]:
        names = super().arrays()
        return tuple(dict.fromkeys([*names, "world_from_voxel"])) if self.use_voxel_pose_encoding else names


class VinV2Settings(VinSettings):
    name = "vin-v2"
    default_channels = ("occ_pr", "occ_input", "counts_norm", "cent_pr", "free_input", "new_surface_prior")

    candidate_relative_keys: bool = False
    voxel_gate: bool = True
    voxel_valid_feature: bool = False

    projection_features: bool = True
    max_points: Points = 4096
    screen_grid: GridSide = 16
    semidense_frustum: bool = False
    frustum_tokens: int = Field(default=1024, ge=1, le=16384)
    invisible_points: Literal["embed", "mask"] = "embed"
    view_plane: bool = False
    view_plane_grid: GridSide = 12
    hull_counts: bool = False
    point_encoder: bool = False
    encoder_points: Points = 3000
    trajectory: bool = False

    @property
    def useful_threads(self) -> int | None:
        heavy = self.candidate_relative_keys or self.semidense_frustum or self.view_plane or self.point_encoder
        return None if heavy else super().useful_threads

    def arrays(self) -> tuple[str, ...]:
        wanted = [
            (self.voxel_valid_feature, EVIDENCE),
            (self.projection_features or self.view_plane or self.hull_counts, ("points",)),
            (self.point_encoder, ("points", "inv_dist_std")),
            (self.semidense_frustum, ("points", "inv_dist_std", "obs_count")),
            (self.trajectory, ("trajectory",)),
        ]
        return tuple(dict.fromkeys([*super().arrays(), *(name for on, names in wanted if on for name in names)]))
