"""A glTF's default scene as one mesh: every instance of every part, where its node puts it."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from pipeline.cache.meshes.gltf.accessors import Accessors
from pipeline.cache.meshes.gltf.container import read_gltf
from pipeline.cache.meshes.gltf.primitives import size_of, triangles_of
from pipeline.cache.meshes.gltf.schema import Document, Node, Primitive, Skin
from pipeline.cache.meshes.parsers import EXPORT_AGAIN, Polygons, check_counts

MAX_INSTANCES = 10_000_000

_INSTANCE_DEFAULTS = {"TRANSLATION": (0, 0, 0), "ROTATION": (0, 0, 0, 1), "SCALE": (1, 1, 1)}


class _Shape(NamedTuple):
    """What nodes that differ only in their pose have in common."""

    mesh: int
    morph_weights: tuple[float, ...]
    skin: int | None


def parse_gltf(url: str) -> Polygons:
    document, buffers = read_gltf(url)
    vertices, faces, count = [np.empty((0, 3))], [np.empty((0, 3), np.int32)], 0
    try:
        for part_vertices, part_faces in _parts(document, Accessors(document, buffers)):
            vertices.append(part_vertices)
            faces.append(part_faces + count)
            count += len(part_vertices)
    except LookupError:
        raise ValueError(f"it refers to a node, mesh, joint or array that it lacks; {EXPORT_AGAIN}") from None
    return Polygons.of_triangles(np.concatenate(vertices), np.concatenate(faces))


def _parts(document: Document, accessors: Accessors) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    world_from_node, visible = _walk(document)
    surfaces = [[part for part in mesh.primitives if size_of(part, accessors)[1]] for mesh in document.meshes]
    nodes_by_shape = defaultdict(list)
    for index in visible:
        node = document.nodes[index]
        if node.mesh is not None and surfaces[node.mesh]:
            shape = _Shape(node.mesh, node.weights or document.meshes[node.mesh].weights, node.skin)
            nodes_by_shape[shape].append(index)
    _check_size(document, accessors, surfaces, nodes_by_shape)
    for shape, indices in nodes_by_shape.items():
        if shape.skin is None:
            joint_poses = None
            poses = np.concatenate([world_from_node[i] @ _instances(document.nodes[i], accessors) for i in indices])
        elif any(document.nodes[index].instances for index in indices):
            raise ValueError("a mesh is both skinned and instanced; export it with the armature applied")
        else:  # The joints alone place a skinned mesh.
            joint_poses = _joint_poses(document.skins[shape.skin], world_from_node, accessors)
            poses = np.tile(np.eye(4), (len(indices), 1, 1))
        for primitive in surfaces[shape.mesh]:
            yield _placed(*triangles_of(primitive, accessors, shape.morph_weights, joint_poses), poses)


def _walk(document: Document) -> tuple[dict[int, np.ndarray], list[int]]:
    """The pose of each node of the scene, and the nodes that are visible."""
    parent_from_node = _local_poses(document.nodes)
    world_from_node, visible = {}, []
    waiting = [(root, np.eye(4), True) for root in reversed(_roots(document))]
    while waiting:
        index, world_from_parent, is_visible = waiting.pop()
        if index in world_from_node:
            raise ValueError(f"node {index} is in the scene twice, which glTF forbids; {EXPORT_AGAIN}")
        node = document.nodes[index]
        world_from_node[index] = world_from_parent @ parent_from_node[index]
        if is_visible := is_visible and node.visible:
            visible.append(index)
        waiting += [(child, world_from_node[index], is_visible) for child in reversed(node.children)]
    return world_from_node, visible


def _roots(document: Document) -> tuple[int, ...]:
    if not document.scenes:
        children = {child for node in document.nodes for child in node.children}
        return tuple(index for index in range(len(document.nodes)) if index not in children)
    if document.scene is None and len(document.scenes) > 1:
        raise ValueError(f"it has {len(document.scenes)} scenes and no default; export only the one you want")
    return document.scenes[document.scene or 0].nodes


def _local_poses(nodes: tuple[Node, ...]) -> np.ndarray:
    if not nodes:
        raise ValueError("it has no nodes, so no faces; export a scene with a mesh in it")
    poses = _compose(*zip(*((node.translation, node.rotation, node.scale) for node in nodes), strict=True))
    for pose, node in zip(poses, nodes, strict=True):
        if node.matrix:
            pose[:3] = np.reshape(node.matrix, (4, 4)).T[:3]
    return poses


def _compose(translations: ArrayLike, quaternions: ArrayLike, scales: ArrayLike) -> np.ndarray:
    """(N, 4, 4) that scale, then turn, then move."""
    rotations = Rotation.from_quat(np.array(quaternions, float)).as_matrix()
    poses = np.tile(np.eye(4), (len(rotations), 1, 1))
    poses[:, :3, :3] = rotations * np.asarray(scales)[:, None]
    poses[:, :3, 3] = translations
    return poses


def _check_size(
    document: Document, accessors: Accessors, surfaces: list[list[Primitive]], nodes_by_shape: dict[_Shape, list[int]]
) -> None:
    """Before anything is built: with instances, a small file can describe any number of faces."""
    sizes = [[size_of(primitive, accessors) for primitive in surface] for surface in surfaces]
    vertices = faces = instances = 0
    for shape, indices in nodes_by_shape.items():
        copies = sum(_instance_count(document.nodes[index], accessors) for index in indices)
        vertices += copies * sum(count for count, _ in sizes[shape.mesh])
        faces += copies * sum(count for _, count in sizes[shape.mesh])
        instances += copies
        check_counts(vertices, faces)
    if instances > MAX_INSTANCES:
        raise ValueError(f"it has {instances:,} instances; the limit is {MAX_INSTANCES:,}")


def _instance_count(node: Node, accessors: Accessors) -> int:
    counts = {accessors.count(index) for index in (node.instances or {}).values()} or {1}
    if len(counts) > 1 or 0 in counts:
        raise ValueError(f"the arrays of a node's instances are empty or differ in length; {EXPORT_AGAIN}")
    return counts.pop()


def _instances(node: Node, accessors: Accessors) -> np.ndarray:
    """(N, 4, 4) in the node's frame."""
    if not node.instances:
        return np.eye(4)[None]
    count, columns = _instance_count(node, accessors), []
    for name, default in _INSTANCE_DEFAULTS.items():
        if name in node.instances:
            columns.append(accessors.numbers(node.instances[name], f"VEC{len(default)}"))
        else:
            columns.append(np.broadcast_to(default, (count, len(default))))
    return _compose(*columns)


def _joint_poses(skin: Skin, world_from_node: dict[int, np.ndarray], accessors: Accessors) -> np.ndarray:
    world_from_joint = np.array([world_from_node[joint] for joint in skin.joints]).reshape(-1, 4, 4)
    if skin.inverse_bind_matrices is None:
        return world_from_joint
    joint_from_mesh = accessors.numbers(skin.inverse_bind_matrices, "MAT4", np.arange(len(skin.joints)))
    return world_from_joint @ joint_from_mesh.reshape(-1, 4, 4).mT


def _placed(vertices: np.ndarray, faces: np.ndarray, poses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A copy for each pose. A mirrored one has its corners reversed, so that its outside stays outside."""
    moved = vertices @ poses[:, :3, :3].mT
    moved += poses[:, None, :3, 3]
    copies = np.where(np.linalg.det(poses)[:, None, None] < 0, faces[:, ::-1], faces)
    copies += len(vertices) * np.arange(len(poses), dtype=np.int32)[:, None, None]
    return moved.reshape(-1, 3), copies.reshape(-1, 3)
