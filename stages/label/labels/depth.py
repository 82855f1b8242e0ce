"""Each candidate's depth map, if it was asked for."""

from collections.abc import Sequence

import numpy as np

from pipeline.cache.records import Snippet
from pipeline.models.errors import InputError
from pipeline.models.oracle.oracle import Reconstruction
from pipeline.stages.observe.settings import LabelSettings
from pipeline.stages.observe.state import State

MAX_STORED_PIXELS = 2**28


def label(state: State, world_from_camera: np.ndarray, reconstruction: Reconstruction) -> np.ndarray | None:
    """(N, H, W) in metres; 0 where nothing is hit."""
    if not state.settings.store_depth:
        return None
    return reconstruction.oracle.index.render(world_from_camera, state.camera)[0]


def require_storable(snippets: Sequence[Snippet], settings: LabelSettings) -> None:
    largest = max(snippet.camera[0] * snippet.camera[1] for snippet in snippets)
    if (pixels := round(settings.candidates.total * largest * settings.camera.scale**2)) > MAX_STORED_PIXELS:
        raise InputError(
            f"a snippet's depth maps would hold {pixels:,} pixels, and the limit is {MAX_STORED_PIXELS:,}; "
            "store fewer candidates, or lower camera.scale"
        )
