"""A capture's distinct points, and the rows of those that each keyframe saw."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from pipeline.cache.sources.captures.base import Sightings
from pipeline.models.compute.rows import group_equal_rows
from pipeline.models.compute.threads import spans, thread_map
from pipeline.models.errors import InputError
from pipeline.models.geometry.cameras import camera_from_array
from pipeline.models.geometry.poses import transform
from pipeline.models.mesh.tiles import FAR

DEPTH_RAYS = 80
"""About so many pixels of a depth map's longer side become points."""
DEPTH_CELL = 0.05
"""Metres. The first point in each cube of this side stands for all later ones, as a tracked point would."""

_FRAMES_AT_ONCE = 256
_NEAREST_USUAL_DEPTH = 0.1


def from_depth(
    depth_of: Callable[[int], np.ndarray], world_from_camera: np.ndarray, cameras: list[np.ndarray], threads: int | None
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Points (P, 3) and each frame's rows, from its depth in metres, its pose and its camera."""
    typical_depths = []

    def measure(frame: int) -> np.ndarray:
        depth = depth_of(frame)
        rows, columns, rays = _sampled_rays(tuple(cameras[frame]), *depth.shape)
        ranges = depth[rows, columns]
        typical_depths.append(np.median(ranges[ranges > 0]) if ranges.any() else np.nan)
        hit = (ranges > 0) & (ranges < FAR)
        return transform(world_from_camera[frame], rays[hit] * ranges[hit, None]).astype(np.float32)

    # Merging block by block, and then the blocks, keeps time and memory in proportion to the frames.
    blocks, seen, count = [], list[np.ndarray](), 0
    for span in spans(len(cameras), _FRAMES_AT_ONCE):
        frames = thread_map(measure, range(span.start, span.stop), threads)
        distinct, rows = _merged(np.concatenate(frames))
        seen += map(np.unique, np.split(rows + count, np.cumsum([len(points) for points in frames])[:-1]))
        blocks.append(distinct)
        count += len(distinct)
    if np.isnan(typical_depths).all():
        raise InputError("its depth maps are empty")
    if not _NEAREST_USUAL_DEPTH < (typical := np.nanmedian(typical_depths)) < FAR:
        raise InputError(f"its depths are typically {typical:.3g} m; depth files are read as millimetres")
    points, rows = _merged(np.concatenate(blocks))
    for some in seen:
        some[:] = rows[some]
    return points, seen


def _merged(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    firsts, rows = group_equal_rows(np.floor(points / np.float32(DEPTH_CELL)))
    return points[firsts], rows


@lru_cache(maxsize=8)
def _sampled_rays(values: tuple[float, ...], height: int, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Some pixels of a depth map, which may be smaller than the camera's image, and their rays (N, 3)."""
    camera, step = camera_from_array(np.array(values)), max(round(max(width, height) / DEPTH_RAYS), 1)
    stretch = np.array([camera.width / width, camera.height / height])
    if abs(stretch[0] / stretch[1] - 1) > 0.05:
        raise InputError(
            f"a depth map is {width} x {height} pixels, unlike its {camera.width} x {camera.height} camera"
        )
    rows, columns = np.mgrid[step // 2 : height : step, step // 2 : width : step].reshape(2, -1)
    rays = camera.unproject((np.stack([columns, rows], axis=1) + 0.5) * stretch - 0.5)
    seen = np.isfinite(rays[:, 0])
    return rows[seen], columns[seen], rays[seen]


def from_sightings(sightings: Sightings, keyframes: np.ndarray) -> list[np.ndarray]:
    """Each keyframe's rows: of what it saw, and what the frames after it did before the camera moved on."""
    found: list[np.ndarray] = [np.empty(0, np.int32)] * len(keyframes)
    for frames, rows in sightings:
        owners = np.searchsorted(keyframes, frames, side="right") - 1
        order = np.argsort(owners, kind="stable")
        distinct, starts = np.unique(owners[order], return_index=True)
        for owner, some in zip(distinct, np.split(rows[order].astype(np.int32), starts[1:]), strict=False):
            found[owner] = np.union1d(found[owner], some)
    if not any(map(len, found)):
        raise InputError("none of its observations is of one of its points")
    return found
