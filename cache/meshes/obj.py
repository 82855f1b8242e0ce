"""Wavefront OBJ. trimesh would hand back triangles, having filled concave faces wrongly."""

from array import array

import numpy as np

from pipeline.cache.meshes.parsers import CUT_SHORT, Polygons, read_content
from pipeline.cache.meshes.text import WordLines, bad_line, word_lines


def parse_obj(url: str) -> Polygons:
    coordinates, corners, counts = array("d"), array("q"), array("q")
    ends_inside_a_face = False
    for number, words in _statements(word_lines(read_content(url))):
        keyword = words[0]
        if keyword == "surf":
            raise ValueError(f"line {number} is a free-form (NURBS) surface; export it as polygons")
        try:
            if keyword == "v":
                _, x, y, z = words[:4]
                coordinates.extend((float(x), float(y), float(z)))
            elif keyword == "f":
                named, so_far = [int(word.partition("/")[0]) for word in words[1:]], len(coordinates) // 3
                corners.extend([index + so_far if index < 0 else index - 1 for index in named])
                counts.append(len(named))
        except (ValueError, OverflowError):
            expected = "three numbers with a decimal point" if keyword == "v" else "vertex numbers"
            raise bad_line(number, words, expected) from None
        ends_inside_a_face = keyword == "f" and len(words) < 4
    if ends_inside_a_face:
        raise ValueError(f"its last face has fewer than three corners, so {CUT_SHORT}")
    return Polygons(np.asarray(coordinates).reshape(-1, 3), np.asarray(corners), np.asarray(counts))


def _statements(lines: WordLines) -> WordLines:
    """A backslash continues a vertex or a face. After a name, it is more likely the end of a Windows folder."""
    for number, words in lines:
        while words[-1].endswith("\\") and words[0] in ("v", "f"):
            if (following := next(lines, None)) is None:
                raise ValueError(CUT_SHORT)
            words[-1:] = words[-1].rstrip("\\").split() + following[1]
        yield number, words
