"""A state and its candidates, put to the oracle."""

from importlib import import_module

import numpy as np

from pipeline.cache import schema
from pipeline.cache.errors import DataError
from pipeline.cache.records import Sample
from pipeline.cache.schema import SCHEMA, misfit
from pipeline.models.candidates.sampling import Candidates
from pipeline.models.mesh.alignment import surest
from pipeline.models.oracle.oracle import Oracle, Reconstruction, Scores
from pipeline.stages.observe.state import State


def begin_reconstruction(state: State, oracle: Oracle) -> Reconstruction:
    reconstruction, settings = oracle.begin(state.points, state.target.region), state.settings
    if settings.check_alignment:
        trusted = surest(state.points, state.sample["inv_dist_std"])
        reconstruction.require_alignment(settings.mesh_up, settings.mesh_scale, trusted)
    return reconstruction


def labelled(
    state: State, candidates: Candidates, reconstruction: Reconstruction, scores: Scores | None = None
) -> Sample:
    """The arrays of the label stage, in the schema's types. The `scores` are computed unless they are given."""
    views = candidates.world_from_camera
    values = {
        "world_from_camera": views,
        "candidate_index": candidates.draw,
        "candidate_component": candidates.origin[candidates.draw, 0],
        "draw_passed": candidates.passed,
        "draw_origin": candidates.origin,
        "pruned": candidates.removed,
    }
    for name in sorted(schema.names(made_by="own module")):
        own = import_module(f"{__package__}.labels.{name}").label(state, views, reconstruction)
        if own is None and SCHEMA[name].optional:
            continue
        if problem := misfit(name, np.asarray(own), {"N": len(views)}):
            raise DataError(f"the label {problem}")
        values[name] = own
    values |= vars(scores or reconstruction.score(views, state.camera))
    stored = {name: np.asarray(value, SCHEMA[name].dtype) for name, value in values.items()}
    return state.inputs() | stored
