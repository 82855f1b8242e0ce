"""One reconstruction that grows view by view: a state, and the oracle that policies never see."""

from copy import copy
from functools import cached_property

import numpy as np

from pipeline.models.candidates.sampling import Candidates
from pipeline.models.geometry.poses import heading, look
from pipeline.models.oracle.oracle import Reconstruction, Scores
from pipeline.stages.observe.state import State


class Rollout:
    """Starts with the candidates that `label` gives the state. The camera moves to each view that it takes."""

    def __init__(self, state: State, reconstruction: Reconstruction) -> None:
        self._arrived, self.reconstruction = state, reconstruction

    @cached_property
    def choice(self) -> tuple[State, Candidates]:
        """What a policy gets. In a dead end the camera has turned round."""
        state, index = self._arrived, self.reconstruction.oracle.index
        ahead = state.propose(index)
        if not state.taken or 2 * len(ahead.draw) >= state.settings.candidates.total:
            return state, ahead
        pose = state.world_from_reference
        turned = state.moved_to(look(pose[:3, 3], heading(pose) + np.pi))
        behind = turned.propose(index)
        return (turned, behind) if len(behind.draw) > len(ahead.draw) else (state, ahead)

    @property
    def is_stuck(self) -> bool:
        return not len(self.choice[1].draw)

    @cached_property
    def scores(self) -> Scores:
        """The oracle's verdict on the candidates."""
        state, candidates = self.choice
        return self.reconstruction.score(candidates.world_from_camera, state.camera)

    def after(self, candidate: int, points_per_view: int) -> "Rollout":
        state, candidates = self.choice
        pose, reconstruction = candidates.world_from_camera[candidate], copy(self.reconstruction)
        seen = reconstruction.add_view(pose, state.camera)
        return Rollout(state.add_view(pose, seen, points_per_view), reconstruction)
