"""A sample's map: the one that it carries, or else one of its points, which do not tell what saw them."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from pipeline.models.compute.jit import compiled
from pipeline.models.geometry.poses import invert
from pipeline.models.mapping.voxels import RANGE, VOXEL, VoxelMap

_MOST_CAMERAS, _MOST_RAYS = 64, 20_000
_KEPT_AROUND = int(RANGE / VOXEL) + 6
"""Voxels. Further from the camera, no ray of a candidate arrives."""
MAP_ARRAYS = ("map_sight", "map_covered", "map_votes", "world_from_map")
"""The fields of `Known`, as a sample names them."""


class Known(NamedTuple):
    """The grids of a `VoxelMap` that a head reads, and the pose (4, 4) of their first corner."""

    sight: np.ndarray
    covered: np.ndarray
    votes: np.ndarray
    world_from_map: np.ndarray

    @classmethod
    def of(cls, voxels: VoxelMap) -> Self:
        """It shares the map's memory."""
        return cls(voxels.sight, voxels.covered, voxels.votes, voxels.world_from_corner)

    def around(self, position: np.ndarray) -> "Known":
        """A copy of what matters to views near this place (3,)."""
        middle = ((position - self.world_from_map[:3, 3]) @ self.world_from_map[:3, :3] / VOXEL).astype(int)
        low, high = np.maximum([middle - _KEPT_AROUND, middle + _KEPT_AROUND], 0)
        near = self.sight[tuple(map(slice, low, high))]
        spans = [np.flatnonzero(near.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
        first, last = np.transpose([span[[0, -1]] for span in spans]) + low if len(spans[0]) else np.zeros((2, 3), int)
        window, pose = tuple(map(slice, first, last + 1)), self.world_from_map.copy()
        pose[:3, 3] += pose[:3, :3] @ (VOXEL * first)
        return Known(self.sight[window].copy(), self.covered[window].copy(), self.votes[window].copy(), pose)

    def poses(self, world_from_camera: np.ndarray) -> np.ndarray:
        """(N, 3, 4) in the grids' frame, with positions in voxels."""
        return (invert(self.world_from_map) @ world_from_camera)[:, :3] / [1, 1, 1, VOXEL]

    def arrays(self) -> dict[str, np.ndarray]:
        return dict(zip(MAP_ARRAYS, self, strict=True))


def known_of(sample: Mapping[str, np.ndarray]) -> Known:
    if not all(name in sample for name in MAP_ARRAYS):
        return Known.of(map_of_sample(sample, every_point=True))
    kinds = np.uint8, np.uint64, np.uint16, np.float64
    return Known(*(np.ascontiguousarray(sample[name], kind) for name, kind in zip(MAP_ARRAYS, kinds, strict=True)))


def map_of_sample(sample: Mapping[str, np.ndarray], every_point: bool = False) -> VoxelMap:
    """In the frame of its reference camera. Each point is taken to be seen by the camera that faces it best.

    Of a large cloud only some points show the space before them, and without `every_point` the others are left out.
    """
    cameras, stride = sample["trajectory"][::-1], len(sample["points"]) // _MOST_RAYS + 1
    points, cameras = sample["points"][::stride], cameras[:: len(cameras) // _MOST_CAMERAS + 1]
    voxels, eyes = VoxelMap(sample["world_from_reference"]), cameras[:, :3, 3]
    voxels.add_points(points, eyes[_facing_best(np.array(points, np.float64), eyes.copy(), cameras[:, :3, 2].copy())])
    voxels.stand_at(sample["world_from_reference"])
    if every_point and stride > 1:
        voxels.add_points(sample["points"])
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
