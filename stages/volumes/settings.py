"""What `cache-evl` computes, and which changes to it only add to a cache."""

from typing import Any, Literal, Self, get_args

from pydantic import field_validator, model_validator

from pipeline.cache.documents import Described
from pipeline.models.settings import Settings

ExtraField = Literal["neck_feat", "voxel_feat", "bbox_pr", "clas_pr", "boxes"]
EXTRA_FIELDS: tuple[str, ...] = get_args(ExtraField)


class EvlSettings(Settings):
    """Either `checkpoint` or `evidence_only`; the rest shapes the network's output."""

    checkpoint: str | None = None
    evidence_only: bool = False
    fields: tuple[ExtraField, ...] = ()
    precision: Literal["float32", "bf16"] = "float32"
    backbone: Literal["builtin", "efm3d"] = "builtin"

    @field_validator("fields", mode="before")
    @classmethod
    def _split_commas(cls, value: Any) -> Any:
        """Takes "a,b" as well as ["a", "b"]. occ_pr and cent_pr always come with the network."""
        parts = [value] if isinstance(value, str) else value
        if not isinstance(parts, list | tuple):
            return value
        return sorted({name.strip() for part in parts for name in str(part).split(",")} - {"", "occ_pr", "cent_pr"})

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        network = (self.checkpoint, self.fields, self.precision, self.backbone)
        if self.evidence_only and network != (None, (), "float32", "builtin"):
            raise ValueError("evidence_only runs no network: drop it, or drop checkpoint, fields, precision, backbone")
        if self.backbone == "efm3d" and self.precision != "float32":
            raise ValueError("the efm3d backbone runs the official code as it is, in float32 only")
        return self


def is_addition(stored: Described, wanted: Described) -> bool:
    """Whether `wanted` yields every array of `stored` unchanged. Both are results of `check_checkpoint`."""
    same = ["grid_side", "checkpoint_sha256", "precision", "backbone"] if stored["checkpoint_sha256"] else ["grid_side"]
    return all(stored[name] == wanted[name] for name in same) and set(stored["fields"]) <= set(wanted["fields"])
