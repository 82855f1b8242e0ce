"""`pipeline demo`: the other commands in turn, each shown as it could be typed."""

from typing import Any

import click
from pydantic import Field

from pipeline.cache import files
from pipeline.cache.documents import Format
from pipeline.commands.chain import claim_whole_folder, run_command
from pipeline.commands.options import as_url, example
from pipeline.config import Config, config_option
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
    claim_whole_folder(out, "demo", _RECORD, _Record(**settings.model_dump()))
    data, cache, run, report = (files.join(out, name) for name in ("data", "cache", "run", "report.html"))
    run_command("synth", out=data, scenes=settings.scenes, snippets=settings.snippets, seed=settings.seed)
    run_command("label", shards=data, cache=cache)
    run_command("cache-evl", "--evidence-only", shards=data, cache=cache)
    run_command("fit-binner", cache=cache)
    run_command("train-from-cache", "--resume", cache=cache, out=run, epochs=settings.epochs, seed=settings.seed)
    run_command("report", cache=cache, run=run, out=report, picture=files.join(out, "views.png"))
    run_command("evaluate", cache=cache, run=run)
    click.echo(f"\nThese figures are from simulated scenes. To see more, open {report}")
