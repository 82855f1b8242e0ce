"""Where to look next, for a robot or a scanning app that brings its views one by one and has no mesh."""

import numpy as np
from numpy.typing import ArrayLike

from pipeline.cache.files import Location
from pipeline.models.candidates.sampling import propose_views
from pipeline.models.candidates.settings import CandidateSettings
from pipeline.models.compute.streams import random_stream
from pipeline.models.errors import InputError
from pipeline.models.geometry import checks
from pipeline.models.geometry.cameras import Camera, checked_camera
from pipeline.models.geometry.poses import transform
from pipeline.stages.observe.state import State
from pipeline.stages.predict.scorer import Scorer

_VIEWS_REMEMBERED, _POINTS_A_VIEW = 120, 4096
"""Beside the map, which holds all."""
_MOVES, _TURNS = 56, 8
_CLIMB, _SAME_LEVEL = 0.25, 0.75
"""Metres: from the usual height of the camera, and from its present height to those that count as usual."""
_LAW = CandidateSettings(count=_MOVES, min_radius=0.2, inside_box=False).all_round(1)


class Planner:
    """Ranks the views of one `camera` by a trained `run`, or by the shipped head.

    Poses are (4, 4) `world_from_camera`, in metres with z up.
    """

    def __init__(self, camera: Camera, run: Location | None = None, *, check_upright: bool = True) -> None:
        self.camera, self._scorer = checked_camera(camera), Scorer.load(run, check_upright=check_upright)
        if self._scorer.record.needs_network or self._scorer.record.reads_target:
            raise InputError(f"the head of {run} needs EVL's network or a target, which a planner does not have")
        self._known: State | None = None
        self._origin = np.zeros(3)

    def add_view(self, world_from_camera: ArrayLike, depth: ArrayLike) -> None:
        """`depth` (H, W) is along the camera's axis, in metres. Where it is 0, or not finite, the ray hit nothing."""
        values, size = np.asarray(depth), (self.camera.height, self.camera.width)
        if values.shape != size or values.dtype.kind != "f":
            raise InputError(
                f"depth must be floats in metres of shape {size}, not {values.dtype} of shape {values.shape}"
            )
        metres = np.where(np.isfinite(values), values, 0).astype(np.float32)
        if (metres < 0).any():
            raise InputError("depth must not be negative; it counts along the camera's z, which points forward")
        pose = self._enter(world_from_camera)
        seen = np.empty((0, 3)) if self._scorer.reads_map else transform(pose, self.camera.points_of(metres))
        self._add(pose, metres, seen[np.isfinite(seen[:, 0])])

    def add_points(self, points: ArrayLike, world_from_camera: ArrayLike) -> None:
        """The world `points` (P, 3) that the camera saw from this pose, however few."""
        seen = checks.cloud(points)
        pose = self._enter(world_from_camera)
        self._add(pose, None, seen - self._origin)

    def score(self, poses: ArrayLike) -> np.ndarray:
        """(N,) for poses (N, 4, 4); higher is better."""
        return self._scores(self._shifted(checks.poses("poses", poses), -1))

    def propose(self) -> np.ndarray:
        """(N, 4, 4), best first: turns on the spot, and poses that a straight way through known free space reaches."""
        state = self._state
        here, rng = state.world_from_reference, random_stream(0, "propose", int(state.sample["views_so_far"]))
        heights = state.sample["trajectory"][:, 2, 3]
        held = np.median(heights[np.abs(heights - here[2, 3]) < _SAME_LEVEL])
        moves = propose_views(_LAW, here, rng, index=state.known_space(), heights=held + np.array([-_CLIMB, _CLIMB]))
        # A camera that moved on the strength of having stood close by would creep through a wall that it cannot see.
        moves = moves.only(state.is_free(moves.world_from_camera[:, :3, 3], or_walked=False))
        poses = moves.with_turns(here, _MOVES + _TURNS, rng).world_from_camera
        return self._shifted(poses[np.argsort(-self._scores(poses), kind="stable")], 1)

    @property
    def _state(self) -> State:
        if self._known is None:
            raise InputError("the planner has seen nothing yet; call add_view or add_points first")
        return self._known

    def _enter(self, world_from_camera: ArrayLike) -> np.ndarray:
        """The pose in our own world, which has its origin at the first camera, since points are kept in float32."""
        poses = checks.one_view(world_from_camera)[None]
        if self._known is None:
            self._origin = poses[0, :3, 3].copy()
            self._known = State.blank(self.camera, self._shifted(poses, -1)[0])
        return self._shifted(poses, -1)[0]

    def _shifted(self, poses: np.ndarray, sign: int) -> np.ndarray:
        shifted = poses.copy()
        shifted[:, :3, 3] += sign * self._origin
        return shifted

    def _add(self, pose: np.ndarray, depth: np.ndarray | None, seen: np.ndarray) -> None:
        self._state.add_view(pose, depth, seen, _POINTS_A_VIEW)
        self._state.keep_latest(_VIEWS_REMEMBERED)

    def _scores(self, poses: np.ndarray) -> np.ndarray:
        return self._scorer.choose(self._state, poses)
