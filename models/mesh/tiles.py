"""A camera's rays in tiles of 4 x 4 pixels, and those in blocks of 4 x 4, which walk the tree together."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from pipeline.models.compute.simd import LANES
from pipeline.models.errors import InputError
from pipeline.models.geometry.cameras import Camera

NEAR, FAR = 0.00101, 19.8
"""The default range of depths in metres: the published planes at 1 mm and 20 m, less their margins of 1 %."""

_SIDE = 4


@dataclass(frozen=True)
class Tiles:
    """`rays` (tiles, 3, 16): each pixel's x and y at z = 1, and its greatest depth, which is 0 if it sees nothing.

    `blocks` (blocks, 16): their tiles, or -1 beyond the image. `windows` (blocks, 4, 16): the least and greatest x,
    then y, of each of those.
    """

    rays: np.ndarray
    blocks: np.ndarray
    windows: np.ndarray
    near: np.float32
    height: int
    width: int

    def image(self, values: np.ndarray) -> np.ndarray:
        """(tiles, 16) of 32 bits each to (H, W)."""
        # A tile's row is moved as one wide number, which is several times as quick.
        wide = values.view(np.complex128).reshape(-(-self.height // _SIDE), -1, _SIDE)
        image = np.ascontiguousarray(wide.swapaxes(1, 2)).view(values.dtype).reshape(len(wide) * _SIDE, -1)
        return image[: self.height, : self.width]


@lru_cache(maxsize=8)
def tiles_of(camera: Camera, near: float, far: float) -> Tiles:
    if not 0 <= near < far:
        raise InputError(f"near ({near}) must be at least 0 and less than far ({far})")
    xy = _in_squares(camera.rays()[..., :2].astype(np.float32), np.nan)
    low, high = np.nan_to_num(np.fmin.reduce(xy, axis=2)), np.nan_to_num(np.fmax.reduce(xy, axis=2))
    blind = np.isnan(xy[:, :1])
    rays = np.concatenate([np.where(blind, low[..., None], xy), np.where(blind, 0, min(far, 1e12))], axis=1)
    margin = 1e-5 * (1 + np.maximum(np.abs(low), np.abs(high)))
    windows = np.stack([low - margin, high + margin], axis=2).reshape(-1, 4)
    numbers = np.where(blind.all(axis=(1, 2)), -1, np.arange(len(rays))).reshape(-(-camera.height // _SIDE), -1)
    blocks = _in_squares(numbers[..., None], -1)[:, 0].astype(np.int32)
    blocks = blocks[(blocks >= 0).any(axis=1)]
    stand_ins = np.where(blocks >= 0, blocks, blocks.max(axis=1, keepdims=True))
    windows = np.ascontiguousarray(windows[stand_ins].swapaxes(1, 2))
    return Tiles(np.ascontiguousarray(rays, np.float32), blocks, windows, np.float32(near), camera.height, camera.width)


def _in_squares(image: np.ndarray, padding: float) -> np.ndarray:
    """(H, W, C) to (squares, C, 16)."""
    height, width, channels = image.shape
    image = np.pad(image, ((0, -height % _SIDE), (0, -width % _SIDE), (0, 0)), constant_values=padding)
    squares = image.reshape(len(image) // _SIDE, _SIDE, -1, _SIDE, channels).transpose(0, 2, 4, 1, 3)
    return squares.reshape(-1, channels, LANES)
