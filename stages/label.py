"""Labelling one shard: candidate views of each snippet, and what the oracle says of them."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from cache.atek import read_shard
from cache.errors import DataError
from cache.records import Sample, Snippet, UnitResult
from models.cameras import camera_from_array
from models.candidates.pruning import snippet_box
from models.candidates.sampling import Candidates, propose_views
from models.cloud import Cloud
from models.errors import InputError
from models.oracle.alignment import MisalignedError
from models.oracle.oracle import Oracle, Scores
from models.parallel import thread_map, usable_cores
from models.streams import random_stream
from stages.label_inputs import History, find_target, observe
from stages.label_mesh import oracle_for
from stages.label_settings import LabelSettings

MAX_STORED_PIXELS = 2**28


class _Start(NamedTuple):
    """A snippet and, under history, the reconstruction so far and the snippets in it."""

    snippet: Snippet
    cloud: Cloud | None = None
    views_so_far: int = 1


def label_shard(
    shard: str,
    settings: LabelSettings,
    *,
    mesh_of: Callable[[str], str],
    earlier: Sequence[str] = (),
    device: str = "auto",
    threads: int | None = None,
) -> UnitResult:
    """`mesh_of` gives a scene's mesh. `earlier` are the scene's shards before this one, which history reads."""
    result = UnitResult()
    with result.timed("read"):
        snippets = sorted(read_shard(shard, boxes=settings.target.object is not None), key=_in_time)
    for scene, group in groupby(snippets, key=lambda snippet: snippet.scene):
        with result.timed("read"):
            starts = list(_starts(scene, group, earlier if settings.history else None))
        _label_scene(shard, starts, mesh_of(scene), settings, device, threads or usable_cores(), result)
    return result


def _in_time(snippet: Snippet) -> tuple[str, int, str]:
    return snippet.scene, int(snippet.frame_ids[-1]), snippet.key


def _starts(scene: str, snippets: Iterator[Snippet], earlier: Sequence[str] | None) -> Iterator[_Start]:
    if earlier is None:
        yield from map(_Start, snippets)
        return
    history = History(snippet for url in earlier for snippet in read_shard(url) if snippet.scene == scene)
    for snippet in snippets:
        yield _Start(snippet, history.add(snippet), history.snippets)


def _label_scene(
    shard: str, starts: list[_Start], mesh: str, settings: LabelSettings, device: str, threads: int, result: UnitResult
) -> None:
    # Whole snippets side by side leave no step serial; threads beyond their number go inside each.
    side_by_side = min(threads, len(starts))
    with result.timed("mesh"):
        oracle = oracle_for(mesh, settings, device, threads // side_by_side)

    def attempt(start: _Start) -> tuple[Sample | InputError, UnitResult]:
        clock = UnitResult()
        try:
            return _label(start, oracle, settings, clock), clock
        except InputError as error:
            return error, clock

    outcomes = thread_map(attempt, starts, side_by_side)
    misaligned = [outcome for outcome, _ in outcomes if isinstance(outcome, MisalignedError)]
    # A few snippets can fit a wrong mesh by chance, so they do not outvote the rest.
    if misaligned and len(misaligned) >= sum(isinstance(outcome, dict) for outcome, _ in outcomes):
        raise DataError(f"{mesh} and {shard}: {misaligned[0]}")
    for start, (outcome, clock) in zip(starts, outcomes, strict=True):
        if isinstance(outcome, InputError):
            result.rejected[start.snippet.key] = str(outcome)
        else:
            result.add(start.snippet.key, start.snippet.scene, outcome)
        for step, seconds in clock.seconds.items():
            result.seconds[step] = result.seconds.get(step, 0.0) + seconds


def _label(start: _Start, oracle: Oracle, settings: LabelSettings, clock: UnitResult) -> Sample:
    snippet = start.snippet
    with clock.timed("merge"):
        sample = observe(snippet, settings, start.cloud, start.views_so_far)
        reference, camera = sample["world_from_reference"], camera_from_array(sample["camera"])
        target, region = find_target(snippet, settings.target, reference[:3, 3])
    with clock.timed("oracle"):
        reconstruction = oracle.begin(sample["points"], region)
        if settings.check_alignment:
            reconstruction.require_alignment(settings.mesh_up, settings.mesh_scale)
    with clock.timed("candidates"):
        rng, box = (
            random_stream(settings.seed, snippet.scene, snippet.key),
            snippet_box(sample["points"], snippet.bounds),
        )
        candidates = propose_views(settings.candidates, reference, rng, index=oracle.index, box=box, target=target)
        candidates.require_any()
        views = candidates.world_from_camera
    with clock.timed("oracle"):
        scores = reconstruction.score(views, camera)
    sample |= label_arrays(candidates, scores)
    if region is not None:
        sample |= {"world_from_target": region.world_from_box, "target_size": region.size}
    if settings.store_depth:
        if len(views) * camera.width * camera.height > MAX_STORED_PIXELS:
            raise InputError(f"its depth maps would hold more than the limit of {MAX_STORED_PIXELS:,} pixels")
        with clock.timed("depth"):
            sample["depth"] = oracle.index.render(views, camera)[0]
    return sample


def label_arrays(candidates: Candidates, scores: Scores) -> Sample:
    """The candidates and their scores as they are stored."""
    return {name: np.asarray(values, np.float32) for name, values in vars(scores).items()} | {
        "valid_pixels": scores.valid_pixels.astype(np.int32),
        "world_from_camera": candidates.world_from_camera,
        "candidate_index": candidates.draw,
        "candidate_component": candidates.origin[candidates.draw, 0],
        "draw_passed": candidates.passed,
        "draw_origin": candidates.origin,
        "pruned": candidates.removed.astype(np.int32),
    }
