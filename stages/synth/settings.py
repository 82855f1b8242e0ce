"""Settings of the simulator: the [synth] table."""

from typing import Literal, Self

from pydantic import Field, model_validator

from pipeline.models.settings import Settings


class SynthSettings(Settings):
    """`snippets` is for each scene. `points_per_frame` is for a typical view; ASE has about 12,000."""

    scenes: int = Field(6, ge=1, le=100_000)
    snippets: int = Field(8, ge=1, le=1000)
    seed: int = Field(0, ge=0, lt=2**64)
    points_per_frame: int = Field(2000, ge=50, le=200_000)
    edge_length: float = Field(0.15, ge=0.01, le=10)
    mesh: str | None = None
    mesh_up: Literal["y", "z"] = "z"
    mesh_scale: float = Field(1.0, gt=0)
    keep_stray: bool = False

    @model_validator(mode="after")
    def _has_its_mesh(self) -> Self:
        if not self.mesh and (self.mesh_up, self.mesh_scale, self.keep_stray) != ("z", 1.0, False):
            raise ValueError("mesh_up, mesh_scale and keep_stray say how to read a mesh, and none is named")
        return self
