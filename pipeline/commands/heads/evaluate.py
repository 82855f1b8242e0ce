from pathlib import Path
from typing import Any

import click

from pipeline.commands.heads.options import run_option
from pipeline.commands.options import (
    cache_option,
    device_option,
    echo_json,
    example,
    json_option,
    metric_option,
    require_typed,
    was_typed,
)
from pipeline.config import Config, config_option
from pipeline.models.learning.gains import GAINS, Metric
from pipeline.models.learning.metrics import TOP_K
from pipeline.stages.wording import counted, extent, intervals_note, listing
from pipeline.terminal import TERMINAL, aligned

COLUMNS = {"spearman": "Spearman", "regret": "regret"} | {f"top{k}_recall": f"top {k}" for k in TOP_K}


@click.command(
    epilog=example(
        "pipeline evaluate --cache cache --run runs/first --split test",
        "pipeline evaluate --cache cache --scorer my_net:score --metric coverage",
    )
)
@cache_option
@run_option
@click.option("--scorer", metavar="MODULE:NAME", help="Or your own function of a sample, from the working folder.")
@click.option("--split", type=click.Choice(["train", "val", "test", "all"]), default="test", show_default=True)
@metric_option
@device_option
@json_option
@config_option("evaluate")
def command(
    cache: str,
    run: str | None,
    scorer: str | None,
    split: str,
    metric: Metric | None,
    device: str,
    as_json: bool,
    config: Config,
) -> None:
    """Measure how well a head, or your own scorer, orders each snippet's views, beside four baselines.

    The cache may be another than the head trained on; scenes that it has met are named.
    """
    if scorer:
        require_typed("scorer", scorer)
        run = run if was_typed("run") else None
    if run is not None and scorer is not None:
        raise click.UsageError("Give only one of --run and --scorer.")
    from pipeline.cache.opening import open_cache
    from pipeline.stages.judge.evaluate import entrant_of, judge
    from pipeline.stages.predict.own_code import OwnScorer

    opened = open_cache(cache)
    judged = OwnScorer.imported(scorer, str(Path.cwd())) if scorer is not None else run
    summary = judge(entrant_of(opened, judged, metric, device), split, TERMINAL).summary
    if as_json:
        echo_json(summary)
    else:
        click.echo(format_summary(summary))


def format_summary(summary: dict[str, Any]) -> str:
    """The ranking metrics of the head and the baselines, then the pooled ones."""
    rows = [["", *COLUMNS.values()]]
    for name, metrics in {summary["head"]: summary, **summary["baselines"]}.items():
        rows.append(
            [name if metrics is summary else name.replace("_", " "), *(_cell(metrics, column) for column in COLUMNS)]
        )
    met = {kind: len(summary[f"{kind}_scenes"]) for kind in ("training", "validation")}
    familiarity = (
        ", ".join(f"{count} in a building used for {kind}" for kind, count in met.items() if count) or "unseen"
    )
    counts = summary["scenes"], summary["buildings"]
    size = f"{counted(summary['snippets'], 'snippet')} of {extent(*counts)}"
    names = f": {listing(summary['building_names'])}" if counts[0] != counts[1] else ""
    pooled = f"Pooled Spearman {_number(summary['pooled_spearman'])}"
    if "loss" in summary:
        pooled += (
            f", top-3 class accuracy {summary['top3_accuracy']:.3f}, CORAL loss {summary['loss']:.3f} "
            f"(ratio {summary['loss_ratio']:.3f}; the priors alone {summary['prior_loss']:.3f})"
        )
    return "\n".join(
        [
            f"Split {summary['split']}: {size} ({familiarity}){names}",
            aligned(rows),
            f"Regret is in {GAINS[summary['metric']].title}. {intervals_note(*counts)}",
            pooled,
        ]
    )


def _cell(metrics: dict[str, Any], name: str) -> str:
    interval = None if name.endswith("recall") else metrics["intervals"][name]
    return _number(metrics[name]) + (f" [{interval[0]:.3f}, {interval[1]:.3f}]" if interval else "")


def _number(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.3f}"
