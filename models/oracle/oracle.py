"""Relative Reconstruction Improvement and coverage gain of candidate views against a mesh."""

import logging
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, Self, get_args

import numpy as np
from numpy.typing import ArrayLike

from pipeline.models.errors import InputError
from pipeline.models.geometry import checks
from pipeline.models.geometry.cameras import Camera, checked_camera
from pipeline.models.geometry.poses import transform
from pipeline.models.mesh.alignment import ON_MESH, MisalignedError, require_alignment
from pipeline.models.mesh.index import MeshIndex
from pipeline.models.mesh.stray import separate_stray
from pipeline.models.mesh.tiles import FAR, NEAR, Tiles, tiles_of
from pipeline.models.oracle.cpu import Gains
from pipeline.models.oracle.devices import engine_class
from pipeline.models.oracle.elements import COVERAGE_DISTANCE, Completeness, Crop, Measure, Region, measure_of


@dataclass(frozen=True)
class Scores:
    """One entry for each view, but for the two terms before it. Both error terms are mean squared distances in m².

    `coverage_gain` is the m² of surface that a view newly brings within the coverage distance of a point.
    """

    rri: np.ndarray
    accuracy_before: float
    completeness_before: float
    accuracy_after: np.ndarray
    completeness_after: np.ndarray
    valid_pixels: np.ndarray
    coverage_gain: np.ndarray


class _ScoresOfNothing(Scores):
    """For a reconstruction without points, whose error has no value."""

    def __init__(self, gains: Gains) -> None:
        vars(self).update(valid_pixels=gains.hits, coverage_gain=gains.covered)

    def __getattr__(self, name: str) -> Any:
        if name in Scores.__annotations__:
            raise InputError(f"there are no points, so there is no {name}; only coverage_gain can start from nothing")
        raise AttributeError(name)

    def __repr__(self) -> str:
        return f"Scores(coverage_gain={self.coverage_gain!r})"


class Engine(Protocol):
    """What a device does for the oracle; `cpu.CpuEngine` describes it."""

    measure: Measure

    def coverage_alone(self) -> "Engine": ...
    def empty_state(self) -> Any: ...
    def copy_state(self, state: Any) -> Any: ...
    def absorb(self, state: Any, points: np.ndarray) -> tuple[float, float]: ...
    def distances2(self, points: np.ndarray) -> np.ndarray: ...
    def gains(self, state: Any, poses: np.ndarray, tiles: Tiles, coverage_alone: bool) -> Gains: ...


class Oracle:
    """Scores views against one mesh: `vertices` (V, 3) in metres and `faces` (F, 3). Safe to share between threads.

    `completeness` is "surface" (averaged by area) or "faces" (averaged over triangles). `device` is "auto", "cpu" or
    "cuda". `threads` bounds the CPU threads. A pixel counts if its depth lies between `near` and `far`.
    A point covers the surface within `coverage_distance` metres of it.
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
        coverage_distance: float = COVERAGE_DISTANCE,
    ) -> None:
        if completeness not in get_args(Completeness):
            raise InputError(f"completeness is 'surface' or 'faces', not {completeness!r}")
        if not 0 < coverage_distance < np.inf:
            raise InputError(f"coverage_distance is a positive number of metres, not {coverage_distance}")
        self.completeness, self.near, self.far, self.coverage_distance = completeness, near, far, coverage_distance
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
        self._whole = self._engine_class(self.index, measure_of(self.index, completeness, coverage_distance, None))

    def distance(self, points: ArrayLike) -> np.ndarray:
        """(P,) metres from `points` (P, 3) to the whole mesh. A point on what was left out is not inaccurate."""
        distances = self.index.distance(points)
        return np.minimum(distances, self._stray.distance(points)) if self._stray else distances

    def score(
        self, points: ArrayLike, world_from_camera: ArrayLike, camera: Camera, region: Region | None = None
    ) -> Scores:
        """What each of the views (N, 4, 4) would add to the reconstruction `points` (P, 3)."""
        return self.begin(points, region).score(world_from_camera, camera)

    def coverage_gain(
        self, points: ArrayLike, world_from_camera: ArrayLike, camera: Camera, region: Region | None = None
    ) -> np.ndarray:
        """That part of `score` alone, which is much quicker."""
        engine = self._engine(region)
        state = (alone := engine.coverage_alone()).empty_state()
        alone.absorb(state, engine.measure.counted(self.index.local(checks.cloud(points))))
        return alone.gains(state, self.index.local_poses(world_from_camera), self.tiles(camera), True).covered

    def begin(self, points: ArrayLike = (), region: Region | None = None) -> "Reconstruction":
        """A reconstruction that starts from `points` (P, 3), to which views can be added one by one."""
        return Reconstruction(self, self._engine(region), points)

    def see(self, world_from_camera: ArrayLike, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
        """What one view (4, 4) measures: its depth map (H, W), and the world points (Q, 3) of the pixels that hit."""
        pose, tiles = checks.one_view(world_from_camera), self.tiles(camera)
        depth = tiles.image(self.index.render_tiles(self.index.local_poses(pose[None])[0], tiles))
        return depth, transform(pose, camera.points_of(depth))

    def tiles(self, camera: Camera) -> Tiles:
        checked_camera(camera)
        return tiles_of(camera, self.near, self.far)

    def _engine(self, region: Region | None) -> Engine:
        if region is None:
            return self._whole
        if not isinstance(region, Region):
            raise InputError("the region must be a Region, such as Region.between(low, high)")
        crop = Crop.of(region, self.index)
        return self._engine_class(self.index, measure_of(self.index, self.completeness, self.coverage_distance, crop))


class Reconstruction:
    """A cloud and its distances to the mesh. `accuracy` and `completeness` are its two error terms in m².

    `size` is the number of points that count: with a region, those in it. They cover `covered` m² of surface.
    A copy grows on its own.
    """

    def __init__(self, oracle: Oracle, engine: Engine, points: ArrayLike) -> None:
        self.oracle, self._engine, self._state, self._points = (
            oracle,
            engine,
            engine.empty_state(),
            checks.cloud(points),
        )
        counted = engine.measure.counted(oracle.index.local(self._points))
        self.completeness, self.covered = engine.absorb(self._state, counted)
        if oracle.left_out:
            distances2 = oracle.distance(counted + oracle.index.origin) ** 2
        else:
            distances2 = engine.distances2(counted)
        self._summed_error, self.size = float(distances2.sum(dtype=np.float64)), len(counted)
        self._first_distances2 = distances2
        self._is_empty = not len(self._points)
        if self._is_empty and not engine.measure.crop:
            self.completeness = np.inf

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
    def mean_distance(self) -> float:
        """Metres from a point that counts to the mesh."""
        return self._first_tallies[0] / max(self.size, 1)

    @property
    def precision(self) -> float:
        """The share of the points that lie within the coverage distance of the mesh."""
        return 1 - self._first_tallies[1] / self.size if self.size else 0.0

    @cached_property
    def _first_tallies(self) -> tuple[float, int]:
        """Of the first points: their summed distance, and how many are off. Views add only points on the mesh."""
        distances = np.sqrt(self._first_distances2, dtype=np.float64)
        return float(distances.sum()), int((distances >= self.oracle.coverage_distance).sum())

    @property
    def error(self) -> float:
        return self.accuracy + self.completeness

    def require_alignment(self, up: str = "z", scale: float = 1.0, points: np.ndarray | None = None) -> None:
        """Raise `InputError`, with a diagnosis, unless the first points, or these, lie on the mesh that was read so."""
        oracle = self.oracle
        if not len(self._points):
            raise InputError("there are no points, so there is no reconstruction to improve")
        require_alignment(oracle.distance, self._points if points is None else points, up, scale)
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
        gains = self._gains(world_from_camera, camera, coverage_alone=self._is_empty)
        if self._is_empty:
            return _ScoresOfNothing(gains)
        # Rendered points lie on the mesh, so they only dilute the accuracy term.
        accuracy = self._summed_error / np.maximum(self.size + gains.counted, 1)
        completeness = np.maximum(self.completeness - gains.fall, 0)
        rri = (self.error - (accuracy + completeness)) / max(self.error, 1e-12)
        return Scores(rri, self.accuracy, self.completeness, accuracy, completeness, gains.hits, gains.covered)

    def coverage_gain(self, world_from_camera: ArrayLike, camera: Camera) -> np.ndarray:
        """That part of `score` alone, which is much quicker."""
        return self._gains(world_from_camera, camera, coverage_alone=True).covered

    def add_view(self, world_from_camera: ArrayLike, camera: Camera) -> np.ndarray:
        """Take the view (4, 4), updating only the distances that it lowers. Returns its points (Q, 3) in the world."""
        points = self.oracle.see(world_from_camera, camera)[1]
        self.add_seen(points)
        return points

    def add_seen(self, points: np.ndarray) -> None:
        """Take points (Q, 3) that `Oracle.see` gave."""
        self._is_empty &= not len(points)
        if len(counted := self._engine.measure.counted(self.oracle.index.local(points))):
            self.completeness, covered = self._engine.absorb(self._state, counted)
            self.size, self.covered = self.size + len(counted), self.covered + covered

    def _gains(self, world_from_camera: ArrayLike, camera: Camera, coverage_alone: bool) -> Gains:
        poses = self.oracle.index.local_poses(world_from_camera)
        return self._engine.gains(self._state, poses, self.oracle.tiles(camera), coverage_alone)
