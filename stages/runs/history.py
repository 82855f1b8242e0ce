"""What each epoch of a run came to: history.json, which checkpoints hold too."""

from typing import NotRequired

from pydantic import BaseModel
from typing_extensions import TypedDict

from pipeline.cache.documents import Format


class Epoch(TypedDict):
    """The `val_` values are there if scenes were held out. `objective` is the loss with its weights and blends."""

    epoch: int
    train_loss: float
    objective: float
    learning_rate: float
    snippets: int
    train_seconds: float
    val_loss: NotRequired[float]
    val_spearman: NotRequired[float | None]
    val_regret: NotRequired[float]
    val_top1_recall: NotRequired[float]
    val_top3_recall: NotRequired[float]
    val_top5_recall: NotRequired[float]
    seconds: float
    waiting_seconds: float


class RunHistory(BaseModel):
    """`best_epoch` counts from 1, and is 0 until an epoch has finished."""

    version: int = 1
    head: str
    best_epoch: int
    epochs: list[Epoch]


HISTORY = Format(RunHistory, "history.json", "choose another --out, or --overwrite", optional_checksum=True)
