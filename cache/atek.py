"""Finds ATEK shards and reads their snippets, without torch and without decoding images."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from braceexpand import UnbalancedBracesError, braceexpand
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from cache import atek_layout as layout
from cache.atek_snippet import Members, decode_snippet
from cache.atek_tar import FormatError, Span, list_members, seekable_tar
from cache.errors import DataError
from cache.records import Snippet

SHARD_SUFFIXES = (".tar", ".tar.gz", ".tgz")
MAX_PATTERN_NAMES = 1_000_000
_FIELDS = ("mfcd#", "mtd#", "msdpd#", "gt_data", layout.SCENE)


def find_shards(pattern: str) -> list[str]:
    """The shards in a folder at any depth, or those that a file's name, a glob or a brace pattern gives; sorted."""
    pattern = str(pattern)
    fs, path = url_to_fs(pattern)
    try:
        paths = [path] if fs.exists(path) else list(islice(braceexpand(path, escape=False), MAX_PATTERN_NAMES + 1))
    except UnbalancedBracesError:
        raise DataError(f"{pattern}: no such file or folder, and its braces do not pair up") from None
    if len(paths) > MAX_PATTERN_NAMES:
        raise DataError(f"{pattern} expands to more than the limit of {MAX_PATTERN_NAMES:,} names")
    found: set[str] = set()
    for name in paths:
        if fs.isfile(name):
            found.add(name)
            continue
        if not fs.isdir(name) and not set(name) & set("*?["):
            raise DataError(f"{name}: no such file or folder" + (f" (named by {pattern})" if len(paths) > 1 else ""))
        for match in [name] if fs.isdir(name) else fs.glob(name):
            found.update(filter(_is_shard, _files_below(fs, match) if fs.isdir(match) else [match]))
    if not found:
        raise DataError(f"{pattern}: no shards there (files that end in {', '.join(SHARD_SUFFIXES)})")
    return sorted(found if isinstance(fs, LocalFileSystem) else map(fs.unstrip_protocol, found))


def read_shard(url: str, *, images: bool = False, boxes: bool = False) -> Iterator[Snippet]:
    """The snippets in the order of their keys. The tar is checked for wholeness before the first is given."""
    with _open_shard(str(url)) as snippets:
        for key, members in snippets.items():
            try:
                snippet = decode_snippet(key, members, images=images, boxes=boxes)
            except FormatError as error:
                raise FormatError(f"snippet {key!r}: {error}") from None
            yield snippet


@contextmanager
def _open_shard(url: str) -> Iterator[dict[str, Members]]:
    fs, path = url_to_fs(url)
    local = isinstance(fs, LocalFileSystem)
    try:
        with open(path, "rb") if local else fs.open(path) as stream, seekable_tar(stream, local) as tar:
            yield {key: Members(tar, spans) for key, spans in sorted(_by_key(list_members(tar)).items())}
    except (FormatError, OSError) as error:
        raise DataError(f"{url}: {error}") from None


def _by_key(members: list[tuple[str, Span]]) -> dict[str, dict[str, Span]]:
    """Folders inside the tar, the members' order and stray files make no difference."""
    snippets: dict[str, dict[str, Span]] = {}
    for name, span in members:
        key, _, field = name.rpartition("/")[2].partition(".")
        if key and field.startswith(_FIELDS) and snippets.setdefault(key, {}).setdefault(field, span) != span:
            raise FormatError(f"the key {key!r} is repeated: it has two members {field!r}")
    if not snippets:
        raise FormatError("it holds no ATEK snippets")
    return snippets


def _is_shard(path: str) -> bool:
    name = path.rpartition("/")[2]
    return name.lower().endswith(SHARD_SUFFIXES) and not name.startswith(".")


def _files_below(fs: Any, folder: str) -> Iterator[str]:
    """Locally, linked folders are followed, each once, and hidden ones are left out."""
    if not isinstance(fs, LocalFileSystem):
        yield from fs.find(folder)
        return
    visited = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (f"{parent.rstrip('/')}/{name}" for name in names)
