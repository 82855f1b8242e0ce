"""Where a camera can get to in a mesh, on a grid of places."""

import numpy as np
from scipy.ndimage import binary_closing, label

from pipeline.models.candidates.pruning import Obstacles
from pipeline.models.geometry.poses import UP
from pipeline.models.mesh.index import MeshIndex

SPACING = 0.2
_WIDEST_HOLE = 3
"""In cells each way. A scan lacks patches of its floor."""


def grid_in(box: np.ndarray) -> np.ndarray:
    """(X, Y, Z, 3) places, evenly about the middle of `box` (2, 3); or (X, Y, 2) for a box (2, 2)."""
    counts = np.floor((box[1] - box[0]) / SPACING).astype(int) + 1
    axes = (middle + SPACING * (np.arange(n) - (n - 1) / 2) for middle, n in zip(box.mean(axis=0), counts, strict=True))
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1)


class OverTheFloor:
    """The mesh, and the void beside it, as obstacles: where nothing lies below `height`, the mesh has ended."""

    def __init__(self, index: MeshIndex, box: np.ndarray, height: float) -> None:
        grid = grid_in(box[:, :2])
        eyes = np.insert(grid.reshape(-1, 2), 2, height, axis=1)
        has_floor = np.isfinite(index.cast(eyes, np.broadcast_to(-UP, eyes.shape))[0]).reshape(grid.shape[:2])
        self._has_floor = np.pad(has_floor | binary_closing(has_floor, iterations=_WIDEST_HOLE), 1)
        self._corner, self._index, self.cast = grid[0, 0] - 1.5 * SPACING, index, index.cast

    def distance(self, points: np.ndarray, limit: float = np.inf) -> np.ndarray:
        cells = ((points[:, :2] - self._corner) / SPACING).clip(0, np.subtract(self._has_floor.shape, 1)).astype(int)
        return self._index.distance(points, limit) * self._has_floor[cells[:, 0], cells[:, 1]]


class Reach:
    """The places in `box` (2, 3) with `room` metres round them, in regions that ways with `clearance` join."""

    def __init__(self, obstacles: Obstacles, box: np.ndarray, room: float, clearance: float) -> None:
        clearance = max(clearance, 0.505 * SPACING)  # With less, a thin wall could stand between two neighbours.
        grid, self._obstacles = grid_in(box), obstacles
        distances = obstacles.distance(grid.reshape(-1, 3), limit=1.01 * max(room, clearance)).reshape(grid.shape[:3])
        regions = label(distances > clearance)[0] * (distances > room)
        self._places, self._regions = grid[regions > 0], regions[regions > 0]

    def region_of(self, position: np.ndarray) -> int:
        """That of the nearest place in plain sight; 0 if there is none."""
        offsets = self._places - position
        nearest = np.argsort(np.einsum("ij,ij->i", offsets, offsets))[:256]
        in_sight = nearest[self._obstacles.cast(position, offsets[nearest])[0] > 1]
        return int(self._regions[in_sight[0]]) if len(in_sight) else 0

    def places(self, region: int) -> np.ndarray:
        return self._places[self._regions == region]
