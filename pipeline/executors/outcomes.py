"""What came of one unit of work, wherever it ran."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pipeline.cache.errors import DataError
from pipeline.cache.files import WriteError
from pipeline.models.errors import InputError

U = TypeVar("U")
R = TypeVar("R")


@dataclass(frozen=True)
class Outcome(Generic[U, R]):
    """A unit with its result, or with the reason why it failed."""

    unit: U
    value: R | None = None
    error: str | None = None


def attempt(work: Callable[[U, int], Any], unit: U, threads: int) -> tuple[Any, str | None]:
    """The result and None, or None and the reason for failing."""
    try:
        return work(unit, threads), None
    except WriteError:
        raise
    except (DataError, InputError, OSError) as error:
        return None, str(error)
    except MemoryError:
        return None, "out of memory; use fewer --workers"
    except Exception as error:
        # Hours of other units are not given up for one fault of ours, but it is not hidden either.
        logging.getLogger(__name__).exception("unexpected error")
        return None, f"unexpected {type(error).__name__}: {error}"
