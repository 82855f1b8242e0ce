"""The three rules that a candidate's position must pass."""

from typing import Protocol

import numpy as np

from pipeline.models.candidates.settings import CandidateSettings

RULES = ("outside the snippet's box", "too near the mesh", "path blocked")


class Obstacles(Protocol):
    """What views keep clear of: the mesh's index, or `sight.KnownSpace` in its place."""

    def distance(self, points: np.ndarray, limit: float = np.inf) -> np.ndarray: ...
    def cast(self, origin: np.ndarray, directions: np.ndarray, /) -> tuple[np.ndarray, np.ndarray]: ...


def box_of(points: np.ndarray) -> np.ndarray:
    """(2, 3) around `points` (P, 3)."""
    return np.array([[column.min() for column in points.T], [column.max() for column in points.T]], np.float64)


def snippet_box(own: np.ndarray, bounds: np.ndarray | None) -> np.ndarray:
    """(2, 3): the smaller by volume of the points' `own` box and the box stored with the scene."""
    if bounds is None or not (bounds[1] > bounds[0]).all():
        return own
    return min(own, bounds, key=lambda box: np.prod(box[1] - box[0]))


def rules_passed(
    settings: CandidateSettings,
    start: np.ndarray,
    positions: np.ndarray,
    index: Obstacles | None,
    box: np.ndarray | None,
) -> np.ndarray:
    """(N, 3): which of `RULES` each of `positions` (N, 3) passes. A rule without its mesh or box passes everything."""
    passed = np.ones((len(positions), len(RULES)), bool)
    if settings.inside_box and box is not None:
        passed[:, 0] = ((positions >= box[0]) & (positions <= box[1])).all(axis=1)
    if settings.min_mesh_distance and index is not None:
        passed[:, 1] = index.distance(positions, limit=1.01 * settings.min_mesh_distance) > settings.min_mesh_distance
    if settings.collision_free and index is not None:
        # A start that is itself near the mesh would fail every path, so it asks only for about what it has.
        room = float(index.distance(start[None], limit=1.01 * settings.path_clearance)[0])
        clearance = settings.path_clearance if room > settings.path_clearance else 0.9 * room
        path = np.linspace(start, positions, settings.path_samples)
        gaps = index.distance(path.reshape(-1, 3), limit=1.01 * clearance).reshape(settings.path_samples, -1)
        # The ray catches a thin wall that lies between two samples.
        passed[:, 2] = (gaps >= clearance).all(axis=0) & (index.cast(start, positions - start)[0] > 1)
    return passed
