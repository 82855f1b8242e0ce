"""Points in a table of text, as scanners, CloudCompare and spreadsheets write it."""

import re
from array import array
from collections.abc import Iterator
from itertools import chain
from operator import itemgetter

import numpy as np

from pipeline.cache.meshes.parsers import EXPORT_AGAIN, Polygons, read_content
from pipeline.cache.meshes.text import as_text, bad_line

_Lines = Iterator[tuple[int, str]]

_NUMBER = re.compile(r"[-+\u2212]?(\.?\d[\d.]*(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
_UNIT = re.compile(r"[(\[]\w*[)\]]")
_QUOTED = re.compile(r'"([^"]*)"')
_COMMENT = ("#", "//")


def parse_xyz(url: str) -> Polygons:
    lines = _lines(read_content(url))
    titles: list[str] = []
    for first in lines:
        if _is_row(first[1]):
            break
        titles.append(first[1])
    else:
        raise ValueError("it has no lines of x, y and z")
    separator = _separator(first[1])
    width = len(first[1].split(separator))
    points = _points(chain([first], lines), separator, _axis_columns(titles, separator, width), width)
    if titles and titles[-1].isdecimal() and int(titles[-1]) != len(points):
        raise ValueError(f"it announces {int(titles[-1]):,} points, but holds {len(points):,}; {EXPORT_AGAIN}")
    return Polygons(points)


def _points(lines: _Lines, separator: str | None, columns: list[int], width: int) -> np.ndarray:
    coordinates, pick, may_shift = array("d"), itemgetter(*columns), max(columns) > 2
    for number, line in lines:
        if line.startswith(_COMMENT):
            continue
        if may_shift and len(line.split(separator)) != width:
            raise bad_line(number, [line], f"{width} columns")
        try:
            coordinates.extend(map(float, pick(line.partition("#")[0].split(separator))))
        except (ValueError, IndexError):
            raise bad_line(number, [line], "x, y and z with a decimal point") from None
    return np.asarray(coordinates).reshape(-1, 3)


def _lines(content: bytes) -> _Lines:
    """Numbered, without quotes, and without the rows in which every cell is empty."""
    for number, line in enumerate(as_text(content), 1):
        line = line.strip(" \n\0\x1a")
        if '"' in line:  # A cell such as "1,5" keeps them, lest it pass for two numbers.
            line = _QUOTED.sub(lambda cell: cell[0] if "," in cell[1] else cell[1], line)
        if line.strip(",; \t"):
            yield number, line


def _is_row(line: str) -> bool:
    """It has three numbers, or two and little else: a faulty first row must be refused, not passed over as a title."""
    cells = re.split(r'[\s,;"]+', line.partition("#")[0].strip('" \t'), maxsplit=64)
    numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
    return not line.startswith(_COMMENT) and (numbers >= 3 or (numbers == 2 and len(cells) <= 3))


def _separator(row: str) -> str | None:
    """The mark that parts the first three values; None for any white space."""
    for mark in ";\t,":
        if [len(cell.split()) for cell in row.split(mark)[:3]] == [1, 1, 1]:
            return mark
    return None


def _axis_columns(titles: list[str], separator: str | None, width: int) -> list[int]:
    """The columns that a title calls x, y and z, or else the first three."""
    doubtful = ""
    for title in reversed(titles):
        names = [name.strip().lower() for name in _UNIT.sub("", title.lstrip("#/")).split(separator)]
        is_comment, has_axes = title.startswith("#"), {"x", "y", "z"} <= set(names)
        if has_axes and len(names) == width:
            return [names.index(axis) for axis in "xyz"]
        lacks_row_names = len(names) == width - 1 and not is_comment  # As R writes tables.
        if names[:3] == ["x", "y", "z"] and not lacks_row_names:
            return [0, 1, 2]
        if not is_comment and width > 3 and (has_axes or len(names) == width):
            doubtful = title
    if doubtful:
        raise ValueError(f"its title {doubtful[:80]!r} leaves open which columns are x, y and z; name each column")
    return [0, 1, 2]
