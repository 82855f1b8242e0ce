"""What the simulator films."""

from dataclasses import dataclass

import numpy as np

from pipeline.models.simulator.materials import Material

MESH_HINT = "check its up axis (--mesh-up) and its unit (--mesh-scale)"


@dataclass(frozen=True)
class SceneObject:
    """An object's box, whose frame has its origin at the centre."""

    category: str
    world_from_object: np.ndarray
    size: np.ndarray


@dataclass(frozen=True)
class Scene:
    """A mesh, each face's index into `materials` and into `objects` (-1 for none), and the floor's height.

    Patterns follow axes that are turned from the world's by `bearing` radians about z.
    """

    vertices: np.ndarray
    faces: np.ndarray
    materials: list[Material]
    face_material: np.ndarray
    objects: list[SceneObject]
    face_object: np.ndarray
    floor: float
    bearing: float = 0.0
