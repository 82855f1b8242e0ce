"""What a candidate sees of the known points, with no occlusion test. Nothing here has weights."""

import math

import numpy as np
from numba import njit

from pipeline.models.compute.jit import compiled
from pipeline.models.geometry.cameras import Fisheye624, camera_from_array
from pipeline.models.geometry.lenses import fisheye_pixel
from pipeline.models.geometry.poses import invert, transform
from pipeline.models.heads.arrays import Arrays, Inputs

OBS_COUNT_SCALE = math.log1p(40)
LENS_COSINE = 0.2
"""Further off axis than this, 78 degrees, a fisheye's polynomial folds back into the image."""

_fisheye_pixel = njit(fisheye_pixel)


def subsample(count: int, limit: int) -> np.ndarray:
    """At most `limit` evenly spaced indices below `count`."""
    kept = min(count, limit)
    return np.arange(kept) * count // max(kept, 1)


def reference_points(sample: Inputs, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to `limit` finite points (P, 3), float32 in the reference frame, and their rows in the sample."""
    points = sample["points"]
    rows = np.flatnonzero(np.isfinite(points[:, 0] + points[:, 1] + points[:, 2]))
    rows = rows[subsample(len(rows), limit)]
    return transform(invert(sample["world_from_reference"]), points.take(rows, axis=0)).astype(np.float32), rows


def screen_sums(sample: Inputs, points: np.ndarray, grid: int) -> np.ndarray:
    """(N, 3, grid, grid): for each screen cell the number of `reference_points` in it, their sum of z and of z²."""
    poses = _camera_from_reference(sample).astype(np.float32)
    camera = camera_from_array(sample["camera"]).for_heads().to_array().astype(np.float32)
    return _screen_sums(np.ascontiguousarray(points.T), poses, camera, grid)


def view_features(sample: Inputs, max_points: int = 4096, grid: int = 16) -> np.ndarray:
    """(N, 5): the filled and the empty share of screen cells, the visible share of points, their depth mean and std."""
    points, _ = reference_points(sample, max_points)
    sums = screen_sums(sample, points, grid)
    coverage, totals = (sums[:, 0] > 0).mean((1, 2)), sums.sum((2, 3))
    columns = [coverage, 1 - coverage, totals[:, 0] / max(len(points), 1), *_depth_moments(totals)]
    return np.stack(columns, axis=1).astype(np.float32)


def view_planes(sample: Inputs, max_points: int, grid: int) -> np.ndarray:
    """(N, 3, grid, grid): whether a cell holds a point, and their depth mean and std."""
    sums = screen_sums(sample, reference_points(sample, max_points)[0], grid)
    return np.stack([sums[:, 0] > 0, *_depth_moments(sums)], axis=1).astype(np.float32)


def hull_shares(filled: np.ndarray) -> np.ndarray:
    """(N, G, G) bool to (N, 2): the shares of empty cells inside, and outside, the filled ones' convex hull."""
    side = filled.shape[-1]
    normals = np.mgrid[-side : side + 1, -side : side + 1].reshape(2, -1)  # any hull edge has one of these
    heights = (np.mgrid[:side, :side].reshape(2, -1).T @ normals[:, np.gcd(*normals) == 1]).astype(np.int16)
    cells = filled.reshape(len(filled), -1)
    hull = np.array([(heights <= heights[row].max(0, initial=-(2**15))).all(1).mean() for row in cells])
    return np.stack([hull - cells.mean(1), 1 - hull], axis=1).astype(np.float32)


def point_tokens(sample: Inputs, max_points: int, limit: int, keep_invisible: bool) -> Arrays:
    """Each view's tokens (N, T, 5): x and y in [-1, 1], depth, `inv_dist_std` and scaled `obs_count`.

    Visible points come first, so the limit cuts invisible ones. Those have zeros for their coordinates.
    """
    points, rows = reference_points(sample, max_points)
    camera = camera_from_array(sample["camera"])
    local = transform(_camera_from_reference(sample), points)
    pixels, visible = camera.project(local)
    if isinstance(camera, Fisheye624):
        visible &= local[..., 2] > LENS_COSINE * np.linalg.norm(local, axis=-1)
    screen = 2 * pixels / np.maximum([camera.width - 1, camera.height - 1], 1) - 1
    quality = np.stack([sample["inv_dist_std"][rows], np.log1p(sample["obs_count"][rows] * 1.0) / OBS_COUNT_SCALE], 1)
    length = max(1, min(limit, len(points) if keep_invisible else visible.sum(1).max()))
    tokens = np.zeros((len(local), length, 5), np.float32)
    shown, real = np.zeros((2, *tokens.shape[:2]), bool)
    for view, sees in enumerate(visible):
        seen, unseen = np.flatnonzero(sees), np.flatnonzero(~sees)
        seen = seen[subsample(len(seen), length)]
        chosen = np.concatenate([seen, unseen[subsample(len(unseen), (length - len(seen)) * keep_invisible)]])
        tokens[view, : len(seen), :3] = np.column_stack([screen[view, seen], local[view, seen, 2]])
        tokens[view, : len(chosen), 3:] = np.nan_to_num(quality[chosen], posinf=0, neginf=0)
        shown[view, : len(seen)] = real[view, : len(chosen)] = True
    return {"point_tokens": tokens, "point_visible": shown, "point_mask": real}


def _camera_from_reference(sample: Inputs) -> np.ndarray:
    return invert(sample["world_from_camera"]) @ sample["world_from_reference"]


def _depth_moments(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    count = np.maximum(sums[:, 0], 1)
    mean = sums[:, 1] / count
    return mean, np.sqrt(np.maximum(sums[:, 2] / count - mean**2, 0))


@compiled
def _screen_sums(points: np.ndarray, poses: np.ndarray, camera: np.ndarray, grid: int) -> np.ndarray:
    """Separate loops without branches, so that the projection vectorises and nothing is mispredicted."""
    count = points.shape[1]
    sums = np.zeros((len(poses), 3, grid, grid))
    local, hits = np.empty((3, count), np.float32), np.empty(count + 1, np.uint32)
    px, py, pz, u, v, z = points[0], points[1], points[2], local[0], local[1], local[2]
    last_u, last_v = camera[0] - np.float32(1), camera[1] - np.float32(1)
    for view in range(len(poses)):
        for axis in range(3):
            a, b, c, d = poses[view, axis]
            coordinate = local[axis]
            for i in range(count):
                coordinate[i] = a * px[i] + b * py[i] + c * pz[i] + d
        if len(camera) == 6:
            fx, fy, cx, cy = camera[2:]
            for i in range(count):
                u[i], v[i] = cx + fx * u[i] / z[i], cy + fy * v[i] / z[i]
        else:
            lens = camera[2:17]
            for i in range(count):
                if z[i] > LENS_COSINE * np.sqrt(u[i] ** 2 + v[i] ** 2 + z[i] ** 2):
                    u[i], v[i] = _fisheye_pixel(u[i], v[i], z[i], lens)
                    z[i] *= (u[i] - lens[1]) ** 2 + (v[i] - lens[2]) ** 2 < camera[17] ** 2
                else:
                    z[i] = 0
        found = 0
        for i in range(count):
            hits[found] = i
            found += (z[i] > 0) & (u[i] >= 0) & (u[i] <= last_u) & (v[i] >= 0) & (v[i] <= last_v)
        per_u, per_v = grid / camera[0], grid / camera[1]
        for hit in hits[:found]:
            row, column, depth = int((v[hit] + 0.5) * per_v), int((u[hit] + 0.5) * per_u), np.float64(z[hit])
            sums[view, 0, row, column] += 1
            sums[view, 1, row, column] += depth
            sums[view, 2, row, column] += depth * depth
    return sums
