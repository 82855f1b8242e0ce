"""What the commands that fit, train and judge have in common."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

import click

from pipeline.config import Config, validated
from pipeline.models.errors import InputError
from pipeline.models.heads.registry import DEFAULT_HEAD, HEAD_FOR_TARGETS, HEADS, settings_class
from pipeline.models.heads.settings import HeadSettings
from pipeline.models.learning.splits import SplitSettings

run_option = click.option(
    "--run", metavar="RUN", help="A run's folder, or one checkpoint's file.  [default: the shipped head]"
)
head_option = click.option(
    "--head",
    type=click.Choice(list(HEADS)),
    help=f"The network.  [default: {DEFAULT_HEAD}; with a target, {HEAD_FOR_TARGETS}]",
)
epochs_option = click.option("--epochs", type=int, metavar="N", help="Passes over the training scenes.")
train_device_option = click.option(
    "--device", type=click.Choice(["auto", "cpu", "cuda"]), help="Where to train.  [default: auto]"
)


def split_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags of the [split] table, and pass the command `rule`: those settings, or None if none are given."""

    @click.option(
        "--val-scenes", metavar="A,B", help="Validate on these buildings or scenes; all that are not named train."
    )
    @click.option("--test-scenes", metavar="A,B", help="Keep these buildings or scenes for the test.")
    @click.option("--holdout/--no-holdout", default=None, help="With --no-holdout every scene trains.")
    @wraps(command)
    def gathered(val_scenes: str | None, test_scenes: str | None, holdout: bool | None, **others: Any) -> None:
        val, test = (text and [name.strip() for name in text.split(",")] for text in (val_scenes, test_scenes))
        rule = others["config"].settings(SplitSettings, "split", val_scenes=val, test_scenes=test, holdout=holdout)
        command(rule=rule if rule.model_fields_set else None, **others)

    return gathered


def head_settings(
    config: Config, name: str | None, default: Callable[[], str], overrides: Mapping[str, Any] | None = None
) -> HeadSettings:
    """The [head] table, checked against the options of the head that `name`, the table or else `default` chooses."""
    values = {**config.tables.get("head", {}), **({"name": name} if name else {}), **(overrides or {})}
    kind = settings_class(str(values.pop("name") if "name" in values else default()))
    for option in sorted(values.keys() - kind.model_fields.keys()):
        if others := [other for other in HEADS if option in settings_class(other).model_fields]:
            raise InputError(
                f"head.{option} is an option of {' and '.join(others)}, not of {kind.name}; --head chooses the network"
            )
    return validated(kind, values, "head", config.path)
