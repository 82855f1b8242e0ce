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
_RINGS = 1024
_HIDDEN, _SEEN, _IN_DOUBT = range(3)


def count_views(voxel_from_camera: np.ndarray, camera: Camera, side: int) -> np.ndarray:
    """(side, side, side) int32: how many of the poses (T, 4, 4) see each voxel centre."""
    counts, nowhere = np.zeros(side**3, np.int32), np.empty((0, 2), np.float32)
    for pose in _camera_from_index(voxel_from_camera, side):
        if isinstance(camera, Fisheye624):
            _project(pose, side, _lens(camera), _verdicts(camera), counts, nowhere)
        else:
            indices = np.indices((side,) * 3).reshape(3, -1)[::-1]
            counts += camera.project((pose[:, :3] @ indices + pose[:, 3:]).T)[1]
    return counts.reshape(side, side, side)


def project_voxels(voxel_from_camera: np.ndarray, camera: Fisheye624, side: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each pose (T, 4, 4), the flat indices (V,) of the voxels it sees, and their pixels (V, 2) as (u, v)."""
    seen, pixels = [], np.empty((side**3, 2), np.float32)
    verdicts = np.where(_verdicts(camera) == _HIDDEN, _HIDDEN, _IN_DOUBT).astype(np.uint8)
    for pose in _camera_from_index(voxel_from_camera, side):
        counts = np.zeros(side**3, np.int32)
        listed = _project(pose, side, _lens(camera), verdicts, counts, pixels)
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
def _verdicts(camera: Fisheye624) -> np.ndarray:
    """What is behind the camera, then each ring about its axis by squared cosine: most need no lens to be judged."""
    cosines, around = np.sqrt(np.arange(_RINGS + 1) / _RINGS)[:, None], np.linspace(0, 2 * np.pi, 24, endpoint=False)
    sines, centre = np.sqrt(1 - cosines**2), np.array(camera.params[1:3])
    rays = np.stack(np.broadcast_arrays(sines * np.cos(around), sines * np.sin(around), cosines), axis=-1)
    offsets = camera.project(rays)[0] - centre
    radii, steps = np.linalg.norm(offsets, axis=-1), np.linalg.norm(np.diff(offsets, axis=0), axis=-1)
    slack = steps.max(axis=1) + np.ptp(radii[1:], axis=1) / 4 + 0.01
    to_edges = np.array([centre, np.subtract([camera.width, camera.height], 1) - centre])
    inner, outer = (min(camera.valid_radius, radius) for radius in (to_edges.min(), np.hypot(*to_edges.max(axis=0))))
    is_seen, is_hidden = radii[1:].max(axis=1) + slack < inner, radii[1:].min(axis=1) - slack > outer
    rings = np.select([is_seen, is_hidden], [_SEEN, _HIDDEN], _IN_DOUBT)
    return np.array([_HIDDEN, *rings, rings[-1]], np.uint8)


@compiled
def _project(
    pose: np.ndarray,
    side: int,
    lens: tuple[tuple[float, ...], float, int, int],
    verdicts: np.ndarray,
    counts: np.ndarray,
    pixels: np.ndarray,
) -> int:
    """Count each voxel that is seen. If it was in doubt, list its pixel too while there is room."""
    params, radius, width, height = lens
    listed, rings, doubtful = 0, np.empty(side, np.uint32), np.empty(side + 1, np.int32)
    along_x, along_y, along_z = pose[0, 0], pose[1, 0], pose[2, 0]
    for row in range(side * side):
        k, j = divmod(row, side)
        first_x = pose[0, 1] * j + pose[0, 2] * k + pose[0, 3]
        first_y = pose[1, 1] * j + pose[1, 2] * k + pose[1, 3]
        first_z = pose[2, 1] * j + pose[2, 2] * k + pose[2, 3]
        if max(first_z, along_z * (side - 1) + first_z) <= 0:
            continue
        for i in range(side):  # apart from the look-ups below, so that it runs in SIMD
            x, y, z = along_x * np.int32(i) + first_x, along_y * np.int32(i) + first_y, along_z * np.int32(i) + first_z
            rings[i] = np.int32(z * z / (x * x + y * y + z * z + 1e-300) * _RINGS + 1 if z > 0 else 0)
        own, doubts = counts[row * side : (row + 1) * side], 0
        for i in range(side):
            verdict = verdicts[rings[i]]
            own[i] += verdict == _SEEN
            doubtful[np.uint64(doubts)] = i
            doubts += verdict == _IN_DOUBT
        for i in doubtful[:doubts]:
            u, v = _fisheye_pixel(along_x * i + first_x, along_y * i + first_y, along_z * i + first_z, params)
            if 0 <= u <= width - 1 and 0 <= v <= height - 1 and (u - params[1]) ** 2 + (v - params[2]) ** 2 < radius**2:
                own[i] += 1
                if listed < len(pixels):
                    pixels[listed, 0], pixels[listed, 1] = u, v
                    listed += 1
    return listed
