"""Semidense points as SLAM makes them: born where the image has a gradient, then followed while they are in sight."""

import numpy as np
from numpy.random import Generator

from pipeline.models.geometry.cameras import Fisheye624
from pipeline.models.geometry.poses import invert, transform
from pipeline.models.mesh.index import MeshIndex
from pipeline.models.simulator.noise import measure
from pipeline.models.simulator.shading import lens_rays

_FAINTEST_EDGE = 7
_TYPICAL_EDGE_SHARE = 0.09
_MEAN_LIFE_FRAMES = 9
_LISTED_TWICE = 0.2
_MAX_RANGE = 15.0
_SURE_DEPTH = 3.5
"""Metres. Beyond this a step gives so little parallax that ever fewer edges become points."""


class PointTracker:
    """Takes a walk's frames in order. A point's noisy position is fixed at its birth."""

    def __init__(self, rng: Generator, index: MeshIndex, lens: Fisheye624, rows_per_frame: int) -> None:
        self._rng, self._index, self._lens, self._rows_per_frame = rng, index, lens, rows_per_frame
        self._rays = lens_rays(lens)
        seen = np.isfinite(self._rays[..., 0])
        self._has_neighbours = seen[:-1, :-1] & seen[1:, :-1] & seen[:-1, 1:]
        self._points: list[np.ndarray] = []
        self._inv_dist_std: list[np.ndarray] = []
        self._count = 0
        self._alive = np.empty(0, [("id", "i4"), ("true", "f8", 3), ("life", "i4"), ("rows", "i4"), ("std", "f4")])

    def observe(self, world_from_sensor: np.ndarray, image: np.ndarray, depth: np.ndarray) -> np.ndarray:
        """The numbers of the points that this frame lists, the most certain first."""
        self._alive["life"] -= 1
        alive = self._alive[self._alive["life"] > 0]
        seen = alive[self._in_sight(alive["true"], world_from_sensor, depth)]

        grey = image[..., 1].astype(np.int16)
        steps = np.abs(np.stack([grey[:-1, 1:], grey[1:, :-1]]) - grey[:-1, :-1])
        edges = np.flatnonzero((np.maximum(*steps) >= _FAINTEST_EDGE) & self._has_neighbours)
        richness = min(len(edges) / (_TYPICAL_EDGE_SHARE * grey.size), 1.5)
        wanted = int((richness * self._rows_per_frame - seen["rows"].sum()) / (1 + _LISTED_TWICE))
        if wanted > 0:
            contrast = np.minimum(steps.reshape(2, -1)[:, edges].max(axis=0), 40)
            nearness = _SURE_DEPTH / np.maximum(depth[np.divmod(edges, steps.shape[2])], _SURE_DEPTH)
            born = self._spawn(world_from_sensor, edges, contrast * nearness**3, wanted)
            alive, seen = np.concatenate([alive, born]), np.concatenate([seen, born])
        self._alive = alive
        order = np.argsort(seen["std"], kind="stable")
        return np.repeat(seen["id"][order], seen["rows"][order])

    def cloud(self) -> tuple[np.ndarray, np.ndarray]:
        """Every point so far (P, 3) and its `inv_dist_std` (P,), by number, in float32."""
        points = np.concatenate([np.empty((0, 3)), *self._points], dtype=np.float32)
        return points, np.concatenate([np.empty(0), *self._inv_dist_std], dtype=np.float32)

    def _in_sight(self, points: np.ndarray, world_from_sensor: np.ndarray, depth: np.ndarray) -> np.ndarray:
        local = transform(invert(world_from_sensor), points)
        pixels, visible = self._lens.project(local)
        visible &= local[:, 2] > 0.45 * np.linalg.norm(local, axis=1)  # Far off axis the lens's polynomial folds back.
        u, v = np.minimum(pixels[visible].astype(int), np.subtract(depth.shape[::-1], 2)).T
        # A point on a silhouette lies between pixels, so it is hidden only if all four around it are nearer.
        around = np.stack([depth[v, u], depth[v, u + 1], depth[v + 1, u], depth[v + 1, u + 1]])
        visible[visible] = ((around == 0) | (1.02 * around + 0.02 > local[visible, 2])).any(axis=0)
        return visible

    def _spawn(self, world_from_sensor: np.ndarray, edges: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
        rng = self._rng
        strength = np.cumsum(weights, dtype=np.float64)
        chosen = np.searchsorted(strength, np.sort(rng.uniform(0, strength[-1], count)))
        v, u = np.divmod(edges[chosen], self._has_neighbours.shape[1])
        right, down = rng.random((2, count, 1))
        rays = self._rays[v, u] * (1 - right - down) + self._rays[v, u + 1] * right + self._rays[v + 1, u] * down
        rays = rays / np.linalg.norm(rays, axis=1, keepdims=True) @ world_from_sensor[:3, :3].T
        origin = world_from_sensor[:3, 3]
        ranges = self._index.cast(origin, rays)[0].astype(np.float64)
        hit = (ranges > 0.05) & (ranges < _MAX_RANGE)
        rays, ranges, count = rays[hit], ranges[hit], int(hit.sum())

        measured, std = measure(rng, ranges)
        self._points.append(origin + rays * measured[:, None] + rng.normal(0, 0.001, (count, 3)))
        self._inv_dist_std.append(std)

        born = np.empty(count, self._alive.dtype)
        born["id"], born["true"], born["std"] = self._count + np.arange(count), origin + rays * ranges[:, None], std
        born["life"], born["rows"] = (
            2 + rng.geometric(1 / _MEAN_LIFE_FRAMES, count),
            1 + (rng.random(count) < _LISTED_TWICE),
        )
        self._count += count
        return born
