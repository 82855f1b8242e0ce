from typing import Any

import click

from pipeline.commands.heads.options import run_option
from pipeline.commands.options import cache_option, device_option, echo_json, example, json_option
from pipeline.config import Config, config_option
from pipeline.models.learning.metrics import TOP_K
from pipeline.stages.wording import counted, extent, intervals_note, listing
from pipeline.terminal import TERMINAL, aligned

COLUMNS = {"spearman": "Spearman", "regret": "regret"} | {f"top{k}_recall": f"top {k}" for k in TOP_K}


@click.command(epilog=example("pipeline evaluate --cache cache --run runs/first --split test"))
@cache_option
@run_option
@click.option("--split", type=click.Choice(["train", "val", "test", "all"]), default="test", show_default=True)
@device_option
@json_option
@config_option("evaluate")
def command(cache: str, run: str, split: str, device: str, as_json: bool, config: Config) -> None:
    """Measure how well a head orders each snippet's views, beside three baselines.

    The cache may be another than the head trained on; scenes that it has met are named.
    """
    from pipeline.stages.judge.evaluate import evaluate

    summary = evaluate(cache, run, split, device=device, feedback=TERMINAL).summary
    if as_json:
        echo_json(summary)
    else:
        click.echo(format_summary(summary))


def format_summary(summary: dict[str, Any]) -> str:
    """The ranking metrics of the head and the baselines, then the pooled ones."""
    rows = [["", *COLUMNS.values()]]
    for name, metrics in {summary["head"]: summary, **summary["baselines"]}.items():
        rows.append([name.replace("_", " "), *(_cell(metrics, column) for column in COLUMNS)])
    met = {kind: len(summary[f"{kind}_scenes"]) for kind in ("training", "validation")}
    familiarity = (
        ", ".join(f"{count} in a building used for {kind}" for kind, count in met.items() if count) or "unseen"
    )
    counts = summary["scenes"], summary["buildings"]
    size = f"{counted(summary['snippets'], 'snippet')} of {extent(*counts)}"
    names = f": {listing(summary['building_names'])}" if counts[0] != counts[1] else ""
    return "\n".join(
        [
            f"Split {summary['split']}: {size} ({familiarity}){names}",
            aligned(rows),
            intervals_note(*counts),
            f"Pooled Spearman {_number(summary['pooled_spearman'])}, top-3 class accuracy "
            f"{summary['top3_accuracy']:.3f}, CORAL loss {summary['loss']:.3f} (ratio {summary['loss_ratio']:.3f}; "
            f"the priors alone {summary['prior_loss']:.3f})",
        ]
    )


def _cell(metrics: dict[str, Any], name: str) -> str:
    interval = None if name.endswith("recall") else metrics["intervals"][name]
    return _number(metrics[name]) + (f" [{interval[0]:.3f}, {interval[1]:.3f}]" if interval else "")


def _number(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.3f}"
