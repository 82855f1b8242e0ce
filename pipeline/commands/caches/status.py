from collections.abc import Iterator

import click

from pipeline.cache.store.status import StageStatus, status
from pipeline.commands.options import abridged, cache_option, echo_json, example, json_option
from pipeline.config import Config, config_option


@click.command(epilog=example("pipeline status --cache cache"))
@cache_option
@json_option
@config_option("status")
def command(cache: str, as_json: bool, config: Config) -> None:
    """Show each stage's done, failed and missing shards, with reasons, sizes and the time by step.

    It reads only the records; `pipeline verify` reads the arrays. --json lists everything, settings included.
    """
    found = status(cache)
    if as_json:
        echo_json(found)
        return
    click.echo(
        f"{cache}: {found['snippets']} snippets, {found['snippets_with_labels_and_volumes']} of them with labels "
        f"and volumes, {found['bytes'] / 1e6:,.1f} MB"
    )
    for name, stage in found["stages"].items():
        click.echo(f"\n{name}: " + "\n  ".join(_lines(stage)))
    for mismatch in abridged(found["mismatches"]):
        click.echo(f"mismatch: {mismatch}")


def _lines(stage: StageStatus) -> Iterator[str]:
    yield f"{stage['done']} shards done, {len(stage['failed'])} failed, {len(stage['missing'])} missing"
    if count := stage["snippets"]:
        size = stage["bytes"] / 1e6
        yield f"{count} snippets of {stage['scenes']} scenes, {size:,.1f} MB ({size / count:.2f} MB a snippet)"
        steps = ", ".join(f"{step} {seconds / count * 1e3:,.1f}" for step, seconds in stage["seconds"].items())
        yield f"time: {sum(stage['seconds'].values()):,.1f} s; ms a snippet: {steps}"
        yield "arrays: " + ", ".join(
            name if have == count else f"{name} (only {have} snippets)" for name, have in stage["arrays"].items()
        )
    if stage["unused_units"]:
        yield f"unused: {stage['unused_units']} units that are stale, or wait for an --overwrite to finish"
    yield from abridged([f"left out of {mesh}: {what}" for mesh, what in stage["left_out"].items()])
    yield from abridged([f"failed: {reason}" for reason in stage["failed"].values()])
    yield from abridged([f"missing: {url}: not finished; run the stage again" for url in stage["missing"]])
    yield from abridged([f"rejected: {key}: {reason}" for key, reason in stage["rejected"].items()])
    yield from abridged([f"damaged: {problem}; run `pipeline verify --repair`" for problem in stage["damaged"]])
