"""Surface that is no part of the building: a ground plane, a skybox, a scrap or a spike.

Completeness is a mean of squared distances, so a little surface far away outweighs all the rooms. The building is
found by its walls, and only what reaches well beyond them is stray. Lengths are metres, and z is up.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from models.jit import compiled
from models.oracle.surface import clip_to_box
from models.oracle.triangles import corner, own_frame
from models.poses import rigid
from models.rows import group_equal_rows

LEAST_MARGIN, MARGIN_SHARE = 2.0, 0.25
"""Patios, eaves and the ragged rim of a scan stay: up to this far from the walls, or this share of the building."""

_SMALLEST_ROOM = np.array([1.5, 1.5, 2.0])
_SMALLEST_ROOMS_WALLS = 12.0  # m²
_GAP = 2.0  # between groups of walls
_ANNEX_SHARE = 0.2  # of the main group's area
_LOWEST_SKY = 15.0
_THICKEST_GROUND = 2.0
_SHORTEST_SPIKE, _SPIKE_ANGLE, _NEEDLE_ASPECT = 2.0, np.radians(45), 100.0


@dataclass(frozen=True)
class Separation:
    """The building's `vertices` and `faces`, the `stray` faces of the same vertices, and what those are, in words."""

    vertices: np.ndarray
    faces: np.ndarray
    stray: np.ndarray
    description: str


def separate_stray(vertices: np.ndarray, faces: np.ndarray) -> Separation | None:
    """None if all of the mesh, `vertices` (V, 3) and `faces` (F, 3) int32, belongs to the building."""
    origin = np.median(vertices[faces[:: len(faces) // 1000 + 1, 0]], axis=0).astype(np.float64)
    mesh = _Faces((vertices - origin).astype(np.float32), faces)
    if not mesh.areas.any():
        return None
    spikes = _spikes(mesh)
    sky, core = _sky_and_core(mesh, ~spikes)
    if not core.any():
        return None
    box = mesh.box(core)
    margin = max(LEAST_MARGIN, MARGIN_SHARE * (box[1] - box[0]).max())
    far = mesh.reach_beyond(box, margin) & (mesh.areas > 0)
    if not far.any():
        return None

    # A part goes as a whole, unless it is joined to the walls. Then it is cut off at them.
    reaches_far = np.isin(mesh.parts, mesh.parts[far & ~spikes])
    has_walls = np.isin(mesh.parts, mesh.parts[core])
    cut_off = reaches_far & has_walls & mesh.reach_beyond(box, 0.01)
    stray = far | sky | (reaches_far & ~has_walls) | cut_off

    # A building may stand on its ground plane with no floor of its own.
    may_be_floor = cut_off if _has_floor(mesh, ~stray, box) else stray
    floor = _clipped(mesh, may_be_floor & mesh.level & ~spikes, box)
    floor_faces = len(vertices) + np.arange(3 * len(floor), dtype=np.int32).reshape(-1, 3)
    return Separation(
        np.concatenate([vertices, floor.reshape(-1, 3) + origin], dtype=vertices.dtype),
        np.concatenate([faces[~stray], floor_faces]),
        faces[stray],
        _described(mesh, stray, sky, spikes, box),
    )


class _Faces:
    """Each face's area, longest edge, lowest and highest corner, and whether it is nearer to level than to upright."""

    def __init__(self, vertices: np.ndarray, faces: np.ndarray) -> None:
        self.vertices, self.faces = vertices, faces
        measures = np.empty((9, len(faces)), np.float32)
        _measure(vertices, faces, measures)
        self.areas, self.lengths, self.level = measures[0], measures[1], measures[2] > np.sqrt(0.5)
        self.low, self.high = measures[3:6], measures[6:9]

    @cached_property
    def welded(self) -> np.ndarray:
        """(F, 3): the faces, with one number for the vertices at one place."""
        return group_equal_rows(self.vertices)[1][self.faces]

    @cached_property
    def parts(self) -> np.ndarray:
        from models.oracle.parts import connected_parts  # SciPy takes longer to load than most meshes do.

        return connected_parts(self.welded)

    def box(self, chosen: np.ndarray) -> np.ndarray:
        """(2, 3) around the chosen faces."""
        return np.array([[row[chosen].min() for row in self.low], [row[chosen].max() for row in self.high]])

    def reach_beyond(self, box: np.ndarray, margin: float) -> np.ndarray:
        return ((self.low < box[0, :, None] - margin) | (self.high > box[1, :, None] + margin)).any(axis=0)


@compiled
def _measure(vertices: np.ndarray, faces: np.ndarray, measures: np.ndarray) -> None:
    for face in range(len(faces)):
        a, b, c = corner(vertices, faces[face, 0]), corner(vertices, faces[face, 1]), corner(vertices, faces[face, 2])
        _, x, y, left, right, height = own_frame(a, b, c)
        measures[0, face], measures[1, face] = (left + right) * height / 2, left + right
        measures[2, face] = abs(x[0] * y[1] - x[1] * y[0])
        for axis in range(3):
            measures[3 + axis, face] = min(a[axis], min(b[axis], c[axis]))
            measures[6 + axis, face] = max(a[axis], max(b[axis], c[axis]))


def _spikes(mesh: _Faces) -> np.ndarray:
    """Long faces that are needles, or that meet in a sharp tip which no other face touches."""
    long = mesh.lengths > _SHORTEST_SPIKE
    if not long.any():
        return long
    triangles = mesh.vertices[mesh.faces[long]].astype(np.float64)
    ahead, behind = np.roll(triangles, -1, axis=1) - triangles, np.roll(triangles, 1, axis=1) - triangles
    angles = np.arctan2(2 * mesh.areas[long, None], (ahead * behind).sum(axis=2))
    is_tip = np.bincount(mesh.welded[long].ravel(), angles.ravel(), len(mesh.vertices)) < _SPIKE_ANGLE
    is_tip[mesh.welded[~long]] = False
    needles = mesh.lengths**2 > _NEEDLE_ASPECT * 2 * mesh.areas
    spikes = long & needles
    spikes[long] |= is_tip[mesh.welded[long]].any(axis=1)
    return spikes


def _sky_and_core(mesh: _Faces, solid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The faces of any skybox or backdrop, and those that mark where the building is."""
    solid = solid & (mesh.areas > 0)
    shells = _tall_shells(mesh, solid)
    if shells:
        sky = np.isin(mesh.parts, list(shells))
        core = _walls(mesh, solid & ~sky)
        # A tall hall is a shell too, but what it holds fills it.
        if core.any() and min(shells.values()) > 2 * np.ptp(mesh.box(core), axis=0).max():
            return sky, core
    core = _walls(mesh, solid)
    return np.zeros_like(solid), core if core.any() else _main_groups(mesh, solid)


def _tall_shells(mesh: _Faces, solid: np.ndarray) -> dict[int, float]:
    """The parts that are taller than a house and have no storeys inside, each with its width."""
    if not solid.any() or np.ptp(mesh.box(solid), axis=0)[2] < _LOWEST_SKY:
        return {}
    parts, count = mesh.parts[solid], mesh.parts.max() + 1
    low, high = np.full((3, count), np.inf, np.float32), np.full((3, count), -np.inf, np.float32)
    for axis in range(3):
        np.minimum.at(low[axis], parts, mesh.low[axis, solid])
        np.maximum.at(high[axis], parts, mesh.high[axis, solid])
    x, y, z = np.maximum(high - low, 0)
    is_hollow = np.bincount(parts, mesh.areas[solid], count) < 1.1 * 2 * (x * y + y * z + z * x)
    widths = np.maximum(x, y)
    return {int(part): widths[part] for part in np.flatnonzero(is_hollow & (np.minimum(z, widths) >= _LOWEST_SKY))}


def _walls(mesh: _Faces, solid: np.ndarray) -> np.ndarray:
    """The upright faces of the building; none if they could not hold a room."""
    upright = solid & ~mesh.level
    walls = _main_groups(mesh, upright & ~_rim_of_ground(mesh, solid))
    if mesh.areas[walls].sum() < _SMALLEST_ROOMS_WALLS:
        return np.zeros_like(walls)
    box = mesh.box(walls)
    box_to_the_ground = box - [[0, 0, _THICKEST_GROUND], [0, 0, 0]]
    holds_a_room = (box[1] - box[0] >= _SMALLEST_ROOM).all()
    return upright & ~mesh.reach_beyond(box_to_the_ground, 0) & holds_a_room


def _rim_of_ground(mesh: _Faces, solid: np.ndarray) -> np.ndarray:
    """The faces just under the main level surface. The sides of a wide slab have more area than a house's walls."""
    level = solid & mesh.level
    if not level.any():
        return level
    heights, areas = mesh.high[2, level], mesh.areas[level]
    notable = areas >= areas.mean() / 2  # Sorting millions of tiny faces would change little.
    ground = np.quantile(heights[notable], 0.5, weights=areas[notable], method="inverted_cdf")
    is_ceiling = mesh.high[2, solid].max() < ground + _SMALLEST_ROOM[2]
    return (mesh.low[2] >= ground - _THICKEST_GROUND) & (mesh.high[2] <= ground + 0.1) & ~is_ceiling


def _main_groups(mesh: _Faces, chosen: np.ndarray) -> np.ndarray:
    """The chosen faces without the small groups that stand apart from the rest along some axis."""
    members = np.flatnonzero(chosen)
    for axis in (0, 1, 2) if len(members) else ():
        group = _groups_along(mesh.low[axis, members], mesh.high[axis, members])
        areas, counts = np.bincount(group, mesh.areas[members]), np.bincount(group)
        # A room is no scrap beside a blank backdrop, however large that is.
        like_a_room = (areas >= _SMALLEST_ROOMS_WALLS) & (counts >= counts[areas.argmax()] / 2)
        members = members[((areas >= _ANNEX_SHARE * areas.max()) | like_a_room)[group]]
    kept = np.zeros_like(chosen)
    kept[members] = True
    is_a_small_loss = mesh.areas[kept].sum() >= (1 - _ANNEX_SHARE) * mesh.areas[chosen].sum()
    return kept if is_a_small_loss else chosen


def _groups_along(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Numbers the runs of intervals that lie within about `_GAP` of each other."""
    least = starts.min()
    cell = max(_GAP / 8, float(ends.max() - least) / 1e6)
    first, last = ((starts - least) / cell).astype(np.intp), ((ends - least + _GAP) / cell).astype(np.intp)
    cells = last.max() + 2
    open_intervals = np.cumsum(np.bincount(first, minlength=cells) - np.bincount(last + 1, minlength=cells))
    return np.cumsum(np.diff(open_intervals > 0, prepend=False))[first] // 2


def _has_floor(mesh: _Faces, kept: np.ndarray, box: np.ndarray) -> bool:
    low_and_level = kept & mesh.level & (mesh.high[2] < box[0, 2] + _SMALLEST_ROOM[2])
    return bool(mesh.areas[low_and_level].sum() > 0.25 * np.prod((box[1] - box[0])[:2]))


def _clipped(mesh: _Faces, chosen: np.ndarray, box: np.ndarray) -> np.ndarray:
    """(T, 3, 3): what the chosen faces have within the walls' box, or just under it."""
    half = (box[1] - box[0]) / 2 + [0, 0, 0.5]
    return clip_to_box(mesh.vertices, mesh.faces[chosen], rigid(np.eye(3), -box.mean(axis=0)), half)[0]


def _described(mesh: _Faces, stray: np.ndarray, sky: np.ndarray, spikes: np.ndarray, box: np.ndarray) -> str:
    rest = stray & ~sky & ~spikes
    footprint = np.prod((box[1] - box[0])[:2])
    is_ground = mesh.areas[rest & mesh.level].sum() > footprint / 2
    kinds = {"a skybox or backdrop": sky, "a ground plane" if is_ground else "scraps": rest, "spikes": stray & spikes}
    found = " and ".join(kind for kind, chosen in kinds.items() if chosen.any())
    reach = ((mesh.box(stray) - box) * [[-1], [1]]).max()
    sides = " x ".join(f"{side:.1f}" for side in box[1] - box[0])
    return (
        f"{found}: {stray.sum():,} of {len(stray):,} faces, {mesh.areas[stray].sum():,.1f} m², "
        f"up to {reach:,.0f} m outside the building of {sides} m"
    )
