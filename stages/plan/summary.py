"""The summary of a comparison's rollouts for each policy, and its plot."""

from typing import NotRequired

import numpy as np
from typing_extensions import TypedDict

from pipeline.cache import files
from pipeline.cache.errors import DataError
from pipeline.models.learning.metrics import independent, scene_interval
from pipeline.stages.plan.parts import Figures
from pipeline.stages.wording import counted, extent, listing, resampled

Rollouts = dict[str, dict[str, Figures]]
"""By policy, then by the starting snippet's key."""


class Estimate(TypedDict):
    mean: float
    interval: tuple[float, float] | None


class PolicySummary(TypedDict):
    """The errors are for each step. The ratios are there if the oracle, or coverage, is among the policies."""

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
    starts: int
    unshared_starts: int
    scenes: int
    buildings: int
    policies: dict[str, PolicySummary]
    runs: dict[str, TrainedPolicy]


def summarise_rollouts(rollouts: Rollouts, runs: dict[str, TrainedPolicy]) -> PlanSummary:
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
        policies[name] = {
            "error": [mean(step) for step in error.T],
            "relative_error": [mean(step / np.maximum(before, 1e-12)) for step in error.T],
            "metres": mean(np.array([rollouts[name][key].metres for key in keys])),
            "stuck": sum(rollouts[name][key].views < error.shape[1] - 1 for key in keys),
        }
        if "oracle" in errors:
            policies[name]["share_of_oracle_reduction"] = ratio(before - error[:, -1], before - errors["oracle"][:, -1])
        if "coverage" in errors:
            policies[name]["error_over_coverage"] = ratio(error[:, -1], errors["coverage"][:, -1])
    unshared = len(set().union(*rollouts.values())) - len(keys)
    return PlanSummary(
        starts=len(keys),
        unshared_starts=unshared,
        scenes=len(set(scenes)),
        buildings=len(set(buildings)),
        policies=policies,
        runs=runs,
    )


def plot(summary: PlanSummary, url: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure((12, 4), layout="constrained")
    measures = {"error": "reconstruction error (m²)", "relative_error": "share of the starting error"}
    for axes, (measure, title) in zip(figure.subplots(1, 2), measures.items(), strict=True):
        lines = []
        for number, policy in enumerate(summary["policies"].values()):
            steps = policy["error"] if measure == "error" else policy["relative_error"]
            lines += axes.plot([step["mean"] for step in steps], marker="os^D"[number // 10 % 4])  # Ten colours.
            if summary["scenes"] > 1:
                low, high = np.array([step["interval"] for step in steps]).T
                axes.fill_between(range(len(steps)), low, high, color=lines[-1].get_color(), alpha=0.15, linewidth=0)
        axes.set(xlabel="views taken", ylabel=title, ylim=(0, None))
        axes.locator_params("x", integer=True)
    for text in figure.legend(lines, list(summary["policies"]), loc="outside right center").get_texts():
        text.set_parse_math(False)
    counts = summary["scenes"], summary["buildings"]
    title = f"Means of {counted(summary['starts'], 'rollout')} from {extent(*counts)}"
    if summary["scenes"] > 1:
        title += f"; bands are 95% intervals over {resampled(*counts)}"
    if familiar := [name for name, run in summary["runs"].items() if run["training_scenes"]]:
        title += f"\n{listing(familiar)} trained in the same building"
    figure.suptitle(title, parse_math=False)
    with files.writing(url) as file:
        figure.savefig(file, format="png", dpi=120)
