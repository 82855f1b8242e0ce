"""Settings of the simulator: the [synth] table."""

from typing import Literal

from pydantic import Field

from models.settings import Settings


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
