"""A run's checkpoints: safetensors files that hold the settings and the binner beside the weights."""

import json
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from pydantic import Field
from safetensors import SafetensorError
from torch import Tensor

from pipeline.cache import files, schema
from pipeline.cache.documents import Described, Format, differences
from pipeline.cache.errors import DataError
from pipeline.cache.files import Location
from pipeline.models.heads.base import Head
from pipeline.models.heads.registry import build_head, settings_class
from pipeline.models.heads.settings import TARGET_ARRAYS, HeadSettings
from pipeline.models.learning.binner import Binner
from pipeline.models.learning.gains import Metric
from pipeline.models.learning.pose_baseline import PoseBaseline
from pipeline.models.mapping.samples import MAP_ARRAYS
from pipeline.models.settings import Settings
from pipeline.models.volumes.grid import DESKTOP_SIDE
from pipeline.stages.runs.history import Epoch
from pipeline.stages.runs.settings import TrainSettings
from pipeline.stages.runs.shipped import WEIGHTS, names_shipped

BEST, LAST = "best.safetensors", "last.safetensors"


class RunRecord(Settings):
    """All that a checkpoint knows beside its tensors. The binner names the training scenes and the label settings.

    `marks` are those of `Cache.marks` for the training and validation scenes; version 1 has none.
    """

    version: int = 2
    head: str
    head_settings: Described
    train: TrainSettings
    binner: Binner
    evl: Described | None
    val_scenes: dict[str, str]
    snippets: int
    epochs: list[Epoch]
    marks: dict[str, list[str]] = Field(default_factory=dict)
    tensor_digest: str = ""

    def settings_of_head(self) -> HeadSettings:
        return settings_class(self.head).model_validate(self.head_settings)

    @property
    def metric(self) -> Metric:
        return self.binner.settings.metric

    @property
    def needs_network(self) -> bool:
        """Whether the head reads outputs of EVL's network."""
        return not schema.names(made_by="network").isdisjoint(self.settings_of_head().arrays())

    @property
    def reads_volumes(self) -> bool:
        return not schema.names(stage="evl").isdisjoint(self.settings_of_head().arrays())

    @property
    def reads_target(self) -> bool:
        return not set(TARGET_ARRAYS).isdisjoint(self.settings_of_head().arrays())

    @property
    def reads_map(self) -> bool:
        return not set(MAP_ARRAYS).isdisjoint(self.settings_of_head().optional_arrays)

    @property
    def grid_side(self) -> int:
        return (self.evl or {}).get("grid_side", DESKTOP_SIDE)

    def volume_changes(self, evl: Described | None) -> list[str]:
        """`network_changes`, and another grid if the head reads any volume."""
        if not self.reads_volumes:
            return []
        side = (evl or {}).get("grid_side", DESKTOP_SIDE)
        return self.network_changes(evl) + differences(self.grid_side, side, "the grid's side")

    def network_changes(self, evl: Described | None) -> list[str]:
        """How the network behind other volumes differs from the one that the head learned to read."""
        old, new = ((settings or {}).get("checkpoint_sha256") for settings in (self.evl, evl))
        return differences(old, new, "the EVL checkpoint's SHA-256") if self.needs_network else []


_RECORD = Format(RunRecord, BEST, "train again")


@dataclass(frozen=True)
class Checkpoint:
    """Tensors are named `<part>.<name>`: parts are `head` and `pose_baseline`, and in the last one those to resume."""

    record: RunRecord
    tensors: dict[str, Tensor]
    is_shipped: bool = False

    def part(self, part: str) -> dict[str, Tensor]:
        return {name.removeprefix(f"{part}."): x for name, x in self.tensors.items() if name.startswith(f"{part}.")}

    def pose_baseline(self) -> PoseBaseline:
        return PoseBaseline(**{name: tensor.numpy() for name, tensor in self.part("pose_baseline").items()})

    def head(self) -> Head:
        with torch.random.fork_rng([]):  # loading leaves the caller's random stream alone
            head = build_head(self.record.settings_of_head(), self.record.binner.num_classes)
        head.load_state_dict(self.part("head"))
        return head.eval()


def write_checkpoint(url: str, record: RunRecord, parts: dict[str, dict[str, Tensor]]) -> None:
    tensors = {f"{part}.{name}": x for part, named in parts.items() for name, x in named.items()}
    tensors = {name: x.to("cpu", copy=True, memory_format=torch.contiguous_format) for name, x in tensors.items()}
    text = _RECORD.encode(record.model_copy(update={"tensor_digest": _digest(tensors)}), indent=None)
    files.write_bytes(url, safetensors.torch.save(tensors, {"pipeline": text}))


def read_checkpoint(run: Location | None) -> Checkpoint:
    """`run` is a run's folder, which stands for its best checkpoint, or one checkpoint's file, or the shipped head."""
    is_shipped = run is None or names_shipped(run)
    url = files.absolute(WEIGHTS if run is None or is_shipped else run)
    if files.is_folder(url):
        url = files.join(url, BEST)
    data = files.read_bytes(url)
    try:
        tensors = safetensors.torch.load(data)
        text = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]["pipeline"]
    except (SafetensorError, KeyError) as error:
        raise DataError(f"{url} is damaged, or is no checkpoint of `pipeline train-from-cache`: {error}") from error
    record = _RECORD.decode(text, url)
    if record.tensor_digest != _digest(tensors):
        raise DataError(f"{url} is damaged (its weights do not match their checksum); {_RECORD.remedy}")
    return Checkpoint(record, tensors, is_shipped)


def resume_point(run: Path) -> Checkpoint | None:
    """The last checkpoint, or None if the run has not finished an epoch."""
    if (run / LAST).exists():
        return read_checkpoint(run / LAST)
    if (run / BEST).exists() and len(read_checkpoint(run).record.epochs) > 1:
        raise DataError(f"{run / LAST} is gone, so the run cannot go on; train into another folder")
    return None


def _digest(tensors: dict[str, Tensor]) -> str:
    return files.digest_bytes(safetensors.torch.save(tensors))
