"""--shards or --captures, and the flags that tell of a capture's world."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from pipeline.commands.options import applied_transform_option

if TYPE_CHECKING:
    from pipeline.cache.sources.captures.told import Reading


@dataclass(frozen=True)
class Inputs:
    pattern: str
    are_captures: bool
    reading: "Reading"

    def find(self) -> list[str]:
        from pipeline.cache.sources.registry import find_captures, find_shards

        return (find_captures if self.are_captures else find_shards)(self.pattern)


def world_options(command: Callable[..., None]) -> Callable[..., None]:
    up = click.option("--up", metavar="AXIS|X,Y,Z", help="Up in a capture's world, such as y or -z.  [default: found]")
    scale = click.option("--scale", type=float, metavar="METRES", help="The unit of a capture that is not in metres.")
    return up(scale(command))


def reading_of(up: str | None, scale: float | None, applied_transform: str | None) -> "Reading":
    from pipeline.cache.sources.captures.told import Reading

    try:
        return Reading.of(up, scale, applied_transform)
    except ValueError as error:
        raise click.UsageError(str(error)) from None


def input_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags, and pass the command one `inputs: Inputs`."""

    @click.option("--shards", metavar="PATH", help="ATEK shards: a folder, tar, glob or brace pattern; path or URL.")
    @click.option(
        "--captures",
        metavar="PATH",
        help="Or Aria MPS, RGB-D, COLMAP or nerfstudio captures: one, or a folder of them.",
    )
    @world_options
    @applied_transform_option
    @functools.wraps(command)
    def gathered(shards: str | None, captures: str | None, up: str | None, scale: float | None, **others: Any) -> None:
        source = click.get_current_context().get_parameter_source
        if source("shards") != source("captures"):  # A flag overrides the other one in a configuration file.
            is_typed = source("captures") == ParameterSource.COMMANDLINE
            if is_typed or source("shards") == ParameterSource.COMMANDLINE:
                shards, captures = (None, captures) if is_typed else (shards, None)
        if others.get("mesh"):
            if ParameterSource.COMMANDLINE in (source("shards"), source("captures")):
                raise click.UsageError("Give only one of --shards, --captures and --mesh.")
            shards, captures = "", None
        if (shards is None) == (captures is None):
            raise click.UsageError(
                f"Give one of --shards{', --captures and --mesh' if 'mesh' in others else ' and --captures'}."
            )
        if shards is not None and ParameterSource.COMMANDLINE in (source("up"), source("scale")):
            raise click.UsageError("--up and --scale are for --captures; a mesh has --mesh-up and --mesh-scale.")
        reading = reading_of(up, scale, others.pop("applied_transform"))
        command(inputs=Inputs(shards or captures or "", shards is None, reading), **others)

    return gathered
