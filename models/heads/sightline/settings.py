"""The options of the sightline head."""

from typing import ClassVar

from pydantic import Field

from pipeline.models.heads.settings import HeadSettings


class SightlineSettings(HeadSettings):
    name: ClassVar = "sightline"
    trains_in_parts: ClassVar = True
    training_defaults: ClassVar = {
        "epochs": 20,
        "learning_rate": 3e-3,
        "weight_decay": 0.05,
        "gradient_clip": 2.0,
        "coral_weight": 0.3,
        "ranking_weight": 1.0,
        "regret_weight": 15.0,
    }

    plan_width: int = Field(16, ge=1, le=256)
    """Channels of the map's finest level; each coarser one adds as many."""
    line_width: int = Field(16, ge=1, le=512)
    hidden: int = Field(48, ge=1, le=4096)

    def arrays(self) -> tuple[str, ...]:
        return "points", "trajectory"
