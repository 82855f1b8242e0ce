"""`pipeline demo`: the other commands in turn, each shown as it could be typed."""

import shlex
from typing import Any

import click
from pydantic import Field

from pipeline.cache import files
from pipeline.cache.documents import Format, differences
from pipeline.cache.folders import OutputFolder
from pipeline.command_table import load_command
from pipeline.commands.options import as_url, example
from pipeline.config import Config, config_option
from pipeline.models.errors import InputError
from pipeline.models.settings import Settings


class DemoSettings(Settings):
    """The [demo] table. Any six scenes in a row fill all three splits."""

    scenes: int = Field(default=96, ge=6, le=10_000)
    snippets: int = Field(default=8, ge=1, le=1000)
    epochs: int = Field(default=20, ge=1, le=10_000)
    seed: int = Field(default=0, ge=0, lt=2**32)


class _Record(DemoSettings):
    version: int = 1


_RECORD = Format(_Record, "demo.json", "choose another --out", optional_checksum=True)
_DEFAULTS = DemoSettings()


@click.command(
    epilog=example("pipeline demo --out demo", "pipeline demo --out tiny --scenes 6 --snippets 2 --epochs 2")
)
@click.option("--out", default="demo", show_default=True, metavar="DIR", callback=as_url, help="A folder of its own.")
@click.option("--scenes", type=int, metavar="N", help=f"Flats to simulate.  [default: {_DEFAULTS.scenes}]")
@click.option("--snippets", type=int, metavar="M", help=f"Snippets for each scene.  [default: {_DEFAULTS.snippets}]")
@click.option("--epochs", type=int, metavar="N", help=f"Epochs of training.  [default: {_DEFAULTS.epochs}]")
@click.option("--seed", type=int, metavar="S", help=f"For the scenes and the head.  [default: {_DEFAULTS.seed}]")
@config_option("demo", DemoSettings)
def command(out: str, config: Config, **flags: Any) -> None:
    """Simulate flats, label them, train the default head, and judge it on scenes that it has not seen.

    Ends with the figures and DIR/report.html. Run again, it goes on where it stopped.
    """
    settings = config.settings(DemoSettings, "demo", **flags)
    _claim(out, settings)
    data, cache, run, report = (files.join(out, name) for name in ("data", "cache", "run", "report.html"))
    _run("synth", out=data, scenes=settings.scenes, snippets=settings.snippets, seed=settings.seed)
    _run("label", shards=data, cache=cache)
    _run("cache-evl", "--evidence-only", shards=data, cache=cache)
    _run("fit-binner", cache=cache)
    _run("train-from-cache", "--resume", cache=cache, out=run, epochs=settings.epochs, seed=settings.seed)
    _run("report", cache=cache, run=run, out=report, picture=files.join(out, "views.png"))
    _run("evaluate", cache=cache, run=run)
    click.echo(f"\nThese figures are from simulated scenes. To see more, open {report}")


def _run(name: str, *flags: str, **options: object) -> None:
    words = [*(word for option, value in options.items() for word in (f"--{option}", str(value))), *flags]
    click.secho(f"\n$ pipeline {name} {shlex.join(words)}", bold=True)
    subcommand = load_command(name)
    with subcommand.make_context(f"pipeline {name}", words) as context:
        subcommand.invoke(context)


def _claim(out: str, settings: DemoSettings) -> None:
    """Take an empty folder, or one of the same demo, so that nobody's own `cache` or `run` is ever touched."""
    if files.is_remote(out):
        raise InputError(f"the demo writes to a local folder, not to {out}")
    folder, wanted = OutputFolder(out, "demo", _RECORD, alone=True), _Record(**settings.model_dump())
    folder.require_same(differences(folder.claim_with(wanted).model_dump(), wanted.model_dump()), "demo")
