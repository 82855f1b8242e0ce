"""What the SphereFormer head looks at: a snippet's voxels, and the coarse ones that each candidate has in view.

Both frames have x forward, y left and z up, which leaves the seam of the spherical coordinates behind the viewer.
"""

import math

import numpy as np
from scipy.ndimage import binary_dilation

from pipeline.models.geometry.cameras import Camera
from pipeline.models.geometry.poses import invert, levelled, rigid, transform
from pipeline.models.heads.arrays import Inputs
from pipeline.models.heads.sphereformer.settings import SphereFormerSettings
from pipeline.models.volumes.grid import voxel_centres

CAMERA_FROM_VIEWER = rigid([[0, -1, 0], [0, 0, -1], [1, 0, 0]], [0, 0, 0])
POINT_FEATURES, SECTORS = 6, 4
# Keeps the centres of the volumes' cells, and round coordinates, off the voxel faces, where rounding would decide.
NUDGE = 1e-3 * math.pi


def grid_side(settings: SphereFormerSettings) -> int:
    """A multiple of 4, so that coarse voxels too meet at the reference camera."""
    return 4 * math.ceil(settings.reach / settings.voxel_size / 2)


def scene_from_world(sample: Inputs) -> np.ndarray:
    """The scene's frame: the reference camera, levelled."""
    return invert(levelled(sample["world_from_reference"]) @ CAMERA_FROM_VIEWER)


def voxelise(sample: Inputs, settings: SphereFormerSettings) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Voxels that hold points or border on free space: coordinates (V, 3), centres (V, 3) and features (V, F)."""
    side, to_scene = grid_side(settings), scene_from_world(sample)

    def flat(points: np.ndarray) -> np.ndarray:
        """Each point's voxel; the number after the last for those outside."""
        x, y, z = cells = np.floor(points.T / settings.voxel_size + (side // 2 + NUDGE))
        return np.where(((cells >= 0) & (cells < side)).all(0), (x * side + y) * side + z, side**3).astype(np.intp)

    def total(voxels: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(voxels, values, side**3 + 1)[:-1]

    of_point = flat(transform(to_scene, sample["points"]))
    points, observations = total(of_point), total(of_point, sample["obs_count"])
    wanted, cells, sums = points > 0, np.zeros(side**3), {}
    if settings.volumes:
        centres = voxel_centres(len(sample[settings.volumes[0]])).reshape(-1, 3)
        of_cell = flat(transform(to_scene @ sample["world_from_voxel"], centres))
        cells, sums = total(of_cell), {name: total(of_cell, sample[name].ravel()) for name in settings.volumes}
    if "free_input" in sums:
        free = sums["free_input"] > 0
        wanted |= binary_dilation(free.reshape(side, side, side)).ravel() & ~free & (cells > 0)

    kept = np.flatnonzero(wanted)
    coordinates = np.column_stack(np.unravel_index(kept, (side,) * 3))
    centres = (coordinates - side // 2 + 0.5) * settings.voxel_size
    ranges = np.linalg.norm(centres, axis=1)
    near = np.sort(np.argsort(ranges, kind="stable")[: settings.max_voxels])
    kept, centres, count = kept[near], centres[near], points[kept[near]]
    features = [count > 0, np.log1p(count) / 3, np.log1p(observations[kept] / np.maximum(count, 1)) / 2]
    features += [centres[:, 2], ranges[near] / 4, cells[kept] > 0]
    features += [np.log1p(sums[name][kept] / np.maximum(cells[kept], 1)) for name in settings.volumes or ()]
    return coordinates[near], centres, np.column_stack(features)


def cull(
    tokens: np.ndarray, scene_from_camera: np.ndarray, camera: Camera, limit: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Of `tokens` (T, 3), the nearest `limit` inside each of N images.

    For each sighting (S,), view after view: the view, the token, its position (S, 3) in the viewer's frame, and which
    of the image's SECTORS x SECTORS parts it falls in.
    """
    local = transform(invert(scene_from_camera), tokens)
    pixels, seen = camera.project(local)
    ranges = np.where(seen, np.square(local).sum(-1), np.inf).astype(np.float32)
    nearest = np.argsort(ranges, axis=1, kind="stable")[:, :limit]
    view, rank = np.nonzero(np.take_along_axis(seen, nearest, axis=1))
    token = nearest[view, rank]
    column, row = ((pixels[view, token] + 0.5) * SECTORS // [camera.width, camera.height]).astype(np.intp).T
    return view, token, local[view, token] @ CAMERA_FROM_VIEWER[:3, :3], row * SECTORS + column
