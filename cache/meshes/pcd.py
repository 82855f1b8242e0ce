"""Points in the Point Cloud Library's PCD."""

import re
from itertools import dropwhile

import numpy as np

from pipeline.cache.meshes.parsers import (
    CUT_SHORT,
    EXPORT_AGAIN,
    SURPLUS,
    Polygons,
    check_counts,
    is_padding,
    read_content,
)
from pipeline.cache.meshes.text import NumberRows, word_lines

_Fields = list[tuple[str, np.dtype, int]]
"""Each field's name, type and number of values."""


def parse_pcd(url: str) -> Polygons:
    content = read_content(url)
    end = re.search(rb"^DATA[ \t]+(\w+)[ \t]*\r?\n", content[: 2**20], re.MULTILINE)
    if not end:
        raise ValueError("it has no PCD header; export it as PLY")
    fields, count = _header(content[: end.start()])
    check_counts(count)
    if not {"x", "y", "z"} <= {name for name, _, values in fields if values == 1}:
        raise ValueError("it has no fields x, y and z")
    if end[1] == b"ascii":
        columns = _text_columns(content, fields, count)
    elif end[1] == b"binary":
        columns = _binary_columns(memoryview(content)[end.end() :], fields, count)
    else:
        raise ValueError(f"its data is {end[1].decode()}; export it as binary or ASCII PCD, or as PLY")
    return Polygons(np.stack([columns[axis] for axis in "xyz"], axis=1))


def _header(content: bytes) -> tuple[_Fields, int]:
    header = {words[0]: words[1:] for _, words in word_lines(content)}
    try:
        names = header["FIELDS"]
        types = [np.dtype(f"<{kind.lower()}{size}") for kind, size in zip(header["TYPE"], header["SIZE"], strict=True)]
        counts, points = [int(count) for count in header.get("COUNT", "1" * len(names))], int(header["POINTS"][0])
        if min(points, *counts) < 0 or any(dtype.kind not in "fiu" for dtype in types):
            raise ValueError
        return list(zip(names, types, counts, strict=True)), points
    except (LookupError, TypeError, ValueError, SyntaxError):
        raise ValueError(f"its header's FIELDS, SIZE, TYPE, COUNT or POINTS make no sense; {EXPORT_AGAIN}") from None


def _text_columns(content: bytes, fields: _Fields, count: int) -> dict[str, np.ndarray]:
    lines = dropwhile(lambda line: line[1][0] != "DATA", word_lines(content))
    next(lines, None)
    rows, columns = NumberRows(lines, count), {}
    if next(lines, None):
        raise ValueError(SURPLUS)
    for name, _, values in fields:
        if name in ("x", "y", "z"):
            columns[name] = rows.take_column()
        else:
            rows.skip(values)
    return columns


def _binary_columns(body: memoryview, fields: _Fields, count: int) -> dict[str, np.ndarray]:
    row_size = sum(dtype.itemsize * values for _, dtype, values in fields)
    if len(body) < count * row_size:
        raise ValueError(CUT_SHORT)
    if not is_padding(body[count * row_size :]):
        raise ValueError(SURPLUS)
    columns, offset = {}, 0
    for name, dtype, values in fields:
        if name in ("x", "y", "z"):
            columns[name] = np.ndarray(count, dtype, body[offset:], strides=row_size)
        offset += dtype.itemsize * values
    return columns
