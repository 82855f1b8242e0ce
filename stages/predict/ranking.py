"""Ranking candidate views for snippets whose scene has no mesh."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from pipeline.cache.errors import DataError
from pipeline.cache.records import Sample
from pipeline.cache.sources.nerfstudio import Views
from pipeline.models.compute.threads import prefetched, usable_cores
from pipeline.models.errors import InputError
from pipeline.models.geometry.cameras import views_by_camera
from pipeline.models.mesh.tiles import FAR
from pipeline.stages.feedback import SILENT, Feedback
from pipeline.stages.observe.earlier import find_earlier
from pipeline.stages.observe.history import starts_by_scene
from pipeline.stages.observe.reading import naming, read_shard
from pipeline.stages.observe.state import State
from pipeline.stages.predict.observer import Observer
from pipeline.stages.predict.scorer import Prediction, Scorer


@dataclass(frozen=True)
class Ranking:
    """`views` are as the user gave them or gets them. `poses` (N, 4, 4) are the same in the world of the `state`."""

    key: str
    views: Views
    prediction: Prediction
    state: State
    poses: np.ndarray


def rank_shards(
    shards: Sequence[str],
    keys: Sequence[str],
    scorer: Scorer,
    observer: Observer,
    views: Views | None = None,
    feedback: Feedback = SILENT,
) -> Iterator[Ranking | DataError]:
    """Each snippet's ranking of `views`, or of views drawn as in training; or why it has none. `keys` selects some."""
    earlier, without_history = find_earlier(shards, {}) if observer.labels.history else ({}, {})
    yield from map(DataError, without_history.values())

    def outcomes(shard: str) -> list[Ranking | DataError]:
        found: list[Ranking | DataError] = []
        try:
            found.extend(_rank_shard(shard, keys, scorer, observer, views, earlier[shard].shards if earlier else ()))
        except DataError as error:
            found.append(error)
        return found

    # EVL's network takes every core by itself.
    workers, usable = 1 if observer.network else min(usable_cores(), 4), [x for x in shards if x not in without_history]
    with feedback.progress("predict", len(usable)) as advance:
        for found in prefetched(outcomes, usable, workers) if workers > 1 else map(outcomes, usable):
            yield from found
            advance()


def _rank_shard(
    shard: str, keys: Sequence[str], scorer: Scorer, observer: Observer, views: Views | None, earlier: Sequence[str]
) -> Iterator[Ranking | DataError]:
    boxes = (views is None or observer.reads_target) and observer.labels.target.object is not None
    snippets = list(read_shard(shard, images=observer.network is not None, boxes=boxes))
    if keys and not any(snippet.key in keys for snippet in snippets):
        return
    accepted = []
    for start in chain.from_iterable(starts_by_scene(snippets, earlier if observer.labels.history else None)):
        if keys and start.snippet.key not in keys:
            continue
        try:
            state = observer.state(start)
            if views:
                require_near(views.world_from_camera, state.points)
            accepted.append((state, views or _proposed(state)))
        except InputError as error:
            yield DataError(f"{shard}: snippet {start.snippet.key}: {error}")
    with naming(shard):
        samples = observer.samples([state for state, _ in accepted])
    for (state, candidates), sample in zip(accepted, samples, strict=True):
        try:
            prediction = predict_views(scorer, sample, candidates)
            yield Ranking(state.snippet.key, candidates, prediction, state, candidates.world_from_camera)
        except InputError as error:
            yield DataError(f"{shard}: snippet {state.snippet.key}: {error}")


def require_near(world_from_camera: np.ndarray, points: np.ndarray) -> None:
    positions = world_from_camera[:, :3, 3]
    nearest_in_box = positions.clip(points.min(axis=0), points.max(axis=0))
    if (gap := np.median(np.linalg.norm(positions - nearest_in_box, axis=1))) > FAR:
        raise InputError(
            f"most of the cameras stand {gap:,.0f} m or more from its points; are they in its world, in metres?"
        )


def predict_views(scorer: Scorer, sample: Sample, views: Views) -> Prediction:
    scores, expected = np.empty((2, len(views.cameras)))
    for camera, chosen in views_by_camera(views.cameras).items():
        part = scorer.predict(sample, views.world_from_camera[chosen], camera)
        scores[chosen], expected[chosen] = part.scores, part.expected_gain
    return Prediction(scores, expected, scorer.record.metric)


def _proposed(state: State) -> Views:
    candidates = state.propose(state.known_space(), state.box)
    candidates.require_any()
    return Views(candidates.world_from_camera, [state.sample["camera"]] * len(candidates.draw))
