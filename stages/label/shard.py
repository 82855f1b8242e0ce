"""Labelling one shard: candidate views of each snippet, and what the oracle says of them."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from pipeline.cache.records import Sample, UnitResult, spans_of
from pipeline.cache.sources.captures.told import UNTOLD, Reading
from pipeline.cache.store.changes import CLOUD
from pipeline.models.compute.threads import thread_map, usable_cores
from pipeline.models.errors import InputError
from pipeline.models.oracle.oracle import Oracle
from pipeline.stages.label.labels.depth import require_storable
from pipeline.stages.label.sample import begin_reconstruction, labelled
from pipeline.stages.observe.history import Start, starts_by_scene
from pipeline.stages.observe.reading import naming, read_snippets
from pipeline.stages.observe.settings import LabelSettings
from pipeline.stages.observe.state import State
from pipeline.stages.surfaces import oracle_for, require_most_aligned


def label_shard(
    shard: str,
    settings: LabelSettings,
    *,
    mesh_of: Callable[[str], str],
    earlier: Sequence[str] = (),
    reading: Reading = UNTOLD,
    device: str = "auto",
    threads: int | None = None,
) -> UnitResult:
    """`mesh_of` gives a scene's mesh. `earlier` are the scene's shards before this one, which history reads."""
    result, moments, votes = UnitResult(), [], defaultdict[str, list](list)
    snippets = read_snippets(shard, reading, boxes=settings.target.object is not None, threads=threads)
    for starts in result.timing("read", starts_by_scene(snippets, earlier if settings.history else None)):
        if settings.store_depth:
            with naming(shard):
                require_storable([start.snippet for start in starts], settings)
        for snippet, *_ in starts:
            result.met(snippet)
            moments.append((snippet.scene, snippet.moment))
        mesh = mesh_of(scene := starts[0].snippet.scene)
        votes[scene] += _label_scene(starts, mesh, settings, device, threads or usable_cores(), result)
        require_most_aligned(votes[scene], mesh, shard)
    result.spans = spans_of(moments)
    return result


def _label_scene(
    starts: list[Start], mesh: str, settings: LabelSettings, device: str, threads: int, result: UnitResult
) -> list[Sample | InputError]:
    """Adds to `result`, and returns what came of each start."""
    # Whole snippets side by side leave no step serial; threads beyond their number go inside each.
    side_by_side = min(threads, len(starts))
    with result.timed("mesh"):
        oracle = oracle_for(mesh, settings, device, threads // side_by_side, starts[0].snippet.capture_from_world)
    if oracle.left_out:
        result.left_out = {**(result.left_out or {}), starts[0].snippet.scene: oracle.left_out}

    def attempt(start: Start) -> tuple[Sample | InputError, UnitResult]:
        clock = UnitResult()
        try:
            return _label(start, oracle, settings, clock), clock
        except InputError as error:
            return error, clock

    outcomes = thread_map(attempt, starts, side_by_side)
    for start, (outcome, clock) in zip(starts, outcomes, strict=True):
        if isinstance(outcome, InputError):
            result.rejected[start.snippet.key] = str(outcome)
        else:
            result.add(start.snippet.key, start.snippet.scene, outcome)
            if start.changes:
                result.changes[start.snippet.key] = start.changes
        for step, seconds in clock.seconds.items():
            result.seconds[step] = result.seconds.get(step, 0.0) + seconds
    return [outcome for outcome, _ in outcomes]


def _label(start: Start, oracle: Oracle, settings: LabelSettings, clock: UnitResult) -> Sample:
    with clock.timed("merge"):
        state = State(start, settings)
    with clock.timed("oracle"):
        reconstruction = begin_reconstruction(state, oracle)
    with clock.timed("candidates"):
        candidates = state.propose(oracle.index, state.box)
        candidates.require_any()
    with clock.timed("oracle"):
        sample = labelled(state, candidates, reconstruction)
    return {name: array for name, array in sample.items() if not (start.changes and name in CLOUD)}
