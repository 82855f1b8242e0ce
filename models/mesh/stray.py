"""Surface that is no part of the building: a ground plane, a skybox, a scrap or a spike.

Completeness is a mean of squared distances, so a little surface far away outweighs all the rooms. The building is
found by its walls, and only what reaches well beyond them is stray. Lengths are metres, and z is up.
"""

from dataclasses import dataclass

import numpy as np

from pipeline.models.geometry.poses import rigid
from pipeline.models.mesh.building import Building, find_building
from pipeline.models.mesh.faces import Faces
from pipeline.models.mesh.surface import clip_to_box

LEAST_MARGIN, MARGIN_SHARE = 2.0, 0.25
"""Patios, eaves and the ragged rim of a scan stay: up to this far from the walls, or this share of the building."""

_SHORTEST_SPIKE, _SPIKE_ANGLE, _NEEDLE_ASPECT = 2.0, np.radians(45), 100.0
_WIDE, _VAST, _TOWERING = 30.0, 90.0, 60.0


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
    mesh = Faces((vertices - origin).astype(np.float32), faces)
    spikes = _spikes(mesh)
    building, surroundings = _building_and_surroundings(mesh, ~spikes & (mesh.areas > 0))
    if building is None:
        return None
    box = building.box
    margin = max(LEAST_MARGIN, MARGIN_SHARE * (box[1] - box[0]).max())
    far = mesh.reach_beyond(box, margin) & (mesh.areas > 0)
    if not far.any():
        return None

    # A part goes as a whole, unless it is joined to the walls. Then it is cut off at them.
    reaches_far = np.isin(mesh.parts, mesh.parts[far & ~spikes])
    has_walls = np.isin(mesh.parts, mesh.parts[building.walls])
    cut_off = reaches_far & has_walls & mesh.reach_beyond(box, 0.01)
    stray = far | (reaches_far & ~has_walls) | cut_off

    # A building may stand on its ground plane with no floor of its own.
    may_be_floor = cut_off if _has_floor(mesh, ~stray, box) else stray
    floor = _clipped(mesh, may_be_floor & mesh.level & ~spikes, box)
    floor_faces = len(vertices) + np.arange(3 * len(floor), dtype=np.int32).reshape(-1, 3)
    return Separation(
        np.concatenate([vertices, floor.reshape(-1, 3) + origin], dtype=vertices.dtype),
        np.concatenate([faces[~stray], floor_faces]),
        faces[stray],
        _described(mesh, stray, surroundings, spikes, box),
    )


def _spikes(mesh: Faces) -> np.ndarray:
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


def _building_and_surroundings(mesh: Faces, solid: np.ndarray) -> tuple[Building | None, np.ndarray]:
    """The building, found without the sky and the ground, whose sides would pass for walls; and their faces."""
    suspects = _wide_blank_parts(mesh, solid)
    while True:
        surroundings = np.isin(mesh.parts, list(suspects)) if suspects else np.zeros_like(solid)
        slabs = np.zeros_like(solid)
        for part, box in suspects.items():
            slabs |= _is_slab(box) & solid & (mesh.parts == part) & (mesh.low[2] > box[1, 2] - 0.01)
        building = find_building(mesh, solid & ~surroundings, slabs)
        confirmed = {part: box for part, box in suspects.items() if building and _surrounds(box, building)}
        if len(confirmed) == len(suspects):
            return building, surroundings
        if building is None or confirmed:
            suspects = confirmed
        else:  # The narrowest may be the building itself, and the rest its surroundings.
            del suspects[min(suspects, key=lambda part: np.ptp(suspects[part], axis=0).max())]


def _wide_blank_parts(mesh: Faces, solid: np.ndarray) -> dict[int, np.ndarray]:
    """The boxes of the widest parts that have no walls inside: a sky, a ground or a bare hall."""
    if not solid.any() or np.ptp(mesh.box(solid), axis=0)[:2].max() < _WIDE:
        return {}
    parts, count = mesh.parts[solid], len(mesh.vertices)
    low, high = np.full((2, count), np.inf, np.float32), np.full((2, count), -np.inf, np.float32)
    for axis in range(2):
        np.minimum.at(low[axis], parts, mesh.low[axis, solid])
        np.maximum.at(high[axis], parts, mesh.high[axis, solid])
    widths, found = (high - low).max(axis=0), {}
    for part in sorted(np.flatnonzero(widths >= _WIDE), key=lambda part: -widths[part])[:16]:
        own = solid & (mesh.parts == part)
        box, walls = mesh.box(own), mesh.sample(own & mesh.vertical)
        from_the_middle = (np.abs(walls.points - box.mean(axis=0)) + 1e-3) / ((box[1] - box[0]) / 2 + 1e-3)
        is_inside = np.hypot(*from_the_middle[:, :2].T) < 0.75
        if walls.area * is_inside.sum() < 0.005 * mesh.areas[own].sum():
            found[int(part)] = box
    return found


def _is_slab(box: np.ndarray) -> bool:
    *sides, height = box[1] - box[0]
    return bool(height < 0.03 * max(sides))


def _surrounds(box: np.ndarray, building: Building) -> bool:
    """Whether a blank part with this box is the building's ground or sky, rather than a hall that it stands in."""
    *sides, height = box[1] - box[0]
    width, (bottom, top) = max(sides), building.box[:, 2]
    dwarfs_it = width >= max(_VAST, 6 * building.width)
    if box[1, 2] < (bottom + top) / 2:
        return bool(top - bottom > 0.5 and (dwarfs_it or (building.is_a_room and _is_slab(box))))
    is_like_no_hall = dwarfs_it or height >= _TOWERING or box[0, 2] < bottom - 5
    return bool(building.is_a_room and width > 2 * building.width and is_like_no_hall)


def _has_floor(mesh: Faces, kept: np.ndarray, box: np.ndarray) -> bool:
    low_and_level = kept & mesh.level & (mesh.high[2] < box[0, 2] + 2)
    return bool(mesh.areas[low_and_level].sum() > 0.25 * np.prod((box[1] - box[0])[:2]))


def _clipped(mesh: Faces, chosen: np.ndarray, box: np.ndarray) -> np.ndarray:
    """(T, 3, 3): what the chosen faces have within the walls' box, or just under it."""
    half = (box[1] - box[0]) / 2 + [0, 0, 0.5]
    return clip_to_box(mesh.vertices, mesh.faces[chosen], rigid(np.eye(3), -box.mean(axis=0)), half)[0]


def _described(mesh: Faces, stray: np.ndarray, surroundings: np.ndarray, spikes: np.ndarray, box: np.ndarray) -> str:
    is_overhead = mesh.low[2] > box[1, 2]
    is_sky = mesh.areas[stray & surroundings & (is_overhead | mesh.vertical & (mesh.high[2] > box[1, 2]))].any()
    is_ground = mesh.areas[stray & mesh.level & (np.abs(mesh.high[2] - box[0, 2]) < 3)].sum() > 20
    rest = stray & ~surroundings & ~spikes
    kinds = {
        "a skybox or backdrop": is_sky,
        "a ground plane": is_ground,
        "scraps": (rest & ~mesh.level).any() or not (is_sky or is_ground or (stray & spikes).any()),
        "spikes": (stray & spikes & ~np.isin(mesh.parts, mesh.parts[surroundings])).any(),
    }
    found = " and ".join(kind for kind, is_there in kinds.items() if is_there)
    reach = ((mesh.box(stray) - box) * [[-1], [1]]).max()
    sides = " x ".join(f"{side:.1f}" for side in box[1] - box[0])
    return (
        f"{found}: {stray.sum():,} of {len(stray):,} faces, {mesh.areas[stray].sum():,.1f} m², "
        f"up to {reach:,.0f} m outside the building of {sides} m"
    )
