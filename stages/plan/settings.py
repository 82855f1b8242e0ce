"""Settings of closed-loop planning: the [plan] table. Candidates, camera and oracle are set in [label]."""

from typing import Annotated, Any, Literal

from pydantic import Field

from pipeline.models.learning.gains import Metric
from pipeline.models.settings import Settings

Degrees = Annotated[float, Field(ge=10, le=160)]

_FIRST_RELEASE = {
    "metric": "rri",
    "prune": "mesh",
    "all_round": False,
    "max_climb": "inf",
    "starts": None,
    "lenses": None,
    "store_volumes": True,
}
"""What it did, without a setting for it."""


class PlanSettings(Settings):
    """A rollout starts from `every` so many snippets of each shard, or from `starts` views of each mesh.

    The camera stays within `max_climb` metres of its first height. The oracle, `gain` and `frontier` get all of a
    view's points; the others at most `points_per_view`, which keeps stored states small. The policy `coverage` counts
    empty pixels in an image of `coverage_side` a side.
    """

    steps: int = Field(5, ge=1, le=1000)
    every: int = Field(1, ge=1)
    starts: int | None = Field(None, ge=1, le=1000)
    lenses: tuple[Degrees, Degrees] | None = None
    split: Literal["train", "val", "test", "all"] = "all"
    metric: Metric = "rri"
    prune: Literal["mesh", "known"] = "mesh"
    all_round: bool = False
    max_climb: float = Field(0.5, ge=0, allow_inf_nan=True)
    points_per_view: int = Field(4096, ge=1)
    store_volumes: bool = True
    coverage_side: int = Field(4, ge=1, le=1024)

    def described(self) -> dict[str, Any]:
        """As plans note them."""
        return (
            self.model_dump()
            | {"lenses": self.lenses and list(self.lenses)}
            | ({"max_climb": "inf"} if self.max_climb == float("inf") else {})
        )

    def of_states(self) -> dict[str, Any]:
        """What shapes stored states, as a cache notes it: without what is as in the first release."""
        described = self.described()
        later = [name for name in ("prune", "all_round", "max_climb") if described[name] != _FIRST_RELEASE[name]]
        return {name: described[name] for name in ("steps", "every", "points_per_view", *later)}

    def with_mesh_defaults(self) -> "PlanSettings":
        """One view shows too little to go on only ahead."""
        return self.model_copy(update={"starts": 4, "all_round": True} | self.model_dump(exclude_unset=True))


def as_noted_now(stored: dict[str, Any]) -> dict[str, Any]:
    return _FIRST_RELEASE | stored
