"""Semidense points as SLAM makes them: born where the image has a gradient, then followed while they are in sight."""

import numpy as np
from numpy.random import Generator

from pipeline.models.geometry.cameras import Fisheye624, kept_rays
from pipeline.models.geometry.poses import invert, transform
from pipeline.models.mesh.index import MeshIndex
from pipeline.models.simulator.noise import measure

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
        self._rays = kept_rays(lens).reshape(-1, 3)
        seen = np.isfinite(kept_rays(lens)[..., 0])
        self._has_neighbours = np.pad(seen[:-1, :-1] & seen[1:, :-1] & seen[:-1, 1:], (0, 1)).ravel()[: -lens.width]
        self._points: list[np.ndarray] = []
        self._inv_dist_std: list[np.ndarray] = []
        self._count = 0
        self._alive = np.empty(0, [("id", "i4"), ("true", "f8", 3), ("life", "i4"), ("rows", "i4"), ("std", "f4")])

    def observe(self, world_from_sensor: np.ndarray, image: np.ndarray, depth: np.ndarray) -> np.ndarray:
        """The numbers of the points that this frame lists, the most certain first."""
        self._alive["life"] -= 1
        alive = self._alive.compress(self._alive["life"] > 0)  # On records this is many times quicker than indexing.
        seen = alive.compress(self._in_sight(alive["true"], world_from_sensor, depth))

        grey, width = image[..., 1].astype(np.int16).ravel(), self._lens.width
        steps = np.maximum(np.abs(grey[1 : 1 - width] - grey[:-width]), np.abs(grey[width:] - grey[:-width]))
        edges = np.flatnonzero((steps >= _FAINTEST_EDGE) & self._has_neighbours)
        richness = min(len(edges) / (_TYPICAL_EDGE_SHARE * grey.size), 1.5)
        wanted = int((richness * self._rows_per_frame - seen["rows"].sum()) / (1 + _LISTED_TWICE))
        if wanted > 0:
            contrast = np.minimum(steps.take(edges), 40)
            nearness = _SURE_DEPTH / np.maximum(depth.take(edges), _SURE_DEPTH)
            born = self._spawn(world_from_sensor, edges, contrast * np.square(nearness) * nearness, wanted)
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
        visible &= local[:, 2] > 0.45 * _lengths(local)  # Far off axis the lens's polynomial folds back.
        height, width = depth.shape
        u, v = pixels.compress(visible, axis=0).T.astype(int)
        corner = np.minimum(v, height - 2) * width + np.minimum(u, width - 2)
        # A point on a silhouette lies between pixels, so it is hidden only if all four around it are nearer.
        around = depth.take(corner + np.array([[0], [1], [width], [width + 1]]))
        visible[visible] = ((around == 0) | (1.02 * around + 0.02 > local[:, 2][visible])).any(axis=0)
        return visible

    def _spawn(self, world_from_sensor: np.ndarray, edges: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
        rng = self._rng
        strength = np.cumsum(weights, dtype=np.float64)
        chosen = np.searchsorted(strength, np.sort(rng.uniform(0, strength[-1], count)))
        corner, width = edges[chosen], self._lens.width
        right, down = rng.random((2, count, 1))
        here, beside, below = (self._rays.take(corner + step, axis=0) for step in (0, 1, width))
        rays = here * (1 - right - down) + beside * right + below * down
        rays = rays / _lengths(rays)[:, None] @ world_from_sensor[:3, :3].T
        origin = world_from_sensor[:3, 3]
        ranges = self._index.cast(origin, rays)[0].astype(np.float64)
        hit = (ranges > 0.05) & (ranges < _MAX_RANGE)
        rays, ranges, count = rays.compress(hit, axis=0), ranges[hit], int(hit.sum())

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


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
