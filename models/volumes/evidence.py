"""The volumes that EVL builds without weights: where points lie, where rays passed, how often a voxel was in view."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from pipeline.models.compute.jit import compiled, inlined
from pipeline.models.geometry.cameras import Camera
from pipeline.models.geometry.poses import invert
from pipeline.models.volumes.grid import CORNER, DESKTOP_SIDE, EXTENT, LENGTH, feature_camera, grid_pose
from pipeline.models.volumes.sight import count_views

MAX_FRAME_POINTS = 50_000  # EVL ignores a frame's further rows
_SAMPLES = 16
_NEAR, _FAR, _MIN_SPAN = 0.01, 10.0, 0.001  # metres
_JITTER_BLOCK = 1 << 17  # rays


@dataclass(frozen=True)
class Evidence:
    """Three uint8 volumes, indexed [z, y, x], on the grid at `world_from_voxel`. `counts` stops at 255."""

    world_from_voxel: np.ndarray
    occ_input: np.ndarray
    free_input: np.ndarray
    counts: np.ndarray

    @classmethod
    def empty(cls, world_from_camera: np.ndarray, side: int = DESKTOP_SIDE) -> Self:
        """No evidence yet, on the grid anchored on a camera."""
        return cls(grid_pose(world_from_camera), *np.zeros((3, side, side, side), np.uint8))

    @classmethod
    def from_arrays(cls, sample: Mapping[str, np.ndarray]) -> Self:
        """A copy of a cached sample's evidence, to add views to."""
        volumes = (np.array(sample[name], np.uint8, order="C") for name in ("occ_input", "free_input", "counts"))
        return cls(np.array(sample["world_from_voxel"]), *volumes)

    def arrays(self) -> dict[str, np.ndarray]:
        return {**vars(self), "voxel_extent": np.array(EXTENT, np.float32)}

    def add_view(self, world_from_camera: np.ndarray, camera: Camera, points: np.ndarray) -> None:
        """Add, in place, one view (4, 4) and all the world points (P, 3) that it saw."""
        self._add(world_from_camera[None], camera, [points])

    def _add(self, world_from_camera: np.ndarray, camera: Camera, frames: list[np.ndarray]) -> None:
        side, voxel_from_world = len(self.counts), invert(self.world_from_voxel)
        voxel_from_camera = voxel_from_world @ world_from_camera
        self.counts[:] = np.minimum(self.counts + count_views(voxel_from_camera, camera, side), 255)

        # The kernel measures in voxels from the grid's corner, so that a position rounds down to its index.
        per_metre = side / LENGTH
        index_from_world = per_metre * np.column_stack([voxel_from_world[:3, :3], voxel_from_world[:3, 3] - CORNER])
        origins = per_metre * (voxel_from_camera[:, :3, 3] - CORNER)
        steps, rays = _sample_steps(sum(map(len, frames)) // _JITTER_BLOCK + 1), 0
        for origin, points in zip(origins, frames, strict=True):
            rows = np.require(points, np.float64, ["C", "W"])
            rays += _mark(rows, origin, index_from_world, steps[rays:], self.occ_input, self.free_input)


def gather_evidence(
    world_from_sensor: np.ndarray,
    camera: Camera,
    points: np.ndarray,
    point_lengths: np.ndarray,
    side: int = DESKTOP_SIDE,
    anchor: np.ndarray | None = None,
) -> Evidence:
    """EVL's evidence for T frames: poses (T, 4, 4), and world points (M, 3) frame after frame, NaN rows allowed.

    The grid stands at the camera pose `anchor`, by default the last frame's.
    """
    evidence = Evidence.empty(world_from_sensor[-1] if anchor is None else anchor, side)
    frames = [rows[:MAX_FRAME_POINTS] for rows in np.split(points, np.cumsum(point_lengths)[:-1])]
    evidence._add(world_from_sensor, feature_camera(camera), frames)
    return evidence


@lru_cache(maxsize=4)
def _sample_steps(blocks: int) -> np.ndarray:
    """(rays, 16): where along its free span each ray is sampled, jittered as by `torch.rand` after `manual_seed(0)`.

    On the CPU that is the low 24 bits of a Mersenne Twister, which NumPy's legacy generator seeds in the same way.
    """
    bits = np.random.RandomState(0).randint(1 << 24, size=(blocks * _JITTER_BLOCK, _SAMPLES), dtype=np.uint32)
    steps = np.multiply(bits, 1 / (_SAMPLES << 24), dtype=np.float32)
    steps[:, -1] = 0
    steps += np.linspace(0, 1, _SAMPLES, dtype=np.float32)
    return steps


@inlined
def _least(a: float, b: float) -> float:
    return b if b < a else a


@inlined
def _greatest(a: float, b: float) -> float:
    return b if b > a else a


@inlined
def _clip(start: float, direction: float, side: int, enter: float, leave: float) -> tuple[float, float]:
    """Narrow a ray's interval to one axis of the grid, shrunk by half a voxel."""
    inverse = 1 / (direction if direction != 0 else 1e-30)
    low, high = (0.5 - start) * inverse, (side - 0.5 - start) * inverse
    return _greatest(enter, _least(low, high)), _least(leave, _greatest(low, high))


@compiled
def _free_spans(ends: np.ndarray, origin: np.ndarray, side: int) -> np.ndarray:
    """(6, R): where the free span of each ray to `ends` (3, R) starts, and how far it goes; NaN if it has none.

    It is free of branches, so that it runs in SIMD.
    """
    spans, per_metre = np.empty((6, ends.shape[1]), np.float32), side / LENGTH
    closest, farthest = _NEAR * per_metre, _FAR * per_metre
    ox, oy, oz = origin[0], origin[1], origin[2]
    for ray in range(ends.shape[1]):
        x, y, z = ends[0, ray], ends[1, ray], ends[2, ray]
        length = np.sqrt((x - ox) ** 2 + (y - oy) ** 2 + (z - oz) ** 2)
        dx, dy, dz = (x - ox) / length, (y - oy) / length, (z - oz) / length
        enter, leave = _clip(ox, dx, side, -np.inf, np.inf)
        enter, leave = _clip(oy, dy, side, enter, leave)
        enter, leave = _clip(oz, dz, side, enter, leave)
        enters, leaves = (closest < enter) & (enter < farthest), (closest < leave) & (leave < farthest)
        # EVL takes a lone crossing for the exit. The span stops a voxel's diagonal short of the point.
        near = enter if enters & leaves else closest
        span = _least(leave if leaves else enter, length - np.sqrt(3)) - near
        crosses = (length > 0) & (length < np.inf) & (enter <= leave) & (enters | leaves)
        span = span if crosses & (span >= _MIN_SPAN * per_metre) else np.nan
        spans[0, ray], spans[1, ray], spans[2, ray] = ox + near * dx, oy + near * dy, oz + near * dz
        spans[3, ray], spans[4, ray], spans[5, ray] = span * dx, span * dy, span * dz
    return spans


@compiled
def _mark(
    points: np.ndarray, origin: np.ndarray, pose: np.ndarray, steps: np.ndarray, occupied: np.ndarray, free: np.ndarray
) -> int:
    """Mark one frame's points and samples of the rays to them. Returns the rays, each of which took a row of steps."""
    side, ends, rays = len(free), np.zeros((3, len(points))), 0
    for row in range(len(points)):
        px, py, pz = points[row, 0], points[row, 1], points[row, 2]
        if np.isnan(px + py + pz):
            continue
        x = pose[0, 0] * px + pose[0, 1] * py + pose[0, 2] * pz + pose[0, 3]
        y = pose[1, 0] * px + pose[1, 1] * py + pose[1, 2] * pz + pose[1, 3]
        z = pose[2, 0] * px + pose[2, 1] * py + pose[2, 2] * pz + pose[2, 3]
        ends[0, rays], ends[1, rays], ends[2, rays] = x, y, z
        rays += 1
        if (x >= 0) & (x < side) & (y >= 0) & (y < side) & (z >= 0) & (z < side):
            occupied[np.uint32(z), np.uint32(y), np.uint32(x)] = 1

    spans, size = _free_spans(ends, origin, side), np.float32(side)
    marks, cells = np.zeros(side**3 + 1, np.uint8), np.empty(_SAMPLES, np.uint32)  # The last mark is for misses.
    for ray in range(rays):
        ax, ay, az, bx, by, bz = (
            spans[0, ray],
            spans[1, ray],
            spans[2, ray],
            spans[3, ray],
            spans[4, ray],
            spans[5, ray],
        )
        for k in range(len(cells)):  # apart from the scatter below, so that it runs in SIMD
            step = steps[ray, k]
            i, j, h = np.floor(ax + step * bx), np.floor(ay + step * by), np.floor(az + step * bz)
            inside = (i >= 0) & (i < size) & (j >= 0) & (j < size) & (h >= 0) & (h < size)
            cells[k] = np.int32((h * size + j) * size + i if inside else size * size * size)
        for k in range(_SAMPLES):
            marks[cells[k]] = 1
    flat = free.reshape(-1)
    for cell in range(len(flat)):
        flat[cell] |= marks[cell]
    return rays
