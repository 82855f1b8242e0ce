"""Camera models. x right, y down, z forward; the centre of the top-left pixel is (0, 0)."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from pipeline.models.errors import InputError

MAX_SIDE = 8192


@dataclass(frozen=True)
class Pinhole:
    """A camera without distortion. All values are in pixels."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float

    def __post_init__(self) -> None:
        _check(self.width, self.height, (self.fx, self.fy), (self.cx, self.cy))

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Camera-frame points (..., 3) to pixels (..., 2) as (u, v), and whether each is seen."""
        x, y, z = np.moveaxis(points, -1, 0)
        depth = np.where(z > 0, z, 1)
        u, v = self.cx + self.fx * x / depth, self.cy + self.fy * y / depth
        return np.stack([u, v], axis=-1), (z > 0) & _in_image(u, v, self.width, self.height)

    def rays(self) -> np.ndarray:
        """(H, W, 3) camera-frame rays through the pixel centres, scaled to z = 1."""
        v, u = np.mgrid[: self.height, : self.width]
        return np.stack([(u - self.cx) / self.fx, (v - self.cy) / self.fy, np.ones(u.shape)], axis=-1)

    def scaled(self, factor: float) -> Self:
        """The camera of the image resized by `factor`."""
        width, height, cx, cy = _scaled(self.width, self.height, self.cx, self.cy, factor)
        return replace(self, width=width, height=height, fx=self.fx * factor, fy=self.fy * factor, cx=cx, cy=cy)

    def pinhole(self) -> Self:
        return self

    def to_array(self) -> np.ndarray:
        """(6,): width, height, fx, fy, cx, cy."""
        return np.array([self.width, self.height, self.fx, self.fy, self.cx, self.cy], dtype=np.float64)


@dataclass(frozen=True)
class Fisheye624:
    """Aria's lens. `params` is f, cx, cy, k0..k5, p0, p1, s0..s3; pixels beyond `valid_radius` see nothing."""

    width: int
    height: int
    params: tuple[float, ...]
    valid_radius: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "params", tuple(float(value) for value in self.params))
        if len(self.params) != 15:
            raise InputError(f"a Fisheye624 lens has 15 parameters, not {len(self.params)}")
        _check(self.width, self.height, (self.params[0], self.valid_radius), self.params[1:])

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Camera-frame points (..., 3) to pixels (..., 2) as (u, v), and whether each is seen."""
        x, y, z = np.moveaxis(points, -1, 0)
        u, v = fisheye_pixel(x, y, z, self.params)
        return np.stack([u, v], axis=-1), (z > 0) & self._in_view(u, v)

    def rays(self) -> np.ndarray:
        """(H, W, 3) camera-frame rays through the pixel centres, scaled to z = 1; NaN where the lens sees nothing."""
        f, cx, cy = self.params[:3]
        v, u = np.mgrid[: self.height, : self.width]
        seen = self._in_view(u, v)
        target = np.stack([u[seen], v[seen]]).astype(np.float64)

        def ray(angles: np.ndarray) -> np.ndarray:
            theta = np.hypot(*angles)
            return np.stack([*(angles * np.sinc(theta / np.pi)), np.cos(theta)])

        def miss(angles: np.ndarray) -> np.ndarray:
            x, y, z = ray(angles)
            return np.stack(fisheye_pixel(x, y, z, self.params)) - target

        # Newton's method on the angles, in which the lens is nearly linear.
        angles, step = (target - [[cx], [cy]]) / f, 1e-7
        with np.errstate(all="ignore"):
            for _ in range(8):
                off = miss(angles)
                (a, c), (b, d) = ((miss(angles + step * axis[:, None]) - off) / step for axis in np.eye(2))
                angles = angles - np.stack([d * off[0] - b * off[1], a * off[1] - c * off[0]]) / (a * d - b * c)
            found = ray(angles)
            solved = (np.hypot(*miss(angles)) < 1e-3) & (found[2] > 1e-3)
            rays = np.full((self.height, self.width, 3), np.nan)
            rays[seen] = np.where(solved, found / found[2], np.nan).T
        return rays

    def scaled(self, factor: float) -> Self:
        """The camera of the image resized by `factor`."""
        f, cx, cy, *lens = self.params
        width, height, cx, cy = _scaled(self.width, self.height, cx, cy, factor)
        return type(self)(width, height, (f * factor, cx, cy, *lens), self.valid_radius * factor)

    def pinhole(self) -> Pinhole:
        """The same size, focal length and centre, without the distortion."""
        f, cx, cy = self.params[:3]
        return Pinhole(self.width, self.height, f, f, cx, cy)

    def to_array(self) -> np.ndarray:
        """(18,): width, height, the 15 parameters, the valid radius."""
        return np.array([self.width, self.height, *self.params, self.valid_radius], dtype=np.float64)

    def _in_view(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        in_circle = (u - self.params[1]) ** 2 + (v - self.params[2]) ** 2 < self.valid_radius**2
        return in_circle & _in_image(u, v, self.width, self.height)


Camera = Pinhole | Fisheye624


def camera_from_array(values: np.ndarray) -> Camera:
    """The inverse of either camera's `to_array`."""
    width, height, *rest = (float(value) for value in values)
    if len(rest) == 4:
        return Pinhole(int(width), int(height), *rest)
    return Fisheye624(int(width), int(height), tuple(rest[:-1]), rest[-1])


def views_by_camera(cameras: Iterable[np.ndarray]) -> dict[Camera, list[int]]:
    """Which views share each distinct camera, given every view's `to_array`."""
    groups: dict[Camera, list[int]] = {}
    for view, values in enumerate(cameras):
        groups.setdefault(camera_from_array(values), []).append(view)
    return groups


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


def _in_image(u: np.ndarray, v: np.ndarray, width: int, height: int) -> np.ndarray:
    return (u >= 0) & (u <= width - 1) & (v >= 0) & (v <= height - 1)


def _scaled(width: int, height: int, cx: float, cy: float, factor: float) -> tuple[int, int, float, float]:
    return round(width * factor), round(height * factor), (cx + 0.5) * factor - 0.5, (cy + 0.5) * factor - 0.5


def _check(width: int, height: int, lengths: tuple[float, ...], others: tuple[float, ...]) -> None:
    if not all(isinstance(side, Integral) and 1 <= side <= MAX_SIDE for side in (width, height)):
        raise InputError(f"a camera's width and height are whole numbers from 1 to {MAX_SIDE}, not {width} x {height}")
    if not np.isfinite([*lengths, *others]).all() or min(lengths) <= 0:
        raise InputError("a camera's parameters must be finite, and its focal length and radius positive")
