"""Tables, and progress and notes on standard error, so that standard output stays clean."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager
from time import monotonic
from typing import TypeVar

import click

from pipeline.stages.feedback import Feedback

T = TypeVar("T")
LOG_INTERVAL = 30.0
"""Seconds between lines of progress where the output is a log, not a terminal."""


@contextmanager
def progress(description: str, total: int | None) -> Iterator[Callable[..., None]]:
    """Yields `advance(steps=1, note="")`."""
    if not sys.stderr.isatty():
        yield _logger(description, total)
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("{task.fields[note]}", markup=False),
    )
    with bars.Progress(*columns, console=Console(stderr=True), refresh_per_second=4, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=total, note="")
        yield lambda steps=1, note="": bar.update(task, advance=steps, note=note)


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """The items, with a bar that follows them."""
    with progress(description, len(items) if isinstance(items, Sized) else total) as advance:
        for item in items:
            yield item
            advance()


def _logger(description: str, total: int | None) -> Callable[..., None]:
    done, shown = 0, monotonic()

    def advance(steps: int = 1, note: str = "") -> None:
        nonlocal done, shown
        done += steps
        if monotonic() - shown >= LOG_INTERVAL:
            shown = monotonic()
            print(f"{description}: {done}/{total or '?'} {note}".rstrip(), file=sys.stderr, flush=True)

    return advance


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """One line for each row, with the columns flush left."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def say(line: str) -> None:
    click.echo(line, err=True)


TERMINAL = Feedback(say, progress)
