import click

from pipeline.commands.heads.options import split_options
from pipeline.commands.options import cache_option, echo_json, example, json_option, metric_option
from pipeline.config import Config, config_option
from pipeline.models.learning.binner import Binner, BinnerSettings
from pipeline.models.learning.splits import SplitSettings
from pipeline.terminal import TERMINAL

BAR_WIDTH = 40


@click.command(epilog=example("pipeline fit-binner --cache cache"))
@cache_option
@metric_option
@click.option("--classes", type=int, metavar="K", help="The number of classes.  [default: 15]")
@click.option(
    "--stage",
    type=click.Choice(["none", "views", "points"]),
    help="Normalise labels among snippets with as many views so far, or about as many points.  [default: none]",
)
@split_options
@json_option
@config_option("binner", BinnerSettings)
def command(
    cache: str,
    metric: str | None,
    classes: int | None,
    stage: str | None,
    rule: SplitSettings | None,
    as_json: bool,
    config: Config,
) -> None:
    """Cut the labels of the training scenes into classes of equal size.

    Writes binner.json and a histogram with the edges, binner.png, into the cache.
    """
    settings = config.settings(BinnerSettings, "binner", metric=metric, classes=classes, stage=stage)
    from pipeline.stages.binner.fit import fit_binner
    from pipeline.stages.binner.stored import plot_binner

    binner = fit_binner(cache, settings, rule, TERMINAL)
    picture = plot_binner(binner, cache)
    if as_json:
        echo_json(binner.model_dump(mode="json"))
    else:
        click.echo(f"{binner.sample_count} labels of {len(binner.provenance.scenes)} training scenes")
        click.echo(f"{_table(binner)}\nHistogram: {picture}")


def _table(binner: Binner) -> str:
    lines = [f"{'class':>5} {'from':>10} {'mean':>10} {'labels':>9}"]
    starts = ["-inf", *(f"{edge:.4g}" for edge in binner.edges)]
    for index, (start, mean, count) in enumerate(zip(starts, binner.bin_means, binner.bin_counts, strict=True)):
        bar = "#" * round(BAR_WIDTH * count / max(binner.bin_counts))
        lines.append(f"{index:>5} {start:>10} {mean:>10.4g} {count:>9} {bar}")
    return "\n".join(lines)
