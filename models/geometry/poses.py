"""Rigid transforms as (..., 4, 4) matrices named `a_from_b`. World z is up; cameras are x right, y down, z forward."""

import numpy as np
from numpy.typing import ArrayLike

UP = np.array([0.0, 0.0, 1.0])


def rigid(rotation: ArrayLike, translation: ArrayLike) -> np.ndarray:
    """(..., 3, 3) and (..., 3) to (..., 4, 4), in float64."""
    rotation, translation = np.asarray(rotation), np.asarray(translation)
    pose = np.zeros((*np.broadcast_shapes(rotation.shape[:-2], translation.shape[:-1]), 4, 4))
    pose[..., :3, :3], pose[..., :3, 3], pose[..., 3, 3] = rotation, translation, 1
    return pose


def invert(a_from_b: np.ndarray) -> np.ndarray:
    """`b_from_a`."""
    rotation = a_from_b[..., :3, :3].swapaxes(-1, -2)
    return rigid(rotation, -(rotation @ a_from_b[..., :3, 3:])[..., 0])


def transform(a_from_b: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Points (P, 3) in frame b to (..., P, 3) in frame a."""
    return points @ a_from_b[..., :3, :3].swapaxes(-1, -2) + a_from_b[..., None, :3, 3]


def moved(a_from_b: np.ndarray, b_from_camera: np.ndarray) -> np.ndarray:
    """Rigid poses (..., 4, 4) in frame a, by a map (4, 4) that may also change the unit of length."""
    poses = a_from_b @ b_from_camera
    poses[..., :3, :3] /= np.linalg.norm(a_from_b[:3, 0])
    return poses


def direction(yaw: ArrayLike, pitch: ArrayLike) -> np.ndarray:
    """Unit vectors (..., 3). Radians: yaw anticlockwise from world +x seen from above, pitch up from the horizon."""
    yaw, pitch = np.broadcast_arrays(yaw, pitch)
    return np.stack([np.cos(yaw) * np.cos(pitch), np.sin(yaw) * np.cos(pitch), np.sin(pitch)], axis=-1)


def look(position: ArrayLike, yaw: ArrayLike, pitch: ArrayLike = 0.0, roll: ArrayLike = 0.0) -> np.ndarray:
    """`world_from_camera` looking along `direction(yaw, pitch)`; positive roll lowers the camera's right side."""
    yaw, pitch, roll = np.broadcast_arrays(yaw, pitch, roll)
    forward, right = direction(yaw, pitch), direction(yaw - np.pi / 2, 0.0)
    down = np.cross(forward, right)
    cos, sin = np.cos(roll)[..., None], np.sin(roll)[..., None]
    return rigid(np.stack([cos * right + sin * down, cos * down - sin * right, forward], axis=-1), position)


def heading(world_from_camera: np.ndarray) -> np.ndarray:
    """The yaw of the optical axis, or for a camera that looks straight up or down, the yaw its right axis implies."""
    right, forward = world_from_camera[..., :3, 0], world_from_camera[..., :3, 2]
    vertical = np.hypot(forward[..., 0], forward[..., 1]) < 1e-6
    return np.where(vertical, np.arctan2(right[..., 0], -right[..., 1]), np.arctan2(forward[..., 1], forward[..., 0]))


def levelled(world_from_camera: np.ndarray) -> np.ndarray:
    """The same position and heading, with neither pitch nor roll."""
    return look(world_from_camera[..., :3, 3], heading(world_from_camera))
