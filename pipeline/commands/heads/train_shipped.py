"""`pipeline train-shipped`: the commands that made the shipped head, in turn."""

from math import ceil
from typing import Any

import click
from pydantic import Field

from pipeline.cache import files
from pipeline.cache.documents import Format
from pipeline.commands.chain import claim_whole_folder, run_command
from pipeline.commands.options import as_url, example
from pipeline.config import Config, config_option
from pipeline.models.settings import Settings
from pipeline.stages.runs.history import HISTORY
from pipeline.stages.runs.shipped import RECIPE
from pipeline.terminal import say

_POINTS_PER_FRAME = {"sparse": 300, "semidense": 2000, "dense": 8000}
_WALKED, _FIRST = 0.3, 0.15
"""Further buildings, as shares of `buildings`: for each kind of points, and for each policy of the first round."""
_FIRST_EPOCHS, _MOST_LEFT_OUT = 3, 12


class RecipeSettings(Settings):
    """The [train-shipped] table. The head's own rollouts start twice in each of the `buildings`."""

    buildings: int = Field(default=340, ge=1, le=10_000)
    steps: int = Field(default=50, ge=1, le=1000)
    epochs: int = Field(default=14, ge=1, le=10_000)
    seed: int = Field(default=0, ge=0, lt=2**32)


class _Record(RecipeSettings):
    version: int = 1


_RECORD = Format(_Record, "train-shipped.json", "choose another --out")
_DEFAULTS = RecipeSettings()


@click.command(epilog=example("pipeline train-shipped --out again", "pipeline predict --run again/run --captures scan"))
@click.option("--out", required=True, metavar="DIR", callback=as_url, help="A folder of its own.")
@click.option("--buildings", type=int, metavar="N", help=f"For its own rollouts.  [default: {_DEFAULTS.buildings}]")
@click.option("--steps", type=int, metavar="K", help=f"Views in a rollout.  [default: {_DEFAULTS.steps}]")
@click.option("--epochs", type=int, metavar="N", help=f"Epochs of the last training.  [default: {_DEFAULTS.epochs}]")
@click.option("--seed", type=int, metavar="S", help=f"For the buildings and the head.  [default: {_DEFAULTS.seed}]")
@config_option("train-shipped", RecipeSettings)
def command(out: str, config: Config, **flags: Any) -> None:
    """Train the shipped head again, on simulated buildings alone. The result is DIR/run.

    A first head learns from walks and from rollouts of the oracle and of a classical planner. The last one also learns
    from the first one's rollouts. Run again, it goes on where it stopped.
    """
    settings = config.settings(RecipeSettings, "train-shipped", **flags)
    claim_whole_folder(out, "train-shipped", _RECORD, _Record(**settings.model_dump()))
    recipe = _Recipe(out, settings)
    for name, points in _POINTS_PER_FRAME.items():
        walks = recipe.simulate(name, _WALKED, points_per_frame=points)
        _fill("label", shards=walks, cache=recipe.cache)
    for policy in ("oracle", "frontier"):
        recipe.roll_out(policy, policy, _FIRST, starts=1)
    first = files.join(out, "first-run")
    if not _has_finished(first):  # Once its rollouts are in the cache, it could not be resumed.
        recipe.train(first, _FIRST_EPOCHS)
    recipe.roll_out("own", first, 1, starts=2)
    recipe.train(files.join(out, "run"), settings.epochs)
    click.echo(f"\nUse it with --run {files.join(out, 'run')}")


class _Recipe:
    """Each set of buildings has a folder and a seed of its own."""

    def __init__(self, out: str, settings: RecipeSettings) -> None:
        self._out, self._settings, self.cache = out, settings, files.join(out, "cache")
        self._seeds = iter(range(1000 + 10 * settings.seed, 1010 + 10 * settings.seed))

    def simulate(self, name: str, share: float, **options: object) -> str:
        folder, scenes = files.join(self._out, "buildings", name), ceil(share * self._settings.buildings)
        run_command("synth", out=folder, scenes=scenes, seed=next(self._seeds), **options, config=RECIPE)
        return folder

    def roll_out(self, name: str, policy: str, share: float, starts: int) -> None:
        meshes = self.simulate(name, share, sensor="depth", snippets=1)
        out, steps = files.join(self._out, "plans", name), self._settings.steps
        _fill("plan", mesh=meshes, starts=starts, steps=steps, policy=policy, store_states=self.cache, out=out)

    def train(self, run: str, epochs: int) -> None:
        run_command("fit-binner", cache=self.cache, config=RECIPE)
        options = {"epochs": epochs, "seed": self._settings.seed}
        run_command("train-from-cache", "--resume", cache=self.cache, out=run, **options, config=RECIPE)


def _fill(name: str, **options: object) -> None:
    """Among thousands of random starts a few see nothing or leave no room. They are named, and left out."""
    try:
        run_command(name, **options, config=RECIPE)
    except click.ClickException as error:
        if len(error.message.splitlines()) > _MOST_LEFT_OUT:
            raise
        say(f"Left out: {error.message}")


def _has_finished(run: str) -> bool:
    history = HISTORY.read(run) if files.exists(files.join(run, HISTORY.file)) else None
    return history is not None and len(history.epochs) == _FIRST_EPOCHS
