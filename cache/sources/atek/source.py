"""Reads ATEK shards, without torch and without decoding images."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

from pipeline.cache import files
from pipeline.cache.records import Moment, Snippet
from pipeline.cache.sources.atek import layout
from pipeline.cache.sources.atek.snippet import Members, decode_building, decode_moment, decode_snippet
from pipeline.cache.sources.atek.tar import FormatError, Span, list_members, seekable_tar
from pipeline.cache.sources.base import Source

T = TypeVar("T")

_NAMES = f"{re.escape(layout.SCENE)}|{re.escape(layout.BUILDING)}"
# A key may hold dots, so it ends where a known field begins. Hidden files, such as macOS adds, are no members.
_MEMBER = re.compile(rf"([^.].*?)\.((?:mfcd#|mtd#|msdpd#|gt_data|{_NAMES}).*)", re.DOTALL)


class Atek(Source):
    """Snippets come in the order of their keys. The tar is checked for wholeness before the first is given."""

    suffixes = ".tar", ".tar.gz", ".tgz"

    def snippets(self, shard: str, *, images: bool, boxes: bool) -> Iterator[Snippet]:
        return _decode_each(shard, partial(decode_snippet, images=images, boxes=boxes))

    def moments(self, shard: str) -> Iterator[tuple[str, Moment]]:
        return _decode_each(shard, decode_moment)

    def buildings(self, shard: str) -> Iterator[tuple[str, str]]:
        return _decode_each(shard, decode_building)


def _decode_each(url: str, decode: Callable[[str, Members], T]) -> Iterator[T]:
    with files.open_file(url) as stream, seekable_tar(stream, not files.is_remote(url)) as tar:
        for key, spans in sorted(_by_key(list_members(tar)).items()):
            try:
                decoded = decode(key, Members(tar, spans))
            except FormatError as error:
                raise FormatError(f"snippet {key!r}: {error}") from None
            yield decoded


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
