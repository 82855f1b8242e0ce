"""Which points of a cloud a camera probably saw, for recordings that do not tell."""

import numpy as np

from pipeline.models.compute.jit import compiled, inlined
from pipeline.models.compute.rows import group_equal_rows
from pipeline.models.geometry.poses import invert

RANGE = 10.0
MOST_ROWS = 12_000
"""As many points as one of ASE's frames has. Of more, each cell in sight gives its share."""

_CELL, _BLOCK = 0.1, 2.0
_SCREEN = 48
_SLACK, _SLACK_SHARE = 0.3, 0.15
"""A cell may lie so far behind what covers it, since a floor that is seen at a slant covers itself."""


class Visibility:
    """Points (P, 3) hide those behind them, each as a blot of 20 cm. A surface without points hides nothing."""

    def __init__(self, points: np.ndarray) -> None:
        firsts, cell_of_point = group_equal_rows(np.floor(points / _CELL).astype(np.float32))
        self._rows, self._starts = _grouped(cell_of_point)
        corners = np.floor(points[firsts] / _BLOCK).astype(np.float32)
        block_firsts, block_of_cell = group_equal_rows(corners)
        self._cells, self._block_starts = _grouped(block_of_cell)
        self._blocks, self._places = (corners[block_firsts] + 0.5) * np.float32(_BLOCK), points[firsts[self._cells]]

    def rows(self, world_from_camera: np.ndarray, half_angles: np.ndarray) -> np.ndarray:
        """Of the points in sight of one pose (4, 4), whose view reaches `half_angles` (2,) across and down."""
        pose, extent = invert(world_from_camera), np.tan(np.minimum(half_angles, np.pi / 2) / 2)
        cells = self._cells[_in_sight(pose, extent, self._blocks, self._block_starts, self._places)]
        starts = self._starts[cells]
        counts = self._starts[cells + 1] - starts
        if counts.sum() > MOST_ROWS:
            counts = np.minimum(counts, max(MOST_ROWS // len(cells), 1))
        return self._rows[np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)]


def _grouped(groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The members of each group in a row, and where each group starts and the last one ends."""
    return np.argsort(groups, kind="stable").astype(np.int32), np.append(0, np.cumsum(np.bincount(groups)))


@compiled
def _in_sight(
    camera_from_world: np.ndarray, extent: np.ndarray, blocks: np.ndarray, starts: np.ndarray, places: np.ndarray
) -> np.ndarray:
    """The screen is stereographic, so that a blot is about as large everywhere on it, for any lens."""
    nearest, per_unit = np.full((_SCREEN, _SCREEN), np.inf), _SCREEN / 2 / extent
    in_view = []
    for block in range(len(blocks)):
        x, y, z = _moved(camera_from_world, blocks[block])
        if z < -_BLOCK or x * x + y * y + z * z > (RANGE + _BLOCK) ** 2:
            continue
        for cell in range(starts[block], starts[block + 1]):
            x, y, z = _moved(camera_from_world, places[cell])
            reach = np.sqrt(x * x + y * y + z * z)
            u, v = x / (z + reach) * per_unit[0] + _SCREEN / 2, y / (z + reach) * per_unit[1] + _SCREEN / 2
            if not (z > 0 and reach < RANGE and 0 <= u < _SCREEN and 0 <= v < _SCREEN):
                continue
            in_view.append((cell, int(v), int(u), reach))
            blot = _CELL / max(z + reach, 1.0)
            across, down = blot * per_unit[0], blot * per_unit[1]
            for row in range(max(int(v - down), 0), min(int(v + down) + 1, _SCREEN)):
                for column in range(max(int(u - across), 0), min(int(u + across) + 1, _SCREEN)):
                    nearest[row, column] = min(nearest[row, column], reach)
    farthest = nearest * (1 + _SLACK_SHARE) + _SLACK
    return np.array([cell for cell, row, column, reach in in_view if reach <= farthest[row, column]], np.int64)


@inlined
def _moved(pose: np.ndarray, point: np.ndarray) -> tuple[float, float, float]:
    x, y, z = point[0], point[1], point[2]
    return (
        pose[0, 0] * x + pose[0, 1] * y + pose[0, 2] * z + pose[0, 3],
        pose[1, 0] * x + pose[1, 1] * y + pose[1, 2] * z + pose[1, 3],
        pose[2, 0] * x + pose[2, 1] * y + pose[2, 2] * z + pose[2, 3],
    )
