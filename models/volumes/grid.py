"""EVL's voxel grid. Its frame is x right, y forward, z up, with the camera in the middle of the y = 0 face."""

import math
from typing import TypeVar

import numpy as np

from pipeline.models.errors import InputError
from pipeline.models.geometry.cameras import Camera
from pipeline.models.geometry.poses import UP, rigid

EXTENT = (-2.0, 2.0, 0.0, 4.0, -2.0, 2.0)  # x min, x max, y min, y max, z min, z max
CORNER = np.array(EXTENT[::2])
LENGTH = 4.0
DESKTOP_SIDE, SERVER_SIDE = 48, 96
PATCH = 14
MAX_IMAGE_SIDE = 1408


def grid_pose(world_from_camera: np.ndarray) -> np.ndarray:
    """`world_from_voxel` (4, 4) of the grid anchored on a camera; it faces world +y if the camera is vertical."""
    x, y, _ = world_from_camera[:3, 2]
    level = math.hypot(x, y)
    forward = np.array([x / level, y / level, 0] if level else [0.0, 1, 0])
    return rigid(np.stack([np.cross(forward, UP), forward, UP], axis=-1), world_from_camera[:3, 3])


def voxel_centres(side: int) -> np.ndarray:
    """(side, side, side, 3): x, y, z in the voxel frame, indexed [z, y, x]."""
    return CORNER + (np.stack([*np.indices((side,) * 3)[::-1]], axis=-1) + 0.5) * (LENGTH / side)


Lens = TypeVar("Lens", bound=Camera)


def feature_camera(camera: Lens) -> Lens:
    """The camera of the network's feature map, which has 16 pixels for each patch of the image."""
    return camera.scaled(16 * math.ceil(camera.width / PATCH) / camera.width)


def require_square(camera: Camera) -> None:
    """Refuse a camera whose images the network cannot take."""
    if camera.width != camera.height or not 2 * PATCH <= camera.width <= MAX_IMAGE_SIDE:
        raise InputError(
            f"EVL takes square images of {2 * PATCH} to {MAX_IMAGE_SIDE} pixels a side (it was trained at 240), "
            f"not {camera.width} x {camera.height}"
        )
