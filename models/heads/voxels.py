"""The weight-free side of the scene field: channels, pooling windows and frustum samples.

Volumes are [z, y, x]. The field's network acts on each voxel alone, so the voxels can be given as any list of rows:

- Evidence channels take a few dozen distinct values (counts x two masks). The rows are that *palette*, and pooling or
  sampling the field is a weighted sum over them.
- With EVL's probabilities every voxel is a row of its own (*dense*), kept in float16.
"""

import numpy as np
from numba import njit

from models.cameras import Fisheye624, camera_from_array
from models.errors import InputError
from models.heads.base import Arrays, Sample
from models.heads.vin_settings import NETWORK_CHANNELS, VinSettings
from models.poses import invert, transform

NECK_WIDTH = 64
_CORNERS = np.mgrid[:2, :2, :2].reshape(3, 8).T


def is_dense(settings: VinSettings) -> bool:
    return any(name in NETWORK_CHANNELS for name in settings.field_channels)


def field_width(settings: VinSettings) -> int:
    return sum(NECK_WIDTH if name == "neck_feat" else 1 for name in settings.field_channels)


def normalised_counts(counts: np.ndarray, largest: float, settings: VinSettings) -> np.ndarray:
    counts, largest = counts.astype(np.float32), max(float(largest), 1.0)
    return np.log1p(counts) / float(np.log1p(largest)) if settings.counts_norm == "log1p" else counts / largest


def channel_values(volumes: Sample, settings: VinSettings) -> np.ndarray:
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


def prepare_field(sample: Sample, settings: VinSettings, pool_grid: int) -> Arrays:
    """The inputs of `field.SceneField`. `field` is (Z, F, Y X) when dense and (1, F, U) for a palette of U rows."""
    side = len(sample["counts"])
    windows = pool_windows(side, pool_grid)
    corners, weights, valid = frustum_corners(sample, settings) if settings.voxel_frustum else (None, None, None)
    if is_dense(settings):
        rows = channel_values(sample, settings).astype(np.float16).reshape(-1, side**3)
        values, shares = rows.astype(np.float64), np.float64(1 / side**3)
        inside = (np.arange(side) >= windows[:, :1]) & (np.arange(side) < windows[:, 1:])
        field = {"field": rows.reshape(-1, side, side**2).swapaxes(0, 1), "pool": inside / inside.sum(1, keepdims=True)}
        if corners is not None:
            field |= {"frustum_rows": rows[:, corners].swapaxes(0, 1), "frustum_weights": weights}
    else:
        codes = sample["counts"].astype(np.uint16) * 4 + (sample["occ_input"] != 0) * np.uint8(2)
        codes += sample["free_input"] != 0
        size = int(codes.max()) + 1
        everywhere = _window_shares(codes, pool_windows(side, 1), size)[0]
        used = np.flatnonzero(everywhere)
        rows = channel_values({"counts": used >> 2, "occ_input": used >> 1 & 1, "free_input": used & 1}, settings)
        values, shares = rows.astype(np.float64), everywhere[used]
        pool = _window_shares(codes, windows, size)[:, used]
        field = {"field": rows[None], "pool": pool, "field_mask": np.ones(len(used), bool)}
        if corners is not None:
            slots = np.arange(len(corners))[:, None] * size + codes.ravel()[corners]
            totals = np.bincount(slots.ravel(), np.ravel(weights), len(corners) * size)
            field["frustum_weights"] = totals.reshape(-1, size)[:, used]
    if valid is not None:
        field["frustum_valid"] = valid
    weighted = values * shares
    mean = weighted.sum(1)
    if not np.isfinite(mean).all():
        raise InputError("the volumes hold values that are not finite")
    field |= {"field_mean": mean, "field_covariance": weighted @ values.T - np.outer(mean, mean)}
    return {name: np.ascontiguousarray(x, np.float32 if x.dtype == np.float64 else None) for name, x in field.items()}


def pool_windows(side: int, grid: int) -> np.ndarray:
    """(grid, 2): the start and stop of adaptive average pooling's windows along one axis."""
    steps = np.arange(grid + 1) * side
    return np.stack([steps[:-1] // grid, -(-steps[1:] // grid)], axis=1)


def token_centres(sample: Sample, grid: int) -> np.ndarray:
    """(grid³, 3) xyz in the voxel frame: the mean voxel centre of each pooling window, in [z, y, x] order."""
    side = len(sample["counts"])
    low, high = sample["voxel_extent"].reshape(3, 2).T
    middles = pool_windows(side, grid).mean(1) / side
    return low + (high - low) * middles[np.mgrid[:grid, :grid, :grid].reshape(3, -1)[::-1].T]


def trilinear(sample: Sample, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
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


def frustum_points(sample: Sample, settings: VinSettings) -> np.ndarray:
    """(N, S, 3) in the world: a grid of pixels about the principal point, at each depth."""
    camera = camera_from_array(sample["camera"])
    camera = camera.pinhole() if isinstance(camera, Fisheye624) else camera
    size, centre = np.array([camera.width, camera.height]), np.array([camera.cx, camera.cy])
    half = np.clip(np.minimum(centre, size - 1 - centre), 0, 0.475 * size.min()) / [camera.fx, camera.fy]
    steps = np.linspace(-1, 1, settings.frustum_grid) * (settings.frustum_grid > 1)
    rays = np.stack(np.broadcast_arrays(half[0] * steps, half[1] * steps[:, None], 1.0), axis=-1)
    return transform(sample["world_from_camera"], np.multiply.outer(settings.frustum_depths, rays).reshape(-1, 3))


def frustum_corners(sample: Sample, settings: VinSettings) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Voxels (N, 8 S) and weights that average each view's samples inside the grid, and those samples' share (N,)."""
    corners, weights, position = trilinear(sample, frustum_points(sample, settings))
    valid = ((position >= 0.5) & (position <= len(sample["counts"]) - 0.5)).all(-1)
    divisor = valid.shape[1] if settings.use_unknown_token else np.maximum(valid.sum(1, keepdims=True), 1)
    weights = weights * (valid / divisor)[..., None]
    return corners.reshape(len(valid), -1), weights.reshape(len(valid), -1), valid.mean(1)


def observed_at_cameras(sample: Sample, settings: VinSettings) -> np.ndarray:
    """(N,): `counts_norm` at each camera's centre, 0 outside the grid."""
    counts = sample["counts"]
    corners, weights, position = trilinear(sample, sample["world_from_camera"][:, :3, 3])
    inside = ((position >= 0) & (position <= len(counts))).all(-1)
    values = normalised_counts(counts.ravel()[corners], counts.max(), settings)
    return ((values * weights).sum(-1) * inside).astype(np.float32)


def stage_proxy(sample: Sample, settings: VinSettings) -> np.ndarray:
    """(3,): how far the reconstruction has come, by mean `counts_norm`, the largest count and the number of points."""
    counts = sample["counts"]
    largest = float(counts.max())
    mean = normalised_counts(counts, largest, settings).mean()
    return np.array([mean, np.log1p(largest), np.log1p(len(sample["points"]))], np.float32)


@njit(cache=True, nogil=True)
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
