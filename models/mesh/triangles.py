"""The triangles of each leaf, laid out as rows of sixteen lanes."""

import numpy as np

from pipeline.models.compute.jit import inlined, kernel
from pipeline.models.compute.simd import LANES
from pipeline.models.mesh.lanes import geometry
from pipeline.models.mesh.tree import aligned

CORNER_ROWS = 9
FRAME_ROWS = 20
"""Three rows of a 3 x 4 map into the triangle's own frame: origin at the foot of the altitude onto the longest edge,
x along that edge, y up the altitude. Then, for x < 0 and for x > 0: the base's length, the cosine and sine of the
angle at its end, and the length of the side that rises from there."""


def lay_out(vertices: np.ndarray, faces: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(leaves, 9, 16) corners for rays and (leaves, 20, 16) frames for distances."""
    corners, frames = aligned((len(members), CORNER_ROWS, LANES)), aligned((len(members), FRAME_ROWS, LANES))
    _fill(vertices, faces, members, corners, frames)
    return corners, frames


@inlined
def corner(vertices: np.ndarray, index: int) -> tuple[float, float, float]:
    return np.float64(vertices[index, 0]), np.float64(vertices[index, 1]), np.float64(vertices[index, 2])


@inlined
def own_frame(a: tuple, b: tuple, c: tuple) -> tuple:
    """The altitude's foot, unit x and y, the base's length on either side, and the height. Any triangle has one."""
    ab, bc, ca = geometry.point_distance2(a, b), geometry.point_distance2(b, c), geometry.point_distance2(c, a)
    if bc > ab and bc >= ca:
        a, b, c = b, c, a
    elif ca > ab:
        a, b, c = c, a, b
    length = np.sqrt(max(ab, max(bc, ca)))
    x = geometry.times(geometry.minus(b, a), 1 / length) if length > 0 else (1.0, 0.0, 0.0)
    left = min(max(geometry.dot(geometry.minus(c, a), x), 0.0), length)
    foot = geometry.plus(a, geometry.times(x, left))
    y = geometry.minus(c, foot)
    height = np.sqrt(geometry.dot(y, y))
    if height <= 1e-9 * length:
        height, y = 0.0, geometry.cross(x, (1.0, 0.0, 0.0) if abs(x[0]) < 0.7 else (0.0, 1.0, 0.0))
    return foot, x, geometry.times(y, 1 / np.sqrt(geometry.dot(y, y))), left, length - left, height


@kernel
def _fill(
    vertices: np.ndarray, faces: np.ndarray, members: np.ndarray, corners: np.ndarray, frames: np.ndarray
) -> None:
    for leaf in range(len(members)):
        for lane in range(LANES):
            face = members[leaf, lane]
            a, b, c = (
                corner(vertices, faces[face, 0]),
                corner(vertices, faces[face, 1]),
                corner(vertices, faces[face, 2]),
            )
            for row, value in enumerate(a + b + c):
                corners[leaf, row, lane] = value
            foot, x, y, left, right, height = own_frame(a, b, c)
            for row, axis in enumerate((x, y, geometry.cross(x, y))):
                for column in range(3):
                    frames[leaf, 4 * row + column, lane] = axis[column]
                frames[leaf, 4 * row + 3, lane] = -geometry.dot(axis, foot)
            for row, base in ((12, left), (16, right)):
                side = np.sqrt(base * base + height * height)
                frames[leaf, row, lane], frames[leaf, row + 3, lane] = base, side
                frames[leaf, row + 1, lane] = base / side if side > 0 else 1
                frames[leaf, row + 2, lane] = height / side if side > 0 else 0
