"""The summary of a comparison's rollouts for each policy."""

from typing import NotRequired

import numpy as np
from typing_extensions import TypedDict

from pipeline.cache.errors import DataError
from pipeline.models.learning.metrics import independent, scene_interval
from pipeline.stages.plan.parts import Figures
from pipeline.stages.plan.settings import PlanSettings

Rollouts = dict[str, dict[str, Figures]]
"""By policy, then by the starting snippet's key."""


class Estimate(TypedDict):
    mean: float
    interval: tuple[float, float] | None


class PolicySummary(TypedDict):
    """Lists are for each step. The ratios are there if the oracle, or coverage, is among the policies.

    Rollouts of the first release lack the figures down to `collisions`, which is the share of steps that collided.
    """

    coverage: NotRequired[list[Estimate]]
    auc: NotRequired[Estimate]
    completion_cm: NotRequired[list[Estimate]]
    chamfer_cm: NotRequired[list[Estimate]]
    f_score: NotRequired[list[Estimate]]
    seconds_per_step: NotRequired[Estimate]
    collisions: NotRequired[Estimate | None]
    error: list[Estimate]
    relative_error: list[Estimate]
    metres: Estimate
    stuck: int
    share_of_oracle_reduction: NotRequired[Estimate | None]
    error_over_coverage: NotRequired[Estimate | None]


class TrainedPolicy(TypedDict):
    run: str
    digest: str
    training_scenes: list[str]


class PlanSummary(TypedDict):
    metric: str
    prune: str
    starts: int
    unshared_starts: int
    scenes: int
    buildings: int
    policies: dict[str, PolicySummary]
    runs: dict[str, TrainedPolicy]


def summarise_rollouts(rollouts: Rollouts, runs: dict[str, TrainedPolicy], settings: PlanSettings) -> PlanSummary:
    """Means over the starts that all policies share, each with its 95% interval."""
    keys = sorted(set.intersection(*map(set, rollouts.values())))
    if not keys:
        raise DataError("the policies have no starting snippet in common; use another --out, or --overwrite")
    first = [next(iter(rollouts.values()))[key] for key in keys]
    scenes, buildings = [x.scene for x in first], [x.building or x.scene for x in first]
    groups = independent(scenes, buildings)
    errors = {name: np.array([by_key[key].errors for key in keys]) for name, by_key in rollouts.items()}
    before = next(iter(errors.values()))[:, 0]

    def mean(values: np.ndarray) -> Estimate:
        return {"mean": float(values.mean()), "interval": scene_interval(values, groups)}

    def ratio(above: np.ndarray, below: np.ndarray) -> Estimate | None:
        """Of the two means, resampled together so that the starts stay paired."""
        if not below.mean() > 0:
            return None
        return {"mean": float(above.mean() / below.mean()), "interval": scene_interval(above, groups, per=below)}

    policies: dict[str, PolicySummary] = {}
    for name, error in errors.items():
        own = [rollouts[name][key] for key in keys]

        def values(figure: str, own: list[Figures] = own) -> np.ndarray:
            return np.array([getattr(rollout, figure) for rollout in own], np.float64)

        policies[name] = {
            "error": [mean(step) for step in error.T],
            "relative_error": [mean(step / np.maximum(before, 1e-12)) for step in error.T],
            "metres": mean(values("metres")),
            "stuck": sum(rollout.views < error.shape[1] - 1 for rollout in own),
        }
        if all(rollout.coverage for rollout in own):
            policies[name] |= {
                "coverage": list(map(mean, values("coverage").T)),
                "auc": mean(values("coverage")[:, 1:].mean(axis=1)),
                "completion_cm": list(map(mean, values("completion_cm").T)),
                "chamfer_cm": list(map(mean, values("chamfer_cm").T)),
                "f_score": list(map(mean, values("f_score").T)),
                "seconds_per_step": mean(values("seconds_per_step")),
                "collisions": ratio(values("collisions"), values("views")),
            }
        if "oracle" in errors:
            policies[name]["share_of_oracle_reduction"] = ratio(before - error[:, -1], before - errors["oracle"][:, -1])
        if "coverage" in errors:
            policies[name]["error_over_coverage"] = ratio(error[:, -1], errors["coverage"][:, -1])
    unshared = len(set().union(*rollouts.values())) - len(keys)
    return PlanSummary(
        metric=settings.metric,
        prune=settings.prune,
        starts=len(keys),
        unshared_starts=unshared,
        scenes=len(set(scenes)),
        buildings=len(set(buildings)),
        policies=policies,
        runs=runs,
    )
