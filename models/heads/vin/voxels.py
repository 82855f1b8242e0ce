"""The weight-free side of the scene field: channels, pooling windows and frustum samples.

Volumes are [z, y, x]. The field's network acts on each voxel alone, so the voxels can be given as any list of rows:

- Evidence channels take a few dozen distinct values (counts x two masks). The rows are that *palette*, and pooling or
  sampling the field is a weighted sum over them.
- With EVL's probabilities every voxel is a row of its own (*dense*), kept in float16.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch

from pipeline.models.compute.jit import compiled
from pipeline.models.errors import InputError
from pipeline.models.geometry.cameras import camera_from_array
from pipeline.models.geometry.poses import invert, transform
from pipeline.models.heads.arrays import Arrays, Inputs
from pipeline.models.heads.vin.settings import NETWORK_CHANNELS, VinSettings

NECK_WIDTH = 64
_CORNERS = np.mgrid[:2, :2, :2].reshape(3, 8).T
_Field = tuple[Arrays, np.ndarray, np.ndarray]
"""A field's arrays, and over its voxels the mean of the channels (F,) and of their products (F, F)."""


class Frustum(NamedTuple):
    """`voxels` (N, 8 S) and the `weights` that average each view's samples in the grid, and their share (N,)."""

    voxels: np.ndarray
    weights: np.ndarray
    valid: np.ndarray


def is_dense(settings: VinSettings) -> bool:
    return any(name in NETWORK_CHANNELS for name in settings.field_channels)


def field_width(settings: VinSettings) -> int:
    return sum(NECK_WIDTH if name == "neck_feat" else 1 for name in settings.field_channels)


def normalised_counts(counts: np.ndarray, largest: float, settings: VinSettings) -> np.ndarray:
    counts, largest = counts.astype(np.float32), max(float(largest), 1.0)
    return np.log1p(counts) / float(np.log1p(largest)) if settings.counts_norm == "log1p" else counts / largest


def channel_values(volumes: Inputs, settings: VinSettings) -> np.ndarray:
    """(F, ...) float32: the chosen channels, from the cached arrays (...) of any voxels that include the most seen."""
    counts = volumes["counts"]

    def channel(name: str) -> np.ndarray:
        match name:
            case "counts_norm":
                return normalised_counts(counts, counts.max(), settings)
            case "observed":
                return counts > 0
            case "unknown":
                return counts == 0
            case "new_surface_prior":
                return channel("unknown") * channel("occ_pr")
            case "free_input" if settings.free_space == "proxy":
                return channel("observed") & (volumes["occ_input"] <= 0.5)
            case "occ_pr" if settings.occ_pr_is_logits:
                return (1 + np.tanh(volumes[name].astype(np.float32) / 2)) / 2
        return volumes[name]

    channels = [channel(name).reshape(-1, *counts.shape) for name in settings.field_channels]
    return np.concatenate(channels, dtype=np.float32)


def prepare_field(sample: Inputs, settings: VinSettings, pool_grid: int) -> Arrays:
    """The inputs of `field.SceneField`."""
    frustum = frustum_corners(sample, settings) if settings.voxel_frustum else None
    field, mean, squares = (_dense if is_dense(settings) else _palette)(sample, settings, pool_grid, frustum)
    if not np.isfinite(squares).all():
        raise InputError("the volumes hold values that are not finite")
    field |= {"field_mean": mean, "field_covariance": squares - np.outer(mean, mean)}
    field |= {"frustum_valid": frustum.valid} if frustum else {}
    return {name: np.ascontiguousarray(x, np.float32 if x.dtype == np.float64 else None) for name, x in field.items()}


def _palette(sample: Inputs, settings: VinSettings, grid: int, frustum: Frustum | None) -> _Field:
    """`field` is (1, F, U) for U distinct voxels; `pool` (G³, U) and `frustum_weights` (N, U) are their shares."""
    codes = sample["counts"].astype(np.uint16) * 4 + (sample["occ_input"] != 0) * np.uint8(2)
    codes += sample["free_input"] != 0
    side, size = len(codes), int(codes.max()) + 1
    everywhere = _window_shares(codes, pool_windows(side, 1), size)[0]
    used = np.flatnonzero(everywhere)
    rows = channel_values({"counts": used >> 2, "occ_input": used >> 1 & 1, "free_input": used & 1}, settings)
    pool = _window_shares(codes, pool_windows(side, grid), size)[:, used]
    field = {"field": rows[None], "pool": pool, "field_mask": np.ones(len(used), bool)}
    if frustum:
        slots = np.arange(len(frustum.voxels))[:, None] * size + codes.ravel()[frustum.voxels]
        totals = np.bincount(slots.ravel(), frustum.weights.ravel(), len(slots) * size)
        field["frustum_weights"] = totals.reshape(-1, size)[:, used]
    weighted = rows * everywhere[used]
    return field, weighted.sum(1), weighted @ rows.T


def _dense(sample: Inputs, settings: VinSettings, grid: int, frustum: Frustum | None) -> _Field:
    """`field` is (G³, F, M), the voxels of each pooling window, and `frustum_rows` (N, F, 8 S) those of each view."""
    halves = torch.from_numpy(channel_values(sample, settings)).flatten(1).half()  # NumPy converts ten times slower
    voxels, real = _window_voxels(len(sample["counts"]), grid)
    rows = halves.numpy().view(np.uint16)
    field = {"field": _gathered(rows, voxels).view(np.float16), "field_mask": real, "window_sizes": real.sum(1) * 1.0}
    if frustum:
        field |= {"frustum_rows": _gathered(rows, frustum.voxels).view(np.float16), "frustum_weights": frustum.weights}
    # Planes of voxels are summed in float32, and their sums in float64.
    planes = halves.float().unflatten(1, (len(sample["counts"]), -1)).transpose(0, 1)
    totals, squares = (sums.numpy().sum(0, dtype=np.float64) for sums in (planes.sum(2), planes @ planes.mT))
    return field, totals / rows.shape[1], squares / rows.shape[1]


@compiled
def _gathered(rows: np.ndarray, voxels: np.ndarray) -> np.ndarray:
    """(G, F, M) from `rows` (F, V) at `voxels` (G, M)."""
    found = np.empty((len(voxels), len(rows), voxels.shape[1]), rows.dtype)
    for group in range(len(voxels)):
        for row in range(len(rows)):
            for member in range(voxels.shape[1]):
                found[group, row, member] = rows[row, np.uint64(voxels[group, member])]
    return found


@lru_cache(maxsize=8)
def _window_voxels(side: int, grid: int) -> tuple[np.ndarray, np.ndarray]:
    """Flat indices (G³, M) of each window's voxels, and which count: smaller windows are padded with repeats."""
    start, stop = pool_windows(side, grid).T[..., None]
    steps = start + np.arange((stop - start).max())

    def combined(z: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        return (z[:, None, None, :, None, None] + y[:, None, None, :, None] + x[:, None, None, :]).reshape(grid**3, -1)

    inside, beyond = np.minimum(steps, stop - 1), steps >= stop
    return combined(inside * side**2, inside * side, inside), ~combined(beyond, beyond, beyond)


def pool_windows(side: int, grid: int) -> np.ndarray:
    """(grid, 2): the start and stop of adaptive average pooling's windows along one axis."""
    steps = np.arange(grid + 1) * side
    return np.stack([steps[:-1] // grid, -(-steps[1:] // grid)], axis=1)


def token_centres(sample: Inputs, grid: int) -> np.ndarray:
    """(grid³, 3) xyz in the voxel frame: the mean voxel centre of each pooling window, in [z, y, x] order."""
    side = len(sample["counts"])
    low, high = sample["voxel_extent"].reshape(3, 2).T
    middles = pool_windows(side, grid).mean(1) / side
    return low + (high - low) * middles[np.mgrid[:grid, :grid, :grid].reshape(3, -1)[::-1].T]


def trilinear(sample: Inputs, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """World points (..., 3) to flat voxel indices (..., 8), their weights, and positions (..., 3) in voxels."""
    side = len(sample["counts"])
    low, high = sample["voxel_extent"].astype(np.float64).reshape(3, 2).T
    position = (transform(invert(sample["world_from_voxel"]), points) - low) / (high - low) * side
    centred = np.clip(position - 0.5, 0, side - 1)
    first = np.minimum(centred.astype(np.intp), side - 2)
    x, y, z = np.moveaxis(np.stack([1 - (centred - first), centred - first], axis=-1), -2, 0)
    weights = x[..., :, None, None] * y[..., None, :, None] * z[..., None, None, :]
    strides = np.array([1, side, side**2])
    return (first @ strides)[..., None] + _CORNERS @ strides, weights.reshape(*points.shape[:-1], 8), position


def frustum_points(sample: Inputs, settings: VinSettings) -> np.ndarray:
    """(N, S, 3) in the world: a grid of pixels about the principal point, at each depth."""
    camera = camera_from_array(sample["camera"]).pinhole()
    size, centre = np.array([camera.width, camera.height]), np.array([camera.cx, camera.cy])
    half = np.clip(np.minimum(centre, size - 1 - centre), 0, 0.475 * size.min()) / [camera.fx, camera.fy]
    steps = np.linspace(-1, 1, settings.frustum_grid) * (settings.frustum_grid > 1)
    rays = np.stack(np.broadcast_arrays(half[0] * steps, half[1] * steps[:, None], 1.0), axis=-1)
    return transform(sample["world_from_camera"], np.multiply.outer(settings.frustum_depths, rays).reshape(-1, 3))


def frustum_corners(sample: Inputs, settings: VinSettings) -> Frustum:
    corners, weights, position = trilinear(sample, frustum_points(sample, settings))
    valid = np.asarray(((position >= 0.5) & (position <= len(sample["counts"]) - 0.5)).all(-1))
    divisor = valid.shape[1] if settings.use_unknown_token else np.maximum(valid.sum(1, keepdims=True), 1)
    weights = weights * (valid / divisor)[..., None]
    return Frustum(corners.reshape(len(valid), -1), weights.reshape(len(valid), -1), valid.mean(1))


def observed_at_cameras(sample: Inputs, settings: VinSettings) -> np.ndarray:
    """(N,): `counts_norm` at each camera's centre, 0 outside the grid."""
    counts = sample["counts"]
    corners, weights, position = trilinear(sample, sample["world_from_camera"][:, :3, 3])
    inside = ((position >= 0) & (position <= len(counts))).all(-1)
    values = normalised_counts(counts.ravel()[corners], counts.max(), settings)
    return ((values * weights).sum(-1) * inside).astype(np.float32)


def progress_so_far(sample: Inputs, settings: VinSettings) -> np.ndarray:
    """(3,): how far the reconstruction has come, by mean `counts_norm`, the largest count and the number of points."""
    counts = sample["counts"]
    largest = float(counts.max())
    mean = normalised_counts(counts, largest, settings).mean()
    return np.array([mean, np.log1p(largest), np.log1p(len(sample["points"]))], np.float32)


@compiled
def _window_shares(codes: np.ndarray, windows: np.ndarray, size: int) -> np.ndarray:
    """(G³, size): the share of each code among the voxels of each window."""
    grid = len(windows)
    shares = np.empty((grid**3, size))
    tallies = np.empty((4, size), np.int32)  # neighbours mostly share a code; one counter would serialise the loop
    for token in range(grid**3):
        (z0, z1), (y0, y1), (x0, x1) = windows[token // grid**2], windows[token // grid % grid], windows[token % grid]
        tallies[:] = 0
        for z in range(z0, z1):
            for y in range(y0, y1):
                line = codes[z, y, x0:x1]
                for x in range(len(line)):
                    tallies[x & 3, line[x]] += 1
        scale = 1 / ((z1 - z0) * (y1 - y0) * (x1 - x0))
        for code in range(size):
            shares[token, code] = (tallies[0, code] + tallies[1, code] + tallies[2, code] + tallies[3, code]) * scale
    return shares
