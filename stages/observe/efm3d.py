"""Conversion to and from efm3d, with the quarter turn between Aria's sensor and our upright camera.

It is a stage because it joins the models' converters with the cache's turn, and those two do not know each other.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pipeline.cache.records import SENSOR_FROM_UPRIGHT, turned_lens
from pipeline.models.geometry.cameras import Camera, camera_from_array
from pipeline.models.interop.arguments import checked_poses, require_camera
from pipeline.models.interop.efm3d import from_wrappers, to_wrappers


def to_efm3d(world_from_camera: ArrayLike, camera: Camera, *, on_its_side: bool = False) -> tuple[Any, Any]:
    """A `PoseTW` (..., 12) and a `CameraTW` (..., D), float32 on the CPU, for poses (..., 4, 4) in metres.

    The pose is `T_world_rig`, and the rig is the camera. With `on_its_side`, our upright camera becomes that of the
    image turned 90 degrees anticlockwise, which is how Aria stores it and EVL takes it.
    """
    if not on_its_side:
        return to_wrappers(world_from_camera, camera)
    require_camera(camera)
    world_from_sensor = checked_poses("world_from_camera", world_from_camera) @ SENSOR_FROM_UPRIGHT.T
    sensor = camera_from_array(turned_lens(camera.to_array(), clockwise=False))
    return to_wrappers(world_from_sensor, sensor)


def from_efm3d(pose: Any, camera: Any, *, on_its_side: bool = False) -> tuple[np.ndarray, Camera]:
    """`world_from_camera` (..., 4, 4) in metres, and the one lens of the batch.

    `pose` is the `PoseTW` `T_world_rig`, and `camera` a `CameraTW`, whose `T_camera_rig` is applied; their batches
    broadcast. With `on_its_side`, `camera` is taken to lie as Aria's sensor does, and the result is upright: the camera
    of the image turned 90 degrees clockwise.
    """
    world_from_sensor, sensor = from_wrappers(pose, camera)
    if not on_its_side:
        return world_from_sensor, sensor
    # Not CameraTW.rotate_90_cw, which swaps the tangential and thin-prism terms without changing their signs.
    upright = camera_from_array(turned_lens(sensor.to_array(), clockwise=True))
    return world_from_sensor @ SENSOR_FROM_UPRIGHT, upright
