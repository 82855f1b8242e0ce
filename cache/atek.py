"""Finds ATEK shards and reads their snippets, without torch and without decoding images."""

import glob
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

from braceexpand import braceexpand

from cache import atek_layout as layout
from cache import files
from cache.atek_snippet import Members, decode_moment, decode_snippet
from cache.atek_tar import FormatError, Span, list_members, seekable_tar
from cache.errors import DataError
from cache.records import Snippet, Spans, spans_of

T = TypeVar("T")

SHARD_SUFFIXES = (".tar", ".tar.gz", ".tgz")
MAX_PATTERN_NAMES = 1_000_000
# A key may hold dots, so it ends where a known field begins. Hidden files, such as macOS adds, are no members.
_MEMBER = re.compile(rf"([^.].*?)\.((?:mfcd#|mtd#|msdpd#|gt_data|{re.escape(layout.SCENE)}).*)", re.DOTALL)


def find_shards(pattern: str) -> list[str]:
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
            found.update(filter(_is_shard, _files_below(name)))
        elif files.exists(name):
            found.add(name)
        elif set(name) & set("*?["):
            for match in _glob(name):
                found.update(filter(_is_shard, _files_below(match) if files.is_folder(match) else [match]))
        else:
            raise DataError(f"{name}: no such file or folder" + (f" (named by {pattern})" if len(names) > 1 else ""))
    if not found:
        raise DataError(f"{pattern}: no shards there (files that end in {', '.join(SHARD_SUFFIXES)})")
    return sorted(found)


def read_shard(url: str, *, images: bool = False, boxes: bool = False) -> Iterator[Snippet]:
    """The snippets in the order of their keys. The tar is checked for wholeness before the first is given."""
    return _decode_each(url, partial(decode_snippet, images=images, boxes=boxes))


def read_spans(url: str) -> Spans:
    return spans_of(_decode_each(url, decode_moment))


def _decode_each(url: str, decode: Callable[[str, Members], T]) -> Iterator[T]:
    with _open_shard(str(url)) as snippets:
        for key, members in snippets.items():
            try:
                decoded = decode(key, members)
            except FormatError as error:
                raise FormatError(f"snippet {key!r}: {error}") from None
            yield decoded


@contextmanager
def _open_shard(url: str) -> Iterator[dict[str, Members]]:
    try:
        with files.open_file(url) as stream, seekable_tar(stream, not files.is_remote(url)) as tar:
            yield {key: Members(tar, spans) for key, spans in sorted(_by_key(list_members(tar)).items())}
    except (FormatError, OSError) as error:
        raise DataError(f"{url}: {error}") from None


def _by_key(members: list[tuple[str, Span]]) -> dict[str, dict[str, Span]]:
    """Folders inside the tar, the members' order and stray files make no difference."""
    snippets: dict[str, dict[str, Span]] = {}
    for name, span in members:
        if not (member := _MEMBER.match(name.rpartition("/")[2])):
            continue
        key, field = member.groups()
        if snippets.setdefault(key, {}).setdefault(field, span) != span:
            raise FormatError(f"the key {key!r} is repeated: it has two members {field!r}")
    if not snippets:
        raise FormatError("it holds no ATEK snippets")
    return snippets


def _is_shard(path: str) -> bool:
    name = path.rpartition("/")[2]
    return name.lower().endswith(SHARD_SUFFIXES) and not name.startswith(".")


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
