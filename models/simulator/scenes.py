"""What the simulator films, and how a bare mesh becomes it."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from pipeline.models.errors import InputError
from pipeline.models.geometry.poses import rigid
from pipeline.models.mesh.faces import connected_parts
from pipeline.models.simulator import materials
from pipeline.models.simulator.materials import Material
from pipeline.models.simulator.shapes import area_vectors

MESH_HINT = "check its up axis (--mesh-up) and its unit (--mesh-scale)"


@dataclass(frozen=True)
class SceneObject:
    """An object's box, whose frame has its origin at the centre."""

    category: str
    world_from_object: np.ndarray
    size: np.ndarray


@dataclass(frozen=True)
class Scene:
    """A mesh, each face's index into `materials` and into `objects` (-1 for none), and the floor's height."""

    vertices: np.ndarray
    faces: np.ndarray
    materials: list[Material]
    face_material: np.ndarray
    objects: list[SceneObject]
    face_object: np.ndarray
    floor: float


def dress_mesh(rng: Generator, vertices: np.ndarray, faces: np.ndarray, floor: float) -> Scene:
    """Paints a bare mesh. Connected parts of furniture's size become objects, and larger ones blank walls."""
    heights, areas = _level_areas(vertices, faces)
    part = _connected_parts(vertices, faces)
    order = np.argsort(part, kind="stable")
    starts = np.flatnonzero(np.diff(part[order], prepend=-1))
    low, high = (extreme.reduceat(vertices[faces[order].ravel()], 3 * starts) for extreme in (np.minimum, np.maximum))
    size = (high - low).astype(np.float64)
    is_building = (size[:, 2] > 2.4) | (size.max(axis=1) > 3.5)
    is_object = ~is_building & (np.median(size, axis=1) > 0.25)

    face_material = np.where(is_building, rng.integers(1, 8, len(size)), rng.integers(8, 64, len(size)))[part]
    face_material[(areas > 0) & is_building[part] & (np.abs(heights - floor) < 0.05)] = 0
    objects = [SceneObject("other", rigid(np.eye(3), low[n] + size[n] / 2), size[n]) for n in np.flatnonzero(is_object)]
    face_object = np.where(is_object, np.cumsum(is_object) - 1, -1)[part]
    return Scene(vertices, faces, random_palette(rng), face_material, objects, face_object, floor)


def random_palette(rng: Generator) -> list[Material]:
    """Materials for a dressed mesh: 0 is its floor's, 1 to 7 are for walls, and 8 to 63 for everything else."""
    surfaces = [materials.wood, materials.fabric, materials.lacquer, materials.printed]
    palette = [materials.flooring(rng), *(materials.paint(rng) for _ in range(7))]
    return palette + [surfaces[kind](rng) for kind in rng.choice(4, 56, p=[0.35, 0.3, 0.25, 0.1])]


def floor_heights(vertices: np.ndarray, faces: np.ndarray) -> list[float]:
    """Where a building's floor may be: the top of the lowest large level surface, then the largest other levels."""
    _, depth, height = np.ptp(vertices, axis=0)
    if not 1 < height < 200 or depth < 4.5 < height:
        sides = " x ".join(f"{side:.3g}" for side in np.ptp(vertices, axis=0))
        raise InputError(f"the mesh measures {sides} m, which is not like a building with z up; {MESH_HINT}")
    heights, areas = _level_areas(vertices, faces)
    if areas.sum() < 1:
        raise InputError(f"the mesh has no level floor to walk on; {MESH_HINT}")
    level = np.rint((heights - heights.min()) / 0.05).astype(int)
    area = np.bincount(level, areas)
    large = np.flatnonzero(area > 0.3 * area.max())
    lowest = large[large <= large[0] + 6][-1]  # A slab has one face below and one above.
    others = [other for other in np.argsort(-area)[:6] if other != lowest and area[other] >= 2]
    return [float(np.average(heights[level == x], weights=areas[level == x])) for x in (lowest, *sorted(others))]


def _level_areas(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each face's height, and its area if it is level or else 0."""
    normals = area_vectors(vertices, faces)
    is_level = np.abs(normals[:, 2]) > 0.95 * np.linalg.norm(normals, axis=1)
    return vertices[faces, 2].mean(axis=1), np.abs(normals[:, 2]) * is_level


def _connected_parts(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """(F,) part numbers from 0 without gaps. Vertices at one place count as one, since STL shares none."""
    rows = np.ascontiguousarray(vertices + 0.0)
    corners = np.unique(rows.view(f"V{3 * rows.itemsize}").ravel(), return_inverse=True)[1][faces]
    return np.unique(connected_parts(len(vertices), corners), return_inverse=True)[1]
