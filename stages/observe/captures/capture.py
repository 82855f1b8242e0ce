"""A whole recording in our conventions, and the snippets that it is cut into."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np

from pipeline.cache.records import Snippet
from pipeline.cache.sources.atek.layout import SNIPPET_FRAMES, SNIPPET_STRIDE
from pipeline.models.geometry.cameras import Camera
from pipeline.models.geometry.poses import moved

IMAGE_SIDE = 240
"""A snippet's camera is resized to ASE's, so that labels cost and mean the same for photographs of any size."""


@dataclass(frozen=True)
class Capture:
    """T frames at `world_from_camera` (T, 4, 4), upright, and the distinct `points` (P, 3) that they saw.

    The world is level and in metres; `capture_from_world` (4, 4) leads back to the capture's own. `keyframes` are the
    places of the frames at which the camera had moved on, and `seen_by(k)` gives the rows of the k-th one's points.
    """

    scene: str
    building: str
    camera: Camera
    frame_ids: np.ndarray = field(repr=False)
    world_from_camera: np.ndarray = field(repr=False)
    points: np.ndarray = field(repr=False)
    inv_dist_std: np.ndarray = field(repr=False)
    keyframes: np.ndarray = field(repr=False)
    seen_by: Callable[[int], np.ndarray] = field(repr=False)
    capture_from_world: np.ndarray = field(repr=False)
    notes: tuple[str, ...]

    def to_own_world(self, world_from_camera: np.ndarray) -> np.ndarray:
        """Poses (..., 4, 4) in the capture's own world and units."""
        return moved(self.capture_from_world, world_from_camera)

    def from_own_world(self, capture_from_camera: np.ndarray) -> np.ndarray:
        return moved(np.linalg.inv(self.capture_from_world), capture_from_camera)

    def snippets(self) -> Iterator[Snippet]:
        """Runs of keyframes that overlap by half. The last ends where the capture does."""
        count, seen_by = len(self.keyframes), lru_cache(SNIPPET_FRAMES)(self.seen_by)
        last = max(count - SNIPPET_FRAMES, 0)
        for number, first in enumerate([*range(0, last, SNIPPET_STRIDE), last]):
            chosen = range(first, min(first + SNIPPET_FRAMES, count))
            yield self.snippet(f"{self.scene}_{number:06d}", chosen, list(map(seen_by, chosen)))

    def snippet(self, key: str, chosen: Sequence[int], seen: list[np.ndarray]) -> Snippet:
        """Of the `chosen` keyframes, with the rows of the points that each has `seen`."""
        frames, rows = self.keyframes[list(chosen)], np.concatenate(seen)
        return Snippet(
            key=key,
            scene=self.scene,
            building=self.building,
            frame_ids=self.frame_ids[frames],
            camera=self.camera.scaled(IMAGE_SIDE / max(self.camera.width, self.camera.height)).to_array(),
            world_from_camera=self.world_from_camera[frames],
            points=self.points.take(rows, axis=0),
            point_lengths=np.array([len(some) for some in seen]),
            inv_dist_std=self.inv_dist_std[rows],
            bounds=self._bounds,
            capture_from_world=self.capture_from_world,
            notes=self.notes,
        )

    @cached_property
    def _bounds(self) -> np.ndarray:
        """Around the points, and well around the cameras: one that looks down sees nothing as high as itself."""
        places = self.world_from_camera[:, :3, 3]
        low, high = np.quantile(self.points[:: len(self.points) // 100_000 + 1], [0.001, 0.999], axis=0)
        return np.array([np.minimum(low, places.min(axis=0) - 0.5), np.maximum(high, places.max(axis=0) + 0.5)])
