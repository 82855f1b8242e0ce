"""Where rollouts from one scene's starts may go, and the surface that they are judged on."""

from threading import Lock

import numpy as np

from pipeline.models.candidates.pruning import Obstacles
from pipeline.models.candidates.reach import SPACING, OverTheFloor, Reach
from pipeline.models.oracle.oracle import Oracle
from pipeline.models.oracle.seeable import SeeableSurface
from pipeline.stages.observe.state import State
from pipeline.stages.plan.settings import PlanSettings

_HEIGHT_STEP = 0.5
"""Metres. Starts whose heights round alike share one surface."""
_FURTHEST = np.array([60.0, 60.0, 6.0])
"""Metres each way from a start within which reachable places are looked for."""

_surveying = Lock()


class Arena:
    """Safe to share between threads."""

    def __init__(self, oracle: Oracle, settings: PlanSettings) -> None:
        self.oracle, self.settings = oracle, settings
        self._reaches: dict[bytes, tuple[Obstacles, Reach]] = {}
        self._surfaces: dict[tuple, SeeableSurface] = {}

    def around(self, start: State) -> tuple[Obstacles, SeeableSurface]:
        """What the mesh keeps the camera clear of, and what it can see."""
        here, region = start.world_from_reference[:3, 3], start.target.region
        box = self._box(start)
        with _surveying:
            if (key := box.tobytes()) not in self._reaches:
                self._reaches[key] = self._reach(start, box)
            obstacles, reach = self._reaches[key]
            part = reach.region_of(here)
            whole_key = key, part or here.tobytes(), region and (region.world_from_box.tobytes(), region.size.tobytes())
            if whole_key not in self._surfaces:
                places = reach.places(part) if part else here[None]
                area = len(np.unique(places[:, 0] + 1j * places[:, 1])) * SPACING**2
                self._surfaces[whole_key] = SeeableSurface(self.oracle, places, area, region)
            return obstacles, self._surfaces[whole_key]

    def _box(self, start: State) -> np.ndarray:
        """The scene's own, within the heights that the camera keeps to."""
        here, box = start.world_from_reference[:3, 3], self.oracle.index.bounds
        bounds = start.snippet.bounds
        if start.settings.candidates.inside_box and bounds is not None and (bounds[1] > bounds[0]).all():
            box = bounds
        middle = np.append(np.round(here[:2], -1), np.round(here[2] / _HEIGHT_STEP) * _HEIGHT_STEP)
        half = np.minimum(_FURTHEST, [np.inf, np.inf, self.settings.max_climb])
        return np.clip(box, middle - half, middle + half)

    def _reach(self, start: State, box: np.ndarray) -> tuple[Obstacles, Reach]:
        index, law = self.oracle.index, start.settings.candidates
        # A walk's points bound it. From one view, the camera could leave a scan by any open side.
        obstacles = index if start.snippet.depth is None else OverTheFloor(index, box, box[:, 2].mean())
        return obstacles, Reach(obstacles, box, law.min_mesh_distance, law.path_clearance)
