"""Finding which way is up in a recording's world, and which way up its cameras were held."""

import numpy as np

from pipeline.models.compute.rows import group_equal_rows
from pipeline.models.geometry.poses import direction

LEVEL_ENOUGH = np.radians(2)
"""An estimate that comes this near to an axis of the world is taken to mean that axis."""

_WIDEST_SEARCH, _SEARCH_STEP = np.radians(65), np.radians(2)
_SURFACE_SPREAD, _ROLL_SPREAD = np.radians(5), np.radians(12)
_USUAL_PITCH = np.radians(-15)
_CELL, _MOST_POINTS, _PATCHES, _NEIGHBOURS = 0.05, 1_000_000, 3000, 24


def find_up(world_from_camera: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The unit vector (3,), from poses (T, 4, 4) and `points` (P, 3) in metres.

    People hold one side of a camera level, and build surfaces and edges that are level or upright. The cameras narrow
    the choice, and the surfaces make it exact.
    """
    level_sides, rough = _from_cameras(world_from_camera)
    rolls = level_sides.T @ level_sides / len(level_sides)
    axes = _surface_axes(points)
    options = _around(rough)
    cosines = np.abs(options @ axes.T)
    fits = _closeness(cosines**2, _SURFACE_SPREAD) + _closeness(1 - cosines**2, _SURFACE_SPREAD)
    unlikely_roll = np.einsum("ni,ij,nj->n", options, rolls, options) / _ROLL_SPREAD**2
    merit = fits.sum(axis=1) / max(len(axes), 50) - 0.05 * unlikely_roll + 0.3 * options @ rough
    up = _refined(options[merit.argmax()], axes, rolls)
    nearest_axis = np.round(up)
    return nearest_axis if np.abs(up).max() > np.cos(LEVEL_ENOUGH) else up


def turn_to_z(up: np.ndarray) -> np.ndarray:
    """The smallest rotation (3, 3) that takes the unit vector `up` to z."""
    if up[2] < -1 + 1e-9:
        return np.diag([1.0, -1, -1])
    crossing = np.cross(np.eye(3), np.cross(up, [0, 0, 1]))
    return np.eye(3) + crossing + crossing @ crossing / (1 + up[2])


def quarter_turns(world_from_camera: np.ndarray) -> int:
    """How often the images of poses (T, 4, 4) in a level world must be turned clockwise to stand upright."""
    right, down = world_from_camera[:, 2, :2].mean(axis=0)
    # A camera that looks straight down is upright either way.
    return int(np.argmax([0.1 - down, -right, down, right]))


def _from_cameras(world_from_camera: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each camera's side that was held level (T, 3), and a rough up (3,)."""
    right, down, forward = world_from_camera[:, :3, :3].transpose(2, 0, 1)
    level, top, ahead = right, -down.mean(axis=0), forward.mean(axis=0)
    # As one turns round, the side that points up stays where it is.
    if np.linalg.norm(right.mean(axis=0)) > np.linalg.norm(top) + 0.2:
        level, top = down, right.mean(axis=0)
        axis = np.linalg.eigh(level.T @ level)[1][:, 0]
        top = top * (-1 if (axis @ top) * (axis @ ahead) > 0 else 1)  # People look down more than up.
    rough = np.cos(_USUAL_PITCH) * top + np.sin(_USUAL_PITCH) * ahead
    length = np.linalg.norm(rough)
    return level, rough / length if length > 1e-6 else -down[0]


def _surface_axes(points: np.ndarray) -> np.ndarray:
    """(A, 3): the normals of flat patches, and the directions of straight ones."""
    from scipy.spatial import KDTree

    points = points[:: len(points) // _MOST_POINTS + 1]
    points = points[group_equal_rows(np.floor(points / _CELL).astype(np.float32))[0]].astype(np.float64)
    if len(points) < _NEIGHBOURS:
        return np.empty((0, 3))
    centres = points[:: len(points) // _PATCHES + 1]
    patches = points[KDTree(points, balanced_tree=False).query(centres, _NEIGHBOURS)[1]]
    patches -= patches.mean(axis=1, keepdims=True)
    spreads, axes = np.linalg.eigh(patches.swapaxes(1, 2) @ patches)
    is_straight = spreads[:, 1] < 0.1 * spreads[:, 2]
    is_flat = ~is_straight & (spreads[:, 0] < 0.1 * spreads[:, 1])
    return np.concatenate([axes[is_flat, :, 0], axes[is_straight, :, 2]])


def _around(centre: np.ndarray) -> np.ndarray:
    """Unit vectors (N, 3), evenly spread over the cap that is searched."""
    depth = 1 - np.cos(_WIDEST_SEARCH)
    numbers = np.arange(int(2 * np.pi * depth / _SEARCH_STEP**2))
    golden_angle = np.pi * (3 - np.sqrt(5))
    return direction(numbers * golden_angle, np.arcsin(1 - depth * numbers / len(numbers))) @ turn_to_z(centre)


def _closeness(sines2: np.ndarray, spread: float) -> np.ndarray:
    return np.exp(-sines2 / (2 * spread**2))


def _refined(up: np.ndarray, axes: np.ndarray, rolls: np.ndarray) -> np.ndarray:
    """Reweighted least squares: axes that are nearly level become so, as do those that are nearly upright."""
    for _ in range(10):
        cosines2 = (axes @ up) ** 2
        weights = _closeness(cosines2, _SURFACE_SPREAD) - _closeness(1 - cosines2, _SURFACE_SPREAD)
        # The cameras count as a few patches, and the last estimate decides what nothing else does.
        cost = (axes.T * weights) @ axes + 10 * rolls - np.outer(up, up)
        best = np.linalg.eigh(cost)[1][:, 0]
        up = best * np.sign(best @ up)
    return up
