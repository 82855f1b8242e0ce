"""A person exploring a scene on foot: where they can stand, the way they take, and how their head moves."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.ndimage import distance_transform_edt, gaussian_filter1d, label
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import dijkstra

from pipeline.models.errors import InputError
from pipeline.models.geometry.poses import UP, direction, look
from pipeline.models.mesh.index import MeshIndex
from pipeline.models.simulator.scenes import MESH_HINT

FRAME_SECONDS = 0.1
BODY_RADIUS = 0.3
_BODY_HEIGHTS = (1.65, 0.45, 0.85, 1.25)
_CELL = 0.1
_MAX_SIDE = 50.0
_STEP = 0.05
_TOP_SPEED = 1.2
_SIGHT_LINES, _ROOF_SHELTER, _INDOORS, _MOSTLY_INDOORS = 16, 0.3, 0.8, 0.55


@dataclass(frozen=True)
class Ground:
    """The `places` (G, 2) where a body fits, a graph of the steps between them, and those worth walking to."""

    places: np.ndarray
    steps: csr_array
    goals: np.ndarray
    floor: float


def survey_indoors(index: MeshIndex, floors: Sequence[float]) -> Ground | None:
    """For a mesh that may have ground outside: the first of `floors` with about as much room indoors as any."""
    grounds = []
    for floor in floors:
        with suppress(InputError):
            grounds.append(survey(index, floor, only_indoors=True))
    most = max((len(ground.places) for ground in grounds), default=0)
    return next((ground for ground in grounds if len(ground.places) >= 0.3 * most), None)


def survey(index: MeshIndex, floor: float, only_indoors: bool = False) -> Ground:
    """The largest connected stretch of floor that lies among walls or furniture."""
    low, high = np.clip(index.bounds, index.origin - _MAX_SIDE / 2, index.origin + _MAX_SIDE / 2)[:, :2]
    grid = np.stack(
        np.meshgrid(
            *(np.arange(a - _CELL, b + 2 * _CELL, _CELL) for a, b in zip(low, high, strict=True)), indexing="ij"
        ),
        -1,
    )

    def clearance(where: np.ndarray, height: float) -> np.ndarray:
        return index.distance(np.insert(grid[where], 2, floor + height, axis=1), limit=1.1 * BODY_RADIUS)

    free = np.ones(grid.shape[:2], bool)
    free[free] = clearance(free, 0.0) < 0.08
    has_floor = free.copy()
    for height in _BODY_HEIGHTS:
        if free.any():
            free[free] = clearance(free, height) > BODY_RADIUS
    obstacles = has_floor & ~free
    if only_indoors and free.any():
        free = _indoors(index, grid, free, floor)
    sheltered = free & (distance_transform_edt(~obstacles) * _CELL < 2.5) & obstacles.any()
    regions = label(free)[0]
    sizes = np.bincount(regions[sheltered], minlength=1)
    if sizes.max() * _CELL**2 < 1:
        raise InputError(f"the mesh has no square metre of floor with room to walk among its walls; {MESH_HINT}")
    free = regions == sizes.argmax()

    room = distance_transform_edt(np.pad(free, 1))[1:-1, 1:-1][free] * _CELL
    effort = 1 + (0.4 / room) ** 2  # People keep to the middle of a passage.
    node = np.full(np.add(free.shape, 2), -1)
    node[1:-1, 1:-1][free] = np.arange(len(room))
    i, j = np.nonzero(node >= 0)
    moves = np.array([(1, 0), (0, 1), (1, 1), (1, -1)])
    neighbours = node[i[:, None] + moves[:, 0], j[:, None] + moves[:, 1]]
    start, move = np.nonzero(neighbours >= 0)
    end = neighbours[start, move]
    steps = coo_array(((effort[start] + effort[end]) * np.hypot(*moves[move].T), (start, end)), shape=(len(room),) * 2)
    goals = np.flatnonzero(sheltered[free] & (room >= min(0.3, np.median(room[sheltered[free]]))))
    return Ground(grid[free], steps.tocsr(), goals, floor)


def _indoors(index: MeshIndex, grid: np.ndarray, free: np.ndarray, floor: float) -> np.ndarray:
    """The free cells that have walls nearly all round, and those joined to them that have walls on most sides.

    Beside a building half of the horizon is open, and a quarter even in its corners. A roof counts as some wall.
    """
    eyes = np.insert(grid[free], 2, floor + _BODY_HEIGHTS[0], axis=1)

    def reach(ray: np.ndarray) -> np.ndarray:
        return index.cast(eyes, np.broadcast_to(ray, eyes.shape))[0]

    around = direction(np.linspace(0, 2 * np.pi, _SIGHT_LINES, endpoint=False) + 0.1, 0.0)
    walls = np.mean([np.isfinite(reach(ray)) for ray in around], axis=0)
    stands_on_top = reach(-UP) > _BODY_HEIGHTS[0] - 0.1  # A lawn may run on under the house's own floor.
    shelter = np.zeros(free.shape)
    shelter[free] = (walls + _ROOF_SHELTER * np.isfinite(reach(UP))) * stands_on_top
    regions = label(shelter > _MOSTLY_INDOORS)[0]
    return np.isin(regions, regions[shelter >= _INDOORS])


def random_walk(rng: Generator, ground: Ground, index: MeshIndex, frames: int) -> np.ndarray:
    """`world_from_camera` (frames, 4, 4) of an upright camera at eye height, ten to a second."""
    eye = ground.floor + rng.uniform(1.45, 1.72)
    way = _smoothed(_route(rng, ground, frames * FRAME_SECONDS * _TOP_SPEED + 2), eye, index)

    def wander(spread: float, seconds: float) -> np.ndarray:
        sigma = seconds / FRAME_SECONDS
        noise = gaussian_filter1d(rng.normal(size=frames + 200), sigma)[100:-100]
        return spread * noise * np.sqrt(2 * np.sqrt(np.pi) * sigma)

    pace = np.clip(rng.uniform(0.7, 1.0) + wander(0.15, 1.5), 0.2, _TOP_SPEED)
    ahead = way[np.minimum(np.arange(len(way)) + round(0.7 / _STEP), len(way) - 1)] - way
    bearings = np.arctan2(ahead[:, 1], ahead[:, 0])
    along, facing, progress, yaw = 0.0, bearings[0], np.empty(frames), np.empty(frames)
    for frame in range(frames):
        turn = (bearings[min(int(along), len(way) - 1)] - facing + np.pi) % (2 * np.pi) - np.pi
        facing += np.clip(2.5 * turn, -1.1, 1.1) * FRAME_SECONDS
        along += pace[frame] * max(np.cos(turn), 0.1) * FRAME_SECONDS / _STEP  # Slow down to turn round.
        progress[frame], yaw[frame] = along, facing
    progress, yaw = (gaussian_filter1d(values, 2, mode="nearest") for values in (progress, yaw))
    x, y = (np.interp(progress, np.arange(len(way)), axis) for axis in way.T)
    z = eye + 0.012 * np.sin(progress * _STEP * 2 * np.pi / 0.6)
    pitch = np.clip(-0.25 + wander(0.15, 0.8), -0.7, 0.25)
    return look(np.stack([x, y, z], axis=1), yaw + wander(0.45, 0.9), pitch, wander(0.03, 0.6))


def _route(rng: Generator, ground: Ground, length: float) -> np.ndarray:
    """Points every `_STEP` metres along the easiest ways from goal to goal, each far from where the walk has been."""
    nodes = [rng.choice(ground.goals)]
    unvisited = np.full(len(ground.goals), 6.0)
    leg = nodes
    while len(nodes) * _CELL < length:
        offsets = ground.places[ground.goals, None] - ground.places[leg[::-4]]
        unvisited = np.minimum(unvisited + 0.2, np.linalg.norm(offsets, axis=2).min(axis=1))
        weights = np.minimum(unvisited, 4) ** 3 + 1e-9
        goal = rng.choice(ground.goals, p=weights / weights.sum())
        towards_goal = dijkstra(ground.steps, directed=False, indices=goal, return_predecessors=True)[1]
        leg = [nodes[-1]]
        while leg[-1] != goal:
            leg.append(towards_goal[leg[-1]])
        nodes += leg[1:] or leg
    corners = ground.places[nodes]
    walked = np.r_[0, np.cumsum(np.linalg.norm(np.diff(corners, axis=0), axis=1))]
    return np.stack([np.interp(np.arange(0, walked[-1] + _STEP, _STEP), walked, axis) for axis in corners.T], axis=1)


def _smoothed(way: np.ndarray, eye: float, index: MeshIndex) -> np.ndarray:
    """Rounds the corners, but less wherever that would bring the head near a surface."""
    rounded = gaussian_filter1d(way, 0.3 / _STEP, axis=0, mode="nearest")
    share = np.ones(len(way))
    for _ in range(8):
        blend = way + share[:, None] * (rounded - way)
        tight = index.distance(np.insert(blend, 2, eye, axis=1)) < BODY_RADIUS
        if not tight.any():
            break
        share *= 1 - np.minimum(4 * gaussian_filter1d(tight.astype(float), 4), 0.6)
    return blend
