"""A voxel map that grows with the views, and knows nothing of the floor's height or the walls' direction."""

import numpy as np

from pipeline.models.compute.jit import compiled, inlined
from pipeline.models.geometry.cameras import Camera, kept_rays
from pipeline.models.geometry.poses import heading, invert, rigid, transform

VOXEL = 0.2
RANGE, _VOID_RANGE = 16.0, 8.0
"""Metres. A ray is followed no further than the first, or if it hit nothing, than the second."""
CLEAR, LIT, NEAR_POINTS, CLOSENESS = 128, 64, 32, 31
"""The bits of `sight`: a depth ray passed on its way to a surface; any ray did; some cell is `covered`; `closeness`."""

_MOST_VOXELS = np.array([512, 512, 128])
"""What lies further than half of this from the latest camera may be forgotten."""
_SPARE_VOXELS = np.array([16, 16, 4])
_HIT_RAYS, _CARVING_STRIDE = 160, 2
"""At most so many pixels across a depth map mark surface, and every so many of those each way clear space."""
_MOST_VOTES = 2**16 - 1
_STEP = 0.6
"""Along a ray, in voxels."""


def pixel_stride(camera: Camera) -> int:
    """Every so many pixels each way mark surface."""
    return -(-max(camera.width, camera.height) // _HIT_RAYS)


class VoxelMap:
    """Its frame has its origin at the `world_from_first` camera, z up and x along that camera's heading.

    `cells` (X, Y, Z) has a bit for each of a voxel's 4 x 4 x 4 cells that holds a point, x's highest, and `covered`
    for each whose middle lies within a cell's side of one. `votes` counts such pairs of a cell and a point: where
    they are many for each cell, a further look will find little. `sight` is 0 where nothing is known.
    `corner` is the first voxel's place, in voxels. `layer_hits` (Z,) counts those with points.
    """

    def __init__(self, world_from_first: np.ndarray) -> None:
        yaw = float(heading(world_from_first))
        turn = [[np.cos(yaw), -np.sin(yaw), 0], [np.sin(yaw), np.cos(yaw), 0], [0, 0, 1]]
        self._map_from_world = invert(rigid(turn, world_from_first[:3, 3]))
        self.cells, self.sight = np.zeros((0, 0, 0), np.uint64), np.zeros((0, 0, 0), np.uint8)
        self.covered, self.votes = self.cells.copy(), np.zeros((0, 0, 0), np.uint16)
        self.corner, self.layer_hits, self.eye = np.zeros(3, np.int64), np.zeros(0, np.int64), np.full(3, 0.5)

    def add_view(self, world_from_camera: np.ndarray, camera: Camera, depth: np.ndarray) -> None:
        """`depth` (H, W) is in metres, with 0 for no hit. Such a ray has shown its way empty, but not `CLEAR`."""
        stride = pixel_stride(camera)
        rays, depth = kept_rays(camera)[::stride, ::stride], depth[::stride, ::stride]
        pose = self._map_from_world @ world_from_camera / VOXEL
        pose[:3, 3] += 0.5
        self._add(pose[None, :3, 3].copy(), *_ends_of_pixels(pose, rays, np.ascontiguousarray(depth, np.float32)))

    def add_points(self, points: np.ndarray, eyes: np.ndarray | None = None) -> None:
        """World `points` (P, 3) that were seen from `eyes`, (3,) or (P, 3). One may be an outlier, so none clears.

        Without `eyes`, only those in range of the latest camera count, and they show nothing of the space before them.
        """
        if (is_finite := np.isfinite(points @ np.ones(3, points.dtype))).any():
            ends = self._in_voxels(points.compress(is_finite, axis=0))
            if eyes is None:
                self._add((self.eye + self.corner)[None], ends, np.full(len(ends), _MARKS, np.uint8))
            else:
                starts = self._in_voxels(np.broadcast_to(eyes, points.shape).compress(is_finite, axis=0))
                self._add(starts, ends, np.full(len(ends), _MARKS | _CARVES | LIT, np.uint8))

    def stand_at(self, world_from_camera: np.ndarray) -> None:
        """Set `eye`, which is otherwise the place of the latest camera."""
        self.eye = self.places(world_from_camera[None, :3, 3])[0]

    @property
    def world_from_corner(self) -> np.ndarray:
        """(4, 4): the frame of the `places`, in metres."""
        return invert(self._map_from_world) @ rigid(np.eye(3), (self.corner - 0.5) * VOXEL)

    def places(self, points: np.ndarray) -> np.ndarray:
        """World points (P, 3) in voxels from the `corner`."""
        return self._in_voxels(points) - self.corner

    def poses(self, world_from_camera: np.ndarray) -> np.ndarray:
        """(N, 3, 4): the rotations in the map's frame, beside the `places`."""
        poses = (self._map_from_world @ world_from_camera)[:, :3].copy()
        poses[..., 3] = self.places(world_from_camera[:, :3, 3])
        return poses

    def distance(self, points: np.ndarray, limit: float) -> np.ndarray:
        """(P,) metres from world points to the middle of the nearest cell with a point, or `limit` if that is less."""
        return _distances(self.cells, self.places(points), limit / VOXEL) * VOXEL

    def is_clear(self, points: np.ndarray, margin: float) -> np.ndarray:
        """(P,): whether depth rays have passed through all voxels within `margin` metres along each axis."""
        return _are_clear(self.sight, self.places(points), margin / VOXEL)

    def _in_voxels(self, points: np.ndarray) -> np.ndarray:
        """The first camera stands in the middle of a voxel."""
        return transform(self._map_from_world, points) / VOXEL + 0.5

    def _add(self, starts: np.ndarray, ends: np.ndarray, kinds: np.ndarray) -> None:
        self._make_room(*_shorten(starts, ends, kinds), starts[-1])
        self.eye = starts[-1] - self.corner
        ends = ends - self.corner
        _trace(self.cells, self.sight, self.layer_hits, starts - self.corner, ends, kinds)
        _cover(self.covered, self.votes, self.sight, ends, kinds)

    def _make_room(self, low: np.ndarray, high: np.ndarray, eye: np.ndarray) -> None:
        old_low, old_high = self.corner, self.corner + self.sight.shape
        if (low >= old_low).all() and (high < old_high).all():
            return
        low, high = np.floor(low).astype(np.int64) - 1, np.floor(high).astype(np.int64) + 2
        if self.sight.size:
            low = np.where(low < old_low, low - _SPARE_VOXELS, old_low)
            high = np.where(high > old_high, high + _SPARE_VOXELS, old_high)
        is_too_large, middle = high - low > _MOST_VOXELS, np.floor(eye).astype(np.int64)
        low = np.where(is_too_large, np.maximum(low, middle - _MOST_VOXELS // 2), low)
        high = np.where(is_too_large, np.minimum(high, middle + _MOST_VOXELS // 2), high)
        grids = self.cells, self.covered, self.votes, self.sight
        self.cells, self.covered, self.votes, self.sight = (regridded(grid, old_low, low, high) for grid in grids)
        self.layer_hits, self.corner = regridded(self.layer_hits, old_low[2:], low[2:], high[2:]), low


def regridded(grid: np.ndarray, corner: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The cells from `low` to `high` of a grid that begins at `corner`; zero outside it."""
    found = np.zeros(high - low, grid.dtype)
    first, last = np.maximum(low, corner), np.minimum(high, corner + grid.shape)
    if (first < last).all():
        found[tuple(map(slice, first - low, last - low))] = grid[tuple(map(slice, first - corner, last - corner))]
    return found


_MARKS, _CARVES = 1, 2
"""What a ray does: put a point at its end, and show the voxels on its way. It may also make those CLEAR and LIT."""


@inlined
def closeness(voxels: float) -> int:
    """Of a voxel that was seen from so far: 31 less the distance in pairs of voxels, and at least 1."""
    return max(CLOSENESS - int(voxels / 2), 1)


@inlined
def cell_bit(x: float, y: float, z: float) -> np.uint64:
    """Of a place, within its voxel."""
    return _bit(np.int64(4 * x), np.int64(4 * y), np.int64(4 * z))


@inlined
def _bit(i: int | np.int64, j: int | np.int64, k: int | np.int64) -> np.uint64:
    return np.uint64(1) << np.uint64((i & 3) << 4 | (j & 3) << 2 | k & 3)


@inlined
def is_inside(grid: np.ndarray, x: float, y: float, z: float) -> bool:
    return (x >= 0) & (y >= 0) & (z >= 0) & (x < grid.shape[0]) & (y < grid.shape[1]) & (z < grid.shape[2])


@compiled
def _ends_of_pixels(pose: np.ndarray, rays: np.ndarray, depth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    ends, kinds, count = np.empty((depth.size, 3)), np.empty(depth.size, np.uint8), 0
    for row in range(depth.shape[0]):
        for column in range(depth.shape[1]):
            x, y, is_hit = rays[row, column, 0], rays[row, column, 1], depth[row, column] > 0
            kind = _MARKS * is_hit
            if row % _CARVING_STRIDE == 0 and column % _CARVING_STRIDE == 0:
                kind |= _CARVES | (CLEAR | LIT) * is_hit
            if kind and not np.isnan(x):
                z = min(depth[row, column], 2 * RANGE) if is_hit else _VOID_RANGE / np.sqrt(1 + x * x + y * y)
                for axis in range(3):
                    ends[count, axis] = pose[axis, 3] + z * (pose[axis, 0] * x + pose[axis, 1] * y + pose[axis, 2])
                kinds[count], count = kind, count + 1
    return ends[:count], kinds[:count]


@compiled
def _shorten(starts: np.ndarray, ends: np.ndarray, kinds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut the rays to the map's range. Returns the box around them."""
    low, high = starts[0].copy(), starts[0].copy()
    for ray in range(len(ends)):
        start, end = starts[min(ray, len(starts) - 1)], ends[ray]
        length2 = (end[0] - start[0]) ** 2 + (end[1] - start[1]) ** 2 + (end[2] - start[2]) ** 2
        if length2 > (RANGE / VOXEL) ** 2:
            kinds[ray] &= ~_MARKS
            for axis in range(3):
                end[axis] = start[axis] + (end[axis] - start[axis]) * (RANGE / VOXEL / np.sqrt(length2))
        for axis in range(3):
            low[axis], high[axis] = min(low[axis], start[axis], end[axis]), max(high[axis], start[axis], end[axis])
    return low, high


@inlined
def _note(sight: np.ndarray, x: float, y: float, z: float, along: float, flags: int) -> None:
    at = np.uint64(np.int64(x)), np.uint64(np.int64(y)), np.uint64(np.int64(z))
    sight[at] = max(sight[at] & CLOSENESS, closeness(along)) | (sight[at] & ~CLOSENESS) | flags


@compiled
def _trace(
    cells: np.ndarray, sight: np.ndarray, layers: np.ndarray, starts: np.ndarray, ends: np.ndarray, kinds: np.ndarray
) -> None:
    for ray in range(len(ends)):
        start, x, y, z = starts[min(ray, len(starts) - 1)], ends[ray, 0], ends[ray, 1], ends[ray, 2]
        if not (is_inside(sight, x, y, z) and is_inside(sight, start[0], start[1], start[2])):
            continue
        dx, dy, dz = start[0] - x, start[1] - y, start[2] - z
        length = np.sqrt(dx * dx + dy * dy + dz * dz)
        if kinds[ray] & _MARKS:
            voxel = int(x), int(y), int(z)
            layers[voxel[2]] += cells[voxel] == 0
            cells[voxel] |= cell_bit(x, y, z)
            _note(sight, x, y, z, length, LIT)
        if kinds[ray] & _CARVES:
            steps, flags = int(length / _STEP) + 1, kinds[ray] & (CLEAR | LIT)
            each = (1 - 1e-9) / steps
            for step in range(1, steps + 1):
                back = step * each
                _note(sight, x + back * dx, y + back * dy, z + back * dz, length * (1 - back), flags)


@compiled
def _cover(covered: np.ndarray, votes: np.ndarray, sight: np.ndarray, ends: np.ndarray, kinds: np.ndarray) -> None:
    for ray in range(len(ends)):
        x, y, z = ends[ray, 0] - 0.125, ends[ray, 1] - 0.125, ends[ray, 2] - 0.125
        if kinds[ray] & _MARKS and is_inside(sight, x, y, z) and is_inside(sight, x + 0.25, y + 0.25, z + 0.25):
            x, y, z = 4 * x, 4 * y, 4 * z
            for corner in range(8):
                i, j, k = int(x) + (corner >> 2), int(y) + (corner >> 1 & 1), int(z) + (corner & 1)
                is_near = (i - x) ** 2 + (j - y) ** 2 + (k - z) ** 2 < 1
                at = np.uint64(i >> 2), np.uint64(j >> 2), np.uint64(k >> 2)
                covered[at] |= _bit(i, j, k) * np.uint64(is_near)
                votes[at] += is_near & (votes[at] < _MOST_VOTES)
                sight[at] |= NEAR_POINTS * is_near


@inlined
def _span(middle: float, reach: float, size: int) -> range:
    return range(int(min(max(middle - reach, 0), size)), int(min(max(middle + reach + 1, 0), size)))


@compiled
def _distances(cells: np.ndarray, places: np.ndarray, limit: float) -> np.ndarray:
    found = np.empty(len(places))
    for row, (x, y, z) in enumerate(places):
        least = limit * limit
        for i in _span(x, limit, cells.shape[0]):
            for j in _span(y, limit, cells.shape[1]):
                for k in _span(z, limit, cells.shape[2]):
                    for cell in range(64 if cells[i, j, k] else 0):
                        if cells[i, j, k] >> np.uint64(cell) & np.uint64(1):
                            a, b, c = (cell >> 4) / 4 + 0.125, (cell >> 2 & 3) / 4 + 0.125, (cell & 3) / 4 + 0.125
                            least = min(least, (i + a - x) ** 2 + (j + b - y) ** 2 + (k + c - z) ** 2)
        found[row] = np.sqrt(least)
    return found


@compiled
def _are_clear(sight: np.ndarray, places: np.ndarray, margin: float) -> np.ndarray:
    found = np.zeros(len(places), np.bool_)
    for row, (x, y, z) in enumerate(places):
        if is_inside(sight, x - margin, y - margin, z - margin) and is_inside(
            sight, x + margin, y + margin, z + margin
        ):
            common = CLEAR
            for i in _span(x, margin, sight.shape[0]):
                for j in _span(y, margin, sight.shape[1]):
                    for k in _span(z, margin, sight.shape[2]):
                        common &= sight[i, j, k]
            found[row] = common > 0
    return found
