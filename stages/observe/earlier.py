"""Which shards come before which, for labels that take a scene's earlier snippets as already seen."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pipeline.cache import files
from pipeline.cache.errors import DataError
from pipeline.cache.records import Moment, Spans
from pipeline.cache.sources.registry import find_shards, is_capture
from pipeline.cache.store.unit import Unit
from pipeline.stages.observe.reading import read_spans


class Earlier(NamedTuple):
    """The shards of one shard's history, in order. With `interleaved`, some of their snippets lie amid its own."""

    shards: tuple[str, ...] = ()
    interleaved: bool = False


def find_earlier(shards: Sequence[str], done: Mapping[str, Unit]) -> tuple[dict[str, Earlier], dict[str, str]]:
    """The shards that come before each in any of its scenes, in order; and why some histories cannot be known.

    The shards beside the given ones count too, so that labels do not depend on how the work was divided among runs.
    """
    folders = {files.parent(url) for url in shards if not is_capture(url)}
    beside = {url for folder in folders for url in find_shards(folder) if files.parent(url) == folder}
    spans: dict[str, Spans] = {}
    holders: defaultdict[str, dict[tuple[Moment, Moment], str]] = defaultdict(dict)
    unreadable: dict[str, str] = {}
    failed = {}
    for url in sorted({*shards, *beside}):
        try:
            spans[url] = (done[url].spans if url in done else None) or read_spans(url)
        except DataError as error:
            failed[url] = unreadable[files.parent(url)] = str(error)
            continue
        for scene, span in spans[url].items():
            holders[scene].setdefault(span, url)  # A repacked copy adds nothing.
        if reason := unreadable.get(files.parent(url)):
            failed[url] = f"{url}: its history may lie in a shard that cannot be read: {reason}"

    def before(url: str) -> Earlier:
        found, interleaved = [], False
        for scene, (first, last) in spans[url].items():
            for (start, end), other in sorted(holders[scene].items()):
                if start < last and (start, end) != (first, last):
                    found.append(other)
                    interleaved |= end > first
        return Earlier(tuple(dict.fromkeys(found)), interleaved)

    earlier = {url: before(url) for url in shards if url in spans}
    return earlier, {url: failed[url] for url in shards if url in failed}
