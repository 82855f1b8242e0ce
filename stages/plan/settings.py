"""Settings of closed-loop planning: the [plan] table. Candidates, camera and oracle are set in [label]."""

from typing import Literal

from pydantic import Field

from pipeline.models.settings import Settings


class PlanSettings(Settings):
    """A rollout starts from `every` so many snippets of each shard.

    The oracle and coverage get all of a view's points; heads get at most `points_per_view`, which keeps stored states
    small. Coverage counts empty pixels in an image of `coverage_side` a side.
    """

    steps: int = Field(5, ge=1, le=1000)
    every: int = Field(1, ge=1)
    split: Literal["train", "val", "test", "all"] = "all"
    points_per_view: int = Field(4096, ge=1)
    coverage_side: int = Field(4, ge=1, le=1024)
