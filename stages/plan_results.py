"""The summary of a comparison's rollouts for each policy, and its plot."""

from typing import Any

import numpy as np

from cache import files
from cache.errors import DataError
from models.metrics import scene_interval
from stages.wording import counted

Rollouts = dict[str, dict[str, dict[str, Any]]]
"""By policy, then by the starting snippet's key."""


def summarise(rollouts: Rollouts) -> dict[str, Any]:
    """Means over the starts that all policies share, each with its 95% interval over scenes."""
    keys = sorted(set.intersection(*map(set, rollouts.values())))
    if not keys:
        raise DataError("the policies have no starting snippet in common; use another --out, or --overwrite")
    scenes = [next(iter(rollouts.values()))[key]["scene"] for key in keys]
    errors = {
        name: np.array([np.add(by_key[key]["accuracy"], by_key[key]["completeness"]) for key in keys])
        for name, by_key in rollouts.items()
    }
    before = next(iter(errors.values()))[:, 0]

    def mean(values: np.ndarray) -> dict[str, Any]:
        return {"mean": float(values.mean()), "interval": scene_interval(values, scenes)}

    def ratio(above: np.ndarray, below: np.ndarray) -> dict[str, Any] | None:
        """Of the two means, resampled together so that the starts stay paired."""
        if not below.mean() > 0:
            return None
        return {"mean": float(above.mean() / below.mean()), "interval": scene_interval(above, scenes, per=below)}

    policies: dict[str, dict[str, Any]] = {}
    for name, error in errors.items():
        policies[name] = {
            "error": [mean(step) for step in error.T],
            "relative_error": [mean(step / np.maximum(before, 1e-12)) for step in error.T],
            "metres": mean(np.array([rollouts[name][key]["metres"] for key in keys])),
            "stuck": sum(rollouts[name][key]["views"] < error.shape[1] - 1 for key in keys),
        }
        if "oracle" in errors:
            policies[name]["share_of_oracle_reduction"] = ratio(before - error[:, -1], before - errors["oracle"][:, -1])
        if "coverage" in errors:
            policies[name]["error_over_coverage"] = ratio(error[:, -1], errors["coverage"][:, -1])
    unshared = len(set().union(*rollouts.values())) - len(keys)
    return {"starts": len(keys), "unshared_starts": unshared, "scenes": len(set(scenes)), "policies": policies}


def plot(summary: dict[str, Any], url: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure((12, 4), layout="constrained")
    measures = {"error": "reconstruction error (m²)", "relative_error": "share of the starting error"}
    for axes, (measure, title) in zip(figure.subplots(1, 2), measures.items(), strict=True):
        lines = []
        for number, policy in enumerate(summary["policies"].values()):
            steps = policy[measure]
            lines += axes.plot([step["mean"] for step in steps], marker="os^D"[number // 10 % 4])  # Ten colours.
            if summary["scenes"] > 1:
                low, high = np.array([step["interval"] for step in steps]).T
                axes.fill_between(range(len(steps)), low, high, color=lines[-1].get_color(), alpha=0.15, linewidth=0)
        axes.set(xlabel="views taken", ylabel=title, ylim=(0, None))
        axes.locator_params("x", integer=True)
    for text in figure.legend(lines, list(summary["policies"]), loc="outside right center").get_texts():
        text.set_parse_math(False)
    bands = "; bands are 95% intervals over scenes" if summary["scenes"] > 1 else ""
    figure.suptitle(f"Means of {counted(summary['starts'], 'rollout')} in {counted(summary['scenes'], 'scene')}{bands}")
    with files.writing(url) as file:
        figure.savefig(file, format="png", dpi=120)
