"""Choosing views of a mesh as a Gymnasium environment."""

from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

from pipeline.cache import files
from pipeline.cache.files import Location
from pipeline.cache.records import Sample
from pipeline.models.errors import InputError
from pipeline.models.heads.blocks.projection import subsample
from pipeline.models.learning.gains import Metric
from pipeline.models.mesh.tiles import FAR
from pipeline.stages.label.sample import begin_reconstruction
from pipeline.stages.observe.history import Start
from pipeline.stages.observe.settings import LabelSettings
from pipeline.stages.observe.state import State
from pipeline.stages.plan.arena import Arena
from pipeline.stages.plan.episode import Episode
from pipeline.stages.plan.mesh_starts import CAMERA, MeshStarts
from pipeline.stages.plan.settings import PlanSettings

_EXTENT = 1e6
"""Metres. It bounds the spaces without telling the size of the mesh."""


class ViewEnv(gymnasium.Env):
    """An episode is a rollout of `plan --mesh`: an action is a candidate's index, and the reward its gain by `metric`.

    `settings` are those of the [plan] table, such as `prune` and `max_climb`, and of the [label] table, such as
    `mesh_up` and `candidates={"count": 30}`. An observation has `points` of them; arrays are filled up by repeats.
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": []}  # type: ignore[misc]

    def __init__(
        self,
        mesh_file: Location,
        metric: Metric = "rri",
        steps: int = 50,
        points: int = 8192,
        render_mode: None = None,
        **settings: Any,
    ) -> None:
        if render_mode is not None:
            raise InputError("ViewEnv draws no pictures; an observation has the last depth map")
        of_plan = {name: settings.pop(name) for name in [*settings] if name in PlanSettings.model_fields}
        self._plan = PlanSettings(metric=metric, steps=steps, **of_plan).with_mesh_defaults()
        self._label = LabelSettings(**settings)
        self._starts = MeshStarts(files.absolute(mesh_file), self._label)
        self._arena, self._points = Arena(self._starts.oracle, self._plan), points
        self._episode: Episode | None = None
        camera, count = CAMERA.scaled(self._label.camera.scale), self._label.candidates.total
        self.action_space = spaces.Discrete(count)
        self.observation_space = spaces.Dict(
            world_from_camera=spaces.Box(-_EXTENT, _EXTENT, (count, 4, 4), np.float64),
            mask=spaces.MultiBinary(count),
            world_from_reference=spaces.Box(-_EXTENT, _EXTENT, (4, 4), np.float64),
            trajectory=spaces.Box(-_EXTENT, _EXTENT, (steps + 1, 4, 4), np.float64),
            camera=spaces.Box(0, _EXTENT, camera.to_array().shape, np.float64),
            points=spaces.Box(-_EXTENT, _EXTENT, (points, 3), np.float32),
            depth=spaces.Box(0, FAR, (camera.height, camera.width), np.float32),
        )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Sample, dict[str, Any]]:
        """`options={"start": k}` takes the k-th start of `plan --mesh`."""
        super().reset(seed=seed)
        number = (options or {}).get("start", int(self.np_random.integers(2**31)))
        start = State(Start(self._starts.snippet(number)), self._label)
        self._episode = Episode(start, begin_reconstruction(start, self._starts.oracle), self._arena)
        self._episode.candidates.require_any()
        return self._observation(self._episode), self._info(self._episode, collided=False)

    def step(self, action: Any) -> tuple[Sample, float, bool, bool, dict[str, Any]]:
        episode = self._episode
        if episode is None or episode.is_stuck or len(episode.state.taken) >= self._plan.steps:
            raise InputError("the episode is over, or has not begun; call reset()")
        if not 0 <= int(action) < self._label.candidates.total:
            raise InputError(
                f"an action is the index of one of {self._label.candidates.total} candidates, not {action}"
            )
        scan = episode.reconstruction
        error, covered = scan.error, scan.covered
        collided = episode.take(int(action) % len(episode.candidates.draw))
        reward = (error - scan.error) / max(error, 1e-12) if self._plan.metric == "rri" else scan.covered - covered
        is_last = len(episode.state.taken) == self._plan.steps
        return self._observation(episode), reward, episode.is_stuck, is_last, self._info(episode, collided)

    def gains(self) -> np.ndarray:
        """The oracle's gain of each action, for imitation. It knows the mesh."""
        if self._episode is None:
            raise InputError("the episode has not begun; call reset()")
        return np.resize(self._episode.gains(self._plan.metric), self._label.candidates.total)

    def _observation(self, episode: Episode) -> Sample:
        state, count = episode.state, self._label.candidates.total
        views = state.world_from_reference[None] if episode.is_stuck else episode.candidates.world_from_camera
        points, trajectory = state.points[subsample(len(state.points), self._points)], state.sample["trajectory"]
        return {
            "world_from_camera": np.resize(views, (count, 4, 4)),
            "mask": (np.arange(count) < len(episode.candidates.draw)).astype(np.int8),
            "world_from_reference": state.world_from_reference.copy(),
            "trajectory": trajectory[np.arange(-self._plan.steps - 1, 0).clip(min=-len(trajectory))],
            "camera": state.sample["camera"].copy(),
            "points": np.resize(points, (self._points, 3)),
            "depth": np.array(state.latest_depth),
        }

    def _info(self, episode: Episode, collided: bool) -> dict[str, Any]:
        return {**episode.standings[-1]._asdict(), "metres": episode.metres, "collided": collided}
