"""What `label` and `cache-evl` share: taking shards through a stage into the cache."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import click

from pipeline.cache import files
from pipeline.cache.sources.registry import is_capture
from pipeline.commands.options import abridged, fail_for
from pipeline.executors.running import Compute, run_units
from pipeline.stages.units.run import StageRun
from pipeline.stages.units.task import Stage
from pipeline.terminal import TERMINAL

overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Replace these shards' results of other settings or inputs, once new ones stand."
)


def fill_cache(
    cache: str, stage: Stage, shards: Sequence[str], compute: Compute, *, overwrite: bool = False, **sizing: Any
) -> None:
    """Do what is not done yet, say so, and end with status 1 if anything is left. `sizing` is for `run_units`."""
    run = StageRun(cache, stage, shards, overwrite=overwrite, feedback=TERMINAL)
    # A scene's shards lie in one folder, or at least next to each other.
    outcomes = run_units(
        run.work, run.tasks, compute, description=stage.name, group=lambda task: files.parent(task.shard), **sizing
    )
    with closing(outcomes):
        for outcome in outcomes:
            run.note(outcome.unit, outcome.value, outcome.error)
    summary = run.finish()
    for note in abridged(summary.notes):
        click.echo(note, err=True)
    kind = "captures" if is_capture(shards[0]) else "shards"
    others = (
        f", {summary.unnamed} of them from other {kind} (`pipeline drop` removes scenes)" if summary.unnamed else ""
    )
    click.echo(
        f"{stage.name}: {summary.computed} {kind} computed, {summary.skipped} already done, {summary.failed} failed; "
        f"{summary.snippets} snippets in {cache}{others}"
    )
    fail_for(summary.problems)
