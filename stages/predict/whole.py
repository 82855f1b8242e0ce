"""All of a capture as one start, for choosing where to look next from its end."""

import numpy as np

from pipeline.cache.sources.atek.layout import SNIPPET_STRIDE
from pipeline.models.geometry.clouds import Cloud
from pipeline.models.mesh.tiles import FAR
from pipeline.stages.observe.captures.capture import Capture
from pipeline.stages.observe.history import Start

MOST_FRAMES = 120
_STOREY = 2.0
"""Metres. A camera so far above or below the last one was on another storey."""
_HEADROOM = 1.3
_NEARBY = 8.0


def whole(capture: Capture, with_history: bool) -> Start:
    """The points of its last storey that a view could reach, and some keyframes from all its time near the end."""
    places = capture.world_from_camera[capture.keyframes, :3, 3]
    offsets = places - places[-1]
    near = np.flatnonzero((np.abs(offsets[:, 2]) < _STOREY) & (np.hypot(*offsets[:, :2].T) < _NEARBY))
    chosen = near[np.linspace(len(near) - 1, 0, min(len(near), MOST_FRAMES)).round().astype(int)[::-1]].tolist()

    lowest = -_STOREY if offsets[:, 2].min() < -_STOREY else -FAR
    highest = _HEADROOM if offsets[:, 2].max() > _STOREY else FAR
    x, y, z = (capture.points - places[-1].astype(np.float32)).T
    counts = (x * x + y * y < FAR**2) & (z > lowest) & (z < highest)
    seen = [rows[counts[rows]] for rows in map(capture.seen_by, chosen)]
    sightings = np.bincount(np.concatenate(seen), minlength=len(counts)).clip(min=1).astype(np.int32)
    cloud = Cloud(capture.points[counts], sightings[counts], capture.inv_dist_std[counts])
    views_so_far = max(len(places) // SNIPPET_STRIDE - 1, 1) if with_history else 1
    return Start(capture.snippet(capture.scene, chosen, seen), cloud, views_so_far)
