"""Options and output that several commands share."""

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

import click

from pipeline.cache import files
from pipeline.cache.errors import DataError
from pipeline.executors.running import Compute


def example(*lines: str) -> str:
    """An `epilog` that shows command lines as they are written."""
    return "\b\nExample:\n" + "\n".join(f"  {line}" for line in lines)


def echo_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def as_url(_context: click.Context, _option: click.Parameter, value: str | None) -> str | None:
    """A callback for a path or URL that workers on other machines must find too."""
    if value == "":
        raise click.BadParameter("it is empty")
    return value and files.absolute(value)


def as_folder(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    """`as_url`, for a folder that must be there even if nothing in it turns out to be needed."""
    url = as_url(context, option, value)
    if url and not files.is_folder(url):
        raise DataError(f"{option.opts[0]} {url}: {'it is a file, not a' if files.exists(url) else 'no such'} folder")
    return url


cache_option = click.option("--cache", required=True, metavar="DIR", callback=as_url, help="The cache: path or URL.")
meshes_option = click.option(
    "--meshes", metavar="DIR", callback=as_folder, help="Where the scenes' meshes lie.  [default: beside the inputs]"
)
applied_transform_option = click.option(
    "--applied-transform",
    type=click.Choice(["keep", "undo"]),
    help="For a transforms.json that has one: take its poses as written, or in their original world.",
)
coverage_distance_option = click.option(
    "--coverage-distance", type=float, metavar="METRES", help="How far a point covers the surface.  [default: 0.05]"
)
metric_option = click.option(
    "--metric",
    type=click.Choice(["rri", "coverage"]),
    help="What makes a view good: RRI, or the m² that it newly covers.  [default: the run's or binner's own, else rri]",
)
device_option = click.option(
    "--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto", show_default=True, help="Where to compute."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else, on standard output.")


def mesh_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags that say how a mesh is read. One that is not given is None."""
    up = click.option("--mesh-up", type=click.Choice(["z", "y"]), help="The mesh's up axis.  [default: z]")
    scale = click.option("--mesh-scale", type=float, metavar="METRES", help="The mesh's unit.  [default: 1]")
    stray = click.option("--keep-stray", is_flag=True, default=None, help="Keep a ground plane, sky, scraps or spikes.")
    return up(scale(stray(command)))


def compute_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add --workers, --threads and --scheduler, and pass the command one `compute: Compute`."""

    @click.option(
        "--workers", type=click.IntRange(1, 4096), metavar="N", help="Worker processes.  [default: use every core]"
    )
    @click.option(
        "--threads", type=click.IntRange(1, 4096), metavar="N", help="Threads of each worker.  [with --workers: 1]"
    )
    @click.option("--scheduler", metavar="ADDRESS", help="Join this Dask cluster instead of using this machine.")
    @functools.wraps(command)
    def gathered(workers: int | None, threads: int | None, scheduler: str | None, **others: Any) -> None:
        if scheduler and workers:
            raise click.UsageError("--workers sets the size of a local cluster; with --scheduler, start the workers")
        command(compute=Compute(workers, threads, scheduler), **others)

    return gathered


def was_typed(parameter: str) -> bool:
    return click.get_current_context().get_parameter_source(parameter) == click.core.ParameterSource.COMMANDLINE


def require_typed(parameter: str, code: str) -> None:
    """A configuration file may come from anyone, so it cannot make the command run code."""
    if not was_typed(parameter):
        raise click.UsageError(f"{code} is code to import, which only the command line may name")


def abridged(lines: Sequence[str], shown: int = 20) -> list[str]:
    return [*lines[:shown], f"and {len(lines) - shown} more"] if len(lines) > shown else list(lines)


def fail_for(problems: Sequence[str]) -> None:
    """End the command with status 1 if there are problems, listing the first of them."""
    if problems:
        raise click.ClickException("\n".join(abridged(problems)))
