"""Labelling one shard: candidate views of each snippet, and what the oracle says of them."""

from collections.abc import Callable, Sequence

import numpy as np

from cache.atek import read_shard
from cache.errors import DataError
from cache.records import Sample, Snippet, UnitResult, spans_of
from models.cameras import camera_from_array
from models.candidates.pruning import snippet_box
from models.candidates.sampling import Candidates, propose_views
from models.errors import InputError
from models.oracle.oracle import Oracle, Scores
from models.parallel import thread_map, usable_cores
from models.streams import random_stream
from stages.history import Start, starts_by_scene
from stages.label_inputs import find_target, observe
from stages.label_mesh import oracle_for, require_most_aligned
from stages.label_settings import LabelSettings

MAX_STORED_PIXELS = 2**28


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
        snippets = list(read_shard(shard, boxes=settings.target.object is not None))
        scenes = list(starts_by_scene(snippets, earlier if settings.history else None))
    if settings.store_depth:
        _require_storable_depths(shard, snippets, settings)
    result.digests = {snippet.key: snippet.digest for snippet in snippets}
    result.spans = spans_of((snippet.scene, snippet.moment) for snippet in snippets)
    for starts in scenes:
        _label_scene(
            shard, starts, mesh_of(starts[0].snippet.scene), settings, device, threads or usable_cores(), result
        )
    return result


def _require_storable_depths(shard: str, snippets: list[Snippet], settings: LabelSettings) -> None:
    views = sum(law.count for law in settings.candidates.components)
    pixels = round(views * max(x.rgb.width * x.rgb.height for x in snippets) * settings.camera.scale**2)
    if pixels > MAX_STORED_PIXELS:
        raise DataError(
            f"{shard}: a snippet's depth maps would hold {pixels:,} pixels, and the limit is {MAX_STORED_PIXELS:,}; "
            "store fewer candidates, or lower camera.scale"
        )


def _label_scene(
    shard: str, starts: list[Start], mesh: str, settings: LabelSettings, device: str, threads: int, result: UnitResult
) -> None:
    # Whole snippets side by side leave no step serial; threads beyond their number go inside each.
    side_by_side = min(threads, len(starts))
    with result.timed("mesh"):
        oracle = oracle_for(mesh, settings, device, threads // side_by_side)
    if oracle.left_out:
        result.left_out = (result.left_out or {}) | {starts[0].snippet.scene: oracle.left_out}

    def attempt(start: Start) -> tuple[Sample | InputError, UnitResult]:
        clock = UnitResult()
        try:
            return _label(start, oracle, settings, clock), clock
        except InputError as error:
            return error, clock

    outcomes = thread_map(attempt, starts, side_by_side)
    require_most_aligned([outcome for outcome, _ in outcomes], mesh, shard)
    for start, (outcome, clock) in zip(starts, outcomes, strict=True):
        if isinstance(outcome, InputError):
            result.rejected[start.snippet.key] = str(outcome)
        else:
            result.add(start.snippet.key, start.snippet.scene, outcome)
        for step, seconds in clock.seconds.items():
            result.seconds[step] = result.seconds.get(step, 0.0) + seconds


def _label(start: Start, oracle: Oracle, settings: LabelSettings, clock: UnitResult) -> Sample:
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
