"""The sightline head's map: the whole reconstruction from above, around the reference camera.

Cells grow outward on each axis, from 25 cm to 1 m, so that the map is fine near the candidates, reaches 10 m each way,
and keeps walls straight. Heights are relative to the reference camera.
"""

import numpy as np

from pipeline.models.compute.jit import compiled, inlined
from pipeline.models.errors import InputError
from pipeline.models.geometry.poses import heading, invert, rigid
from pipeline.models.heads.arrays import Inputs
from pipeline.models.heads.blocks.projection import subsample

SIDE = 40
MAP_CHANNELS = 13
MAX_POINTS = 8192
LEVELS = np.array([-1.5, 0.0, 1.1])
"""Where the floor, the eyes and the ceiling roughly are."""

_CENTRE_CELL, _GROWTH, _STEP = 0.25, 0.11, 0.05
_BAND_TOPS = np.array([-1.3, -0.9, -0.45, 0.0, 0.55])
_MOST_CAMERAS = 10
_SENSOR_COSINE = np.cos(np.radians(55))
_CENTRES = np.sinh((np.arange(SIDE) + 0.5 - SIDE / 2) * _GROWTH) * (_CENTRE_CELL / _GROWTH)
_CELL_OF_STEP = np.abs(np.arange(-239.5, 240)[:, None] * _STEP - _CENTRES).argmin(axis=1)


def map_frame(sample: Inputs) -> tuple[np.ndarray, np.ndarray]:
    """`map_from_world`, and the thinned points (P, 3) in that frame.

    Its origin is the reference camera, z is up, and x runs along the walls' direction nearest to the camera's heading.
    """
    reference, points = sample["world_from_reference"], sample["points"]
    if not (np.isfinite(reference).all() and np.isfinite(sample["trajectory"]).all()):
        raise InputError("world_from_reference and trajectory must be finite")
    points = points.take(subsample(len(points), MAX_POINTS), 0) - reference[:3, 3]
    points = points.compress(np.abs(points) @ np.ones(3) < 1e3, 0)
    yaw = float(heading(reference))
    yaw += _wall_angle(points.take(subsample(len(points), 1500), 0) @ _turn(yaw))
    return invert(rigid(_turn(yaw), reference[:3, 3])), _thinned(points @ _turn(yaw))


def draw_map(points: np.ndarray, walk: np.ndarray) -> np.ndarray:
    """(13, y, x) bytes from `points` (P, 3) and the poses so far (T, 4, 4), both in the map's frame.

    Channels: points in six bands of height; sight lines to them in three; how long a cell was looked at, at the floor
    and at eye level; the walk; and the distance to the nearest point.
    """
    return _draw(points, np.ascontiguousarray(walk[:, :3, 3]), walk[::-1][subsample(len(walk), _MOST_CAMERAS)])


def _turn(yaw: float) -> np.ndarray:
    return np.array([[np.cos(yaw), -np.sin(yaw), 0], [np.sin(yaw), np.cos(yaw), 0], [0, 0, 1]])


@inlined
def count_byte(count: float) -> int:
    return min(int(56 * np.log1p(count)), 255)


@compiled
def _wall_angle(points: np.ndarray) -> float:
    """The turn within 45 degrees that packs the points into the fewest thin slabs along x and y."""
    best, best_angle = 0, 0.0
    slabs = np.empty((2, 512), np.int64)
    for step in range(60):
        angle = np.radians((step + 1) // 2 * (1.5 if step % 2 else -1.5))
        cos, sin, pairs = np.cos(angle) / 0.08, np.sin(angle) / 0.08, 0
        slabs[:] = 0
        for point in range(len(points)):
            x, y = points[point, 0], points[point, 1]
            for axis, along in enumerate((cos * x + sin * y, cos * y - sin * x)):
                slab = int(along + 65536) & 511
                pairs += slabs[axis, slab]
                slabs[axis, slab] += 1
        if pairs > best:
            best, best_angle = pairs, angle
    return best_angle


@compiled
def _thinned(points: np.ndarray) -> np.ndarray:
    """The first point of each 12 cm cube, so that counts tell of area and not of texture."""
    taken, kept, count = np.zeros((256, 256), np.uint64), np.empty_like(points), 0
    for point in points:
        x, y, z = int(point[0] / 0.12 + 65536) & 255, int(point[1] / 0.12 + 65536) & 255, int(point[2] / 0.12 + 65536)
        bit = np.uint64(1) << np.uint64(z & 63)
        if not taken[x, y] & bit:
            taken[x, y] |= bit
            kept[count, 0], kept[count, 1], kept[count, 2] = point[0], point[1], point[2]
            count += 1
    return kept[:count]


@inlined
def cell_of(metres: float) -> int:
    """What lies beyond the map falls into its outermost cells."""
    return _CELL_OF_STEP[int(min(max(metres / _STEP + len(_CELL_OF_STEP) / 2, 0), len(_CELL_OF_STEP) - 1))]


@compiled
def _draw(points: np.ndarray, walk: np.ndarray, cameras: np.ndarray) -> np.ndarray:
    sums = np.zeros((MAP_CHANNELS, SIDE, SIDE), np.float32)
    for point in points:
        x, y, z = point[0], point[1], point[2]
        sums[np.searchsorted(_BAND_TOPS, z), cell_of(y), cell_of(x)] += 1
        # Merged points no longer say who saw them; the camera that faces a point most squarely most likely did.
        best, dx, dy, dz = _SENSOR_COSINE, 0.0, 0.0, 0.0
        for camera in cameras:
            a, b, c = x - camera[0, 3], y - camera[1, 3], z - camera[2, 3]
            cosine = (a * camera[0, 2] + b * camera[1, 2] + c * camera[2, 2]) / np.sqrt(a * a + b * b + c * c + 1e-9)
            if cosine > best:
                best, dx, dy, dz = cosine, a, b, c
        steps = int(min(np.hypot(dx, dy), 15) / 0.25)
        for step in range(1, steps + 1):
            back = step / (steps + 0.5)
            height = z - back * dz
            sums[6 + (height > -0.9) + (height > -0.3), cell_of(y - back * dy), cell_of(x - back * dx)] += 0.3
    for place in walk:
        sums[11, cell_of(place[1]), cell_of(place[0])] += 10
    along_rows = np.full((SIDE, SIDE), 1e4)
    for row in range(SIDE):
        for column in range(SIDE):
            for camera in cameras:
                for level in range(2):
                    a, b, c = (
                        _CENTRES[column] - camera[0, 3],
                        _CENTRES[row] - camera[1, 3],
                        LEVELS[level] - camera[2, 3],
                    )
                    ahead = a * camera[0, 2] + b * camera[1, 2] + c * camera[2, 2]
                    sums[9 + level, row, column] += 3 * (
                        ahead * abs(ahead) > _SENSOR_COSINE**2 * (a * a + b * b + c * c)
                    )
            if sums[:6, row, column].sum() > 1:
                for other in range(SIDE):
                    along_rows[row, other] = min(along_rows[row, other], (_CENTRES[other] - _CENTRES[column]) ** 2)
    floor_map = np.empty(sums.shape, np.uint8)
    for row in range(SIDE):
        for column in range(SIDE):
            for channel in range(MAP_CHANNELS - 1):
                floor_map[channel, row, column] = (
                    count_byte(sums[channel, row, column]) if sums[channel, row, column] else 0
                )
            nearest = 1e4
            for other in range(SIDE):
                nearest = min(nearest, along_rows[other, column] + (_CENTRES[other] - _CENTRES[row]) ** 2)
            floor_map[-1, row, column] = min(int(20 * np.sqrt(nearest)), 255)
    return floor_map
