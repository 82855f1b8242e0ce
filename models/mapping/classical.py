"""Classical exploration: the unknown volume that a view would cross, and a pull towards frontiers."""

import numpy as np

from pipeline.models.compute.jit import compiled
from pipeline.models.geometry.cameras import Camera
from pipeline.models.mapping.voxels import CLOSENESS, VOXEL, VoxelMap, is_inside

GAIN_REACH, FRONTIER_REACH = 6.0, 4.0
"""Metres. What was seen only from further away is still unknown, since its points lie too far apart to cover it."""
_RAYS_ACROSS = 16
_PULL, _FADE = 15.0, 0.1
"""The m³ that standing on the largest kind of frontier is worth, and the rate at which that fades, by the metre."""
_EYE_LEVEL = 0.1
_LOWEST_CEILING, _USUAL_CEILING, _HIGHEST_FLOOR, _USUAL_FLOOR, _LOWEST_FLOOR = 0.5, 1.5, 0.6, 1.6, 2.5
"""Metres above and below the camera."""
_MORE_THAN_WALLS = 1.3


def unknown_volume(voxels: VoxelMap, world_from_camera: np.ndarray, camera: Camera, reach: float) -> np.ndarray:
    """(N,) m³ along each view's rays, up to the first known surface, the floor, the ceiling or `reach` metres."""
    rays, solid_angles = spread_rays(camera, _RAYS_ACROSS)
    limits = *floor_and_ceiling(voxels), reach / VOXEL, _closeness(reach)
    return _unknown_along(voxels.cells, voxels.sight, voxels.poses(world_from_camera), rays, solid_angles, limits)


def frontier_scores(voxels: VoxelMap, world_from_camera: np.ndarray, camera: Camera) -> np.ndarray:
    """(N,): `unknown_volume`, plus more the nearer a view stands to a large frontier by way of known free space."""
    from scipy.ndimage import maximum_filter, uniform_filter

    level = eye_level(voxels)
    border = int(FRONTIER_REACH / VOXEL) // 2
    is_known = np.pad(((voxels.sight[level] & CLOSENESS) >= _closeness(FRONTIER_REACH)).any(axis=2), border)
    is_free = is_known & ~np.pad(voxels.cells[level].any(axis=2), border)
    is_frontier = is_free & _beside(~is_known) & ~_beside(is_known & ~is_free)
    size = uniform_filter(is_frontier, 5, np.float32) * uniform_filter(~is_known, 15, np.float32)
    worth = faded(np.minimum(10 * size * is_frontier, 1), is_free, np.exp(-_FADE * VOXEL))
    cells = voxels.places(world_from_camera[:, :3, 3])[:, :2] + border
    x, y = cells.clip(0, np.subtract(worth.shape, 1)).astype(int).T
    return unknown_volume(voxels, world_from_camera, camera, FRONTIER_REACH) + _PULL * maximum_filter(worth, 2)[x, y]


def eye_level(voxels: VoxelMap) -> tuple[slice, ...]:
    """The map's layers at the camera's height."""
    low, high = (int(voxels.eye[2] + side * _EYE_LEVEL / VOXEL) for side in (-1, 1))
    return np.s_[:, :, max(low, 0) : high + 1]


def spread_rays(camera: Camera, across: int) -> tuple[np.ndarray, np.ndarray]:
    """Unit rays (across², 3) evenly over the camera's image, as a pinhole's, and each one's solid angle."""
    extent = np.tan(np.minimum(camera.half_angles(), 1.2))
    x, y = np.meshgrid(*(((np.arange(across) + 0.5) / across * 2 - 1) * half for half in extent))
    lengths = np.sqrt(x * x + y * y + 1).ravel()
    rays = np.stack([x.ravel(), y.ravel(), np.ones(x.size)], axis=1) / lengths[:, None]
    return rays, 4 * extent.prod() / across**2 / lengths**3


def floor_and_ceiling(voxels: VoxelMap) -> tuple[float, float]:
    """Their far sides' heights among the map's `places`."""
    floor, ceiling = levels_of(voxels.layer_hits, voxels.eye[2])
    return floor - 0.5, ceiling + 0.5


def levels_of(hits: np.ndarray, eye: float) -> tuple[float, float]:
    """The floor's and the ceiling's height in voxels: of the layers with far more `hits` than walls would give."""
    heights = np.arange(len(hits)) + 0.5
    above_eye = (heights - eye) * VOXEL
    at_eye_level = hits[np.abs(above_eye) < _LOWEST_CEILING]
    of_walls = np.median(at_eye_level) if len(at_eye_level) else 0

    def level(among: np.ndarray, usual: float) -> float:
        fullest = np.argmax(hits * among) if among.any() else None
        is_found = fullest is not None and hits[fullest] > _MORE_THAN_WALLS * of_walls
        return float(heights[fullest] if is_found else eye + usual / VOXEL)

    floor = level((above_eye < -_HIGHEST_FLOOR) & (above_eye > -_LOWEST_FLOOR), -_USUAL_FLOOR)
    return floor, level(above_eye > _LOWEST_CEILING, _USUAL_CEILING)


def _closeness(metres: float) -> int:
    """The least of what was seen from nearer than this."""
    return CLOSENESS + 1 - round(metres / VOXEL / 2)


def _beside(cells: np.ndarray) -> np.ndarray:
    """The cells themselves and their four neighbours. The map's border is empty, so nothing wraps round."""
    return cells | np.any([np.roll(cells, step, axis) for step in (-1, 1) for axis in (0, 1)], axis=0)


@compiled
def _unknown_along(
    cells: np.ndarray, sight: np.ndarray, poses: np.ndarray, rays: np.ndarray, solid_angles: np.ndarray, limits: tuple
) -> np.ndarray:
    floor, ceiling, reach, known = limits
    volumes, step = np.zeros(len(poses)), 0.5
    for view, pose in enumerate(poses):
        for (a, b, c), solid_angle in zip(rays, solid_angles):  # noqa: B905
            dx = pose[0, 0] * a + pose[0, 1] * b + pose[0, 2] * c
            dy = pose[1, 0] * a + pose[1, 1] * b + pose[1, 2] * c
            dz = pose[2, 0] * a + pose[2, 1] * b + pose[2, 2] * c
            end = min(reach, ((ceiling if dz > 0 else floor) - pose[2, 3]) / dz) if dz else reach
            along, total = 1.0, 0.0
            while along < end:
                x, y, z = pose[0, 3] + along * dx, pose[1, 3] + along * dy, pose[2, 3] + along * dz
                is_known = False
                if is_inside(sight, x, y, z):
                    at = np.uint64(np.int64(x)), np.uint64(np.int64(y)), np.uint64(np.int64(z))
                    is_known = sight[at] & CLOSENESS >= known
                    if is_known and cells[at]:
                        break
                total, along = total + (not is_known) * along * along, along + step
            volumes[view] += total * step * solid_angle
    return volumes * VOXEL**3


@compiled
def faded(worth: np.ndarray, is_way: np.ndarray, fade: float) -> np.ndarray:
    """Each cell's greatest worth by way of the cells that allow it, times `fade` for each step. Changes `worth`."""
    values, ways, width = worth.ravel(), is_way.ravel(), worth.shape[1]
    sources = np.flatnonzero(values)
    sources = sources[np.argsort(-values[sources])]
    # Every step fades alike, so a plain queue stays in order, and each cell is reached best the first time.
    queue, first, end, source = np.empty(len(values), np.int64), 0, 0, 0
    is_queued = np.zeros(len(values), np.bool_)
    while first < end or source < len(sources):
        if source < len(sources) and is_queued[sources[source]]:
            source += 1
            continue
        if first == end or (source < len(sources) and values[sources[source]] >= values[queue[first]]):
            cell, source = sources[source], source + 1
        else:
            cell, first = queue[first], first + 1
        for other in (cell - 1, cell + 1, cell - width, cell + width):
            if ways[other] and values[other] < np.float32(fade * values[cell]):
                values[other], is_queued[other], queue[end], end = fade * values[cell], True, other, end + 1
    return worth
