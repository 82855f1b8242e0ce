"""PLY files to polygons, and back. Damage raises ValueError.

trimesh cannot read mixed polygons, rounds text to float32, and takes text that is cut short. It is as fast on the
rest, but importing it would add a fifth to labelling one shard.
"""

import re
import struct
from dataclasses import dataclass, field, replace

import numpy as np

from pipeline.cache.meshes.parsers import Polygons, check_counts
from pipeline.cache.records import Mesh

_PLY_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "float": "f4"}
_PLY_TYPES |= {"double": "f8", "float32": "f4", "float64": "f8"}
_PLY_TYPES |= {f"{sign}int{8 * size}": f"{sign or 'i'}{size}" for sign in ("", "u") for size in (1, 2, 4, 8)}
_PLY_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}

_Table = dict[str, tuple[np.ndarray, np.ndarray]]
"""By property: its values in a row, and how many of them each row of the table has."""


@dataclass
class _Element:
    """A PLY table. Each property has a name, a type, and for a list the type of its length."""

    name: str
    rows: int
    properties: list[tuple[str, np.dtype, np.dtype | None]] = field(default_factory=list)


def parse_ply(content: bytes) -> Polygons:
    end = re.search(rb"^end_header[ \t]*\r?\n", content[: 2**20], re.MULTILINE)
    if not end or not content.removeprefix(b"\xef\xbb\xbf").startswith(b"ply"):
        raise ValueError("it has no PLY header")
    encoding, elements = _ply_header(content[: end.start()].decode(errors="replace"))
    rows = {element.name: element.rows for element in elements}
    check_counts(rows.get("vertex", 0), rows.get("face", 0))
    if rows.get("tristrips"):
        raise ValueError("it holds triangle strips; save it with plain faces")
    tables = _tables(memoryview(content)[end.end() :], elements, is_text=encoding == "ascii")
    if not {"x", "y", "z"} <= tables.get("vertex", {}).keys():
        raise ValueError("it has no vertices with x, y and z")
    vertices, faces = np.stack([tables["vertex"][axis][0] for axis in "xyz"], axis=1), tables.get("face", {})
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


def _tables(body: memoryview, elements: list[_Element], is_text: bool) -> dict[str, _Table]:
    if is_text:  # Once parsed, the text is a binary body in which everything is a double.
        try:
            body = np.fromstring(bytes(body), sep=" ").view(np.uint8).data
        except ValueError:
            raise ValueError("its text holds something other than numbers with a decimal point") from None
    tables, double = {}, np.dtype(np.float64)
    for element in elements:
        if is_text:
            element.properties = [(name, double, double if length else None) for name, _, length in element.properties]
        try:
            tables[element.name], size = _uniform_table(element, body) or _mixed_table(element, body)
        except (ValueError, TypeError, OverflowError, struct.error):
            raise ValueError(f"it is truncated, or damaged, in its {element.name} data") from None
        body = body[size:]
    if bytes(body).strip(b"\r\n"):
        raise ValueError("it holds more data than its header describes")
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
