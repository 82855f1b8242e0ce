"""A sample that a user put together, checked before a head reads it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cache.records import Sample
from models.cameras import Camera
from models.errors import InputError
from models.oracle.checks import poses

_POSE_LISTS = ("world_from_camera", "trajectory")
_POSES = ("world_from_reference", "world_from_voxel")
_VOLUMES = ("occ_input", "free_input", "counts", "occ_pr", "cent_pr")


def checked_inputs(head: str, names: Sequence[str], sample: Mapping[str, Any], **given: Any) -> Sample:
    """The named arrays of `sample`, with those of `given` that are not None in their place."""
    if not isinstance(sample, Mapping):
        raise InputError(
            f"a sample maps names to arrays, as open_cache(DIR)[key] and Scorer.observe(snippet) do; "
            f"this is a {type(sample).__name__}"
        )
    values = {name: sample[name] for name in names if name in sample}
    values |= {name: value for name, value in given.items() if value is not None}
    if missing := [name for name in names if name not in values]:
        raise InputError(f"head {head} reads {', '.join(missing)}, which the sample lacks")
    if isinstance(values["camera"], Camera):
        values["camera"] = values["camera"].to_array()
    inputs = {name: np.asarray(value) for name, value in values.items()}
    if inputs["camera"].shape not in ((6,), (18,)):
        raise InputError("the camera must be a Pinhole, a Fisheye624, or the array `camera` of a cached sample")

    points = inputs["points"].shape[:1] if "points" in inputs else (None,)
    shapes = {"points": (None, 3), "obs_count": points, "inv_dist_std": points, "voxel_extent": (6,)}
    shapes |= dict.fromkeys(_POSES, (4, 4)) | dict.fromkeys(_VOLUMES, (None,) * 3)
    for name, shape in shapes.items():
        if name in inputs:
            _require_shape(name, inputs[name], shape)
    for name in inputs.keys() & _POSE_LISTS:
        inputs[name] = poses(name, inputs[name])
    for name in inputs.keys() & _POSES:
        poses(name, inputs[name][None])
    return inputs


def _require_shape(name: str, array: np.ndarray, shape: tuple[int | None, ...]) -> None:
    fits = array.ndim == len(shape) and all(want in (None, got) for want, got in zip(shape, array.shape, strict=True))
    if not fits or array.dtype.kind not in "fiub":
        wanted = ", ".join("N" if size is None else str(size) for size in shape)
        raise InputError(f"{name} must be numbers of shape ({wanted}), not {array.dtype} of shape {array.shape}")
