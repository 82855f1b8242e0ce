"""What `plan` prints."""

from typing import TYPE_CHECKING, Any

from pipeline.stages.wording import counted, extent, intervals_note
from pipeline.terminal import aligned

if TYPE_CHECKING:
    from pipeline.stages.plan.summary import PlanSummary

COLUMNS = {
    "coverage": ("coverage", ".3f"),
    "auc": ("AUC", ".3f"),
    "completion_cm": ("compl. cm", ".1f"),
    "chamfer_cm": ("Chamfer cm", ".1f"),
    "f_score": ("F-score", ".3f"),
    "error": ("error m²", ".3f"),
    "metres": ("metres", ".1f"),
    "seconds_per_step": ("s/step", ".3f"),
    "collisions": ("collided", ".1%"),
}
_WITH_INTERVAL = ("coverage", "auc")


def format_summary(summary: "PlanSummary") -> str:
    """Each policy's figures after the last step."""

    def cell(figure: Any, column: str) -> str:
        figure, form = figure[-1] if isinstance(figure, list) else figure, COLUMNS[column][1]
        if not figure:
            return "n/a"
        bounds = figure["interval"] if column in _WITH_INTERVAL else None
        return f"{figure['mean']:{form}}" + (f" [{bounds[0]:{form}}, {bounds[1]:{form}}]" if bounds else "")

    first = next(iter(summary["policies"].values()))
    columns = [name for name in COLUMNS if name != "collisions" or summary["prune"] == "known"]
    rows = [["", *(COLUMNS[name][0] for name in columns)]]
    rows += [[name, *(cell(policy.get(x), x) for x in columns)] for name, policy in summary["policies"].items()]
    counts = summary["scenes"], summary["buildings"]
    lines = [
        f"After {counted(len(first['error']) - 1, 'view')}, from {counted(summary['starts'], 'start')} of "
        + extent(*counts)
        + (f"; the oracle chooses by {summary['metric']}" if "oracle" in summary["policies"] else ""),
        aligned(rows),
        intervals_note(*counts),
    ]
    if summary["unshared_starts"]:
        lines.append(f"Left out: {counted(summary['unshared_starts'], 'start')} that not every policy has.")
    for name, run in summary["runs"].items():
        if name.endswith(f"@{run['digest'][:8]}"):
            lines.append(f"{name} is {run['run']} with the weights that it had when it ran.")
        if run["training_scenes"]:
            lines.append(f"{name} trained in the buildings of {len(run['training_scenes'])} of these scenes.")
    return "\n".join(lines)
