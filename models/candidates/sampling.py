"""Drawing and pruning until there are enough candidates."""

import math
from dataclasses import dataclass
from typing import get_args

import numpy as np

from pipeline.models.candidates.laws import draw_views
from pipeline.models.candidates.pruning import RULES, Obstacles, rules_passed
from pipeline.models.candidates.settings import CandidateSettings, Orientation
from pipeline.models.errors import InputError
from pipeline.models.geometry.poses import levelled, look

_TURNS_PITCH = np.radians(30)


@dataclass(frozen=True)
class Candidates:
    """The N survivors of D draws.

    `world_from_camera` is (N, 4, 4) and `draw` (N,) says which draw each was. `passed` (D, 3) has every draw's result
    under each of `pruning.RULES`, and `origin` (D, 2) its mixture component and its place in `Orientation`.
    """

    world_from_camera: np.ndarray
    draw: np.ndarray
    passed: np.ndarray
    origin: np.ndarray

    @property
    def removed(self) -> np.ndarray:
        """(3,): how many draws each rule removed, of those that the rules before it left."""
        left = np.logical_and.accumulate(self.passed, axis=1).sum(axis=0)
        return -np.diff(left, prepend=len(self.passed))

    def only(self, are_kept: np.ndarray) -> "Candidates":
        return Candidates(self.world_from_camera[are_kept], self.draw[are_kept], self.passed, self.origin)

    def with_turns(self, world_from_camera: np.ndarray, total: int, rng: np.random.Generator) -> "Candidates":
        """Made up to `total` by views from where the camera stands, facing any way."""
        count = max(total - len(self.draw), 0)
        turns = look(
            world_from_camera[:3, 3], rng.uniform(-np.pi, np.pi, count), rng.uniform(-1, 1, count) * _TURNS_PITCH
        )
        return Candidates(
            np.concatenate([self.world_from_camera, turns]),
            np.append(self.draw, len(self.passed) + np.arange(count, dtype=np.int32)),
            np.concatenate([self.passed, np.ones((count, len(RULES)), bool)]),
            np.concatenate([self.origin, np.zeros((count, 2), np.uint8)]),
        )

    def require_any(self) -> None:
        """Raise `InputError`, with what each rule removed, if no view survived."""
        if not len(self.draw):
            counts = ", ".join(f"{count} {rule}" for count, rule in zip(self.removed, RULES, strict=True))
            raise InputError(f"no candidate view survived pruning (of {len(self.passed)} draws: {counts})")


def propose_views(
    settings: CandidateSettings,
    world_from_reference: np.ndarray,
    rng: np.random.Generator,
    *,
    index: Obstacles | None = None,
    box: np.ndarray | None = None,
    target: np.ndarray | None = None,
    heights: np.ndarray | None = None,
) -> Candidates:
    """Candidates around an upright reference camera. Fewer than asked, or none, remain if the resamples run out.

    `box` (2, 3) is `pruning.snippet_box`, and `target` (3,) what the orientation `target_point` looks at.
    With `heights` (2,), the views stand between those two, whatever their elevation.
    """
    frame = levelled(world_from_reference) if settings.align_to_gravity else world_from_reference
    poses, chosen, passed, origins = [], [], [], []
    for component, (law, stream) in enumerate(
        zip(settings.components, rng.spawn(len(settings.components)), strict=True)
    ):
        wanted, draws = law.count, math.ceil(law.count * settings.oversample)
        for _ in range(1 + settings.max_resamples):
            poses.append(draw_views(law, draws, frame, stream, target, heights))
            passed.append(rules_passed(settings, frame[:3, 3], poses[-1][:, :3, 3], index, box))
            origins.append(np.tile([component, get_args(Orientation).index(law.orientation)], (draws, 1)))
            valid = passed[-1].all(axis=1)
            chosen.append(valid & (np.cumsum(valid) <= wanted))
            wanted -= int(chosen[-1].sum())
            if not wanted:
                break
    draw = np.flatnonzero(np.concatenate(chosen)).astype(np.int32)
    return Candidates(
        np.concatenate(poses)[draw], draw, np.concatenate(passed), np.concatenate(origins).astype(np.uint8)
    )
