"""Named columns of large CSV tables, a block of rows at a time. Damage raises ValueError."""

import gzip
import io
import zlib
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import IO, Any

import numpy as np

_ROWS_AT_ONCE = 100_000


def read_columns(stream: IO[bytes], columns: Mapping[str, str], *, zipped: bool) -> Iterator[np.ndarray]:
    """Structured arrays of the `columns`, which map names in the title line to NumPy types."""
    unzipped: Any = gzip.GzipFile(fileobj=stream) if zipped else stream
    try:
        with io.TextIOWrapper(unzipped, "utf-8-sig") as text:
            titles = [title.strip(' "') for title in text.readline(10_000).strip().split(",")]
            if missing := [name for name in columns if name not in titles]:
                raise ValueError(f"its first line, of titles between commas, has no column {missing[0]}")
            places, rows = [titles.index(name) for name in columns], filter(str.strip, text)
            while lines := list(islice(rows, _ROWS_AT_ONCE)):
                yield np.loadtxt(lines, list(columns.items()), delimiter=",", usecols=places, quotechar='"', ndmin=1)
    except EOFError:
        raise ValueError("it is truncated: the gzip stream ends early") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"its gzip stream is damaged ({error})") from None
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text; save it as UTF-8") from None


def side_by_side(table: np.ndarray, *names: str) -> np.ndarray:
    """(rows, names)."""
    return np.stack([table[name] for name in names], axis=-1)
