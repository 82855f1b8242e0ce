"""The options of the scout head."""

from typing import ClassVar, Literal, Self

from pydantic import Field

from pipeline.models.heads.settings import TARGET_ARRAYS, HeadSettings, Shapes
from pipeline.models.mapping.samples import MAP_ARRAYS


class ScoutSettings(HeadSettings):
    name: ClassVar = "scout"
    trains_in_parts: ClassVar = True
    optional_arrays: ClassVar = MAP_ARRAYS
    training_defaults: ClassVar = {
        "epochs": 12,
        "batch_size": 8,
        "learning_rate": 4e-3,
        "weight_decay": 0.02,
        "gradient_clip": 2.0,
        "coral_weight": 0.0,
        "poisson_weight": 1.0,
        "regret_weight": 1.0,
        "snippet_balance": 0.7,
        "select": "regret",
    }

    width: int = Field(16, ge=1, le=256)
    """Channels at the finest level; each coarser one has twice as many."""
    rays: Literal[1, 2, 4] = 4
    """For each of the 12 x 12 parts of a view."""
    target: bool | None = None
    """Whether it is told the target's box. By default it is, if the cache has one."""

    def arrays(self) -> tuple[str, ...]:
        return ("points", "trajectory", *(TARGET_ARRAYS if self.target else ()))

    def adapted(self, shapes: Shapes) -> Self:
        has_target = shapes.keys() >= set(TARGET_ARRAYS)
        return self.model_copy(update={"target": has_target if self.target is None else self.target})
