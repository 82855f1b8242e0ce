"""Ranking candidate views for snippets whose scene has no mesh."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import cast

import numpy as np
from scipy.spatial import KDTree

from cache.atek import read_shard
from cache.errors import DataError
from cache.records import Sample, Snippet
from cache.transforms import Views, read_transforms
from models.cameras import views_by_camera
from models.candidates.pruning import snippet_box
from models.candidates.sampling import propose_views
from models.candidates.sight import FloorInSight
from models.errors import InputError
from models.oracle.index import MeshIndex
from models.oracle.tiles import FAR
from models.streams import random_stream
from stages.history import starts_by_scene
from stages.label_inputs import find_target
from stages.label_settings import LabelSettings
from stages.observer import Observer
from stages.scorer import Prediction, Scorer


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
            sample = observer.known(start)
            if views:
                _require_near(views, sample["points"])
            accepted.append((start.snippet, sample, views or _proposed(start.snippet, sample, observer.labels)))
        except InputError as error:
            yield DataError(f"{shard}: snippet {start.snippet.key}: {error}")
    try:
        volumes = observer.volumes([snippet for snippet, _, _ in accepted])
    except InputError as error:
        raise DataError(f"{shard}: {error}") from None
    for (snippet, sample, candidates), volume in zip(accepted, volumes, strict=True):
        try:
            yield Ranking(snippet.key, candidates, _predict(scorer, sample | volume, candidates))
        except InputError as error:
            yield DataError(f"{shard}: snippet {snippet.key}: {error}")


def read_candidates(cameras: str, applied_transform: str | None) -> Views:
    views = read_transforms(cameras, applied_transform)
    try:
        views_by_camera(views.cameras)
    except InputError as error:
        raise DataError(f"{cameras}: {error}") from None
    return views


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


class _KnownPoints:
    """Stands in for the mesh in pruning: views keep clear of the points so far, and out of places not yet seen."""

    def __init__(self, snippet: Snippet, points: np.ndarray, margin: float) -> None:
        frames = np.split(snippet.points, np.cumsum(snippet.point_lengths)[:-1])
        self._tree, self._margin = KDTree(points), margin
        self._floor = FloorInSight(snippet.world_from_sensor[:, :3, 3], frames)

    def distance(self, points: np.ndarray, limit: float = np.inf) -> np.ndarray:
        return self._tree.query(points, distance_upper_bound=limit)[0]

    def cast(self, origin: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A blank wall has no points, so a way is blocked unless it ends where the cameras saw past."""
        is_free = self._floor.holds(origin + directions, self._margin)
        return np.where(is_free, np.inf, 0), np.full(len(directions), -1)


def _proposed(snippet: Snippet, sample: Sample, settings: LabelSettings) -> Views:
    reference = sample["world_from_reference"]
    candidates = propose_views(
        settings.candidates,
        reference,
        random_stream(settings.seed, snippet.scene, snippet.key),
        index=cast(MeshIndex, _KnownPoints(snippet, sample["points"], settings.candidates.min_mesh_distance)),
        box=snippet_box(sample["points"], snippet.bounds),
        target=find_target(snippet, settings.target, reference[:3, 3])[0],
    )
    candidates.require_any()
    return Views(candidates.world_from_camera, [sample["camera"]] * len(candidates.draw))
