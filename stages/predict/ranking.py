"""Ranking candidate views for snippets whose scene has no mesh."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from pipeline.cache.errors import DataError
from pipeline.cache.records import Sample
from pipeline.cache.sources.nerfstudio import Views
from pipeline.models.errors import InputError
from pipeline.models.geometry.cameras import views_by_camera
from pipeline.models.mesh.tiles import FAR
from pipeline.stages.observe.history import starts_by_scene
from pipeline.stages.observe.reading import naming, read_shard
from pipeline.stages.observe.state import State
from pipeline.stages.predict.observer import Observer
from pipeline.stages.predict.scorer import Prediction, Scorer


@dataclass(frozen=True)
class Ranking:
    key: str
    views: Views
    prediction: Prediction


def rank_shard(
    shard: str,
    scorer: Scorer,
    observer: Observer,
    views: Views | None = None,
    keys: Sequence[str] = (),
    earlier: Sequence[str] = (),
) -> Iterator[Ranking | DataError]:
    """Each snippet's ranking of `views`, or of views drawn as in training; or why it has none.

    `keys` selects some snippets. `earlier` are the shards before this one, for a head that trained with history.
    """
    boxes = views is None and observer.labels.target.object is not None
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
                _require_near(views, state.points)
            accepted.append((state, views or _proposed(state)))
        except InputError as error:
            yield DataError(f"{shard}: snippet {start.snippet.key}: {error}")
    with naming(shard):
        samples = observer.samples([state for state, _ in accepted])
    for (state, candidates), sample in zip(accepted, samples, strict=True):
        try:
            yield Ranking(state.snippet.key, candidates, _predict(scorer, sample, candidates))
        except InputError as error:
            yield DataError(f"{shard}: snippet {state.snippet.key}: {error}")


def _require_near(views: Views, points: np.ndarray) -> None:
    positions = views.world_from_camera[:, :3, 3]
    nearest_in_box = positions.clip(points.min(axis=0), points.max(axis=0))
    if (gap := np.median(np.linalg.norm(positions - nearest_in_box, axis=1))) > FAR:
        raise InputError(
            f"most of the cameras stand {gap:,.0f} m or more from its points; are they in its world, in metres?"
        )


def _predict(scorer: Scorer, sample: Sample, views: Views) -> Prediction:
    scores, expected = np.empty((2, len(views.cameras)))
    for camera, chosen in views_by_camera(views.cameras).items():
        part = scorer.predict(sample, views.world_from_camera[chosen], camera)
        scores[chosen], expected[chosen] = part.scores, part.expected_rri
    return Prediction(scores, expected)


def _proposed(state: State) -> Views:
    candidates = state.propose()
    candidates.require_any()
    return Views(candidates.world_from_camera, [state.sample["camera"]] * len(candidates.draw))
