from typing import Any

import click

from pipeline.commands.heads.options import (
    epochs_option,
    head_option,
    head_settings,
    split_options,
    train_device_option,
)
from pipeline.commands.options import cache_option, example, metric_option
from pipeline.config import Config, config_option
from pipeline.models.learning.binner import BinnerSettings
from pipeline.models.learning.splits import SplitSettings
from pipeline.stages.runs.settings import TrainSettings
from pipeline.terminal import TERMINAL


@click.command(epilog=example("pipeline train-from-cache --cache cache --head vin-v2 --out runs/first --epochs 20"))
@cache_option
@head_option
@metric_option
@click.option("--out", required=True, metavar="RUN", help="The folder for checkpoints, curves and TensorBoard's log.")
@epochs_option
@click.option("--seed", type=int, metavar="S", help="Decides the first weights and the order.  [default: 0]")
@click.option("--batch-size", type=int, metavar="N", help="Snippets in a step.")
@click.option("--learning-rate", type=float, metavar="RATE", help="The peak of the schedule.")
@click.option("--patience", type=int, metavar="N", help="Stop after this many epochs without a new best.")
@click.option("--classes", type=int, metavar="K", help="Use this many classes instead of the stored binner's.")
@split_options
@click.option("--resume", is_flag=True, help="Go on from the run's last finished epoch.")
@click.option("--overwrite", is_flag=True, help="Replace the run that is there.")
@train_device_option
@click.option("--threads", type=int, metavar="N", help="Threads for the network.  [default: as suits the head]")
@click.option("--workers", type=int, metavar="N", help="Threads that read and prepare snippets.")
@config_option("train", TrainSettings)
def command(
    cache: str,
    head: str | None,
    out: str,
    metric: str | None,
    classes: int | None,
    rule: SplitSettings | None,
    resume: bool,
    overwrite: bool,
    config: Config,
    **flags: Any,
) -> None:
    """Train a head that scores candidate views, reading nothing but the cache or its WebDataset export.

    The head's own options go in the [head] table of --config.
    """
    settings = config.settings(TrainSettings, "train", **flags)
    binner = config.settings(BinnerSettings, "binner", metric=metric, classes=classes)
    from pipeline.stages.train.default_head import default_head

    chosen = head_settings(config, head, lambda: default_head(cache)) if head or "head" in config.tables else None
    from pipeline.stages.train.run import train

    train(
        cache, out, chosen, settings, binner=binner, split=rule, resume=resume, overwrite=overwrite, feedback=TERMINAL
    )
