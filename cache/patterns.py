"""The files and folders that a path, a glob or a brace pattern names."""

import glob
import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from braceexpand import braceexpand

from pipeline.cache import files
from pipeline.cache.errors import DataError
from pipeline.cache.files import Location

MAX_PATTERN_NAMES = 1_000_000


def named_by(pattern: Location) -> Iterator[tuple[str, bool]]:
    """Each with whether it is named outright, rather than matched by a glob."""
    url = files.absolute(pattern)
    try:
        names = [url] if files.exists(url) else list(islice(braceexpand(url, escape=False), MAX_PATTERN_NAMES + 1))
    except ValueError:
        raise DataError(f"{pattern}: no such file or folder, and its braces do not pair up") from None
    if len(names) > MAX_PATTERN_NAMES:
        raise DataError(f"{pattern} expands to more than the limit of {MAX_PATTERN_NAMES:,} names")
    for name in map(files.absolute, names):
        if files.exists(name):
            yield name, True
        elif set(name) & set("*?["):
            yield from ((match, False) for match in _glob(name))
        else:
            raise DataError(f"{name}: no such file or folder" + (f" (named by {pattern})" if len(names) > 1 else ""))


def files_below(folder: str) -> Iterator[str]:
    if files.is_remote(folder):
        return iter(_listing(folder, "find"))
    return (files.join(parent, name) for parent, _, names in walk(folder) for name in names)


def walk(folder: str) -> Iterator[tuple[str, list[str], list[str]]]:
    """As `os.walk`, whose list of folders can be cut. Links are followed, each once, and hidden folders left out."""
    if files.is_remote(folder):
        fs, path = files.filesystem(folder)
        yield from ((fs.unstrip_protocol(parent), folders, names) for parent, folders, names in fs.walk(path))
        return
    roots, visited = [folder], set()
    for root in roots:  # Links come last, so that a folder which is also linked keeps its own name.
        for parent, folders, names in os.walk(root):
            if (real := os.path.realpath(parent)) in visited:
                folders.clear()
                continue
            visited.add(real)
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            yield parent, folders, names
            roots.extend(files.join(parent, name) for name in folders if Path(parent, name).is_symlink())


def _listing(url: str, method: str) -> list[str]:
    fs, path = files.filesystem(url)
    try:
        return [fs.unstrip_protocol(name) for name in getattr(fs, method)(path)]
    except Exception as error:  # Remote back ends raise their own exception types, which share no base.
        raise DataError(f"cannot list {url}: {error}") from error


def _glob(pattern: str) -> list[str]:
    return _listing(pattern, "glob") if files.is_remote(pattern) else glob.glob(pattern, recursive=True)  # noqa: PTH207
