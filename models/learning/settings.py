"""The options of the training objective; part of the [train] table."""

from typing import Literal, Self

from pydantic import Field, model_validator

from pipeline.models.settings import Settings


class LossSettings(Settings):
    loss: Literal["coral", "balanced_bce", "focal"] = "coral"
    coral_weight: float = Field(default=1.0, ge=0)
    balance_from: Literal["binner", "batch"] = "binner"
    focal_gamma: float = Field(default=2.0, ge=0)
    focal_alpha: float | None = Field(default=None, gt=0, lt=1)

    ranking_weight: float = Field(default=0.0, ge=0)
    ranking_sharpness: float = Field(default=1.0, gt=0, le=32)
    regret_weight: float = Field(default=0.0, ge=0)
    poisson_weight: float = Field(default=0.0, ge=0)
    snippet_balance: float = Field(default=0.0, ge=0, le=1)

    auxiliary: Literal["none", "huber", "mse"] = "none"
    auxiliary_weight: float = Field(default=10.0, ge=0)
    auxiliary_decay: float = Field(default=0.99, gt=0, le=1)
    auxiliary_floor: float = Field(default=0.1, ge=0)

    coverage_blend: float = Field(default=0.0, ge=0, le=1)
    coverage_epochs: int = Field(default=6, ge=1)

    @model_validator(mode="after")
    def _has_a_term(self) -> Self:
        weights = self.coral_weight, self.ranking_weight, self.regret_weight, self.poisson_weight
        if not any(weights) and self.auxiliary == "none":
            raise ValueError("with the weights of all losses at 0 there is no loss to train on")
        return self
