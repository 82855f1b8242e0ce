"""A scene's earlier snippets, counted as already seen."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from pipeline.cache.records import Moment, Snippet
from pipeline.cache.store.changes import change_between
from pipeline.models.errors import InputError
from pipeline.models.geometry.clouds import Cloud, merge_points
from pipeline.stages.observe.reading import read_shard

_CUT_AT_ONCE = 64


class Start(NamedTuple):
    """A snippet and, under history, the reconstruction so far, the number of snippets in it, and its changes."""

    snippet: Snippet
    cloud: Cloud | None = None
    views_so_far: int = 1
    changes: tuple[np.ndarray, ...] = ()


class History:
    """All that one scene's snippets have shown so far. A frame or a snippet that comes twice counts once."""

    def __init__(self) -> None:
        self._cloud = merge_points(np.empty((0, 3)), np.empty(0))
        self._changes: tuple[np.ndarray, ...] = ()
        self._frames: set[int] = set()
        self._keys: set[str] = set()

    def add(self, snippet: Snippet) -> Start:
        frames, cloud = snippet.frame_ids.tolist(), self._cloud
        new = np.repeat([frame not in self._frames for frame in frames], snippet.point_lengths)
        if new.any():
            self._cloud = merge_points(
                np.concatenate([cloud.points, snippet.points.compress(new, 0)]),
                np.concatenate([cloud.inv_dist_std, snippet.inv_dist_std[new]]),
                np.concatenate([cloud.obs_count, np.ones(new.sum())]),
            )
            if (change := change_between(vars(cloud), vars(self._cloud))).size:
                self._changes += (change,)
        self._frames.update(frames)
        self._keys.add(snippet.key)
        return Start(snippet, self._cloud, len(self._keys), self._changes)


def starts_by_scene(snippets: Iterable[Snippet], earlier: Sequence[str] | None) -> Iterator[list[Start]]:
    """One shard's snippets in the order of time. With `earlier` shards, even none, each has its history.

    A capture may have thousands, so they come a few at a time.
    """
    snippets, history = iter(snippets), History()
    while (some := list(islice(snippets, _CUT_AT_ONCE))) and some[0].is_captured:
        yield [Start(snippet) if earlier is None else history.add(snippet) for snippet in some]
    scenes: dict[str, list[Snippet]] = {}
    for snippet in sorted([*some, *snippets], key=lambda snippet: (snippet.scene, snippet.moment)):
        scenes.setdefault(snippet.scene, []).append(snippet)
    for own in scenes.values():
        yield [Start(snippet) for snippet in own] if earlier is None else _with_history(own, earlier)


def _with_history(own: list[Snippet], earlier: Sequence[str]) -> list[Start]:
    history, keys = History(), {snippet.key for snippet in own}

    def is_history(snippet: Snippet) -> bool:
        return snippet.scene == own[0].scene and snippet.key not in keys and snippet.moment < own[-1].moment

    # Shuffled shards interleave, and merging holds only one snippet of each in memory.
    others = (filter(is_history, read_shard(url)) for url in earlier)
    starts = map(history.add, heapq.merge(own, *others, key=lambda snippet: snippet.moment))
    return [start for start in starts if start.snippet.key in keys]


class Histories:
    """For snippets that come one by one: each adds to those of its scene that came before it."""

    def __init__(self) -> None:
        self._scenes: dict[str, tuple[History, Moment, Moment]] = {}

    def add(self, snippet: Snippet) -> Start:
        """A scene's first snippet, given again, starts the scene afresh."""
        moment = snippet.moment
        history, first, last = self._scenes.get(snippet.scene, (History(), moment, moment))
        if moment == first:
            history = History()
        elif moment < last:
            raise InputError(
                f"this head counts a scene's earlier snippets as seen, so they must come in order, but {snippet.key} "
                f"came after {last[1]}; call forget() to start again"
            )
        self._scenes[snippet.scene] = history, first, moment
        return history.add(snippet)
