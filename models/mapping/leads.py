"""Views that were worth taking but were not taken. They draw the camera back once little is left near it."""

from collections.abc import Callable

import numpy as np

from pipeline.models.mapping.classical import eye_level, faded
from pipeline.models.mapping.voxels import CLOSENESS, VOXEL, VoxelMap

_PULL, _FADE = 1.0, 0.1
"""What standing at a lead is worth, in its gains, and the rate at which that fades, by the metre of the way to it."""
_NEAR, _SPACING = 2.0, 1.2
"""Metres. A nearer lead is within the candidates' own reach. One is kept for each square and quarter of the compass."""
_CHECKED_A_STEP, _MOST_AGE, _MOST = 12, 6, 1024


class Leads:
    """Each has a pose, its gain, and the step at which that was judged. Gains only fall, so old ones are bounds."""

    def __init__(self) -> None:
        self._poses, self._gains, self._steps = np.empty((0, 4, 4)), np.empty(0), np.empty(0, np.int64)
        self._step, self._worth = -1, np.zeros((0, 0), np.float32)
        self._offered = self._poses, self._gains

    def scores(
        self, voxels: VoxelMap, step: int, views: np.ndarray, gains_of: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """(N,): each view's gain, and the pull at its place. Within one `step`, equal views get equal scores."""
        due = np.empty(0, np.int64)
        if is_new_step := step != self._step:
            self._keep_offered(voxels)
            promise = self._gains * np.exp(-_FADE * self._metres_away(voxels))
            due = np.argsort(-promise * np.sqrt(np.minimum(step - self._steps, _MOST_AGE)))[:_CHECKED_A_STEP]
        gains, self._gains[due] = np.split(gains_of(np.concatenate([views, self._poses[due]])), [len(views)])
        if is_new_step:
            self._step, self._steps[due], self._worth = step, step, self._spread(voxels)
        best = np.argsort(-np.append(self._offered[1], gains))[:_MOST]
        self._offered = np.concatenate([self._offered[0], views])[best], np.append(self._offered[1], gains)[best]
        return gains + _PULL * self._worth[self._cells(voxels, views)]

    def _keep_offered(self, voxels: VoxelMap) -> None:
        """The best of each square and quarter stays. An older one counts for less: its gain may have fallen."""
        poses, gains = np.concatenate([self._poses, self._offered[0]]), np.append(self._gains, self._offered[1])
        steps = np.append(self._steps, np.full(len(self._offered[1]), self._step))
        own = voxels.poses(poses)
        squares = np.floor((own[:, :2, 3] + voxels.corner[:2]) * (VOXEL / _SPACING))
        quarters = np.arctan2(own[:, 1, 2], own[:, 0, 2]) // (np.pi / 2) % 4
        order = np.argsort(-gains * np.where(steps < self._step, 0.67, 1))
        kept = order[np.sort(np.unique((squares @ [2.0**25, 4] + quarters)[order], return_index=True)[1])[:_MOST]]
        self._poses, self._gains, self._steps, self._offered = (
            poses[kept],
            gains[kept],
            steps[kept],
            (poses[:0], gains[:0]),
        )

    def _metres_away(self, voxels: VoxelMap) -> np.ndarray:
        return VOXEL * np.hypot(*(voxels.places(self._poses[:, :3, 3]) - voxels.eye)[:, :2].T)

    def _spread(self, voxels: VoxelMap) -> np.ndarray:
        from scipy.ndimage import maximum_filter

        level = eye_level(voxels)
        is_free = np.pad((voxels.sight[level] & CLOSENESS).any(axis=2) & ~voxels.cells[level].any(axis=2), 2)
        worth, is_far = np.zeros(is_free.shape, np.float32), self._metres_away(voxels) > _NEAR
        np.maximum.at(worth, self._cells(voxels, self._poses[is_far]), self._gains[is_far].astype(np.float32))
        return maximum_filter(faded(worth, is_free, np.exp(-_FADE * VOXEL)), 2)

    @staticmethod
    def _cells(voxels: VoxelMap, poses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """In the map's plan, with a border of two."""
        x, y = (voxels.places(poses[:, :3, 3])[:, :2] + 2).clip(1, np.add(voxels.sight.shape[:2], 2)).astype(int).T
        return x, y
