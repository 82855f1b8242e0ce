import functools
import itertools
import json
import math
import tomllib
from collections.abc import Mapping
from typing import Any

import click
from pydantic import Field, NonNegativeInt

from pipeline.commands.heads.options import (
    epochs_option,
    head_option,
    head_settings,
    split_options,
    train_device_option,
)
from pipeline.commands.options import cache_option, echo_json, example, json_option, metric_option
from pipeline.config import Config, config_option
from pipeline.models.errors import InputError
from pipeline.models.learning.binner import BinnerSettings
from pipeline.models.learning.splits import SplitSettings
from pipeline.models.settings import Settings
from pipeline.stages.runs.settings import TrainSettings
from pipeline.terminal import TERMINAL

TABLES = ("head", "train", "binner")
MAX_VARIANTS = 1000


class AblateSettings(Settings):
    """The [ablate] table. `grid` maps a setting, such as head.field_dim, to the values to try."""

    seeds: tuple[NonNegativeInt, ...] = Field(default=(0, 1, 2), min_length=1)
    grid: dict[str, Any] = Field(default_factory=dict)


@click.command(
    epilog=example("pipeline ablate --cache cache --out ablation --head vin-v2 --grid head.trajectory=false,true")
)
@cache_option
@click.option("--out", required=True, metavar="DIR", help="For the runs, table.md, plot.png and results.json.")
@click.option(
    "--grid", "axes", multiple=True, metavar="TABLE.NAME=A,B", help="Values to try; head.name varies the head."
)
@click.option("--seeds", metavar="A,B", help="Train each combination with these seeds.  [default: 0,1,2]")
@click.option("--split", type=click.Choice(["val", "test"]), default="val", show_default=True, help="Where to judge.")
@metric_option
@head_option
@epochs_option
@split_options
@train_device_option
@json_option
@config_option("ablate", AblateSettings)
def command(
    cache: str,
    out: str,
    axes: tuple[str, ...],
    seeds: str | None,
    split: str,
    metric: str | None,
    head: str | None,
    rule: SplitSettings | None,
    as_json: bool,
    config: Config,
    **flags: Any,
) -> None:
    """Train every combination of some settings over several seeds, and compare them with the baselines.

    What the grid does not vary comes from the [head] and [train] tables. A second call does only what is missing.
    """
    settings = config.settings(AblateSettings, "ablate", seeds=seeds and seeds.split(","))
    grid = _checked(_flattened(settings.grid) | dict(map(_parse_axis, axes)))
    from pipeline.stages.judge.ablate import Variant, ablate, markdown_table
    from pipeline.stages.train.default_head import default_head

    default = functools.cache(lambda: default_head(cache))  # It opens the cache, so once for the whole grid.
    variants = {}
    for values in itertools.product(*grid.values()):
        chosen: dict[str, dict[str, Any]] = {table: {} for table in TABLES}
        for path, value in zip(grid, values, strict=True):
            table, _, setting = path.partition(".")
            chosen[table][setting] = value
        network = head_settings(config, head, default, chosen["head"])
        texts = (value if isinstance(value, str) else json.dumps(value, default=str) for value in values)
        name = " ".join(f"{path}={text}" for path, text in zip(grid, texts, strict=True)) or network.name
        train = config.settings(TrainSettings, "train", **flags | chosen["train"])
        binner = config.settings(BinnerSettings, "binner", metric=metric, **chosen["binner"])
        variants[name] = Variant(name, network, train, binner)
    results = ablate(cache, out, list(variants.values()), sorted(set(settings.seeds)), split, rule, TERMINAL)
    if as_json:
        echo_json(results.model_dump(mode="json"))
    else:
        click.echo(markdown_table(results), nl=False)


def _parse_axis(text: str) -> tuple[str, list[Any]]:
    """Values are TOML; words need no quotes."""
    path, _, values = text.partition("=")
    try:
        return path.strip(), tomllib.loads(f"values = [{values}]")["values"]
    except tomllib.TOMLDecodeError as error:
        if "[" in values:
            raise InputError(f"--grid {text}: inside lists, put words in quotes ({error})") from error
        return path.strip(), [value.strip() for value in values.split(",")]


def _flattened(grid: Mapping[str, Any]) -> dict[str, Any]:
    """TOML reads `head.layers = [1, 2]` as a table within the table."""
    nested = {
        f"{table}.{name}": x for table, axes in grid.items() if isinstance(axes, dict) for name, x in axes.items()
    }
    return {path: values for path, values in grid.items() if not isinstance(values, dict)} | nested


def _checked(grid: dict[str, Any]) -> dict[str, list[Any]]:
    for path, values in grid.items():
        if path.partition(".")[0] not in TABLES or not isinstance(values, list) or not values:
            raise InputError(f"the grid's {path!r} must be a setting of {', '.join(TABLES)}, with a list of values")
        if path == "binner.metric":
            raise InputError("figures of two metrics do not compare; give one with --metric")
        if path == "train.seed":
            raise InputError("give the seeds with --seeds, not in the grid")
    if (count := math.prod(map(len, grid.values()))) > MAX_VARIANTS:
        raise InputError(f"the grid has {count} combinations; the limit is {MAX_VARIANTS}")
    return grid
