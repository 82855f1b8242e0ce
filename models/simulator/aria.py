"""The calibration of Aria's cameras as ASE shards state it, for images that lie on their side."""

import numpy as np

from pipeline.models.geometry.cameras import Fisheye624
from pipeline.models.geometry.poses import invert, rigid


def _mount(rotation: list[list[float]], position: list[float]) -> np.ndarray:
    """The nearest exact rotation to the rounded one."""
    u, _, vt = np.linalg.svd(rotation)
    return rigid(u @ vt, position)


_RGB_RADIAL = (0.36508904, -0.17380824, -0.75349455, 2.43478888, -2.5778622, 0.87884835)
_RGB_OTHERS = (0.00080052, -0.00029424, -0.0015784, 0.00025914, 0.00087793, -0.0002608)
RGB_LENS = Fisheye624(240, 240, (101.4673, 121.6, 120.29, *_RGB_RADIAL, *_RGB_OTHERS), 1415 * 240 / 2816)

_SLAM_RADIAL = (-0.00029976, 0.025925, 0.004969, -0.0082339, -0.0058291, 0.0026385)
_SLAM_OTHERS = (0.00016612, 0.00002305, -0.00025729, -0.00003727, -0.00062448, -0.00006835)
SLAM_LENS = Fisheye624(320, 240, (120.48, 159.4, 119.6, *_SLAM_RADIAL, *_SLAM_OTHERS), 165.0)

DEVICE_FROM_RGB = _mount(
    [[0.99606, -0.043887, 0.077061], [0.082109, 0.784688, -0.614429], [-0.033503, 0.618335, 0.7852]],
    [-0.00753, -0.010909, -0.003598],
)
DEVICE_FROM_SLAM_LEFT = np.eye(4)
DEVICE_FROM_SLAM_RIGHT = _mount(
    [[0.998092, -0.041588, 0.045643], [0.054661, 0.251208, -0.966389], [0.028724, 0.967039, 0.253002]],
    [0.0041, -0.1071, -0.0844],
)


def device_pose(world_from_camera: np.ndarray) -> np.ndarray:
    """`world_from_device` of glasses whose upright RGB camera has the given pose."""
    rgb_from_upright = rigid([[0, 1, 0], [-1, 0, 0], [0, 0, 1]], np.zeros(3))
    return world_from_camera @ invert(DEVICE_FROM_RGB @ rgb_from_upright)
