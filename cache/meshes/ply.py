"""PLY files to polygons, and back. Damage raises ValueError.

trimesh cannot read mixed polygons, rounds text to float32, and takes text that is cut short. It is as fast on the
rest, but importing it would add a fifth to labelling one shard.
"""

import re
import struct
from dataclasses import dataclass, field, replace
from itertools import dropwhile

import numpy as np

from pipeline.cache.meshes.parsers import EXPORT_AGAIN, SURPLUS, Polygons, check_counts, is_padding, read_content
from pipeline.cache.meshes.polygons import strip_triangles
from pipeline.cache.meshes.text import NumberRows, word_lines
from pipeline.cache.records import Mesh

_PLY_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "float": "f4"}
_PLY_TYPES |= {"double": "f8", "float32": "f4", "float64": "f8"}
_PLY_TYPES |= {f"{sign}int{8 * size}": f"{sign or 'i'}{size}" for sign in ("", "u") for size in (1, 2, 4, 8)}
_PLY_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_CORNER_LISTS = ("vertex_indices", "vertex_index")
_SPLATS_PER_CHUNK = 256

_Table = dict[str, tuple[np.ndarray, np.ndarray]]
"""By property: its values in a row, and how many of them each row of the table has."""


@dataclass
class _Element:
    """A PLY table. Each property has a name, a type, and for a list the type of its length."""

    name: str
    rows: int
    properties: list[tuple[str, np.dtype, np.dtype | None]] = field(default_factory=list)


def parse_ply(url: str) -> Polygons:
    content = read_content(url)
    end = re.search(rb"^end_header[ \t]*\r?\n", content[: 2**20], re.MULTILINE)
    if not end or not re.match(rb"(\xef\xbb\xbf)?ply", content, re.IGNORECASE):
        raise ValueError(f"it has no PLY header; {EXPORT_AGAIN}")
    encoding, elements = _ply_header(content[: end.start()].decode(errors="replace"))
    rows = {element.name: element.rows for element in elements}
    check_counts(rows.get("vertex", 0), rows.get("face", 0))
    if encoding == "ascii":
        tables = _text_tables(content, elements)
    else:
        tables = _binary_tables(memoryview(content)[end.end() :], elements)
    return Polygons(_vertices(tables), *_faces(tables))


def _vertices(tables: dict[str, _Table]) -> np.ndarray:
    vertex = tables.get("vertex", {})
    try:
        if "packed_position" in vertex:
            return _splat_centres(vertex["packed_position"][0].astype(np.uint32), tables["chunk"])
        return np.stack([vertex[axis][0] for axis in "xyz"], axis=1)
    except LookupError:
        raise ValueError("it has no vertices with x, y and z; export it as plain PLY") from None


def _splat_centres(packed: np.ndarray, chunks: _Table) -> np.ndarray:
    """SuperSplat's compression: 11, 10 and 11 bits give a place in the box of the splat's chunk."""
    chunk, columns = np.arange(len(packed)) // _SPLATS_PER_CHUNK, []
    for axis, shift, steps in (("x", 21, 2047), ("y", 11, 1023), ("z", 0, 2047)):
        low, high = chunks[f"min_{axis}"][0][chunk], chunks[f"max_{axis}"][0][chunk]
        columns.append(low + (high - low) * ((packed >> shift & steps) / steps))
    return np.stack(columns, axis=1)


def _faces(tables: dict[str, _Table]) -> tuple[np.ndarray, np.ndarray]:
    corners, counts = _corner_lists(tables.get("face", {}))
    strips, lengths = _corner_lists(tables.get("tristrips", {}))
    if not len(strips):
        return corners, counts
    triangles = strip_triangles(np.insert(strips.astype(np.int64), np.cumsum(lengths), -1))
    return np.append(corners, triangles), np.append(counts, np.full(len(triangles), 3))


def _corner_lists(table: _Table) -> tuple[np.ndarray, np.ndarray]:
    return next((table[name] for name in _CORNER_LISTS if name in table), (np.empty(0, np.int32),) * 2)


def _ply_header(text: str) -> tuple[str, list[_Element]]:
    encoding, elements = "", list[_Element]()
    for line in text.split("\n")[1:]:
        match line.split():
            case ["format", name, _] if name in _PLY_ORDERS:
                encoding = name
            case ["element", name, rows] if rows.isdecimal() and all(name != known.name for known in elements):
                elements.append(_Element(name, int(rows)))
            case ["property", *kinds, name] if elements and encoding and _is_ply_type(kinds):
                *length, value = (np.dtype(_PLY_ORDERS[encoding] + _PLY_TYPES[kind]) for kind in kinds[-2:])
                elements[-1].properties.append((name, value, length[0] if length else None))
            case ["format" | "element" | "property", *_]:
                raise ValueError(f"its header has a line that makes no sense: {line.strip()[:80]!r}; {EXPORT_AGAIN}")
    return encoding, elements


def _is_ply_type(words: list[str]) -> bool:
    return (len(words) == 1 or (len(words) == 3 and words[0] == "list")) and all(w in _PLY_TYPES for w in words[-2:])


def _text_tables(content: bytes, elements: list[_Element]) -> dict[str, _Table]:
    """A line is a row. It may hold more than the header declares, as old MeshLab's do."""
    lines = dropwhile(lambda line: line[1] != ["end_header"], word_lines(content))
    next(lines, None)
    tables: dict[str, _Table] = {}
    for element in (element for element in elements if element.properties):
        rows, ones = NumberRows(lines, element.rows), np.broadcast_to(1, element.rows)
        tables[element.name] = {
            name: rows.take_lists() if length else (rows.take_column(), ones) for name, _, length in element.properties
        }
    if next(lines, None):
        raise ValueError(SURPLUS)
    return tables


def _binary_tables(body: memoryview, elements: list[_Element]) -> dict[str, _Table]:
    tables = {}
    for element in elements:
        try:
            tables[element.name], size = _uniform_table(element, body) or _mixed_table(element, body)
        except (ValueError, TypeError, OverflowError, struct.error):
            raise ValueError(f"it is cut short, or damaged, in its {element.name} data; {EXPORT_AGAIN}") from None
        body = body[size:]
    if not is_padding(body):
        raise ValueError(SURPLUS)
    return tables


def _uniform_table(element: _Element, body: memoryview) -> tuple[_Table, int] | None:
    """The table at the start of `body`, and its size in bytes; None unless all rows are laid out like the first."""
    first_row, size = _mixed_table(replace(element, rows=min(element.rows, 1)), body)
    has_lists = any(length for _, _, length in element.properties)
    if not element.rows or (has_lists and size * element.rows > len(body)):
        return None
    table, offset = {}, 0
    for name, value, length in element.properties:
        count = first_row[name][1][0]
        if length:
            if (np.ndarray(element.rows, length, body, offset, size) != count).any():
                return None
            offset += length.itemsize
        values = np.ndarray((element.rows, count), value, body, offset, (size, value.itemsize))
        table[name] = values.reshape(-1), np.broadcast_to(count, element.rows)
        offset += count * value.itemsize
    return table, size * element.rows


def _mixed_table(element: _Element, body: memoryview) -> tuple[_Table, int]:
    """Row by row."""
    columns = [
        (value, length and _unpacker(length), bytearray(), list[int]()) for _, value, length in element.properties
    ]
    position = 0
    for _ in range(element.rows):
        for value, length, values, counts in columns:
            counts.append(int(length.unpack_from(body, position)[0]) if length else 1)
            start = position + (length.size if length else 0)
            position = start + counts[-1] * value.itemsize
            if not start <= position <= len(body):
                raise ValueError
            values += body[start:position]
    found = [(np.frombuffer(values, value), np.array(counts, int)) for value, _, values, counts in columns]
    return dict(zip((name for name, _, _ in element.properties), found, strict=True)), position


def _unpacker(dtype: np.dtype) -> struct.Struct:
    return struct.Struct(dtype.str[0].replace("|", "=") + {"l": "q", "L": "Q"}.get(dtype.char, dtype.char))


def encode_ply(mesh: Mesh) -> bytes:
    """Binary PLY, in the vertices' own precision. trimesh would round them to float32."""
    kind, dtype = ("float", "<f4") if mesh.vertices.dtype == np.float32 else ("double", "<f8")
    header = (
        f"ply\nformat binary_little_endian 1.0\nelement vertex {len(mesh.vertices)}\n"
        + "".join(f"property {kind} {axis}\n" for axis in "xyz")
        + f"element face {len(mesh.faces)}\nproperty list uchar int vertex_indices\nend_header\n"
    )
    faces = np.empty(len(mesh.faces), [("count", "u1"), ("corners", "<i4", 3)])
    faces["count"], faces["corners"] = 3, mesh.faces
    return b"".join([header.encode(), mesh.vertices.astype(dtype).tobytes(), faces.tobytes()])
