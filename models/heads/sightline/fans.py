"""Each candidate's fan of level sight lines across the map, cut into stretches that end at `RANGES` metres."""

import numpy as np

from pipeline.models.compute.jit import compiled
from pipeline.models.geometry.cameras import Camera
from pipeline.models.geometry.poses import heading
from pipeline.models.heads.arrays import Arrays
from pipeline.models.heads.sightline.floor_map import LEVELS, cell_of, count_byte

COLUMNS = 12
RANGES = np.array([0.25, 0.55, 0.9, 1.3, 1.8, 2.4, 3.1, 3.9, 4.9, 6.1, 7.6, 9.5])
FAN_CHANNELS = 6

_STEP = 0.05
_RING_OF_RANGE = np.searchsorted(RANGES, (np.arange(int(RANGES[-1] / _STEP)) + 0.5) * _STEP)
_BAND_TOPS = np.array([-1.3, -0.45])
_BYTE_OF_TALLY = np.array([count_byte(2.0 * found) for found in range(64)])


def draw_fans(points: np.ndarray, views: np.ndarray, camera: Camera) -> Arrays:
    """From `points` (P, 3) and the candidates' poses (N, 4, 4) in the map's frame.

    In bytes: `fans` (N, columns, ranges, 6), and the map's `cells` (N, columns, ranges, 2) under them as x and y.
    `bearings` (N, columns, 3) is each line's direction and its angle off the optical axis; `stance` (N, 6) is each
    candidate's position, heading and tilt.
    """
    half_angles = np.minimum(camera.half_angles(), 1.2)
    spread = 1.1 * half_angles[0]
    offsets, yaws = ((np.arange(COLUMNS) + 0.5) / COLUMNS * 2 - 1) * spread, heading(views)
    bearings = yaws[:, None] + offsets
    fans = np.zeros((len(views), COLUMNS, len(RANGES), FAN_CHANNELS), np.uint8)
    cells = np.empty((*fans.shape[:3], 2), np.uint8)
    columns, half_width = np.ascontiguousarray(points.T, np.float32), (offsets[1] - offsets[0]) / 2
    edges = np.tan(np.append(offsets - half_width, offsets[-1] + half_width))
    line_of_slope = np.searchsorted(edges, ((np.arange(256) + 0.5) / 128 - 1) * edges[-1]) - 1
    bands = np.searchsorted(_BAND_TOPS, columns[2])
    _fill_fans(columns, views, yaws, offsets, np.tan(half_angles), (line_of_slope, edges[-1], bands), fans, cells)
    across = np.broadcast_to(np.abs(offsets), bearings.shape)
    return {
        "fans": fans,
        "cells": cells,
        "bearings": np.stack([np.cos(bearings), np.sin(bearings), across], -1, dtype=np.float32),
        "stance": np.column_stack([views[:, :3, 3], np.cos(yaws), np.sin(yaws), views[:, 2, 2]]).astype(np.float32),
    }


@compiled
def _fill_fans(
    points: np.ndarray,
    views: np.ndarray,
    yaws: np.ndarray,
    offsets: np.ndarray,
    tangents: np.ndarray,
    tables: tuple,
    fans: np.ndarray,
    cells: np.ndarray,
) -> None:
    """For each stretch of each sight line: the low, middling and high points on it, and how far inside the image the
    floor, eye level and the ceiling lie there."""
    count = points.shape[1]
    line_of_slope, widest, bands = tables
    codes, tallies = np.empty(count, np.int32), np.empty((COLUMNS, len(RANGES), 3), np.int32)
    px, py, per_slope = points[0], points[1], np.float32(128 / widest)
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
            ring = np.sqrt(a * a + b * b) * np.float32(1 / _STEP)
            inside = (ahead > 0) & (slope >= 0) & (slope < 256) & (ring < len(_RING_OF_RANGE))
            codes[point] = np.int32(ring) * 256 + np.int32(slope) if inside else -1
        tallies[:] = 0
        for point in range(count):
            if codes[point] >= 0:
                tallies[line_of_slope[codes[point] & 255], _RING_OF_RANGE[codes[point] >> 8], bands[point]] += 1
        for column in range(COLUMNS):
            dx, dy = np.cos(yaws[view] + offsets[column]), np.sin(yaws[view] + offsets[column])
            for ring, reach in enumerate(RANGES):
                cells[view, column, ring, 0] = cell_of(pose[0, 3] + reach * dx)
                cells[view, column, ring, 1] = cell_of(pose[1, 3] + reach * dy)
                for level in range(3):
                    dz = LEVELS[level] - pose[2, 3]
                    right = reach * (dx * pose[0, 0] + dy * pose[1, 0]) + dz * pose[2, 0]
                    down = reach * (dx * pose[0, 1] + dy * pose[1, 1]) + dz * pose[2, 1]
                    forward = reach * (dx * pose[0, 2] + dy * pose[1, 2]) + dz * pose[2, 2]
                    off_centre = max(abs(right) / tangents[0], abs(down) / tangents[1]) / max(forward, 1e-6)
                    fans[view, column, ring, level] = _BYTE_OF_TALLY[min(tallies[column, ring, level], 63)]
                    fans[view, column, ring, 3 + level] = int(255 * min(max(0.5 + 2.5 * (1 - off_centre), 0), 1))
