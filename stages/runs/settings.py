"""The [train] table."""

from typing import Literal

from pydantic import Field

from pipeline.models.learning.settings import LossSettings

# Where and how fast a run goes, not what it learns: a resumed run does not inherit these.
MACHINE_SETTINGS = frozenset({"device", "threads", "workers", "feature_memory_gb"})


class TrainSettings(LossSettings):
    """What is not set here comes from the head's `training_defaults`, and then from the defaults below."""

    seed: int = Field(default=0, ge=0)
    epochs: int = Field(default=30, ge=1, le=1_000_000)
    batch_size: int = Field(default=16, ge=1, le=65536)
    learning_rate: float = Field(default=1e-3, gt=0)
    weight_decay: float = Field(default=1e-3, ge=0)
    gradient_clip: float = Field(default=4.0, ge=0)
    schedule: Literal["cosine", "one_cycle", "plateau", "constant"] = "one_cycle"
    plateau_patience: int = Field(default=2, ge=1)
    plateau_factor: float = Field(default=0.5, gt=0, lt=1)
    bias_init: Literal["default", "prior_logits"] = "prior_logits"
    augment: bool = True
    select: Literal["spearman", "regret", "loss"] = "spearman"
    patience: int | None = Field(default=None, ge=1)
    precision: Literal["auto", "float32", "bf16"] = "auto"

    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: int | None = Field(default=None, ge=1, le=1024)
    workers: int | None = Field(default=None, ge=1, le=256)
    feature_memory_gb: float = Field(default=2.0, ge=0)
