"""How candidate views are drawn and pruned. Lengths are metres and angles degrees."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from pipeline.models.errors import InputError
from pipeline.models.settings import Settings

DirectionLaw = Literal["uniform_sphere", "power_spherical"]
Orientation = Literal["radial_away", "radial_towards", "forward_rig", "target_point"]

MAX_CANDIDATES = 100_000


class ViewLaw(Settings):
    """Where the views stand and where they look. `view_law` draws the direction around the base one, as jitter does."""

    count: int = Field(60, ge=1, le=MAX_CANDIDATES)
    law: DirectionLaw = "uniform_sphere"
    kappa: float = Field(4.0, ge=0)
    min_radius: float = Field(0.5, gt=0)
    max_radius: float = Field(1.8, gt=0, le=1e4)
    azimuth_span: float = Field(170.0, ge=0, le=360)
    min_elevation: float = Field(-20.0, ge=-90, le=90)
    max_elevation: float = Field(25.0, ge=-90, le=90)
    orientation: Orientation = "radial_away"
    yaw_jitter: float = Field(60.0, ge=0, le=180)
    pitch_jitter: float = Field(30.0, ge=0, le=90)
    roll_jitter: float = Field(0.0, ge=0, le=180)
    view_law: DirectionLaw | None = None
    view_kappa: float = Field(4.0, ge=0)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.min_radius > self.max_radius:
            raise ValueError("min_radius exceeds max_radius")
        if self.min_elevation > self.max_elevation:
            raise ValueError("min_elevation exceeds max_elevation")
        if self.view_law and (self.yaw_jitter or self.pitch_jitter):
            raise ValueError("view_law takes the place of jitter, so set yaw_jitter and pitch_jitter to 0")
        return self

    def all_round(self, times: int) -> Self:
        """More views, on every side and facing any way: what was not seen lies behind the places that were."""
        everywhere = {"law": "uniform_sphere", "azimuth_span": 360.0, "count": min(times * self.count, MAX_CANDIDATES)}
        any_way = {} if self.orientation == "target_point" else {"yaw_jitter": 180.0}
        return self.model_copy(update=everywhere | any_way)


class CandidateSettings(ViewLaw):
    """A `mixture` takes the place of the one law. Its components inherit the values that they do not give."""

    mixture: tuple[ViewLaw, ...] = Field((), max_length=100)
    align_to_gravity: bool = True
    oversample: float = Field(2.0, ge=1, le=100)
    max_resamples: int = Field(16, ge=0, le=1000)
    inside_box: bool = True
    min_mesh_distance: float = Field(0.2, ge=0)
    collision_free: bool = True
    path_clearance: float = Field(0.1, ge=0)
    path_samples: int = Field(32, ge=2, le=1000)

    @model_validator(mode="before")
    @classmethod
    def _inherit(cls, values: Any) -> Any:
        if not isinstance(values, dict) or not isinstance(values.get("mixture"), list | tuple):
            return values
        shared = {name: value for name, value in values.items() if name in ViewLaw.model_fields}
        return values | {"mixture": [shared | part if isinstance(part, dict) else part for part in values["mixture"]]}

    @property
    def components(self) -> tuple[ViewLaw, ...]:
        return self.mixture or (self,)

    @property
    def total(self) -> int:
        """The views that all the laws ask for."""
        return sum(law.count for law in self.components)

    def all_round(self, times: int) -> Self:
        return self.model_copy(update={"mixture": tuple(ViewLaw.all_round(law, times) for law in self.components)})

    def sharing(self, count: int) -> Self:
        """The mixture with `count` views in all, shared in its own proportions, and at least one for each law."""
        if count < len(self.mixture):
            raise InputError(f"a mixture of {len(self.mixture)} laws needs at least as many candidates, not {count}")
        dues = [law.count * count / self.total for law in self.mixture]
        counts = [1] * len(dues)
        for _ in range(count - len(dues)):
            counts[max(range(len(dues)), key=lambda law: dues[law] - counts[law])] += 1
        laws = (law.model_copy(update={"count": share}) for law, share in zip(self.mixture, counts, strict=True))
        return self.model_copy(update={"mixture": tuple(laws)})
