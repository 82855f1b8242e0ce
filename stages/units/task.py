"""One shard through one stage: identify its inputs, compute, commit. This is what workers run."""

import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from pipeline.cache import files
from pipeline.cache.documents import Described
from pipeline.cache.errors import DataError
from pipeline.cache.records import Sample, UnitResult
from pipeline.cache.sources.captures.told import UNTOLD, Reading
from pipeline.cache.sources.identity import digest_input, stat_input
from pipeline.cache.sources.registry import find_mesh
from pipeline.cache.store.reader import StoredSample
from pipeline.cache.store.unit import InputFile, Unit, inputs_digest
from pipeline.cache.store.writer import commit
from pipeline.stages.observe.earlier import Earlier


@dataclass(frozen=True)
class Task:
    """A shard to do. `source` is there if the agenda has hashed it; `earlier` are the shards of its history.

    `incomplete` is its stored unit, if that is right but lacks a label that was added since.
    """

    shard: str
    source: InputFile | None = None
    earlier: Earlier = field(default_factory=Earlier)
    incomplete: Unit | None = None


@dataclass(frozen=True)
class Stage:
    """A stage with its settings.

    `compute(task, mesh_of, threads)` makes the result, and `described` is the JSON of all that shapes it apart from
    the input files. `is_part(less, more)` tells whether one description gives only arrays that another gives too.
    `has_stray(mesh)` tells whether the stage would leave anything out of that file. A unit that lacks one of
    `arrays` was stored before that label existed, and is done again. `reading` is part of each capture's identity
    and not of the settings, since one cache holds captures of many worlds.
    """

    name: str
    described: Described
    compute: Callable[[Task, Callable[[str], str], int], UnitResult]
    is_part: Callable[[Described, Described], bool] = operator.eq
    meshes_dir: str | None = None
    arrays: frozenset[str] = frozenset()
    history: bool = False
    has_stray: Callable[[str], bool] = lambda mesh: False
    reading: Reading = UNTOLD

    @property
    def fingerprint(self) -> str:
        return files.digest_json(self.described)


def identify(url: str, known: InputFile | None = None, reading: Reading = UNTOLD) -> InputFile:
    """A shard's, capture's or mesh's identity. It is read only if it may differ from `known`, once in each process."""
    size, stamp = stat_input(url, reading)
    return known if known and known[:3] == (url, size, stamp) else _hashed(url, size, stamp, reading)


@lru_cache(maxsize=4096)
def _hashed(url: str, size: int, stamp: str, reading: Reading) -> InputFile:
    return InputFile(url, size, stamp, digest_input(url, reading))


def history_digest(earlier: Sequence[InputFile], interleaved: bool) -> str | None:
    digests = [source.digest for source in earlier]
    if interleaved:  # The first release took such shards' later snippets for history too.
        digests.append("interleaved")
    return files.digest_json(digests) if digests else None


def run_task(cache: str, stage: Stage, started: float, replacing: Described | None, task: Task, threads: int) -> str:
    """Compute and commit one unit, and return its `inputs`."""
    clock = UnitResult()
    meshes: dict[str, InputFile] = {}

    def mesh_of(scene: str) -> str:
        if scene not in meshes:
            meshes[scene] = identify(find_mesh(scene, task.shard, stage.meshes_dir))
        return meshes[scene].url

    with clock.timed("hash"):
        shard = identify(task.shard, task.source, stage.reading)
        earlier = [identify(url) for url in task.earlier.shards]
    history = history_digest(earlier, task.earlier.interleaved)
    result = stage.compute(task, mesh_of, threads)
    result.seconds |= clock.seconds
    for source in (shard, *earlier, *meshes.values()):
        if identify(source.url, source, stage.reading).digest != source.digest:
            raise DataError(f"{source.url} changed while it was being read; run again when it is complete")
    if task.incomplete and _keep_stored(cache, stage.name, task.incomplete, result):
        started = task.incomplete.started
    commit(
        cache,
        stage.name,
        result,
        settings=stage.described,
        shard=shard,
        started=started,
        meshes=meshes,
        history=history,
        replacing=replacing,
    )
    return inputs_digest(shard, meshes, history, result.left_out)


def _keep_stored(cache: str, stage: str, unit: Unit, result: UnitResult) -> bool:
    """Put the stored arrays into `result` if they are of the same views, so that binners, runs and states stay good."""
    with suppress(DataError):
        stored = {key: dict(StoredSample(cache, key, {stage: unit})) for key in unit.keys}
        if stored.keys() == result.samples.keys() and all(
            _same_views(x, result.samples[key]) for key, x in stored.items()
        ):
            result.samples = {key: sample | stored[key] for key, sample in result.samples.items()}
            result.changes = {}
            return True
    return False


def _same_views(old: Sample, new: Sample) -> bool:
    before, after = old["world_from_camera"], new["world_from_camera"]
    return before.shape == after.shape and np.allclose(before, after, rtol=0, atol=1e-9)
