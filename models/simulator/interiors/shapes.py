"""Surfaces as quads (N, 4, 3), corners anticlockwise seen from the front, and their even tessellation."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

# The corners of a unit cube's sides, facing outwards: -x, +x, -y, +y, +z, and last the underside.
_CUBE = np.array(
    [
        [[int(bit) for bit in corner] for corner in side.split()]
        for side in (
            "000 001 011 010",
            "100 110 111 101",
            "000 100 101 001",
            "010 011 111 110",
            "001 101 111 011",
            "000 010 110 100",
        )
    ]
)


def box(low: ArrayLike, high: ArrayLike) -> np.ndarray:
    """A box that stands on z = 0 has no underside."""
    low, high = np.minimum(low, high), np.maximum(low, high)
    return low + (high - low) * (_CUBE if low[2] > 0 else _CUBE[:5])


def panel(origin: ArrayLike, across: ArrayLike, along: ArrayLike) -> np.ndarray:
    """One quad that faces `across` x `along`."""
    return (np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) @ np.array([across, along]) + origin)[None]


def lathe(centre: ArrayLike, profile: Sequence[tuple[float, float]], sides: int = 10) -> np.ndarray:
    """A profile of (radius, height), from the bottom up, turned about the vertical through `centre`."""
    radius, height = np.array(profile).T[..., None]
    angle = np.linspace(0, 2 * np.pi, sides + 1)
    rings = np.stack(np.broadcast_arrays(radius * np.cos(angle), radius * np.sin(angle), height), axis=-1) + centre
    return np.stack([rings[:-1, :-1], rings[:-1, 1:], rings[1:, 1:], rings[1:, :-1]], axis=2).reshape(-1, 4, 3)


def ball(centre: ArrayLike, radius: float, half_height: float) -> np.ndarray:
    return lathe(centre, [(radius * np.sin(a), -half_height * np.cos(a)) for a in np.linspace(0, np.pi, 6)], sides=8)


def tessellate(quads: np.ndarray, edge: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Vertices (V, 3) and faces (F, 3) with sides near `edge` metres, and each face's quad (F,)."""
    a, b, c, d = quads.swapaxes(0, 1)
    columns, rows = (
        np.maximum(np.rint(np.linalg.norm(span, axis=1) / (2 * edge)), 1).astype(int)
        for span in (b - a + c - d, d - a + c - b)
    )
    counts = (columns + 1) * (rows + 1)
    quad = np.repeat(np.arange(len(quads)), counts)
    columns, rows = columns[quad], rows[quad]
    row, column = np.divmod(np.arange(len(quad)) - (np.cumsum(counts) - counts)[quad], columns + 1)
    u, v = (column / columns)[:, None], (row / rows)[:, None]
    vertices = (a[quad] + u * (b - a)[quad] + v * (d - a)[quad] + u * v * (a - b + c - d)[quad]).astype(np.float32)

    first = np.flatnonzero((column < columns) & (row < rows))
    above = first + columns[first] + 1
    faces = np.stack([first, first + 1, above + 1, first, above + 1, above], axis=1).reshape(-1, 3)
    faces = faces[np.linalg.norm(area_vectors(vertices, faces), axis=1) > 1e-7]  # The tips of lathed shapes.
    return vertices, faces.astype(np.int32), quad[faces[:, 0]]


def area_vectors(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """(F, 3): each face's normal times its area."""
    origin = vertices[faces[:, 0]]
    return np.cross(vertices[faces[:, 1]] - origin, vertices[faces[:, 2]] - origin) / 2
