"""The sources by name, and the shards that a path or a pattern gives."""

import glob
import os
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from pkgutil import resolve_name

from braceexpand import braceexpand

from pipeline.cache import files
from pipeline.cache.errors import DataError
from pipeline.cache.files import Location
from pipeline.cache.sources.base import Source

SOURCES = [
    "atek.source:Atek",
]
"""As module:class in this package. A file that is named outright and that no source owns goes to the first."""

MAX_PATTERN_NAMES = 1_000_000


@cache
def _sources() -> list[Source]:
    return [resolve_name(f"{__package__}.{name}")() for name in SOURCES]


def source_of(shard: str) -> Source:
    return next((source for source in _sources() if source.shard_of(shard) == shard), _sources()[0])


def find_mesh(scene: str, shard: str, meshes_dir: str | None) -> str:
    return source_of(shard).find_mesh(scene, shard, meshes_dir)


def find_shards(pattern: Location) -> list[str]:
    """The shards in a folder at any depth, or those that a file's name, a glob or a brace pattern gives; sorted."""
    url = files.absolute(pattern)
    try:
        names = [url] if files.exists(url) else list(islice(braceexpand(url, escape=False), MAX_PATTERN_NAMES + 1))
    except ValueError:
        raise DataError(f"{pattern}: no such file or folder, and its braces do not pair up") from None
    if len(names) > MAX_PATTERN_NAMES:
        raise DataError(f"{pattern} expands to more than the limit of {MAX_PATTERN_NAMES:,} names")
    found: set[str] = set()
    for name in map(files.absolute, names):
        if files.is_folder(name):
            found.update(_shards_among(_files_below(name)))
        elif files.exists(name):
            found.add(next(_shards_among([name]), name))
        elif set(name) & set("*?["):
            for match in _glob(name):
                found.update(_shards_among(_files_below(match) if files.is_folder(match) else [match]))
        else:
            raise DataError(f"{name}: no such file or folder" + (f" (named by {pattern})" if len(names) > 1 else ""))
    if not found:
        suffixes = [suffix for source in _sources() for suffix in source.suffixes]
        raise DataError(f"{pattern}: no shards there (files that end in {', '.join(suffixes)})")
    return sorted(found)


def _shards_among(urls: Iterable[str]) -> Iterator[str]:
    visible = (url for url in urls if not files.base_name(url).startswith("."))
    return filter(None, (source.shard_of(url) for url in visible for source in _sources()))


def _listing(url: str, method: str) -> list[str]:
    fs, path = files.filesystem(url)
    try:
        return [fs.unstrip_protocol(name) for name in getattr(fs, method)(path)]
    except Exception as error:  # Remote back ends raise their own exception types, which share no base.
        raise DataError(f"cannot list {url}: {error}") from error


def _glob(pattern: str) -> list[str]:
    return _listing(pattern, "glob") if files.is_remote(pattern) else glob.glob(pattern, recursive=True)  # noqa: PTH207


def _files_below(folder: str) -> Iterator[str]:
    """Locally, linked folders are followed, each once, and hidden ones are left out."""
    if files.is_remote(folder):
        yield from _listing(folder, "find")
        return
    roots, visited = [folder], set()
    for root in roots:  # Links come last, so that a folder which is also linked keeps its own name.
        for parent, folders, names in os.walk(root):
            if (real := os.path.realpath(parent)) in visited:
                folders.clear()
                continue
            visited.add(real)
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            roots.extend(files.join(parent, name) for name in folders if Path(parent, name).is_symlink())
            yield from (files.join(parent, name) for name in names)
