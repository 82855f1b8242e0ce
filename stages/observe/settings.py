"""Everything that shapes the labels. Lengths are metres."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from pipeline.models.candidates.settings import CandidateSettings
from pipeline.models.settings import Settings

Point = tuple[float, float, float]

_LATER_SETTINGS = ("keep_stray", "mesh_stated", "coverage_distance")
"""The first release had none of these, and its labels are those of their defaults."""


class CameraSettings(Settings):
    """The candidates' camera: the snippet's RGB camera, turned upright and resized by `scale`."""

    model: Literal["pinhole", "fisheye"] = "pinhole"
    scale: float = Field(0.5, gt=0, le=16)


class TargetSettings(Settings):
    """What the orientation `target_point` looks at, and with `restrict`, the box that the error is taken in.

    `box` is two opposite corners in the world. `object` is an instance id, or a category's name, or "any": the
    nearest such object that the snippet sees.
    """

    point: Point | None = None
    box: tuple[Point, Point] | None = None
    object: int | str | None = None
    margin: float = Field(0.0, ge=0)
    restrict: bool = True

    @model_validator(mode="after")
    def _at_most_one(self) -> Self:
        if sum(value is not None for value in (self.point, self.box, self.object)) > 1:
            raise ValueError("give one of point, box and object")
        return self

    @property
    def restricts(self) -> bool:
        return self.restrict and (self.box is not None or self.object is not None)


class LabelSettings(Settings):
    """`mesh_stated` has those of `mesh_up` and `mesh_scale` that hold for a capture's mesh even at their defaults."""

    seed: int = 0
    completeness: Literal["surface", "faces"] = "surface"
    coverage_distance: float = Field(0.05, ge=0.001, le=10)
    history: bool = False
    store_depth: bool = False
    reference_frame: int = -1
    mesh_up: Literal["z", "y"] = "z"
    mesh_scale: float = Field(1.0, gt=0)
    mesh_stated: tuple[Literal["mesh_up", "mesh_scale"], ...] = ()
    check_alignment: bool = True
    keep_stray: bool = False
    camera: CameraSettings = CameraSettings()
    candidates: CandidateSettings = CandidateSettings()
    target: TargetSettings = TargetSettings()

    @model_validator(mode="after")
    def _has_its_target(self) -> Self:
        aimed = any(law.orientation == "target_point" for law in self.candidates.components)
        if aimed and all(value is None for value in (self.target.point, self.target.box, self.target.object)):
            raise ValueError("the orientation target_point needs a point, box or object in [label.target]")
        return self

    def for_captures(self) -> Self:
        """A capture's mesh is levelled and scaled with it, unless the user has said how to read it."""
        usual = {"mesh_up": self.mesh_up == "z", "mesh_scale": self.mesh_scale == 1}
        stated = tuple(name for name in usual if usual[name] and name in self.model_fields_set)
        return self.model_copy(update={"mesh_stated": stated or self.mesh_stated})

    def described(self) -> dict[str, Any]:
        """As caches, binners and plans note them. Two descriptions are equal only if their labels mean the same."""
        unused = {name for name in _LATER_SETTINGS if getattr(self, name) == LabelSettings.model_fields[name].default}
        described = self.model_dump(mode="json", exclude=unused)
        if self.target.restricts:  # The first release counted the points outside the box too.
            described["target"]["counts"] = "only the points in the box"
        return described

    @classmethod
    def from_described(cls, described: Mapping[str, Any]) -> Self:
        target = {name: value for name, value in described.get("target", {}).items() if name != "counts"}
        return cls.model_validate({**described, "target": target})
