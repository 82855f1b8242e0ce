"""The rays that the scout casts for a view, through any lens."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pipeline.models.geometry.cameras import Camera
from pipeline.models.mapping.voxels import pixel_stride

SIDE = 12
"""A view has so many parts each way."""

_PLACES = {
    1: [(0.5, 0.5)],
    2: [(0.25, 0.25), (0.75, 0.75)],
    4: [(0.125, 0.375), (0.375, 0.875), (0.625, 0.125), (0.875, 0.625)],
}
"""Within a part. No two share a row or a column, so that level and upright edges are found more finely."""
_USUAL_PIXEL, _USUAL_PART = 2e-4, 0.02
"""Steradians."""


class Lens(NamedTuple):
    """Unit `rays` (parts, rays, 3). `sizes` (SIDE, SIDE, 2): the log solid angle of a part, and of a mapped pixel."""

    rays: np.ndarray
    sizes: np.ndarray


@lru_cache(maxsize=16)
def lens_of(camera: Camera, rays_a_part: int) -> Lens:
    """Where the lens is blind, a ray goes straight ahead and counts for no solid angle."""
    row, column = np.divmod(np.arange(SIDE**2), SIDE)
    part = np.array([camera.width, camera.height]) / SIDE
    pixels = (np.column_stack([column, row])[:, None] + _PLACES[rays_a_part]) * part - 0.5
    pixels, step = pixels.clip(0, [camera.width - 1.02, camera.height - 1.02]), 0.01
    rays, across, down = (_unit(camera.unproject(pixels + offset)) for offset in ([0, 0], [step, 0], [0, step]))
    pixel_angles = np.nan_to_num(np.linalg.norm(np.cross(across - rays, down - rays), axis=-1) / step**2)
    sizes = (
        pixel_angles.mean(axis=1) * part.prod() / _USUAL_PART,
        pixel_angles.max(axis=1) * pixel_stride(camera) ** 2 / _USUAL_PIXEL,
    )
    logs = np.log(np.stack(sizes, axis=-1).clip(min=1e-6))
    return Lens(
        np.where(np.isnan(rays), [0, 0, 1], rays).astype(np.float32), logs.reshape(SIDE, SIDE, 2).astype(np.float32)
    )


def _unit(rays: np.ndarray) -> np.ndarray:
    return rays / np.linalg.norm(rays, axis=-1, keepdims=True)
