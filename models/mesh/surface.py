"""The mesh as a surface: without repeats, cut to a box, and split into small pieces of known area."""

import numpy as np

from pipeline.models.compute.jit import compiled, inlined
from pipeline.models.compute.rows import group_equal_rows
from pipeline.models.mesh.lanes import geometry
from pipeline.models.mesh.triangles import corner, own_frame

PIECES_ACROSS = 300
"""A piece's side is about that of a square of the surface's area, divided by this: 7 cm for a flat of 500 m²."""

_LONGEST_WHOLE_FACE = 1.7
_MOST_STRIPS = 4096
_R2_STEPS = (0.7548776662466927, 0.5698402909980532)
"""Multiples of these fill the unit square evenly."""


def distinct_faces(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """The faces that have an area, each once, whatever its winding and whichever copies of its vertices it uses."""
    a, b, c = group_equal_rows(vertices)[1][faces.T]
    least, greatest = np.minimum(np.minimum(a, b), c), np.maximum(np.maximum(a, b), c)
    faces = faces.take(group_equal_rows(np.stack([least, a ^ b ^ c ^ least ^ greatest, greatest], axis=1))[0], 0)
    return faces.compress(_areas(vertices, faces) > 0, 0)


def usual_side(vertices: np.ndarray, faces: np.ndarray) -> float:
    """Of the pieces that completeness is averaged over."""
    return float(np.sqrt(_areas(vertices, faces).sum())) / PIECES_ACROSS


def pieces(vertices: np.ndarray, faces: np.ndarray, side: float | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The centres (K, 3) and areas (K,) of the pieces, in float32.

    With a `side` of their own, each is given by some point in it instead: rows of centres would line up with edges.
    """
    how = vertices, faces, side or usual_side(vertices, faces), side is not None
    found = np.empty((_split(*how, np.empty((0, 4), np.float32)), 4), np.float32)
    _split(*how, found)
    return np.ascontiguousarray(found[:, :3]), found[:, 3]


def clip_to_box(
    vertices: np.ndarray, faces: np.ndarray, box_from_local: np.ndarray, half: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What lies in a box, as triangles (T, 3, 3) in the vertices' frame, and the face (T,) that each is part of."""
    triangles, sources = np.empty((0, 3, 3), np.float32), np.empty(0, np.int32)
    count = _clip(vertices, faces, box_from_local, half, triangles, sources)
    triangles, sources = np.empty((count, 3, 3), np.float32), np.empty(count, np.int32)
    _clip(vertices, faces, box_from_local, half, triangles, sources)
    return triangles, sources


@inlined
def _frame(vertices: np.ndarray, faces: np.ndarray, face: int) -> tuple:
    return own_frame(
        corner(vertices, faces[face, 0]), corner(vertices, faces[face, 1]), corner(vertices, faces[face, 2])
    )


@compiled
def _areas(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    areas = np.empty(len(faces))
    for face in range(len(faces)):
        _, _, _, left, right, height = _frame(vertices, faces, face)
        areas[face] = (left + right) * height / 2
    return areas


@inlined
def _emit(out: np.ndarray, count: int, foot: tuple, x: tuple, y: tuple, along: float, up: float, area: float) -> int:
    if len(out):
        centre = geometry.plus(foot, geometry.plus(geometry.times(x, along), geometry.times(y, up)))
        out[count, 0], out[count, 1], out[count, 2] = centre
        out[count, 3] = area
    return count + 1


@inlined
def _share_across(inner: float, outer: float, share_of_area: float) -> float:
    """Where to cut a trapezoid with these two heights."""
    return share_of_area * (inner + outer) / (inner + np.sqrt(inner**2 + (outer**2 - inner**2) * share_of_area))


@compiled
def _split(vertices: np.ndarray, faces: np.ndarray, side: float, scattered: bool, out: np.ndarray) -> int:
    """Count the pieces, and write them if `out` has room.

    Strips across the longest edge, cut into trapezoids, keep the count in proportion to the area even for slivers.
    """
    count = 0
    for face in range(len(faces)):
        foot, x, y, left, right, height = _frame(vertices, faces, face)
        if left + right <= _LONGEST_WHOLE_FACE * side:
            count = _emit(out, count, foot, x, y, (right - left) / 3, height / 3, (left + right) * height / 2)
            continue
        # A sliver earns fewer strips than its length asks for, or a mesh of long needles would take all memory.
        most = min(_MOST_STRIPS, 1 + int(16 * (left + right) * height / side**2))
        for base in (-left, right):
            strips = min(most, int(np.ceil(abs(base) / side - 1e-3))) if height > 0 else 0
            for strip in range(max(strips, 1 if height * abs(base) > 0 else 0)):
                width = base / max(strips, 1)
                inner, outer = height * (1 - strip * width / base), height * (1 - (strip + 1) * width / base)
                along = width * (strip + (inner + 2 * outer) / (3 * (inner + outer)))
                mean_height = 2 * (inner * inner + inner * outer + outer * outer) / (3 * (inner + outer))
                cells = max(1, int((inner + outer) / 2 / side + 0.6))
                for cell in range(cells):
                    area = abs(width) * (inner + outer) / 2 / cells
                    up = mean_height * (cell + 0.5) / cells
                    if scattered:
                        across = _share_across(inner, outer, count * _R2_STEPS[0] % 1)
                        along = width * (strip + across)
                        up = (inner + (outer - inner) * across) * (cell + count * _R2_STEPS[1] % 1) / cells
                    count = _emit(out, count, foot, x, y, along, up, area)
    return count


@compiled
def _clip(
    vertices: np.ndarray,
    faces: np.ndarray,
    box_from_local: np.ndarray,
    half: np.ndarray,
    triangles: np.ndarray,
    sources: np.ndarray,
) -> int:
    """Count the clipped triangles, and write them if there is room."""
    polygon, clipped, count = np.empty((12, 3)), np.empty((12, 3)), 0
    for face in range(len(faces)):
        size = 3
        for index in range(3):
            polygon[index, 0], polygon[index, 1], polygon[index, 2] = corner(vertices, faces[face, index])
        for wall in range(6):
            row, sign, kept = box_from_local[wall // 2], 1 - 2 * (wall % 2), 0
            for index in range(size):
                a, b = polygon[index], polygon[(index + 1) % size]
                a_out = sign * (geometry.dot(row, a) + row[3]) - half[wall // 2]
                b_out = sign * (geometry.dot(row, b) + row[3]) - half[wall // 2]
                if a_out <= 0 and kept < len(clipped):
                    clipped[kept, 0], clipped[kept, 1], clipped[kept, 2] = a[0], a[1], a[2]
                    kept += 1
                if a_out * b_out < 0 and kept < len(clipped):
                    for axis in range(3):
                        clipped[kept, axis] = a[axis] + (b[axis] - a[axis]) * a_out / (a_out - b_out)
                    kept += 1
            polygon, clipped, size = clipped, polygon, kept
            if size < 3:
                break
        for index in range(1, size - 1):
            if len(sources):
                sources[count] = face
                for axis in range(3):
                    triangles[count, 0, axis] = polygon[0, axis]
                    triangles[count, 1, axis], triangles[count, 2, axis] = (
                        polygon[index, axis],
                        polygon[index + 1, axis],
                    )
            count += 1
    return count
