"""Measures of a mesh's faces, for telling its parts apart."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from pipeline.models.compute.jit import compiled
from pipeline.models.compute.rows import group_equal_rows
from pipeline.models.mesh.triangles import corner, own_frame

_SAMPLES_A_SQUARE_METRE, _MOST_SAMPLES = 20, 400_000


class SurfacePoints(NamedTuple):
    """`points` (S, 3) spread evenly over some surface, the face (S,) of each, and the `area` that each stands for."""

    points: np.ndarray
    faces: np.ndarray
    area: float


class Faces:
    """Each face's area, longest edge, normal, and lowest and highest corner; the last three as rows (3, F)."""

    def __init__(self, vertices: np.ndarray, faces: np.ndarray) -> None:
        self.vertices, self.faces = vertices, faces
        measures = np.empty((11, len(faces)), np.float32)
        _measure(vertices, faces, measures)
        self.areas, self.lengths = measures[:2]
        self.normals, self.low, self.high = measures[2:5], measures[5:8], measures[8:]
        self.level = np.abs(self.normals[2]) > np.sqrt(0.5)
        self.vertical = np.abs(self.normals[2]) < 0.15

    @cached_property
    def welded(self) -> np.ndarray:
        """(F, 3): the faces, with one number for the vertices at one place."""
        return group_equal_rows(self.vertices)[1][self.faces]

    @cached_property
    def parts(self) -> np.ndarray:
        """(F,): each face's connected part."""
        return connected_parts(len(self.vertices), self.welded)

    def box(self, chosen: np.ndarray) -> np.ndarray:
        """(2, 3) around the chosen faces."""
        return np.array([[row[chosen].min() for row in self.low], [row[chosen].max() for row in self.high]])

    def reach_beyond(self, box: np.ndarray, margin: float) -> np.ndarray:
        return ((self.low < box[0, :, None] - margin) | (self.high > box[1, :, None] + margin)).any(axis=0)

    def sample(self, chosen: np.ndarray) -> SurfacePoints:
        members = np.flatnonzero(chosen)
        running = np.cumsum(self.areas[members], dtype=np.float64)
        total = running[-1] if len(members) else 0.0
        count = min(int(np.ceil(total * _SAMPLES_A_SQUARE_METRE)), _MOST_SAMPLES)
        faces = members[np.searchsorted(running, (np.arange(count) + 0.5) * total / max(count, 1))]
        weights = np.random.default_rng(0).dirichlet([1, 1, 1], count)
        points = np.einsum("sk,skd->sd", weights, self.vertices[self.faces[faces]])
        return SurfacePoints(points, faces, total / max(count, 1))


def connected_parts(count: int, faces: np.ndarray) -> np.ndarray:
    """(F,): for `faces` (F, 3) of `count` vertices, the lowest vertex that each is joined to."""
    return components(count, np.repeat(faces[:, 0], 2), faces[:, 1:].ravel())[faces[:, 0]]


@compiled
def _measure(vertices: np.ndarray, faces: np.ndarray, measures: np.ndarray) -> None:
    for face in range(len(faces)):
        a, b, c = corner(vertices, faces[face, 0]), corner(vertices, faces[face, 1]), corner(vertices, faces[face, 2])
        _, x, y, left, right, height = own_frame(a, b, c)
        measures[0, face], measures[1, face] = (left + right) * height / 2, left + right
        for axis in range(3):
            second, third = (axis + 1) % 3, (axis + 2) % 3
            measures[2 + axis, face] = x[second] * y[third] - x[third] * y[second]
            measures[5 + axis, face] = min(a[axis], min(b[axis], c[axis]))
            measures[8 + axis, face] = max(a[axis], max(b[axis], c[axis]))


@compiled
def components(count: int, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """For each of `count` nodes, the lowest that the edges join it to. SciPy takes longer to load than this to run."""
    parents = np.arange(count)
    for edge in range(len(starts)):
        a, b = np.int64(starts[edge]), np.int64(ends[edge])
        while parents[a] != a or parents[b] != b:
            parents[a], parents[b] = parents[parents[a]], parents[parents[b]]
            a, b = parents[a], parents[b]
        parents[max(a, b)] = min(a, b)
    for node in range(count):
        parents[node] = parents[parents[node]]
    return parents
