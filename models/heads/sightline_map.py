"""What the sightline head knows: a plan of the whole reconstruction, and a fan of sight lines for each candidate.

Everything is in the plan's frame: origin at the reference camera, z up, and x along the direction of the walls that is
nearest to the camera's heading. The plan's cells grow outward on each axis, so that it is fine near the candidates,
reaches across a flat, and keeps walls straight.
"""

import numpy as np

from models.cameras import Pinhole, camera_from_array
from models.heads.arrays import Arrays, Sample
from models.heads.projection import subsample
from models.poses import heading, invert, rigid
from models.simd import compiled, inlined

SIDE = 40
PLAN_CHANNELS = 13
COLUMNS = 12
RANGES = np.array([0.25, 0.55, 0.9, 1.3, 1.8, 2.4, 3.1, 3.9, 4.9, 6.1, 7.6, 9.5])
FAN_CHANNELS = 6
MAX_POINTS = 8192

_CENTRE_CELL, _GROWTH = 0.25, 0.11
_BAND_TOPS = np.array([-1.3, -0.9, -0.45, 0.0, 0.55])
_LEVELS = np.array([-1.5, 0.0, 1.1])
_SENSOR_COSINE = np.cos(np.radians(55))
_MOST_CAMERAS = 10
_RANGE_STEP = 0.05
_CENTRES = np.sinh((np.arange(SIDE) + 0.5 - SIDE / 2) * _GROWTH) * (_CENTRE_CELL / _GROWTH)
_CELL_OF_STEP = np.abs(np.arange(-239.5, 240)[:, None] * _RANGE_STEP - _CENTRES).argmin(axis=1)
_RING_OF_RANGE = np.searchsorted(RANGES, (np.arange(int(RANGES[-1] / _RANGE_STEP)) + 0.5) * _RANGE_STEP)


def sightline_features(sample: Sample) -> Arrays:
    """In bytes: `plan` (13, y, x), `fans` (N, columns, ranges, 6), and the `cells` (N, columns, ranges, 2) under them.

    `bearings` (N, columns, 3) is each line's direction and its angle off the optical axis; `stance` (N, 6) is each
    candidate's position, heading and tilt.
    """
    reference, points = sample["world_from_reference"], sample["points"]
    points = points.take(subsample(len(points), MAX_POINTS), 0) - reference[:3, 3]
    points = points.compress(np.abs(points) @ np.ones(3) < 1e3, 0)
    yaw = float(heading(reference))
    yaw += _wall_angle(points.take(subsample(len(points), 1500), 0) @ _turn(yaw))
    plan_from_world = invert(rigid(_turn(yaw), reference[:3, 3]))
    points = _thinned(points @ _turn(yaw))
    walk, views = plan_from_world @ sample["trajectory"], plan_from_world @ sample["world_from_camera"]
    cameras = walk[::-1][subsample(len(walk), _MOST_CAMERAS)]

    camera = camera_from_array(sample["camera"])
    if isinstance(camera, Pinhole):
        half_angles = np.arctan([camera.width / 2 / camera.fx, camera.height / 2 / camera.fy])
    else:
        half_angles = np.minimum(np.array([camera.width, camera.height]) / 2, camera.valid_radius) / camera.params[0]
    half_angles = np.minimum(half_angles, 1.2)
    spread = 1.1 * half_angles[0]
    offsets, yaws = ((np.arange(COLUMNS) + 0.5) / COLUMNS * 2 - 1) * spread, heading(views)
    bearings = yaws[:, None] + offsets
    fans = np.zeros((len(views), COLUMNS, len(RANGES), FAN_CHANNELS), np.uint8)
    cells = np.empty((*fans.shape[:3], 2), np.uint8)
    _fill_fans(np.ascontiguousarray(points.T, np.float32), views, yaws, offsets, np.tan(half_angles), fans, cells)
    across = np.broadcast_to(np.abs(offsets), bearings.shape)
    return {
        "plan": _plan(points, np.ascontiguousarray(walk[:, :3, 3]), cameras),
        "fans": fans,
        "cells": cells,
        "bearings": np.stack([np.cos(bearings), np.sin(bearings), across], -1, dtype=np.float32),
        "stance": np.column_stack([views[:, :3, 3], np.cos(yaws), np.sin(yaws), views[:, 2, 2]]).astype(np.float32),
    }


def _turn(yaw: float) -> np.ndarray:
    return np.array([[np.cos(yaw), -np.sin(yaw), 0], [np.sin(yaw), np.cos(yaw), 0], [0, 0, 1]])


@inlined
def _byte(count: float) -> int:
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
def _cell(metres: float) -> int:
    """What lies beyond the plan falls into its outermost cells."""
    return _CELL_OF_STEP[int(min(max(metres / _RANGE_STEP + len(_CELL_OF_STEP) / 2, 0), len(_CELL_OF_STEP) - 1))]


@compiled
def _plan(points: np.ndarray, walk: np.ndarray, cameras: np.ndarray) -> np.ndarray:
    """Points in six bands of height; sight lines to them in three; how long a cell was looked at, at the floor and at
    eye level; the walk; and the distance to the nearest point."""
    sums = np.zeros((PLAN_CHANNELS, SIDE, SIDE), np.float32)
    for point in points:
        x, y, z = point[0], point[1], point[2]
        sums[np.searchsorted(_BAND_TOPS, z), _cell(y), _cell(x)] += 1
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
            sums[6 + (height > -0.9) + (height > -0.3), _cell(y - back * dy), _cell(x - back * dx)] += 0.3
    for place in walk:
        sums[11, _cell(place[1]), _cell(place[0])] += 10
    along_rows = np.full((SIDE, SIDE), 1e4)
    for row in range(SIDE):
        for column in range(SIDE):
            for camera in cameras:
                for level in range(2):
                    a, b, c = (
                        _CENTRES[column] - camera[0, 3],
                        _CENTRES[row] - camera[1, 3],
                        _LEVELS[level] - camera[2, 3],
                    )
                    ahead = a * camera[0, 2] + b * camera[1, 2] + c * camera[2, 2]
                    sums[9 + level, row, column] += 3 * (
                        ahead * abs(ahead) > _SENSOR_COSINE**2 * (a * a + b * b + c * c)
                    )
            if sums[:6, row, column].sum() > 1:
                for other in range(SIDE):
                    along_rows[row, other] = min(along_rows[row, other], (_CENTRES[other] - _CENTRES[column]) ** 2)
    plan = np.empty(sums.shape, np.uint8)
    for row in range(SIDE):
        for column in range(SIDE):
            for channel in range(PLAN_CHANNELS - 1):
                plan[channel, row, column] = _byte(sums[channel, row, column]) if sums[channel, row, column] else 0
            nearest = 1e4
            for other in range(SIDE):
                nearest = min(nearest, along_rows[other, column] + (_CENTRES[other] - _CENTRES[row]) ** 2)
            plan[-1, row, column] = min(int(20 * np.sqrt(nearest)), 255)
    return plan


@compiled
def _fill_fans(
    points: np.ndarray,
    views: np.ndarray,
    yaws: np.ndarray,
    offsets: np.ndarray,
    tangents: np.ndarray,
    fans: np.ndarray,
    cells: np.ndarray,
) -> None:
    """For each stretch of each sight line: the low, middling and high points on it, and how far inside the image the
    floor, eye level and the ceiling lie there."""
    count = points.shape[1]
    half_width = (offsets[1] - offsets[0]) / 2
    edges = np.tan(np.append(offsets - half_width, offsets[-1] + half_width))
    fine = np.searchsorted(edges, ((np.arange(256) + 0.5) / 128 - 1) * edges[-1]) - 1
    byte_of = np.array([_byte(2.0 * found) for found in range(64)])
    bands = (points[2] > -1.3).astype(np.int32) + (points[2] > -0.45)
    codes, tallies = np.empty(count, np.int32), np.empty((COLUMNS, len(RANGES), 3), np.int32)
    px, py, per_slope = points[0], points[1], np.float32(128 / edges[-1])
    for view in range(len(views)):
        pose = views[view]
        x, y, cos, sin = (
            np.float32(pose[0, 3]),
            np.float32(pose[1, 3]),
            np.float32(np.cos(yaws[view])),
            np.float32(np.sin(yaws[view])),
        )
        for point in range(count):
            a, b = px[point] - x, py[point] - y
            ahead = cos * a + sin * b
            slope = (cos * b - sin * a) / ahead * per_slope + np.float32(128)
            ring = np.sqrt(a * a + b * b) * np.float32(1 / _RANGE_STEP)
            inside = (ahead > 0) & (slope >= 0) & (slope < 256) & (ring < len(_RING_OF_RANGE))
            codes[point] = np.int32(ring) * 256 + np.int32(slope) if inside else -1
        tallies[:] = 0
        for point in range(count):
            if codes[point] >= 0:
                tallies[fine[codes[point] & 255], _RING_OF_RANGE[codes[point] >> 8], bands[point]] += 1
        for column in range(COLUMNS):
            dx, dy = np.cos(yaws[view] + offsets[column]), np.sin(yaws[view] + offsets[column])
            for ring, reach in enumerate(RANGES):
                cells[view, column, ring, 0] = _cell(pose[0, 3] + reach * dx)
                cells[view, column, ring, 1] = _cell(pose[1, 3] + reach * dy)
                for level in range(3):
                    dz = _LEVELS[level] - pose[2, 3]
                    right = reach * (dx * pose[0, 0] + dy * pose[1, 0]) + dz * pose[2, 0]
                    down = reach * (dx * pose[0, 1] + dy * pose[1, 1]) + dz * pose[2, 1]
                    forward = reach * (dx * pose[0, 2] + dy * pose[1, 2]) + dz * pose[2, 2]
                    off_centre = max(abs(right) / tangents[0], abs(down) / tangents[1]) / max(forward, 1e-6)
                    fans[view, column, ring, level] = byte_of[min(tallies[column, ring, level], 63)]
                    fans[view, column, ring, 3 + level] = int(255 * min(max(0.5 + 2.5 * (1 - off_centre), 0), 1))
