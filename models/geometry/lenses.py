"""The formulas of distorting lenses, and their inverse."""

from collections.abc import Callable
from typing import Any

import numpy as np

_RAYS_AT_ONCE = 8192  # So that the temporaries stay in the processor's cache.
_MOST_STEPS, _NUDGE = 12, 1e-7

PixelOf = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def fisheye_pixel(x: Any, y: Any, z: Any, params: Any) -> tuple[Any, Any]:
    """(u, v) of a camera-frame point. Free of branches, so that it serves arrays, and scalars under Numba."""
    f, cx, cy, k0, k1, k2, k3, k4, k5, p0, p1, s0, s1, s2, s3 = params
    radius = np.sqrt(x * x + y * y + np.float32(1e-30))
    theta = np.arctan2(radius, z)
    t = theta * theta
    scale = (theta + theta * t * (k0 + t * (k1 + t * (k2 + t * (k3 + t * (k4 + t * k5)))))) / radius
    a, b = x * scale, y * scale
    q = a * a + b * b
    tangential = (p0 + p0) * a + (p1 + p1) * b
    u = cx + f * (a + a * tangential + q * (p0 + s0 + s1 * q))
    v = cy + f * (b + b * tangential + q * (p1 + s2 + s3 * q))
    return u, v


def opencv_pixel(a: np.ndarray, b: np.ndarray, distortion: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Where OpenCV's usual lens moves a point of the plane z = 1."""
    k1, k2, p1, p2, k3, k4, k5, k6 = distortion
    q = a * a + b * b
    radial = (1 + q * (k1 + q * (k2 + q * k3))) / (1 + q * (k4 + q * (k5 + q * k6)))
    shared = radial + 2 * (p2 * a + p1 * b)
    return a * shared + p2 * q, b * shared + p1 * q


def inverted(pixel_of: PixelOf, pixels: np.ndarray, rough_angles: np.ndarray) -> np.ndarray:
    """The rays (N, 3), with z = 1, that a lens takes to `pixels` (N, 2); NaN where there is none.

    An angle (2,) points from the axis towards the ray, and is as long as the two are apart in radians.
    """
    rays = np.empty((len(pixels), 3))
    with np.errstate(all="ignore"):
        for first in range(0, len(pixels), _RAYS_AT_ONCE):
            some = slice(first, first + _RAYS_AT_ONCE)
            rays[some] = _newton(pixel_of, pixels[some].T, np.ascontiguousarray(rough_angles[some].T)).T
    return rays


def _newton(pixel_of: PixelOf, target: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """On the angles (2, N), in which a lens is nearly linear."""

    def miss(angles: np.ndarray) -> np.ndarray:
        x, y, z = _ray(angles)
        return np.stack(pixel_of(x, y, z)) - target

    off = miss(angles)
    for _ in range(_MOST_STEPS):
        if not (np.abs(off) > 1e-9).any():
            break
        (a, c), (b, d) = ((miss(angles + _NUDGE * axis[:, None]) - off) / _NUDGE for axis in np.eye(2))
        angles = angles - np.stack([d * off[0] - b * off[1], a * off[1] - c * off[0]]) / (a * d - b * c)
        off = miss(angles)
    found = _ray(angles)
    return np.where((np.hypot(*off) < 1e-3) & (found[2] > 1e-3), found / found[2], np.nan)


def _ray(angles: np.ndarray) -> np.ndarray:
    theta = np.sqrt(angles[0] ** 2 + angles[1] ** 2)
    return np.stack([*(angles * np.sinc(theta / np.pi)), np.cos(theta)])
