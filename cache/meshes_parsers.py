"""Mesh files to polygons. Damage raises ValueError.

PLY and OBJ are read here because trimesh takes longer to import than a large PLY takes to read, cannot read binary
files that mix triangles and quads, and fills concave faces wrongly.
"""

import io
import json
import re
import struct
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

MAX_FACES = 100_000_000
MAX_VERTICES = 200_000_000

_PLY_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "float": "f4"}
_PLY_TYPES |= {"double": "f8", "float32": "f4", "float64": "f8"}
_PLY_TYPES |= {f"{sign}int{8 * size}": f"{sign or 'i'}{size}" for sign in ("", "u") for size in (1, 2, 4, 8)}
_PLY_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_COMPRESSIONS = (b"KHR_draco_mesh_compression", b"EXT_meshopt_compression")


class Polygons(NamedTuple):
    """`vertices` (V, 3), every polygon's `corners` in a row, and each polygon's count of them."""

    vertices: np.ndarray
    corners: np.ndarray = np.empty(0, np.int32)
    counts: np.ndarray = np.empty(0, np.int32)


@dataclass
class _Element:
    """A PLY table. Each property has a name, a type, and for a list the type of its length."""

    name: str
    rows: int
    properties: list[tuple[str, np.dtype, np.dtype | None]] = field(default_factory=list)


def check_counts(vertices: int = 0, faces: int = 0) -> None:
    for count, limit, what in ((vertices, MAX_VERTICES, "vertices"), (faces, MAX_FACES, "faces")):
        if count > limit:
            raise ValueError(f"it has {count:,} {what}; the limit is {limit:,}")


def parse_ply(content: bytes) -> Polygons:
    end = re.search(rb"^end_header[ \t]*\r?\n", content[: 2**20], re.MULTILINE)
    if not end or not content.removeprefix(b"\xef\xbb\xbf").startswith(b"ply"):
        raise ValueError("it has no PLY header")
    encoding, elements = _ply_header(content[: end.start()].decode(errors="replace"))
    rows = {element.name: element.rows for element in elements}
    check_counts(rows.get("vertex", 0), rows.get("face", 0))
    body = memoryview(content)[end.end() :]
    if encoding == "ascii":  # Once parsed, the text is a binary body in which everything is a double.
        try:
            body = np.fromstring(bytes(body), sep=" ").view(np.uint8).data
        except ValueError:
            raise ValueError("its text holds something other than numbers with a decimal point") from None
    tables, position = {}, 0
    for element in elements:
        tables[element.name], position = _ply_table(element, body, position, as_doubles=encoding == "ascii")
    if bytes(body[position:]).strip(b"\r\n"):
        raise ValueError("it holds more data than its header describes")
    if not {"x", "y", "z"} <= tables.get("vertex", {}).keys():
        raise ValueError("it has no vertices with x, y and z")
    vertices = np.stack([tables["vertex"][axis][0] for axis in "xyz"], axis=1)
    if rows.get("tristrips"):
        raise ValueError("it holds triangle strips; save it with plain faces")
    faces = tables.get("face", {})
    return Polygons(vertices, *faces.get("vertex_indices", faces.get("vertex_index", ())))


def _ply_header(text: str) -> tuple[str, list[_Element]]:
    encoding, elements = "", []
    for line in text.split("\n")[1:]:
        match line.split():
            case ["format", name, _] if name in _PLY_ORDERS:
                encoding = name
            case ["element", name, rows] if rows.isdecimal():
                elements.append(_Element(name, int(rows)))
            case ["property", *kinds, name] if elements and encoding and _is_ply_type(kinds):
                *length, value = (np.dtype(_PLY_ORDERS[encoding] + _PLY_TYPES[kind]) for kind in kinds[-2:])
                elements[-1].properties.append((name, value, length[0] if length else None))
            case ["format" | "element" | "property", *_]:
                raise ValueError(f"its header has a line that makes no sense: {line.strip()[:80]!r}")
    return encoding, elements


def _is_ply_type(words: list[str]) -> bool:
    return (len(words) == 1 or (len(words) == 3 and words[0] == "list")) and all(w in _PLY_TYPES for w in words[-2:])


def _ply_table(element: _Element, body: memoryview, start: int, as_doubles: bool) -> tuple[dict[str, Any], int]:
    """Each property's values in a row and their count for each row; and where the table ends."""
    double = np.dtype(np.float64)
    stored = [(value, length) for _, value, length in element.properties]
    if as_doubles:
        stored = [(double, None if length is None else double) for _, length in stored]
    truncated = ValueError(f"it is truncated, or damaged, in its {element.name} data")
    if start + element.rows * sum((value if length is None else length).itemsize for value, length in stored) > len(
        body
    ):
        raise truncated
    if not stored or not element.rows:
        return {name: (np.empty(0, value), np.empty(0, int)) for name, value, _ in element.properties}, start
    readers = [None if length is None else _reader(length) for _, length in stored]

    def scan(rows: int) -> tuple[np.ndarray, int]:
        """(rows, properties, 2): where each one's values begin, and how many there are."""
        spans: list[int] = []
        position = start
        try:
            for _ in range(rows):
                for (value, _), reader in zip(stored, readers, strict=True):
                    count = 1
                    if reader:
                        count = int(reader.unpack_from(body, position)[0])
                        position += reader.size
                    spans += position, count
                    position += abs(count) * value.itemsize
        except (struct.error, OverflowError):
            raise truncated from None
        if position > len(body) or min(spans) < 0:
            raise truncated
        return np.array(spans).reshape(rows, -1, 2), position

    def view(dtype: np.dtype, offset: int, count: int, stride: int) -> np.ndarray:
        return np.ndarray((element.rows, count), dtype, body, offset, (stride, dtype.itemsize))

    # Nearly every file's rows are all like the first, and then each property is one strided view.
    (first,), end = scan(1)
    stride, end = end - start, start + (end - start) * element.rows
    if end <= len(body) and all(
        length is None or (view(length, offset - length.itemsize, 1, stride) == count).all()
        for (_, length), (offset, count) in zip(stored, first, strict=True)
    ):
        columns = [
            (view(value, offset, count, stride), np.broadcast_to(count, element.rows))
            for (value, _), (offset, count) in zip(stored, first, strict=True)
        ]
    else:
        spans, end = scan(element.rows)
        columns = []
        for (value, _), (offsets, counts) in zip(stored, spans.transpose(1, 2, 0), strict=True):
            at_every_byte = np.ndarray(len(body) - value.itemsize + 1, value, body, 0, (1,))
            before = (np.cumsum(counts) - counts) * value.itemsize
            columns.append(
                (at_every_byte[np.repeat(offsets - before, counts) + np.arange(counts.sum()) * value.itemsize], counts)
            )
    # Text keeps all its digits, whatever type the header claims.
    return {
        name: (values.reshape(-1), counts)
        for (name, _, _), (values, counts) in zip(element.properties, columns, strict=True)
    }, end


def _reader(dtype: np.dtype) -> struct.Struct:
    return struct.Struct(dtype.str[0].replace("|", "=") + {"l": "q", "L": "Q"}.get(dtype.char, dtype.char))


def parse_obj(content: bytes) -> Polygons:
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
