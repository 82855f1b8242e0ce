"""Where a person can walk on one floor: a plan of what lies underfoot, and the steps across a region of it."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import distance_transform_edt, find_objects, label, maximum_filter, minimum_filter
from scipy.sparse import coo_array, csr_array

from pipeline.models.errors import InputError
from pipeline.models.geometry.poses import UP
from pipeline.models.mesh.index import MeshIndex
from pipeline.models.simulator.scenes import MESH_HINT

CELL = 0.1
EYE_HEIGHT, BODY_RADIUS = 1.65, 0.3
UNEVENNESS = 0.15
"""Metres by which one floor may rise and fall."""

_LEAST_AREA = 0.3
"""m² in which the body's middle can move. A furnished room of 2.5 x 2.5 m may have less than 1."""

_BODY = ((EYE_HEIGHT, BODY_RADIUS), (0.35, 0.15), (0.6, 0.15), (0.85, 0.2), (1.25, BODY_RADIUS))
"""Balls, as height and radius. Legs pass where shoulders do not."""

_WIDEST_CRACK, _WIDEST_HOLE = 0.4, 1.2
_NEAR_THINGS = 2.5


@dataclass(frozen=True)
class Ground:
    """The `places` (G, 2) where a body fits, a graph of the steps between them, and those worth walking to."""

    places: np.ndarray
    steps: csr_array
    goals: np.ndarray
    floor: float

    @property
    def area(self) -> float:
        return len(self.places) * CELL**2


class FloorPlan:
    """The floor at height `floor` within `box` (2, 2), as maps (X, Y) of the cells at `grid` (X, Y, 2).

    A body fits on the `free` cells. At the `drops` it would fall onto something lower.
    """

    def __init__(self, index: MeshIndex, floor: float, box: np.ndarray) -> None:
        self.floor, self.grid = floor, grid_over(box, CELL)
        eyes = self.eyes(np.ones(self.grid.shape[:2], bool))
        fall = reach(index, eyes, -UP).reshape(self.grid.shape[:2]) - EYE_HEIGHT
        solid = np.abs(fall) <= UNEVENNESS
        # A scan lacks patches of floor. A wide gap with something below it is a stairwell instead.
        has_floor = _bridged(solid, _WIDEST_CRACK) | (_bridged(solid, _WIDEST_HOLE) & np.isinf(fall))
        self.drops = ~has_floor & (fall > UNEVENNESS) & np.isfinite(fall)
        self.free = has_floor & (fall >= -UNEVENNESS)
        for height, radius in _BODY:
            if self.free.any():
                self.free[self.free] = index.distance(self.eyes(self.free, height), limit=1.1 * radius) > radius
        things = (has_floor & ~self.free) | (fall < -UNEVENNESS)
        self._near_things = maximum_filter(things, round(2 * _NEAR_THINGS / CELL))

    def eyes(self, cells: np.ndarray, height: float = EYE_HEIGHT) -> np.ndarray:
        """(N, 3) above the chosen cells."""
        return np.insert(self.grid[cells], 2, self.floor + height, axis=1)

    def regions(self, cells: np.ndarray) -> list[np.ndarray]:
        """Maps of the connected stretches of `cells` that lie among walls or furniture, the largest first."""
        numbers = label(cells)[0]
        areas = np.bincount(numbers[cells & self._near_things], minlength=1) * CELL**2
        return [numbers == number for number in np.argsort(-areas, kind="stable") if areas[number] >= _LEAST_AREA]

    def ground(self, region: np.ndarray) -> Ground:
        (window,) = find_objects(region.view(np.uint8))
        places, sheltered, region = self.grid[region], self._near_things[region], np.pad(region[window], 1)
        room = distance_transform_edt(region)[region] * CELL
        effort = 1 + (0.4 / room) ** 2  # People keep to the middle of a passage.
        node = np.full(region.shape, -1)
        node[region] = np.arange(len(room))
        i, j = np.nonzero(region)
        moves = np.array([(1, 0), (0, 1), (1, 1), (1, -1)])
        neighbours = node[i[:, None] + moves[:, 0], j[:, None] + moves[:, 1]]
        start, move = np.nonzero(neighbours >= 0)
        end = neighbours[start, move]
        costs = (effort[start] + effort[end]) * np.hypot(*moves[move].T)
        steps = coo_array((costs, (start, end)), shape=(len(room),) * 2)
        goals = np.flatnonzero(sheltered & (room >= min(0.3, np.median(room[sheltered]))))
        return Ground(places, steps.tocsr(), goals, self.floor)


def survey(index: MeshIndex, floor: float, box: np.ndarray | None = None) -> Ground:
    """The largest connected stretch of a known floor, in `box` (2, 2) or else the whole mesh."""
    plan = FloorPlan(index, floor, index.bounds[:, :2] if box is None else box)
    if not (regions := plan.regions(plan.free)):
        raise InputError(f"the mesh has no floor with room to walk among its walls; {MESH_HINT}")
    return plan.ground(regions[0])


def grid_over(box: np.ndarray, spacing: float) -> np.ndarray:
    """(X, Y, 2) places that cover `box` (2, 2), and keep off its sides, where walls stand."""
    axes = (np.arange(low - 0.53 * spacing, high + spacing, spacing) for low, high in box.T)
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1)


def reach(index: MeshIndex, origins: np.ndarray, ray: np.ndarray) -> np.ndarray:
    """(N,) metres from `origins` (N, 3) to the mesh along one `ray` (3,); infinity for no hit."""
    return index.cast(origins, np.broadcast_to(ray, origins.shape))[0]


def _bridged(cells: np.ndarray, width: float) -> np.ndarray:
    """The map with its gaps of up to `width` metres closed."""
    size = round(width / CELL) + 1
    return cells | minimum_filter(maximum_filter(cells, size, mode="constant"), size, mode="constant")
