"""Settings of the simulator: the [synth] table."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from pipeline.models.settings import Settings


class SynthSettings(Settings):
    """`snippets` is for each scene. `points_per_frame` is for a typical view; ASE has about 12,000.

    `mesh` has files, folders or globs, and with it `scenes` counts the walks through each building.
    """

    scenes: int = Field(6, ge=1, le=100_000)
    snippets: int = Field(8, ge=1, le=1000)
    seed: int = Field(0, ge=0, lt=2**64)
    points_per_frame: int = Field(2000, ge=50, le=200_000)
    style: Literal["flats", "buildings"] = "flats"
    sensor: Literal["aria", "depth"] = "aria"
    edge_length: float = Field(0.15, ge=0.01, le=10)
    mesh: tuple[str, ...] = ()
    mesh_up: Literal["y", "z"] = "z"
    mesh_scale: float = Field(1.0, gt=0)
    keep_stray: bool = False

    @field_validator("mesh", mode="before")
    @classmethod
    def _one_or_many(cls, mesh: Any) -> Any:
        patterns = [mesh] if isinstance(mesh, str) else mesh or ()
        if isinstance(patterns, list | tuple) and "" in patterns:
            raise ValueError("it must name a file, a folder or a glob")
        return patterns

    @model_validator(mode="after")
    def _has_its_mesh(self) -> Self:
        if not self.mesh and (self.mesh_up, self.mesh_scale, self.keep_stray) != ("z", 1.0, False):
            raise ValueError("mesh_up, mesh_scale and keep_stray say how to read a mesh, and none is named")
        if self.mesh and self.style != "flats":
            raise ValueError("style says what to simulate in place of a mesh; give one of the two")
        return self
