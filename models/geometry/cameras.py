"""Camera models. x right, y down, z forward; the centre of the top-left pixel is (0, 0)."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np

from pipeline.models.errors import InputError
from pipeline.models.geometry.lenses import fisheye_pixel, inverted, opencv_pixel

MAX_SIDE = 8192


@dataclass(frozen=True)
class Camera(ABC):
    """What every kind of lens offers. All values are in pixels."""

    width: int
    height: int

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Camera-frame points (..., 3) to pixels (..., 2) as (u, v), and whether each is seen."""
        x, y, z = np.moveaxis(points, -1, 0)
        u, v = self._pixel(x, y, z)
        return np.stack([u, v], axis=-1), self._faces(x, y, z) & self._in_view(u, v)

    def rays(self) -> np.ndarray:
        """(H, W, 3): `unproject` of every pixel's centre."""
        v, u = np.mgrid[: self.height, : self.width]
        return self.unproject(np.stack([u, v], axis=-1))

    def points_of(self, depth: np.ndarray) -> np.ndarray:
        """The camera-frame points (Q, 3) of a depth map (H, W), row by row, without its pixels of 0."""
        hit = np.flatnonzero(depth)
        return kept_rays(self).reshape(-1, 3).take(hit, axis=0) * depth.take(hit)[:, None]

    def unproject(self, pixels: np.ndarray) -> np.ndarray:
        """Pixels (..., 2) to camera-frame rays (..., 3), scaled to z = 1; NaN where the lens sees nothing."""
        seen, plain = self._in_view(*np.moveaxis(pixels, -1, 0)), self.pinhole()
        offsets = (pixels[seen] - [plain.cx, plain.cy]) / [plain.fx, plain.fy]
        found = inverted(self._pixel, pixels[seen], self._rough_angles(offsets))
        rays = np.full((*seen.shape, 3), np.nan)
        rays[seen] = np.where(self._faces(*found.T)[:, None], found, np.nan)
        return rays

    @abstractmethod
    def scaled(self, factor: float) -> Self:
        """The camera of the image resized by `factor`."""

    @abstractmethod
    def pinhole(self) -> "Pinhole":
        """The same size, focal length and centre, without the distortion."""

    @abstractmethod
    def to_array(self) -> np.ndarray:
        """Width, height and the other fields in a row. Its length tells the kind."""

    def for_heads(self) -> "Pinhole | Fisheye624":
        """The nearest camera of the two kinds that heads know."""
        return self.pinhole()

    def half_angles(self) -> np.ndarray:
        """(2,): roughly half the field of view, across and down, in radians."""
        plain = self.pinhole()
        return np.arctan([self.width / 2 / plain.fx, self.height / 2 / plain.fy])

    @abstractmethod
    def _pixel(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...

    def _rough_angles(self, offsets: np.ndarray) -> np.ndarray:
        """Where to start looking for the rays (N, 2) of pixels that lie so many focal lengths from the centre."""
        return offsets

    def _faces(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
        return z > 0

    def _in_view(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        return (u >= 0) & (u <= self.width - 1) & (v >= 0) & (v <= self.height - 1)


@lru_cache(maxsize=8)
def kept_rays(camera: Camera) -> np.ndarray:
    """`rays`, computed once and never to be changed."""
    return camera.rays()


@dataclass(frozen=True)
class _TwoFocalLengths(Camera):
    fx: float
    fy: float
    cx: float
    cy: float

    def __post_init__(self) -> None:
        _check(self.width, self.height, (self.fx, self.fy), self.to_array())

    def scaled(self, factor: float) -> Self:
        width, height, cx, cy = _scaled(self.width, self.height, self.cx, self.cy, factor)
        return replace(self, width=width, height=height, fx=self.fx * factor, fy=self.fy * factor, cx=cx, cy=cy)

    def pinhole(self) -> "Pinhole":
        return Pinhole(self.width, self.height, self.fx, self.fy, self.cx, self.cy)

    def to_array(self) -> np.ndarray:
        return np.array([self.width, self.height, self.fx, self.fy, self.cx, self.cy], dtype=np.float64)


@dataclass(frozen=True)
class Pinhole(_TwoFocalLengths):
    """A camera without distortion."""

    def unproject(self, pixels: np.ndarray) -> np.ndarray:
        u, v = np.moveaxis(pixels, -1, 0)
        return np.stack([(u - self.cx) / self.fx, (v - self.cy) / self.fy, np.ones(u.shape)], axis=-1)

    def _pixel(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        depth = np.where(z > 0, z, 1)
        return self.cx + self.fx * x / depth, self.cy + self.fy * y / depth


@dataclass(frozen=True)
class _Calibrated(_TwoFocalLengths):
    """Coefficients that are left out of `distortion` are 0."""

    distortion: tuple[float, ...]
    coefficients: ClassVar[int]

    def __post_init__(self) -> None:
        given = tuple(float(value) for value in self.distortion)
        if len(given) > self.coefficients:
            raise InputError(f"an {type(self).__name__} lens has {self.coefficients} coefficients, not {len(given)}")
        object.__setattr__(self, "distortion", given + (0.0,) * (self.coefficients - len(given)))
        super().__post_init__()

    def to_array(self) -> np.ndarray:
        return np.append(super().to_array(), self.distortion)

    def _faces(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
        return np.arctan2(np.hypot(x, y), z) < self._widest_angle

    @cached_property
    def _widest_angle(self) -> float:
        """Further off the axis, the polynomial folds back into the image."""
        angles = np.linspace(0, np.pi / 2, 900, endpoint=False)
        with np.errstate(all="ignore"):
            right, left = (self._pixel(side * np.sin(angles), 0 * angles, np.cos(angles))[0] for side in (1, -1))
            return float(angles[np.cumprod(np.diff(right - left) > 0).sum()])


@dataclass(frozen=True)
class OpenCV(_Calibrated):
    """OpenCV's usual lens. `distortion` is in its order: k1, k2, p1, p2, k3, and the divisor's k4, k5, k6."""

    coefficients = 8

    def _pixel(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        depth = np.where(z > 0, z, 1)
        a, b = opencv_pixel(x / depth, y / depth, self.distortion)
        return self.cx + self.fx * a, self.cy + self.fy * b

    def _rough_angles(self, offsets: np.ndarray) -> np.ndarray:
        radii = np.maximum(np.linalg.norm(offsets, axis=1, keepdims=True), 1e-12)
        return offsets * np.minimum(np.arctan(radii), 0.9 * self._widest_angle) / radii


@dataclass(frozen=True)
class OpenCVFisheye(_Calibrated):
    """OpenCV's fisheye, the Kannala-Brandt model. `distortion` is k1 to k4."""

    coefficients = 4

    def for_heads(self) -> "Fisheye624":
        params = (np.sqrt(self.fx * self.fy), self.cx, self.cy, *self.distortion, *[0.0] * 8)
        return Fisheye624(self.width, self.height, params, float(np.hypot(self.width, self.height)))

    def half_angles(self) -> np.ndarray:
        return self.for_heads().half_angles()

    def _pixel(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        a, b = fisheye_pixel(x, y, z, (1.0, 0.0, 0.0, *self.distortion, *[0.0] * 8))
        return self.cx + self.fx * a, self.cy + self.fy * b


@dataclass(frozen=True)
class Fisheye624(Camera):
    """Aria's lens. `params` is f, cx, cy, k0..k5, p0, p1, s0..s3; pixels beyond `valid_radius` see nothing."""

    params: tuple[float, ...]
    valid_radius: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "params", tuple(float(value) for value in self.params))
        if len(self.params) != 15:
            raise InputError(f"a Fisheye624 lens has 15 parameters, not {len(self.params)}")
        _check(self.width, self.height, (self.params[0], self.valid_radius), self.to_array())

    def scaled(self, factor: float) -> Self:
        f, cx, cy, *lens = self.params
        width, height, cx, cy = _scaled(self.width, self.height, cx, cy, factor)
        return type(self)(width, height, (f * factor, cx, cy, *lens), self.valid_radius * factor)

    def pinhole(self) -> Pinhole:
        f, cx, cy = self.params[:3]
        return Pinhole(self.width, self.height, f, f, cx, cy)

    def to_array(self) -> np.ndarray:
        return np.array([self.width, self.height, *self.params, self.valid_radius], dtype=np.float64)

    def for_heads(self) -> Self:
        return self

    def half_angles(self) -> np.ndarray:
        return np.minimum(np.array([self.width, self.height]) / 2, self.valid_radius) / self.params[0]

    def _pixel(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return fisheye_pixel(x, y, z, self.params)

    def _in_view(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        in_circle = (u - self.params[1]) ** 2 + (v - self.params[2]) ** 2 < self.valid_radius**2
        return in_circle & super()._in_view(u, v)


def checked_camera(camera: object) -> Camera:
    if not isinstance(camera, Camera):
        raise InputError("the camera must be one such as a Pinhole; camera_from_array makes it of an array")
    return camera


def camera_from_array(values: np.ndarray) -> Camera:
    """The inverse of any camera's `to_array`."""
    if np.shape(values) not in ((6,), (10,), (14,), (18,)):
        raise InputError(f"a camera is 6, 10, 14 or 18 numbers, as its to_array() gives, not {np.shape(values)}")
    rest: list[Any] = [float(value) for value in values]
    width, height = int(rest.pop(0)), int(rest.pop(0))
    if len(values) == 18:
        return Fisheye624(width, height, tuple(rest[:-1]), rest[-1])
    fx, fy, cx, cy, *distortion = rest
    if not distortion:
        return Pinhole(width, height, fx, fy, cx, cy)
    return (OpenCV if len(values) == 14 else OpenCVFisheye)(width, height, fx, fy, cx, cy, tuple(distortion))


def views_by_camera(cameras: Iterable[np.ndarray]) -> dict[Camera, list[int]]:
    """Which views share each distinct camera, given every view's `to_array`."""
    groups: dict[tuple[float, ...], list[int]] = {}
    for view, values in enumerate(cameras):
        groups.setdefault(tuple(values.tolist()), []).append(view)
    return {camera_from_array(np.array(values)): views for values, views in groups.items()}


def _scaled(width: int, height: int, cx: float, cy: float, factor: float) -> tuple[int, int, float, float]:
    return round(width * factor), round(height * factor), (cx + 0.5) * factor - 0.5, (cy + 0.5) * factor - 0.5


def _check(width: int, height: int, lengths: tuple[float, ...], values: np.ndarray) -> None:
    if not all(isinstance(side, Integral) and 1 <= side <= MAX_SIDE for side in (width, height)):
        raise InputError(f"a camera's width and height are whole numbers from 1 to {MAX_SIDE}, not {width} x {height}")
    if not np.isfinite(values).all() or min(lengths) <= 0:
        raise InputError("a camera's parameters must be finite, and its focal length and radius positive")
