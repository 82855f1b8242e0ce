"""Geomview's OFF. trimesh fills concave faces wrongly, and takes a file that is cut short."""

import re

import numpy as np

from pipeline.cache.meshes.parsers import SURPLUS, Polygons, check_counts, read_content
from pipeline.cache.meshes.text import NumberRows, WordLines, word_lines

# The letters announce values that follow x, y and z. ModelNet has no space before the counts.
_KEYWORD = re.compile(r"^(ST)?[CN]{0,2}OFF", re.IGNORECASE)


def parse_off(url: str) -> Polygons:
    lines = word_lines(read_content(url))
    vertex_count, face_count = _counts(lines)
    check_counts(vertex_count, face_count)
    rows = NumberRows(lines, vertex_count)
    vertices = np.stack([rows.take_column() for _ in "xyz"], axis=1)
    corners, counts = NumberRows(lines, face_count).take_lists()
    if next(lines, None):
        raise ValueError(SURPLUS)
    return Polygons(vertices, corners, counts)


def _counts(lines: WordLines) -> tuple[int, int]:
    for _, words in lines:
        match _KEYWORD.sub("", " ".join(words)).split():
            case []:
                continue
            case [vertices, faces, *_] if vertices.isdecimal() and faces.isdecimal():
                return int(vertices), int(faces)
        break
    raise ValueError("it has no header of a three-dimensional text OFF; export it as PLY")
