"""The surface that can be seen from some places, and how much of it a cloud has reached."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pipeline.models.compute.streams import random_stream
from pipeline.models.compute.threads import spans
from pipeline.models.errors import InputError
from pipeline.models.geometry.cameras import Pinhole
from pipeline.models.geometry.poses import look
from pipeline.models.mesh.surface import pieces, usual_side
from pipeline.models.oracle.cpu import CpuEngine
from pipeline.models.oracle.elements import Crop, Elements, Measure, Region, surface_in
from pipeline.models.oracle.oracle import Oracle

_CAMERA = Pinhole(120, 120, 51.0, 51.0, 59.5, 59.5)
_LEAST_VIEWS, _VIEWS_A_SQUARE_METRE, _STEEPEST = 300, 4, np.radians(45)
_SAMPLES = 40_000


class Progress(NamedTuple):
    """The `coverage` as a share of the surface, and its mean distance to the cloud in metres."""

    coverage: float
    completion: float


class SeeableSurface:
    """What many views from `places` (G, 3) cover, over a floor of `area` m², and within `region` if given."""

    def __init__(self, oracle: Oracle, places: np.ndarray, area: float, region: Region | None = None) -> None:
        index, rng = oracle.index, random_stream(0, "seeable")
        crop = Crop.of(region, index) if region else None
        surface = surface_in(index, crop)
        centres, areas = _thinned(*pieces(*surface, usual_side(*surface)), rng)
        everything = replace(Elements.of_pieces(centres, areas), near_only=True)
        survey = CpuEngine(index, Measure((everything,), oracle.coverage_distance, crop))
        count, state = _LEAST_VIEWS + int(_VIEWS_A_SQUARE_METRE * area), survey.empty_state()
        views = look(
            rng.choice(places, count), rng.uniform(-np.pi, np.pi, count), rng.uniform(-1, 1, count) * _STEEPEST
        )
        for some in spans(count, 32):
            survey.absorb_views(state, index.local_poses(views[some]), oracle.tiles(_CAMERA))
        seen = np.unique(everything.tree.members[state[0].squares < survey.measure.near2])
        if not len(seen):
            raise InputError(
                f"nothing of the {'target' if region else 'mesh'} can be seen from where the camera can go"
            )
        self.area = float(areas[seen].sum())
        self.engine = CpuEngine(
            index, replace(survey.measure, layers=(Elements.of_pieces(centres[seen], areas[seen]),))
        )

    @property
    def samples(self) -> np.ndarray:
        """(S, 3) in the world."""
        elements = self.engine.measure.layers[0]
        return elements.shapes.swapaxes(1, 2)[elements.weights > 0] + self.engine.index.origin


def _thinned(centres: np.ndarray, areas: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Evenly by area, so that every sample stands for as much."""
    totals = np.cumsum(areas, dtype=np.float64)
    chosen = np.searchsorted(totals, (np.arange(_SAMPLES) + rng.random(_SAMPLES)) * (totals[-1] / _SAMPLES))
    chosen, times = np.unique(chosen.clip(max=len(areas) - 1), return_counts=True)
    return centres[chosen], (times * totals[-1] / _SAMPLES).astype(np.float32)


class Yardstick:
    """One cloud's growth over a `SeeableSurface`."""

    def __init__(self, surface: SeeableSurface) -> None:
        self._engine, self._state = surface.engine, surface.engine.empty_state()

    @property
    def are_covered(self) -> np.ndarray:
        """(S,) for the surface's `samples`."""
        measure = self._engine.measure
        return self._state[0].squares[measure.layers[0].weights > 0] < measure.near2

    def add(self, points: np.ndarray) -> Progress:
        """World points (P, 3)."""
        engine, measure = self._engine, self._engine.measure
        engine.absorb(self._state, measure.counted(engine.index.local(points)))
        squares, weights = self._state[0].squares, measure.layers[0].weights
        covered, distances = weights * (squares < measure.near2), weights * np.sqrt(squares)
        return Progress(min(float(covered.sum(dtype=np.float64)), 1.0), float(distances.sum(dtype=np.float64)))
