"""The checks that the converters share."""

from importlib import import_module
from types import ModuleType

import numpy as np
import torch
from numpy.typing import ArrayLike

from pipeline.models.errors import InputError
from pipeline.models.geometry import checks
from pipeline.models.geometry.cameras import Camera


def library(module: str, remedy: str) -> ModuleType:
    """A module of an optional package, or an ImportError that ends with `remedy`."""
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(f"this conversion needs {package} ({error}). {remedy}", name=package) from error


def as_array(values: ArrayLike | torch.Tensor) -> np.ndarray:
    """Tensors may be on any device and have gradients; they become float64."""
    if isinstance(values, torch.Tensor):
        return values.detach().cpu().double().numpy()
    return np.asarray(values)


def checked_poses(name: str, values: ArrayLike | torch.Tensor) -> np.ndarray:
    """At least one rigid transform (..., 4, 4), in float64."""
    array = as_array(values)
    if array.shape[-2:] != (4, 4) or not array.size:
        raise InputError(f"{name} must be one or more poses of shape (..., 4, 4), not of shape {array.shape}")
    return checks.poses(name, array.reshape(-1, 4, 4)).reshape(array.shape)


def require_camera(camera: object) -> None:
    if not isinstance(camera, Camera):
        raise InputError(
            f"camera must be one of ours, such as a Pinhole, not {type(camera).__name__}; "
            "camera_from_array makes one of a snippet's or a sample's numbers"
        )


def nearly_equal(first: ArrayLike, second: ArrayLike) -> np.ndarray:
    """Element by element, up to the rounding of a few steps in float32."""
    return np.isclose(first, second, rtol=1e-5, atol=1e-6)


def shared_by_batch(name: str, values: np.ndarray) -> np.ndarray:
    """The row (D,) that every camera of a batch (..., D) has."""
    if not np.isfinite(values).all():
        raise InputError(f"the cameras' {name} must be finite")
    rows = values.reshape(-1, values.shape[-1])
    agrees = nearly_equal(rows, rows[0]).all(axis=1)
    if not agrees.all():
        raise InputError(
            f"cameras 0 and {np.argmin(agrees)} of the batch differ in their {name}, but our poses share one camera; "
            "convert them one by one"
        )
    return rows[0]
