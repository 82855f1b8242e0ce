"""A glTF primitive's triangles, morphed and skinned, before any node moves them."""

from itertools import count, takewhile

import numpy as np

from pipeline.cache.meshes.gltf.accessors import Accessors
from pipeline.cache.meshes.gltf.schema import Primitive
from pipeline.cache.meshes.parsers import EXPORT_AGAIN
from pipeline.cache.meshes.polygons import fan_triangles, strip_triangles

_TRIANGLES, _STRIP, _FAN = 4, 5, 6


def size_of(primitive: Primitive, accessors: Accessors) -> tuple[int, int]:
    """At most so many vertices and faces, by the JSON alone. Points and lines have none."""
    if primitive.mode not in (_TRIANGLES, _STRIP, _FAN) or "POSITION" not in primitive.attributes:
        return 0, 0
    vertices = accessors.count(primitive.attributes["POSITION"])
    corners = vertices if primitive.indices is None else accessors.count(primitive.indices)
    faces = corners // 3 if primitive.mode == _TRIANGLES else max(corners - 2, 0)
    return min(vertices, corners), faces


def triangles_of(
    primitive: Primitive, accessors: Accessors, morph_weights: tuple[float, ...], joint_poses: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Vertices (V, 3) and faces (F, 3)."""
    positions = primitive.attributes["POSITION"]
    accessors.check_filled(positions)
    faces = _faces(primitive, accessors)
    used: np.ndarray | slice = slice(None)
    if faces.size < accessors.count(positions):  # Many primitives may share one long list of vertices.
        used, corners = np.unique(faces.reshape(-1), return_inverse=True)
        faces = corners.reshape(-1, 3)
    vertices = accessors.numbers(positions, "VEC3", used)
    for weight, target in zip(morph_weights, primitive.targets, strict=False):
        if weight and "POSITION" in target:
            vertices += weight * accessors.numbers(target["POSITION"], "VEC3", used)
    if joint_poses is not None:
        vertices = _skinned(vertices, used, primitive, accessors, joint_poses)
    return vertices, faces.astype(np.int32, copy=False)


def _faces(primitive: Primitive, accessors: Accessors) -> np.ndarray:
    vertex_count = accessors.count(primitive.attributes["POSITION"])
    if primitive.indices is None:
        corners = np.arange(vertex_count, dtype=np.int32)
    else:
        accessors.check_filled(primitive.indices)
        corners = accessors.indices(primitive.indices)[:, 0]
        if corners.max() >= vertex_count:
            raise ValueError(f"a face names a vertex that its part does not have; {EXPORT_AGAIN}")
    if primitive.mode == _STRIP:
        return strip_triangles(corners.astype(np.int64))
    if primitive.mode == _FAN:
        return corners[fan_triangles(len(corners))]
    if len(corners) % 3:
        raise ValueError(f"a list of triangles has {len(corners):,} corners; {EXPORT_AGAIN}")
    return corners.reshape(-1, 3)


def _skinned(
    vertices: np.ndarray, used: np.ndarray | slice, primitive: Primitive, accessors: Accessors, joint_poses: np.ndarray
) -> np.ndarray:
    """The weighted mean of where each of its joints puts a vertex."""
    attributes = primitive.attributes
    moved, total = np.zeros_like(vertices), np.zeros((len(vertices), 1))
    for group in takewhile(lambda group: f"JOINTS_{group}" in attributes, count()):
        joints = accessors.indices(attributes[f"JOINTS_{group}"], "VEC4")[used]
        weights = accessors.numbers(attributes[f"WEIGHTS_{group}"], "VEC4", used)
        for joint, weight in zip(joints.T, weights.T[..., None], strict=True):
            poses = joint_poses[joint, :3]
            moved += weight * (np.einsum("vij,vj->vi", poses[..., :3], vertices) + poses[..., 3])
            total += weight
    if not (total > 0).all():
        raise ValueError("a skinned vertex follows no joint; export it with the armature applied")
    return moved / total
