"""Semidense points as SLAM makes them: born where the image has a gradient, then followed while they are in sight."""

import numpy as np
from numba import njit
from numpy.random import Generator

from pipeline.models.compute.jit import compiled
from pipeline.models.compute.simd import item
from pipeline.models.geometry.cameras import Fisheye624, kept_rays
from pipeline.models.geometry.lenses import fisheye_pixel
from pipeline.models.geometry.poses import invert, transform
from pipeline.models.mesh.index import MeshIndex
from pipeline.models.simulator.noise import measure

_FAINTEST_EDGE, _STRONGEST_EDGE = 7, 40
_TYPICAL_EDGE_SHARE = 0.09
_MEAN_LIFE_FRAMES = 9
_LISTED_TWICE = 0.2
_MAX_RANGE = 15.0
_SURE_DEPTH = 3.5
"""Metres. Beyond this a step gives so little parallax that ever fewer edges become points."""

_fisheye_pixel = njit(fisheye_pixel)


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

        edges, strength = _edges(image, depth, self._has_neighbours)
        richness = min(len(edges) / (_TYPICAL_EDGE_SHARE * depth.size), 1.5)
        wanted = int((richness * self._rows_per_frame - seen["rows"].sum()) / (1 + _LISTED_TWICE))
        if wanted > 0:
            born = self._spawn(world_from_sensor, edges, strength, wanted)
            alive, seen = np.concatenate([alive, born]), np.concatenate([seen, born])
        self._alive = alive
        order = np.argsort(seen["std"], kind="stable")
        return np.repeat(seen["id"][order], seen["rows"][order])

    def cloud(self) -> tuple[np.ndarray, np.ndarray]:
        """Every point so far (P, 3) and its `inv_dist_std` (P,), by number, in float32."""
        points = np.concatenate([np.empty((0, 3)), *self._points], dtype=np.float32)
        return points, np.concatenate([np.empty(0), *self._inv_dist_std], dtype=np.float32)

    def _in_sight(self, points: np.ndarray, world_from_sensor: np.ndarray, depth: np.ndarray) -> np.ndarray:
        return _in_sight(
            transform(invert(world_from_sensor), points), self._lens.params, self._lens.valid_radius, depth
        )

    def _spawn(self, world_from_sensor: np.ndarray, edges: np.ndarray, strength: np.ndarray, count: int) -> np.ndarray:
        rng = self._rng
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


@compiled
def _edges(image: np.ndarray, depth: np.ndarray, has_neighbours: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pixels (E,) at which green steps to the right or below, and the running sum of their chances."""
    green, depths, width = image.ravel(), depth.ravel(), depth.shape[1]
    edges, steps, count = np.empty(len(depths), np.int32), np.empty(len(depths), np.int32), 0
    for pixel in range(len(has_neighbours)):
        own = np.int32(item(green, 3 * pixel + 1))
        step = max(abs(item(green, 3 * pixel + 4) - own), abs(item(green, 3 * (pixel + width) + 1) - own))
        edges[np.uint64(count)], steps[np.uint64(count)] = pixel, step
        count += (step >= _FAINTEST_EDGE) & has_neighbours[pixel]
    strength, total, sure = np.empty(count), 0.0, np.float32(_SURE_DEPTH)
    for edge in range(count):
        nearness = sure / max(item(depths, edges[edge]), sure)
        total += np.float32(min(steps[edge], _STRONGEST_EDGE)) * (nearness * nearness) * nearness
        strength[edge] = total
    return edges[:count], strength


@compiled
def _in_sight(local: np.ndarray, lens: tuple, valid_radius: float, depth: np.ndarray) -> np.ndarray:
    """(P,): which of the points (P, 3) in the camera's frame it sees."""
    visible, (height, width) = np.zeros(len(local), np.bool_), depth.shape
    for point in range(len(local)):
        x, y, z = local[point, 0], local[point, 1], local[point, 2]
        if z <= 0.45 * np.sqrt(x * x + y * y + z * z):  # Far off axis the lens's polynomial folds back.
            continue
        u, v = _fisheye_pixel(x, y, z, lens)
        if 0 <= u <= width - 1 and 0 <= v <= height - 1 and (u - lens[1]) ** 2 + (v - lens[2]) ** 2 < valid_radius**2:
            # A point on a silhouette lies between pixels, so it is hidden only if all four around it are nearer.
            row, column = min(int(v), height - 2), min(int(u), width - 2)
            for around in (
                depth[row, column],
                depth[row, column + 1],
                depth[row + 1, column],
                depth[row + 1, column + 1],
            ):
                visible[point] |= (around == 0) | (np.float32(1.02) * around + np.float32(0.02) > z)
    return visible
