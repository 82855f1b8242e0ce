"""Making a bare mesh into a scene: telling its floors, walls and furniture apart, and giving each a material."""

import numpy as np
from numpy.random import Generator

from pipeline.models.geometry.poses import rigid
from pipeline.models.mesh.faces import Faces, connected_parts
from pipeline.models.mesh.index import MeshIndex
from pipeline.models.simulator import materials
from pipeline.models.simulator.materials import Material
from pipeline.models.simulator.scenes import Scene, SceneObject

_FLOOR, _CEILING, _FIRST_WALL, _FIRST_THING, _MATERIALS = 0, 1, 2, 8, 64
"""Places in the palette."""

_ABOVE_FURNITURE = (1.9, 2.2)
_WALL_ROUGHNESS, _FLOOR_ROUGHNESS = 0.12, 0.06
_LEAST_SLAB = 1.5
"""m². A part with so much floor or ceiling belongs to the building, however low it is."""


def dress_mesh(rng: Generator, vertices: np.ndarray, index: MeshIndex, floors: list[float]) -> Scene:
    """`index` is that of `vertices`, and `floors` are the storeys' heights. Parts of furniture's size become objects.

    A scan is one large part, so whatever of such a part is neither floor, wall nor ceiling is cut loose from it.
    """
    mesh = Faces(index.vertices, index.faces)
    part = np.unique(mesh.parts, return_inverse=True)[1]
    shell = _shell(mesh, index, floors)
    spans_a_room = np.bincount(part, mesh.areas * shell[:2].any(axis=0)) > _LEAST_SLAB  # Some scans come in chunks.
    is_large = (_is_large(_boxes(mesh, part)[1]) | spans_a_room)[part]
    is_floor, is_ceiling, is_wall = shell & is_large
    is_loose = is_large & ~(is_floor | is_ceiling | is_wall)
    part[is_loose] = part.max() + 1 + connected_parts(len(vertices), mesh.welded[is_loose])
    part = np.unique(part, return_inverse=True)[1]

    low, size = _boxes(mesh, part)
    paint, cover = rng.integers([_FIRST_WALL, _FIRST_THING], [_FIRST_THING, _MATERIALS], (len(size), 2))[part].T
    face_material = np.select([is_floor, is_ceiling, is_wall], [_FLOOR, _CEILING, paint], cover)
    is_object = ~_is_large(size) & (np.median(size, axis=1) > 0.25)
    is_object[part[is_large & ~is_loose]] = False
    centres = index.origin + low + size / 2
    objects = [SceneObject("other", rigid(np.eye(3), centres[n]), size[n]) for n in np.flatnonzero(is_object)]
    face_object = np.where(is_object, np.cumsum(is_object) - 1, -1)[part]
    palette = random_palette(rng)
    return Scene(vertices, index.faces, palette, face_material, objects, face_object, min(floors), _bearing(mesh))


def random_palette(rng: Generator) -> list[Material]:
    """Materials for a dressed mesh."""
    walls = [materials.hung_wall(rng) for _ in range(_FIRST_WALL, _FIRST_THING)]
    surfaces = [materials.wood, materials.fabric, materials.lacquer, materials.printed]
    kinds = rng.choice(4, _MATERIALS - _FIRST_THING, p=[0.35, 0.35, 0.1, 0.2])
    return [materials.flooring(rng), materials.ceiling(rng), *walls, *(surfaces[kind](rng) for kind in kinds)]


def _shell(mesh: Faces, index: MeshIndex, floors: list[float]) -> np.ndarray:
    """(3, F): which faces lie in a floor, in a ceiling, and in a wall, which is what goes on above the furniture."""
    centres = index.origin + (mesh.low + mesh.high).T / 2
    storeys = np.unique(floors)
    floor = storeys[np.maximum(np.searchsorted(storeys, centres[:, 2] + _FLOOR_ROUGHNESS) - 1, 0)]
    height = centres[:, 2] - floor
    is_high = height > _ABOVE_FURNITURE[0]
    is_floor, is_ceiling = mesh.level & (height < _FLOOR_ROUGHNESS), mesh.level & is_high
    is_wall = is_high.copy()
    for above in _ABOVE_FURNITURE:  # A scan may have a hole at either height.
        unsure = ~is_wall & ~is_floor
        probes = np.column_stack([centres[unsure, :2], floor[unsure] + above])
        if len(probes):
            is_wall[unsure] = index.distance(probes, limit=1.1 * _WALL_ROUGHNESS) < _WALL_ROUGHNESS
    return np.array([is_floor, is_ceiling, is_wall & ~is_ceiling])


def _boxes(mesh: Faces, part: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each part's lowest corner and size, both (parts, 3). `part` (F,) counts from 0 without gaps."""
    order = np.argsort(part, kind="stable")
    starts = np.flatnonzero(np.diff(part[order], prepend=-1))
    low, high = np.minimum.reduceat(mesh.low.T[order], starts), np.maximum.reduceat(mesh.high.T[order], starts)
    return low, (high - low).astype(np.float64)


def _is_large(size: np.ndarray) -> np.ndarray:
    return (size[:, 2] > 2.4) | (size.max(axis=1) > 3.5)


def _bearing(mesh: Faces) -> float:
    """The angle, within a quarter turn, from the world's axes to those that most walls follow."""
    x, y, _ = mesh.normals[:, mesh.vertical]
    return float(np.angle(np.sum(mesh.areas[mesh.vertical] * (x + 1j * y) ** 4)) / 4)
