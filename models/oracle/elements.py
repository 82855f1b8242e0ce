"""What completeness and coverage are measured on: the mesh's faces, or the centres of its pieces."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from pipeline.models.compute.simd import LANES
from pipeline.models.errors import InputError
from pipeline.models.geometry import checks
from pipeline.models.geometry.poses import invert, rigid, transform
from pipeline.models.mesh.index import MeshIndex
from pipeline.models.mesh.primitives import UNSEEN
from pipeline.models.mesh.surface import clip_to_box, distinct_faces, pieces, usual_side
from pipeline.models.mesh.tree import Tree, aligned, build_tree
from pipeline.models.mesh.triangles import lay_out

Completeness = Literal["surface", "faces"]

# Metres. An object's box touches its faces, and rounding must not decide which of them, or of their points, count.
_SURFACE_SLACK, _POINT_SLACK = 1e-4, 1e-3

COVERAGE_DISTANCE = 0.05
_WIDEST_CENTRED, _WIDEST_SCATTERED = 2.1, 2.6
"""Sides of pieces, in coverage distances. With wider ones a view's gain may err by over 2% of the best view's."""
_MOST_REFINEMENT = 6
"""Of a piece's side, which bounds the pieces at about four million."""


@dataclass(frozen=True)
class Region:
    """A box that the error is restricted to: the pose (4, 4) of its centre, and its full side lengths (3,)."""

    world_from_box: np.ndarray
    size: np.ndarray

    @classmethod
    def between(cls, low: ArrayLike, high: ArrayLike) -> "Region":
        """The box along the world's axes with these two corners."""
        low, high = checks.coordinates("a box's corners", np.array([low, high]))
        return cls(rigid(np.eye(3), (low + high) / 2), np.abs(high - low))


@dataclass(frozen=True)
class Crop:
    """A region in the frame of a mesh's index: the map (4, 4) into the box, and its half sides (3,)."""

    box_from_local: np.ndarray
    half: np.ndarray

    @classmethod
    def of(cls, region: Region, index: MeshIndex) -> "Crop":
        local_from_box = checks.poses("the region's pose", np.asarray(region.world_from_box)[None])[0]
        local_from_box[:3, 3] -= index.origin
        half = checks.coordinates("the region's size", np.asarray(region.size)[None])[0] / 2
        return cls(invert(local_from_box), half + _SURFACE_SLACK)

    @property
    def point_half(self) -> np.ndarray:
        return self.half + _POINT_SLACK

    @property
    def rows(self) -> np.ndarray:
        """(3, 5) for kernels: each axis's row of the map into the box, and the half side for points."""
        return np.column_stack([self.box_from_local[:3], self.point_half]).astype(np.float32)

    def holds(self, local_points: np.ndarray) -> np.ndarray:
        """(P,): which of the points (P, 3) lie in the box."""
        x, y, z = (np.abs(transform(self.box_from_local, local_points)) <= self.point_half).T
        return x & y & z


@dataclass(frozen=True)
class Elements:
    """`shapes` is (leaves, 20, 16) triangle frames or (leaves, 3, 16) centres; `weights` (leaves, 16) sums to 1.

    Centres stand for `area` m² in all. With `near_only`, distances count only up to the coverage distance.
    """

    tree: Tree
    shapes: np.ndarray
    weights: np.ndarray
    area: float = 0.0
    near_only: bool = False

    @classmethod
    def of_pieces(cls, centres: np.ndarray, areas: np.ndarray) -> "Elements":
        if not areas.any():
            raise InputError("the region holds no surface of the mesh")
        tree = build_tree(centres, np.arange(len(centres), dtype=np.int32)[:, None])
        shapes = aligned((len(tree.members), 3, LANES))
        shapes[:] = centres.take(tree.members, 0).swapaxes(1, 2)
        return cls(tree, shapes, _normalised(areas[tree.members] * tree.filled), float(areas.sum(dtype=np.float64)))


@dataclass(frozen=True)
class Measure:
    """Completeness is taken on the first of the `layers` and coverage on the last; mostly there is one for both.

    An element is covered by a point within `distance`. With a `crop`, only the points in it count.
    """

    layers: tuple[Elements, ...]
    distance: float
    crop: Crop | None = None

    @property
    def near2(self) -> np.float32:
        return np.float32(self.distance**2)

    @property
    def unseen2(self) -> float:
        """The squared distance of an element before any point counts: in a box, that of its diagonal."""
        return float(UNSEEN if self.crop is None else np.square(2 * self.crop.point_half).sum())

    @property
    def crop_rows(self) -> np.ndarray:
        return self.crop.rows if self.crop else np.empty((0, 5), np.float32)

    def counted(self, local_points: np.ndarray) -> np.ndarray:
        return local_points.compress(self.crop.holds(local_points), axis=0) if self.crop else local_points

    def coverage_alone(self) -> "Measure":
        return replace(self, layers=(replace(self.layers[-1], near_only=True),))


def surface_in(index: MeshIndex, crop: Crop | None) -> tuple[np.ndarray, np.ndarray]:
    """Local vertices, and faces without repeats, cut to the crop."""
    vertices, faces = index.vertices, index.faces if index.is_distinct else distinct_faces(index.vertices, index.faces)
    if crop is None:
        return vertices, faces
    triangles = clip_to_box(vertices, faces, crop.box_from_local, crop.half)[0]
    return triangles.reshape(-1, 3), np.arange(3 * len(triangles), dtype=np.int32).reshape(-1, 3)


def measure_of(index: MeshIndex, completeness: Completeness, distance: float, crop: Crop | None) -> Measure:
    surface = surface_in(index, crop)
    if not len(surface[1]):
        raise InputError("the region holds no surface of the mesh" if crop else "none of the mesh's faces has an area")
    side = usual_side(*surface)
    is_tiny = crop is not None and np.linalg.norm(2 * crop.point_half) <= distance  # Unseen, it would count as covered.
    own = _faces(index, crop) if completeness == "faces" else Elements.of_pieces(*pieces(*surface))
    if completeness == "surface" and side <= _WIDEST_CENTRED * distance and not is_tiny:
        return Measure((own,), distance, crop)
    fine = Elements.of_pieces(*pieces(*surface, max(min(side, _WIDEST_SCATTERED * distance), side / _MOST_REFINEMENT)))
    return Measure((own, replace(fine, near_only=True)), distance, crop)


def _faces(index: MeshIndex, crop: Crop | None) -> Elements:
    """Every face that meets the crop, whole."""
    if crop is None:
        return Elements(index.tree, index.frames, _normalised(index.tree.filled))
    faces = index.faces[np.unique(clip_to_box(index.vertices, index.faces, crop.box_from_local, crop.half)[1])]
    tree = build_tree(index.vertices, faces)
    return Elements(tree, lay_out(index.vertices, faces, tree.members)[1], _normalised(tree.filled))


def _normalised(weights: np.ndarray) -> np.ndarray:
    out = aligned(weights.shape)
    np.multiply(weights, np.float32(1 / weights.sum(dtype=np.float64)), out=out)
    return out
