"""The options of the SphereFormer head."""

from typing import ClassVar, Literal, Self, get_args

from pydantic import Field, model_validator

from pipeline.models.errors import InputError
from pipeline.models.heads.settings import HeadSettings, Shapes

Volume = Literal["free_input", "counts", "occ_pr", "cent_pr"]
MAX_GRID_SIDE = 256


class SphereFormerSettings(HeadSettings):
    name: ClassVar = "sphereformer"
    training_defaults: ClassVar = {"epochs": 12, "batch_size": 4, "learning_rate": 2e-3}

    volumes: tuple[Volume, ...] | None = None
    """Cached volumes to read; by default all that the cache has. `free_input` brings the frontier voxels."""
    voxel_size: float = Field(0.25, gt=0)
    reach: float = Field(8.0, gt=0)
    """Metres from the reference camera, along each axis, within which points count."""
    max_voxels: int = Field(4096, ge=1, le=32767)
    max_view_tokens: int = Field(160, ge=1)
    """Coarse voxels that a view attends to. Under both limits the nearest stay."""
    width: int = Field(32, ge=32, le=512, multiple_of=16)
    block_reps: int = Field(1, ge=1, le=8)
    hidden: int = Field(128, ge=1, le=4096)
    dropout: float = Field(0.05, ge=0, lt=1)

    @model_validator(mode="after")
    def _grid_fits(self) -> Self:
        if 2 * self.reach / self.voxel_size > MAX_GRID_SIDE:
            raise ValueError(f"reach may be at most {MAX_GRID_SIDE // 2} times voxel_size")
        return self

    def arrays(self) -> tuple[str, ...]:
        return ("points", "obs_count", *((*self.volumes, "world_from_voxel") if self.volumes else ()))

    def adapted(self, shapes: Shapes) -> Self:
        if self.volumes is None:
            return self.model_copy(update={"volumes": tuple(name for name in get_args(Volume) if name in shapes)})
        if missing := [name for name in self.volumes if name not in shapes]:
            raise InputError(f"the cache has no {', '.join(missing)}; run cache-evl, or shorten volumes in [head]")
        return self

    def summary(self) -> str:
        return ", ".join(("points", *(self.volumes or ())))
