"""OBJ, STL and GLB files to polygons. Damage raises ValueError."""

import io
import json
import re
from typing import Any, NamedTuple

import numpy as np

MAX_FACES = 100_000_000
MAX_VERTICES = 200_000_000

_COMPRESSIONS = (b"KHR_draco_mesh_compression", b"EXT_meshopt_compression")


class Polygons(NamedTuple):
    """`vertices` (V, 3), every polygon's `corners` in a row, and each polygon's count of them."""

    vertices: np.ndarray
    corners: np.ndarray = np.empty(0, np.int32)
    counts: np.ndarray = np.empty(0, np.int32)


def check_counts(vertices: int = 0, faces: int = 0) -> None:
    for count, limit, what in ((vertices, MAX_VERTICES, "vertices"), (faces, MAX_FACES, "faces")):
        if count > limit:
            raise ValueError(f"it has {count:,} {what}; the limit is {limit:,}")


def parse_obj(content: bytes) -> Polygons:
    """trimesh would hand back triangles, having filled concave faces wrongly."""
    coordinates: list[str] = []
    corners: list[str] = []
    counts, vertices_so_far = [], []
    text = re.sub(r"\\\r?\n", " ", content.decode(json.detect_encoding(content), errors="replace"))
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        words = line.partition("#")[0].split()
        if 0 < len(words) < 4 and words[0] in ("v", "f"):
            raise ValueError(f"line {number} has fewer than three numbers")
        if words and words[0] == "v":
            coordinates += words[1:4]
        elif words and words[0] == "f":
            corners += [word.partition("/")[0] for word in words[1:]]
            counts.append(len(words) - 1)
            vertices_so_far.append(len(coordinates) // 3)
    index, lengths = np.array(corners, dtype=np.int64), np.array(counts, dtype=np.int64)
    index = np.where(index < 0, index + np.repeat(np.array(vertices_so_far, dtype=np.int64), lengths), index - 1)
    return Polygons(np.array(coordinates, dtype=np.float64).reshape(-1, 3), index, lengths)


def parse_scene(content: bytes, file_type: str) -> Polygons:
    """STL or GLB: every instance of every part, moved to where its node puts it."""
    import trimesh

    if file_type == "glb" and any(
        name in content[: 20 + int.from_bytes(content[12:16], "little")] for name in _COMPRESSIONS
    ):
        raise ValueError("its geometry is compressed (Draco or meshopt); export it without compression")
    try:
        scene: Any = trimesh.load_scene(io.BytesIO(content), file_type, process=False, skip_materials=True)
        nodes = [scene.graph[node] for node in sorted(scene.graph.nodes_geometry)]
        parts = [(pose, scene.geometry[name]) for pose, name in nodes if hasattr(scene.geometry[name], "faces")]
    except Exception as error:  # trimesh lets through whatever a damaged file provokes.
        raise ValueError(f"it is damaged, or not {file_type.upper()} ({error})") from None
    check_counts(sum(len(part.vertices) for _, part in parts), sum(len(part.faces) for _, part in parts))
    vertices, faces, count = [np.empty((0, 3))], [np.empty((0, 3), np.int64)], 0
    for pose, part in parts:
        if len(part.faces) and part.faces.max() >= len(part.vertices):
            raise ValueError("a face names a vertex that its part does not have")
        vertices.append(np.asarray(part.vertices) @ pose[:3, :3].T + pose[:3, 3])
        faces.append(np.asarray(part.faces).reshape(-1, 3) + count)
        count += len(part.vertices)
    corners = np.concatenate(faces).ravel()
    return Polygons(np.concatenate(vertices), corners, np.broadcast_to(3, len(corners) // 3))
