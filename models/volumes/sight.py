"""Which voxel centres a camera sees, and at which pixels. There is no occlusion test.

The test is EVL's own. Aria's lens polynomial folds back into the image some 82 degrees off the axis, so a thin cone
of voxels out there counts as seen too. The weights were trained that way.
"""

from functools import lru_cache

import numpy as np
from numba import njit

from pipeline.models.compute.jit import compiled
from pipeline.models.geometry.cameras import Camera, Fisheye624
from pipeline.models.geometry.lenses import fisheye_pixel
from pipeline.models.geometry.poses import invert
from pipeline.models.volumes.grid import CORNER, LENGTH

_fisheye_pixel = njit(inline="always", error_model="numpy")(fisheye_pixel)


def count_views(voxel_from_camera: np.ndarray, camera: Camera, side: int) -> np.ndarray:
    """(side, side, side) int32: how many of the poses (T, 4, 4) see each voxel centre."""
    counts, nowhere = np.zeros(side**3, np.int32), np.empty((0, 2), np.float32)
    for pose in _camera_from_index(voxel_from_camera, side):
        if isinstance(camera, Fisheye624):
            _project(pose, side, _lens(camera), _clear_cone(camera), counts, nowhere)
        else:
            indices = np.indices((side,) * 3).reshape(3, -1)[::-1]
            counts += camera.project((pose[:, :3] @ indices + pose[:, 3:]).T)[1]
    return counts.reshape(side, side, side)


def project_voxels(voxel_from_camera: np.ndarray, camera: Fisheye624, side: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each pose (T, 4, 4), the flat indices (V,) of the voxels it sees, and their pixels (V, 2) as (u, v)."""
    seen, pixels = [], np.empty((side**3, 2), np.float32)
    for pose in _camera_from_index(voxel_from_camera, side):
        counts = np.zeros(side**3, np.int32)
        listed = _project(pose, side, _lens(camera), np.inf, counts, pixels)
        seen.append((np.flatnonzero(counts > 0), pixels[:listed].copy()))
    return seen


def _camera_from_index(voxel_from_camera: np.ndarray, side: int) -> np.ndarray:
    """(T, 3, 4): affine maps from a voxel's (x, y, z) index to its centre in the camera's frame."""
    voxel_from_index = np.diag([LENGTH / side] * 3 + [1.0])
    voxel_from_index[:3, 3] = CORNER + LENGTH / side / 2
    return np.ascontiguousarray((invert(voxel_from_camera) @ voxel_from_index)[:, :3])


def _lens(camera: Fisheye624) -> tuple[tuple[float, ...], float, int, int]:
    return camera.params, float(camera.valid_radius), camera.width, camera.height


@lru_cache(maxsize=16)
def _clear_cone(camera: Fisheye624) -> float:
    """The squared cosine of an angle to the axis within which all is seen, so that counting needs no lens there."""
    angles, around = np.radians(np.arange(91.0))[:, None], np.linspace(0, 2 * np.pi, 128, endpoint=False)
    rays = np.broadcast_arrays(np.sin(angles) * np.cos(around), np.sin(angles) * np.sin(around), np.cos(angles))
    clear = np.cumprod(camera.project(np.stack(rays, axis=-1))[1].all(axis=1)).sum()
    return float(np.cos(angles[clear - 2, 0]) ** 2) if clear >= 2 else np.inf


@compiled
def _project(
    pose: np.ndarray,
    side: int,
    lens: tuple[tuple[float, ...], float, int, int],
    clear_cone: float,
    counts: np.ndarray,
    pixels: np.ndarray,
) -> int:
    """Count each voxel that is seen. Outside the clear cone, list its pixel too while there is room."""
    params, radius, width, height = lens
    listed = 0
    for row in range(side * side):
        k, j = divmod(row, side)
        for i in range(side):
            x = pose[0, 0] * i + (pose[0, 1] * j + pose[0, 2] * k + pose[0, 3])
            y = pose[1, 0] * i + (pose[1, 1] * j + pose[1, 2] * k + pose[1, 3])
            z = pose[2, 0] * i + (pose[2, 1] * j + pose[2, 2] * k + pose[2, 3])
            if z <= 0:
                continue
            if z * z > clear_cone * (x * x + y * y + z * z):
                counts[row * side + i] += 1
                continue
            u, v = _fisheye_pixel(x, y, z, params)
            if 0 <= u <= width - 1 and 0 <= v <= height - 1 and (u - params[1]) ** 2 + (v - params[2]) ** 2 < radius**2:
                counts[row * side + i] += 1
                if listed < len(pixels):
                    pixels[listed, 0], pixels[listed, 1] = u, v
                    listed += 1
    return listed
