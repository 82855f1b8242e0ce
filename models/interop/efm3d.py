"""efm3d's `PoseTW` and `CameraTW`. Its camera axes, pixel centres and lens formulas are ours.

Nothing is turned here: `stages.observe.efm3d` adds the quarter turn, which the cache's records define.
"""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike

from pipeline.models.errors import InputError
from pipeline.models.geometry.cameras import Camera, Fisheye624, OpenCVFisheye, Pinhole
from pipeline.models.geometry.poses import invert
from pipeline.models.interop.arguments import (
    as_array,
    checked_poses,
    library,
    nearly_equal,
    require_camera,
    shared_by_batch,
)

_UNLIMITED = 99999.0  # efm3d's valid radius for a lens that has none.
_FISHEYE624_TERMS, _KB3_TERMS = 12, 4


class Calibration(NamedTuple):
    """A `CameraTW`'s properties of the same names: pixels (..., 2) as (x, y), and 0, 4 or 12 coefficients (..., D)."""

    size: np.ndarray
    f: np.ndarray
    c: np.ndarray
    valid_radius: np.ndarray
    dist: np.ndarray


def to_wrappers(world_from_camera: ArrayLike, camera: Camera) -> tuple[Any, Any]:
    """A float32 `PoseTW` (..., 12) and `CameraTW` (..., D) for poses (..., 4, 4). The rig is the camera itself."""
    poses = checked_poses("world_from_camera", world_from_camera)
    calibration = calibration_of(camera)
    aria = _aria()

    def for_each_pose(values: ArrayLike) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.float32).repeat(*poses.shape[:-2], 1)

    # Not from_surreal, which replaces a wide radius by a guess.
    lenses = aria.CameraTW.from_parameters(
        width=for_each_pose(calibration.size[0]),
        height=for_each_pose(calibration.size[1]),
        fx=for_each_pose(calibration.f[0]),
        fy=for_each_pose(calibration.f[1]),
        cx=for_each_pose(calibration.c[0]),
        cy=for_each_pose(calibration.c[1]),
        gain=for_each_pose(1.0),
        valid_radiusx=for_each_pose(calibration.valid_radius[0]),
        valid_radiusy=for_each_pose(calibration.valid_radius[1]),
        dist_params=for_each_pose(calibration.dist),
    )
    return aria.PoseTW.from_matrix(torch.tensor(poses, dtype=torch.float32)), lenses


def from_wrappers(pose: Any, camera: Any) -> tuple[np.ndarray, Camera]:
    """`world_from_camera` (..., 4, 4) and the one lens, for the rig's `PoseTW` in the world and a `CameraTW` on it."""
    aria = _aria()
    if not isinstance(pose, aria.PoseTW) or not isinstance(camera, aria.CameraTW):
        raise InputError(f"expected a PoseTW and a CameraTW, not {type(pose).__name__} and {type(camera).__name__}")
    world_from_camera = poses_from(as_array(pose.matrix), as_array(camera.T_camera_rig.matrix))
    calibration = Calibration(*(as_array(getattr(camera, name)) for name in Calibration._fields))
    return world_from_camera, camera_from(calibration)


def poses_from(world_from_rig: np.ndarray, camera_from_rig: np.ndarray) -> np.ndarray:
    """`world_from_camera` (..., 4, 4). The two batches (..., 4, 4) broadcast."""
    world_from_rig = checked_poses("pose", world_from_rig)
    rig_from_camera = invert(checked_poses("T_camera_rig", camera_from_rig))
    try:
        return world_from_rig @ rig_from_camera
    except ValueError:
        poses, cameras = world_from_rig.shape[:-2], rig_from_camera.shape[:-2]
        raise InputError(f"a batch of {poses} poses does not fit one of {cameras} cameras") from None


def calibration_of(camera: Camera) -> Calibration:
    """efm3d's numbers for one lens."""
    require_camera(camera)
    if isinstance(camera, Fisheye624):
        radius, coefficients = camera.valid_radius, np.array(camera.params[3:])
    elif isinstance(camera, OpenCVFisheye):
        # efm3d can store this lens as KB3, but not project with it. Padded, it is a Fisheye624.
        radius, coefficients = _UNLIMITED, _padded(np.array(camera.distortion))
    elif isinstance(camera, Pinhole):
        radius, coefficients = _UNLIMITED, np.empty(0)
    else:
        raise InputError(f"efm3d has no {type(camera).__name__} lens; pass camera.pinhole() to drop the distortion")
    size, focal_length, centre = camera.pinhole().to_array().reshape(3, 2)
    return Calibration(size, focal_length, centre, np.full(2, radius), coefficients)


def camera_from(calibration: Calibration) -> Camera:
    """The lens that a batch shares."""
    numbers = shared_by_batch("lenses", np.concatenate(calibration, axis=-1))
    size, focal_length, centre, radii, coefficients = np.split(numbers, [2, 4, 6, 8])
    if not nearly_equal(size, size.round()).all():
        raise InputError(f"the camera's size must be whole pixels, not {size.tolist()}; resize it with scale_to_size")
    if radii.min() <= 0:
        raise InputError(f"the camera's valid radius must be positive, not {radii.tolist()}")
    width, height = (round(side) for side in size.tolist())
    fx, fy = focal_length.tolist()
    cx, cy = centre.tolist()

    is_round = nearly_equal(fx, fy) and nearly_equal(*radii)
    if coefficients.size and is_round:
        return Fisheye624(width, height, (fx, cx, cy, *_padded(coefficients)), float(radii[0]))
    if coefficients[_KB3_TERMS:].any():
        raise InputError(
            f"our Fisheye624 has one focal length and one valid radius, not {focal_length.tolist()} and "
            f"{radii.tolist()}; was the camera resized to another aspect ratio?"
        )
    _require_whole_image(size, radii)
    if coefficients.size:
        return OpenCVFisheye(width, height, fx, fy, cx, cy, tuple(coefficients[:_KB3_TERMS]))
    return Pinhole(width, height, fx, fy, cx, cy)


def _require_whole_image(size: np.ndarray, radii: np.ndarray) -> None:
    # Measured from the middle, as efm3d does when it gives a pinhole a radius that is meant to hide nothing.
    corner = (size - 1) / 2
    if np.linalg.norm(corner / radii) >= 1:
        raise InputError(
            f"the valid radius {radii.tolist()} hides part of the image, which of our lenses only a fisheye with one "
            f"focal length can do; call camera.set_valid_radius({_UNLIMITED}) to use the whole image"
        )


def _padded(coefficients: np.ndarray) -> np.ndarray:
    return np.pad(coefficients, (0, _FISHEYE624_TERMS - len(coefficients)))


def _aria() -> ModuleType:
    return library("efm3d.aria", "Put a clone of https://github.com/facebookresearch/efm3d on PYTHONPATH")
