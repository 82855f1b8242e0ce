"""Relative Reconstruction Improvement of candidate views against a mesh."""

from dataclasses import dataclass
from typing import Any, Protocol, get_args

import numpy as np
from numpy.typing import ArrayLike

from models.cameras import Camera
from models.errors import InputError
from models.oracle import checks
from models.oracle.alignment import require_alignment
from models.oracle.devices import engine_class
from models.oracle.elements import Completeness, Region, elements_of
from models.oracle.index import MeshIndex
from models.oracle.tiles import FAR, NEAR, Tiles, tiles_of
from models.simd import LANES


@dataclass(frozen=True)
class Scores:
    """One entry for each view, but for the two terms before it. Both error terms are mean squared distances in m²."""

    rri: np.ndarray
    accuracy_before: float
    completeness_before: float
    accuracy_after: np.ndarray
    completeness_after: np.ndarray
    valid_pixels: np.ndarray


class Engine(Protocol):
    """What a device does for the oracle; `cpu.CpuEngine` describes it."""

    def empty_state(self) -> Any: ...
    def absorb(self, state: Any, points: np.ndarray, measure: bool) -> tuple[float, np.ndarray]: ...
    def gains(self, state: Any, poses: np.ndarray, tiles: Tiles) -> tuple[np.ndarray, np.ndarray]: ...


class Oracle:
    """Scores views against one mesh: `vertices` (V, 3) in metres and `faces` (F, 3). Safe to share between threads.

    `completeness` is "surface" (averaged by area) or "faces" (averaged over triangles). `device` is "auto", "cpu" or
    "cuda". `threads` bounds the CPU threads. A pixel counts if its depth lies between `near` and `far`.
    """

    def __init__(
        self,
        vertices: ArrayLike,
        faces: ArrayLike,
        completeness: Completeness = "surface",
        device: str = "auto",
        threads: int | None = None,
        near: float = NEAR,
        far: float = FAR,
    ) -> None:
        if completeness not in get_args(Completeness):
            raise InputError(f"completeness is 'surface' or 'faces', not {completeness!r}")
        self.completeness, self.near, self.far = completeness, near, far
        self._engine_class = engine_class(device)
        self.index = MeshIndex(vertices, faces, threads, distinct=completeness == "surface")
        self._whole = self._engine_class(self.index, elements_of(self.index, completeness, None))

    def score(
        self, points: ArrayLike, world_from_camera: ArrayLike, camera: Camera, region: Region | None = None
    ) -> Scores:
        """What each of the views (N, 4, 4) would add to the reconstruction `points` (P, 3)."""
        return self.begin(points, region).score(world_from_camera, camera)

    def begin(self, points: ArrayLike, region: Region | None = None) -> "Reconstruction":
        """A reconstruction that starts from `points` (P, 3), to which views can be added one by one."""
        if region is None:
            return Reconstruction(self, self._whole, points)
        if not isinstance(region, Region):
            raise InputError("the region must be a Region, such as Region.between(low, high)")
        return Reconstruction(
            self, self._engine_class(self.index, elements_of(self.index, self.completeness, region)), points
        )


class Reconstruction:
    """A cloud and its distances to the mesh. `accuracy` and `completeness` are its two error terms in m²."""

    def __init__(self, oracle: Oracle, engine: Engine, points: ArrayLike) -> None:
        if not np.size(points):
            raise InputError("there are no points, so there is no reconstruction to improve")
        self._points = checks.coordinates("points", points)
        self._oracle, self._engine, self._state = oracle, engine, engine.empty_state()
        self.completeness, self._distances2 = engine.absorb(self._state, oracle.index.local(self._points), True)
        self._summed_error, self.size = float(self._distances2.sum(dtype=np.float64)), len(self._points)

    @property
    def accuracy(self) -> float:
        return self._summed_error / self.size

    @property
    def error(self) -> float:
        return self.accuracy + self.completeness

    def require_alignment(self, up: str = "z", scale: float = 1.0) -> None:
        """Raise `InputError`, with a diagnosis, unless the first points lie on the mesh, which was read so."""
        require_alignment(self._oracle.index, self._points, self._distances2, up, scale)

    def score(self, world_from_camera: ArrayLike, camera: Camera) -> Scores:
        """What each of the views (N, 4, 4) would add, on its own."""
        poses = self._oracle.index.local_poses(world_from_camera)
        gains, counts = self._engine.gains(self._state, poses, self._tiles(camera))
        # Rendered points lie on the mesh, so they only dilute the accuracy term.
        accuracy, completeness = self._summed_error / (self.size + counts), np.maximum(self.completeness - gains, 0)
        rri = (self.error - (accuracy + completeness)) / max(self.error, 1e-12)
        return Scores(rri, self.accuracy, self.completeness, accuracy, completeness, counts)

    def add_view(self, world_from_camera: ArrayLike, camera: Camera) -> np.ndarray:
        """Take the view (4, 4), updating only the distances that it lowers. Returns its points (Q, 3) in the world."""
        if np.shape(world_from_camera) != (4, 4):
            raise InputError(f"add_view takes one pose of shape (4, 4), not {np.shape(world_from_camera)}")
        index, tiles = self._oracle.index, self._tiles(camera)
        points = np.empty((len(tiles.rays) * LANES, 3), np.float32)
        points = points[: index.see(index.local_poses(np.asarray(world_from_camera)[None])[0], tiles, points)]
        if len(points):
            self.completeness, _ = self._engine.absorb(self._state, points, False)
            self.size += len(points)
        return points + index.origin

    def _tiles(self, camera: Camera) -> Tiles:
        if not isinstance(camera, Camera):
            raise InputError("the camera must be a Pinhole or a Fisheye624; camera_from_array makes one of an array")
        return tiles_of(camera, self._oracle.near, self._oracle.far)
