"""Lines of words and rows of numbers, a line at a time: all words at once would take twenty times the file's size."""

import io
import json
from array import array
from collections.abc import Iterator
from itertools import islice

import numpy as np

from pipeline.cache.meshes.parsers import CUT_SHORT, EXPORT_AGAIN

WordLines = Iterator[tuple[int, list[str]]]
"""Each line's number and words."""


def as_text(content: bytes) -> io.TextIOWrapper:
    """Only names and comments can be in another encoding, and they do not matter."""
    return io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content), errors="replace")


def word_lines(content: bytes) -> WordLines:
    """Without comments, empty lines and padding."""
    for number, line in enumerate(as_text(content), 1):
        if words := line.partition("#")[0].rstrip("\0\x1a").split():
            yield number, words


def bad_line(number: int, words: list[str], expected: str = "numbers with a decimal point") -> ValueError:
    return ValueError(f"line {number} should hold {expected}, but is {' '.join(words)[:80]!r}; {EXPORT_AGAIN}")


class NumberRows:
    """The next `count` lines, to be taken from left to right, all at once. They may differ in length."""

    def __init__(self, lines: WordLines, count: int) -> None:
        values, ends, self._line_numbers = array("d"), array("q", [0]), array("q")
        for number, words in islice(lines, count):
            try:
                values.extend(map(float, words))
            except ValueError:
                raise bad_line(number, words) from None
            ends.append(len(values))
            self._line_numbers.append(number)
        if len(self._line_numbers) < count:
            raise ValueError(CUT_SHORT)
        self._values, self._next, self._ends = np.asarray(values), np.array(ends)[:-1], np.asarray(ends)[1:]

    def skip(self, counts: np.ndarray | int) -> np.ndarray:
        """Step over that many values of each row, and say where they start."""
        fits = (counts >= 0) & (counts <= self._ends - self._next)
        if not fits.all():
            raise ValueError(f"line {self._line_numbers[fits.argmin()]} has too few values; {EXPORT_AGAIN}")
        starts, self._next = self._next, self._next + counts
        return starts

    def take_column(self) -> np.ndarray:
        return self._values[self.skip(1)]

    def take_lists(self) -> tuple[np.ndarray, np.ndarray]:
        """Of lists that begin with their length: all their values in a row, and the lengths."""
        lengths = self.take_column().astype(np.int64)
        starts = self.skip(lengths)
        places = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
        places += np.arange(len(places))
        return self._values[places], lengths
