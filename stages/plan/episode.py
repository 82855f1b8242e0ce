"""One reconstruction that grows view by view. `plan` and `ViewEnv` both step through it."""

from copy import copy
from typing import NamedTuple

import numpy as np

from pipeline.models.candidates.pruning import Obstacles
from pipeline.models.candidates.sampling import Candidates
from pipeline.models.geometry.poses import heading, look, rigid
from pipeline.models.learning.gains import Metric
from pipeline.models.oracle.oracle import Reconstruction, Scores
from pipeline.models.oracle.seeable import Yardstick
from pipeline.stages.observe.state import State
from pipeline.stages.plan.arena import Arena

BODY_RADIUS = 0.05
"""Metres. A way that passes nearer to the mesh is a collision."""
_DRAWN_BY_HEIGHT_BELOW = 0.2
"""With less than this to climb, too few draws would pass."""


class Standing(NamedTuple):
    """The oracle's two error terms in m², and the usual figures on the surface that can be seen."""

    accuracy: float
    completeness: float
    coverage: float
    completion_cm: float
    chamfer_cm: float
    f_score: float


class Episode:
    """A policy gets the `state` and the `candidates`. The rest knows the mesh.

    The `start` and its reconstruction stay as they are, for other episodes.
    """

    def __init__(self, start: State, reconstruction: Reconstruction, arena: Arena) -> None:
        self.state, self.reconstruction, self._settings = copy(start), copy(reconstruction), arena.settings
        self._mesh, surface = arena.around(start)
        self._yardstick, self._scores = Yardstick(surface), list[Scores]()
        self._heights = start.world_from_reference[2, 3] + self._settings.max_climb * np.array([-1, 1])
        self.metres, self.collisions = 0.0, 0
        self.standings = [self._standing(start.points)]
        self._candidates: Candidates | None = None

    @property
    def candidates(self) -> Candidates:
        if self._candidates is None:
            self._candidates = self._without_the_mesh() if self._settings.prune == "known" else self._ahead_or_behind()
        return self._candidates

    @property
    def is_stuck(self) -> bool:
        return not len(self.candidates.draw)

    @property
    def scores(self) -> Scores:
        """The oracle's verdict on the candidates."""
        if not self._scores:
            self._scores.append(self.reconstruction.score(self.candidates.world_from_camera, self.state.camera))
        return self._scores[0]

    def gains(self, metric: Metric) -> np.ndarray:
        if metric == "rri":
            return self.scores.rri
        if self._scores:
            return self.scores.coverage_gain
        return self.reconstruction.coverage_gain(self.candidates.world_from_camera, self.state.camera)

    def take(self, candidate: int) -> bool:
        """Go there and look. Returns whether it collided: then the camera turns that way where it stands."""
        pose, here = self.candidates.world_from_camera[candidate], self.state.world_from_reference[:3, 3]
        if collided := self._settings.prune == "known" and self._collides(here, pose[:3, 3]):
            pose, self.collisions = rigid(pose[:3, :3], here), self.collisions + 1
        self.metres += float(np.linalg.norm(pose[:3, 3] - here))
        depth, seen = self.reconstruction.oracle.see(pose, self.state.camera)
        self.reconstruction.add_seen(seen)
        self.state.add_view(pose, depth, seen, self._settings.points_per_view)
        self.standings.append(self._standing(seen))
        self._candidates, self._scores = None, []
        return collided

    def _standing(self, new_points: np.ndarray) -> Standing:
        scan, (coverage, completion) = self.reconstruction, self._yardstick.add(new_points)
        f_score = 2 * scan.precision * coverage / max(scan.precision + coverage, 1e-12)
        chamfer = (scan.mean_distance + completion) / 2
        return Standing(scan.accuracy, scan.completeness, coverage, 100 * completion, 100 * chamfer, f_score)

    def _collides(self, start: np.ndarray, end: np.ndarray) -> bool:
        index, length = self.reconstruction.oracle.index, np.linalg.norm(end - start)
        way = np.linspace(start, end, int(2 * length / BODY_RADIUS) + 2)
        gaps = index.distance(way, limit=2 * BODY_RADIUS)
        # A start that is itself too near may move away.
        return bool(
            length and (gaps.min() < min(BODY_RADIUS, 0.9 * gaps[0]) or index.cast(start, [end - start])[0][0] <= 1)
        )

    def _ahead_or_behind(self) -> Candidates:
        """In a dead end the camera turns round."""
        state = self.state
        ahead, pose = self._proposed(self._mesh, state.box), state.world_from_reference
        if not state.taken or self._settings.all_round or 2 * len(ahead.draw) >= state.settings.candidates.total:
            return ahead
        state.turn_to(look(pose[:3, 3], heading(pose) + np.pi))
        if len((behind := self._proposed(self._mesh, state.box)).draw) > len(ahead.draw):
            return behind
        state.turn_to(pose)
        return ahead

    def _without_the_mesh(self) -> Candidates:
        state = self.state
        box = state.box if state.snippet.depth is None else None  # That of a mesh's start is the mesh's.
        moves = self._proposed(state.known_space(), box)
        return moves.with_turns(state.world_from_reference, state.settings.candidates.total, state.stream("turns"))

    def _proposed(self, obstacles: Obstacles, box: np.ndarray | None) -> Candidates:
        settings, law = self._settings, self.state.settings.candidates
        box = np.array(box if box is not None and law.inside_box else [[-np.inf] * 3, [np.inf] * 3])
        box[:, 2] = box[:, 2].clip(*self._heights)
        law = (law.all_round(1) if settings.all_round else law).model_copy(update={"inside_box": True})
        by_height = settings.max_climb < (np.inf if settings.all_round else _DRAWN_BY_HEIGHT_BELOW)
        return self.state.propose(obstacles, box, law, box[:, 2] if by_height else None)
