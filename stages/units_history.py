"""Which shards come before which, for labels that take a scene's earlier snippets as already seen."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from cache import files
from cache.atek import find_shards, read_shard
from cache.catalog import Unit
from cache.errors import DataError


def find_earlier(shards: Sequence[str], done: Mapping[str, Unit]) -> tuple[dict[str, tuple[str, ...]], dict[str, str]]:
    """Each shard's earlier shards, in order; and the reason for those whose history cannot be known.

    The shards beside the given ones count too, so that labels do not depend on how the work was divided among runs.
    """
    folders = {files.parent(url) for url in shards}
    beside = {url for folder in folders for url in find_shards(folder) if files.parent(url) == folder}
    scenes: defaultdict[str, dict[str, str]] = defaultdict(dict)
    openings: dict[str, tuple[str, str]] = {}
    unreadable: dict[str, str] = {}
    failed = {}
    for url in sorted({*shards, *beside}):
        try:
            scene, first_key = openings[url] = _opening(url, done.get(url))
        except DataError as error:
            failed[url] = unreadable[files.parent(url)] = str(error)
            continue
        scenes[scene].setdefault(first_key, url)
        if reason := unreadable.get(files.parent(url)):
            failed[url] = f"{url}: its history may lie in a shard that cannot be read: {reason}"
    earlier = {
        url: tuple(other for key, other in sorted(scenes[scene].items()) if key < first_key)
        for url, (scene, first_key) in openings.items()
    }
    return earlier, {url: failed[url] for url in shards if url in failed}


def _opening(url: str, unit: Unit | None) -> tuple[str, str]:
    """The scene and key of a shard's first snippet."""
    if unit and unit.keys:
        return unit.scenes[0], min([*unit.keys, *unit.rejected])
    snippet = next(read_shard(url))
    return snippet.scene, snippet.key
