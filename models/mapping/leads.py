"""A look beyond the next view: good views that were passed by draw the camera back once little is left near it."""

from collections.abc import Callable

import numpy as np

from pipeline.models.mapping.classical import eye_level, faded
from pipeline.models.mapping.voxels import VOXEL, VoxelMap, regridded

_LATER, _FADE = 1.5, 0.05
"""The weight of what later views would gain, and the rate at which a lead's gain fades, by the metre of the way."""
_LIKE_IT = 0.7
"""The share of a view's own gain that another one near it is taken to have."""
_NEW_PLACE, _NEW_BEYOND, _PLACES_KEPT = 0.3, 1.8, 256
"""A view counts for this much more if it is so many metres from the latest places of the camera."""
_NEAR, _SPACING = 2.0, 1.2
"""Metres. A nearer lead is within the candidates' own reach. One is kept for each square and quarter of the compass."""
_BORDER, _LONGEST_WAY = 12, 80
"""Voxels."""
_CHECKED_A_STEP, _MOST_AGE, _MOST = 6, 6, 1024


class Leads:
    """Each has a pose, its gain, and the step at which that was judged. Gains only fall, so old ones are bounds."""

    def __init__(self) -> None:
        self._poses, self._gains, self._steps = np.empty((0, 4, 4)), np.empty(0), np.empty(0, np.int64)
        self._step, self._pull = -1, np.zeros((0, 0), np.float32)
        self._offered = self._poses, self._gains
        self._ways, self._corner = np.zeros((0, 0), bool), np.zeros(2, np.int64)
        self._visited = np.empty((0, 2))

    def scores(
        self, voxels: VoxelMap, step: int, views: np.ndarray, gains_of: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """(N,): each view's gain, and what may follow from there. Within one `step`, equal views get equal scores."""
        due, places = np.empty(0, np.int64), voxels.places(views[:, :3, 3])
        if is_new_step := step != self._step:
            self._keep_offered(voxels)
            promise = self._gains * np.exp(-_FADE * self._metres_away(voxels))
            due = np.argsort(-promise * np.sqrt(np.minimum(step - self._steps, _MOST_AGE)))[:_CHECKED_A_STEP]
        gains, self._gains[due] = np.split(gains_of(np.concatenate([views, self._poses[due]])), [len(views)])
        self._note_ways(voxels, places)
        if is_new_step:
            self._visited = np.vstack([self._visited, (voxels.eye + voxels.corner)[:2]])[-_PLACES_KEPT:]
            self._step, self._steps[due], self._pull = step, step, self._spread(voxels)
        self._offer(views, gains)
        later = np.maximum(self._pull[self._cells(voxels, places)], _LIKE_IT * gains)
        return gains * (1 + _NEW_PLACE * self._novelty(voxels, places)) + _LATER * later

    def _novelty(self, voxels: VoxelMap, places: np.ndarray) -> np.ndarray:
        """From 0 where the camera has stood, to 1."""
        offsets = (places + voxels.corner)[:, None, :2] - self._visited
        metres = VOXEL * np.sqrt((offsets[..., 0] ** 2 + offsets[..., 1] ** 2).min(axis=1))
        return np.minimum(metres / _NEW_BEYOND, 1)

    def _offer(self, views: np.ndarray, gains: np.ndarray) -> None:
        views, gains = np.concatenate([self._offered[0], views]), np.append(self._offered[1], gains)
        best = np.argsort(-gains)[:_MOST]
        self._offered = views[best], gains[best]

    def _note_ways(self, voxels: VoxelMap, places: np.ndarray) -> None:
        """The caller offers only what it can reach, whereas free space may lie over a table, or out of a window."""
        corner = voxels.corner[:2] - _BORDER
        self._ways = regridded(self._ways, self._corner, corner, corner + voxels.sight.shape[:2] + 2 * _BORDER)
        self._corner = corner
        longest = min(np.abs(places - voxels.eye).max(initial=0), _LONGEST_WAY)
        x, y = self._cells(voxels, np.linspace(voxels.eye, places, int(longest) + 2))
        self._ways[x, y] = self._ways[x[:-1], y[1:]] = True  # The pull passes no corner, so each one is filled.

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

        is_wall = np.pad(voxels.cells[eye_level(voxels)].any(axis=2), _BORDER)
        worth, is_far = np.zeros(is_wall.shape, np.float32), self._metres_away(voxels) > _NEAR
        cells = self._cells(voxels, voxels.places(self._poses[is_far, :3, 3]))
        np.maximum.at(worth, cells, self._gains[is_far].astype(np.float32))
        return maximum_filter(faded(worth, self._ways & ~is_wall, np.exp(-_FADE * VOXEL)), 2)

    @staticmethod
    def _cells(voxels: VoxelMap, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """In the map's plan with its border, whose outermost cells stay empty."""
        cells = (places[..., :2] + _BORDER).clip(1, np.add(voxels.sight.shape[:2], 2 * _BORDER - 2)).astype(int)
        return cells[..., 0], cells[..., 1]
