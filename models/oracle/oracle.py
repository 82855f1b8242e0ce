"""Relative Reconstruction Improvement of candidate views against a mesh."""

import logging
from dataclasses import dataclass
from typing import Any, Protocol, Self, get_args

import numpy as np
from numpy.typing import ArrayLike

from pipeline.models.compute.simd import LANES
from pipeline.models.errors import InputError
from pipeline.models.geometry import checks
from pipeline.models.geometry.cameras import Camera
from pipeline.models.mesh.alignment import ON_MESH, MisalignedError, require_alignment
from pipeline.models.mesh.index import MeshIndex
from pipeline.models.mesh.stray import separate_stray
from pipeline.models.mesh.tiles import FAR, NEAR, Tiles, tiles_of
from pipeline.models.oracle.devices import engine_class
from pipeline.models.oracle.elements import Completeness, Crop, Region, elements_of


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
    def copy_state(self, state: Any) -> Any: ...
    def absorb(self, state: Any, points: np.ndarray, measure: bool) -> tuple[float, np.ndarray]: ...
    def gains(self, state: Any, poses: np.ndarray, tiles: Tiles) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...


class Oracle:
    """Scores views against one mesh: `vertices` (V, 3) in metres and `faces` (F, 3). Safe to share between threads.

    `completeness` is "surface" (averaged by area) or "faces" (averaged over triangles). `device` is "auto", "cpu" or
    "cuda". `threads` bounds the CPU threads. A pixel counts if its depth lies between `near` and `far`.
    Surface that is no part of the building is left out unless `keep_stray` is set; `left_out` then says what it was,
    as does a logged warning unless `quiet` is set.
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
        keep_stray: bool = False,
        quiet: bool = False,
    ) -> None:
        if completeness not in get_args(Completeness):
            raise InputError(f"completeness is 'surface' or 'faces', not {completeness!r}")
        self.completeness, self.near, self.far = completeness, near, far
        self._engine_class = engine_class(device)
        vertices, faces = checks.mesh(vertices, faces)
        self.left_out: str | None = None
        self._stray: MeshIndex | None = None
        if not keep_stray and (parts := separate_stray(vertices, faces)):
            vertices, faces, self.left_out = parts.vertices, parts.faces, parts.description
            self._stray = MeshIndex(vertices, parts.stray, threads)
            if not quiet:
                logging.getLogger("pipeline").warning("Left out of the mesh: %s. keep_stray keeps it.", self.left_out)
        self.index = MeshIndex(vertices, faces, threads, distinct=completeness == "surface")
        self._whole = self._engine_class(self.index, elements_of(self.index, completeness, None))

    def distance(self, points: ArrayLike) -> np.ndarray:
        """(P,) metres from `points` (P, 3) to the whole mesh. A point on what was left out is not inaccurate."""
        distances = self.index.distance(points)
        return np.minimum(distances, self._stray.distance(points)) if self._stray else distances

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
        crop = Crop.of(region, self.index)
        engine = self._engine_class(self.index, elements_of(self.index, self.completeness, crop))
        return Reconstruction(self, engine, points, crop)


class Reconstruction:
    """A cloud and its distances to the mesh. `accuracy` and `completeness` are its two error terms in m².

    `size` is the number of points that count: with a region, those in it. A copy grows on its own.
    """

    def __init__(self, oracle: Oracle, engine: Engine, points: ArrayLike, crop: Crop | None = None) -> None:
        if not np.size(points):
            raise InputError("there are no points, so there is no reconstruction to improve")
        self._points = checks.coordinates("points", points)
        self.oracle, self._engine, self._crop, self._state = oracle, engine, crop, engine.empty_state()
        counted = self._counted(oracle.index.local(self._points))
        self.completeness, distances2 = engine.absorb(self._state, counted, True)
        if oracle.left_out:
            distances2 = oracle.distance(counted + oracle.index.origin) ** 2
        self._summed_error, self.size = float(distances2.sum(dtype=np.float64)), len(counted)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _state=self._engine.copy_state(self._state))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.__copy__()  # The oracle never changes, and may take gigabytes.

    @property
    def accuracy(self) -> float:
        return self._summed_error / max(self.size, 1)

    @property
    def error(self) -> float:
        return self.accuracy + self.completeness

    def require_alignment(self, up: str = "z", scale: float = 1.0) -> None:
        """Raise `InputError`, with a diagnosis, unless the first points lie on the mesh, which was read so."""
        oracle = self.oracle
        require_alignment(oracle.distance, self._points, up, scale)
        if oracle.left_out:
            some = self._points[:: len(self._points) // 2000 + 1]
            share = np.mean((oracle.distance(some) < ON_MESH) & (oracle.index.distance(some) > ON_MESH))
            if share > 1 / 3:
                raise MisalignedError(
                    f"{share:.0%} of the points lie on surface that was taken for no part of the building "
                    f"({oracle.left_out}); if it is one, pass --keep-stray"
                )

    def score(self, world_from_camera: ArrayLike, camera: Camera) -> Scores:
        """What each of the views (N, 4, 4) would add, on its own."""
        poses = self.oracle.index.local_poses(world_from_camera)
        gains, hits, counts = self._engine.gains(self._state, poses, self._tiles(camera))
        # Rendered points lie on the mesh, so they only dilute the accuracy term.
        accuracy = self._summed_error / np.maximum(self.size + counts, 1)
        completeness = np.maximum(self.completeness - gains, 0)
        rri = (self.error - (accuracy + completeness)) / max(self.error, 1e-12)
        return Scores(rri, self.accuracy, self.completeness, accuracy, completeness, hits)

    def add_view(self, world_from_camera: ArrayLike, camera: Camera) -> np.ndarray:
        """Take the view (4, 4), updating only the distances that it lowers. Returns its points (Q, 3) in the world."""
        if np.shape(world_from_camera) != (4, 4):
            raise InputError(f"add_view takes one pose of shape (4, 4), not {np.shape(world_from_camera)}")
        index, tiles = self.oracle.index, self._tiles(camera)
        points = np.empty((len(tiles.rays) * LANES, 3), np.float32)
        points = points[: index.see(index.local_poses(np.asarray(world_from_camera)[None])[0], tiles, points)]
        if len(counted := self._counted(points)):
            self.completeness, _ = self._engine.absorb(self._state, counted, False)
            self.size += len(counted)
        return points + index.origin

    def _counted(self, local_points: np.ndarray) -> np.ndarray:
        return local_points.compress(self._crop.holds(local_points), axis=0) if self._crop else local_points

    def _tiles(self, camera: Camera) -> Tiles:
        if not isinstance(camera, Camera):
            raise InputError("the camera must be one such as a Pinhole; camera_from_array makes it of an array")
        return tiles_of(camera, self.oracle.near, self.oracle.far)
