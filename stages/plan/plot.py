"""A comparison's curves."""

from typing import Any

import numpy as np

from pipeline.cache import files
from pipeline.stages.plan.summary import PlanSummary
from pipeline.stages.wording import counted, extent, listing, resampled

_MEASURES = {
    "coverage": "coverage of the surface that can be seen",
    "completion_cm": "completion (cm; lower is better)",
    "error": "reconstruction error (m²; lower is better)",
}


def plot(summary: PlanSummary, url: str) -> None:
    from matplotlib.figure import Figure

    figure, lines = Figure((14, 4.2), layout="constrained"), {}
    policies: dict[str, Any] = summary["policies"]
    for axes, (measure, title) in zip(figure.subplots(1, len(_MEASURES)), _MEASURES.items(), strict=True):
        for number, (name, policy) in enumerate(policies.items()):
            if steps := policy.get(measure):
                style = {"color": f"C{number}", "marker": "os^D"[number // 10 % 4], "markevery": len(steps) // 11 + 1}
                (lines[name],) = axes.plot([step["mean"] for step in steps], markersize=4, **style)
                if summary["scenes"] > 1:
                    low, high = np.array([step["interval"] for step in steps]).T
                    axes.fill_between(range(len(steps)), low, high, color=style["color"], alpha=0.12, linewidth=0)
        axes.set(xlabel="views taken", ylabel=title, ylim=(0, 1 if measure == "coverage" else None))
        axes.locator_params("x", integer=True)
    for text in figure.legend(
        [lines[name] for name in policies], list(policies), loc="outside right center"
    ).get_texts():
        text.set_parse_math(False)
    figure.suptitle(_title(summary), parse_math=False)
    with files.writing(url) as file:
        figure.savefig(file, format="png", dpi=110)


def _title(summary: PlanSummary) -> str:
    counts = summary["scenes"], summary["buildings"]
    title = f"Means of {counted(summary['starts'], 'rollout')} from {extent(*counts)}"
    if summary["scenes"] > 1:
        title += f"; bands are 95% intervals over {resampled(*counts)}"
    if familiar := [name for name, run in summary["runs"].items() if run["training_scenes"]]:
        title += f"\n{listing(familiar)} trained in the same building"
    return title
