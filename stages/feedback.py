"""How long steps tell their caller what is going on, without knowing of terminals."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass


@contextmanager
def _no_bar(description: str, total: int | None) -> Iterator[Callable[..., None]]:
    yield lambda steps=1, note="": None


@dataclass(frozen=True)
class Feedback:
    """`say(line)`, and `with progress(description, total) as advance: advance(steps, note)`."""

    say: Callable[[str], None] = lambda line: None
    progress: Callable[[str, int | None], AbstractContextManager[Callable[..., None]]] = _no_bar


SILENT = Feedback()
