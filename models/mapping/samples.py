"""The map of a sample, which has its points and its cameras but does not tell which saw which."""

from collections.abc import Mapping

import numpy as np

from pipeline.models.compute.jit import compiled
from pipeline.models.mapping.voxels import VoxelMap

_MOST_CAMERAS, _MOST_POINTS = 64, 20_000


def map_of_sample(sample: Mapping[str, np.ndarray]) -> VoxelMap:
    """In the frame of its reference camera. Each point is taken to be seen by the camera that faces it best."""
    points, cameras = sample["points"], sample["trajectory"][::-1]
    points, cameras = points[:: len(points) // _MOST_POINTS + 1], cameras[:: len(cameras) // _MOST_CAMERAS + 1]
    voxels, eyes = VoxelMap(sample["world_from_reference"]), cameras[:, :3, 3]
    voxels.add_points(points, eyes[_facing_best(np.array(points, np.float64), eyes.copy(), cameras[:, :3, 2].copy())])
    voxels.stand_at(sample["world_from_reference"])
    return voxels


@compiled
def _facing_best(points: np.ndarray, eyes: np.ndarray, axes: np.ndarray) -> np.ndarray:
    chosen = np.zeros(len(points), np.int64)
    for row, (x, y, z) in enumerate(points):
        best = -np.inf
        for camera in range(len(eyes)):
            a, b, c = x - eyes[camera, 0], y - eyes[camera, 1], z - eyes[camera, 2]
            ahead = a * axes[camera, 0] + b * axes[camera, 1] + c * axes[camera, 2]
            signed_cosine2 = ahead * abs(ahead) / (a * a + b * b + c * c + 1e-9)
            if signed_cosine2 > best:
                best, chosen[row] = signed_cosine2, camera
    return chosen
