"""A person exploring a scene on foot: the way they take, and how their head moves."""

import numpy as np
from numpy.random import Generator
from scipy.ndimage import gaussian_filter1d
from scipy.sparse.csgraph import dijkstra

from pipeline.models.geometry.poses import look
from pipeline.models.mesh.index import MeshIndex
from pipeline.models.simulator.ground import BODY_RADIUS, CELL, Ground

FRAME_SECONDS = 0.1
_STEP = 0.05
_TOP_SPEED = 1.2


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
    while len(nodes) * CELL < length:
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
