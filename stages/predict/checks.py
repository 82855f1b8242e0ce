"""A sample that a user put together, checked before a head reads it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pipeline.cache.records import Sample
from pipeline.cache.schema import SCHEMA, misfit
from pipeline.models.errors import InputError
from pipeline.models.geometry.cameras import Camera, camera_from_array
from pipeline.models.geometry.checks import poses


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
    camera_from_array(inputs["camera"])
    lengths: dict[int | str, int] = {}
    for name, array in inputs.items():
        if problem := misfit(name, array, lengths):
            raise InputError(problem)
        if SCHEMA[name].is_pose:
            inputs[name] = poses(name, array.reshape(-1, 4, 4)).reshape(array.shape)
    return inputs
