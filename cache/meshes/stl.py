"""STL. trimesh drops a solid that is cut short, and cannot read a file with padding or a name that is not UTF-8."""

from array import array

import numpy as np

from pipeline.cache.meshes.parsers import CUT_SHORT, SURPLUS, Polygons, check_counts, is_padding, read_content
from pipeline.cache.meshes.text import WordLines, bad_line, word_lines

_HEADER_BYTES = 84
_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])


def parse_stl(url: str) -> Polygons:
    """Binary files may begin with "solid" too, so size decides: four letters of text would count gigabytes."""
    content = read_content(url)
    count = int.from_bytes(content[_HEADER_BYTES - 4 : _HEADER_BYTES], "little")
    end = _HEADER_BYTES + count * _FACET.itemsize
    if end > len(content):
        return _parse_text(word_lines(content))
    if len(content) - end >= _FACET.itemsize and not is_padding(content[end:]):
        raise ValueError(SURPLUS)
    check_counts(faces=count)
    vertices = np.frombuffer(content, _FACET, count, _HEADER_BYTES)["corners"].copy().reshape(-1, 3)
    return Polygons.of_triangles(vertices, np.arange(len(vertices), dtype=np.int32))


def _parse_text(lines: WordLines) -> Polygons:
    coordinates, counts = array("d"), array("q")
    keyword, corners = "", 0
    for number, words in lines:
        is_first, keyword = not keyword, words[0].lower()
        if is_first and not keyword.startswith("solid"):
            raise ValueError(f"it is not STL, or {CUT_SHORT}")
        if keyword == "vertex":
            try:
                _, x, y, z = words
                coordinates.extend((float(x), float(y), float(z)))
            except ValueError:
                if next(lines, None) is None:
                    break  # The file ends here, which is the better explanation.
                raise bad_line(number, words, "three numbers with a decimal point") from None
            corners += 1
        elif keyword == "endfacet" and corners >= 3:
            counts.append(corners)
            corners = 0
        elif keyword == "endfacet" or (corners and keyword != "endloop"):
            raise bad_line(number, words, "the rest of a facet")
    if keyword != "end" and not keyword.startswith("endsolid"):
        raise ValueError(f"its last solid has no end, so {CUT_SHORT}")
    vertices = np.asarray(coordinates).reshape(-1, 3)
    return Polygons(vertices, np.arange(len(vertices), dtype=np.int32), np.asarray(counts))
