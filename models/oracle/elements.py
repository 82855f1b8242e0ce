"""What completeness is averaged over: the mesh's faces, or the centres of its pieces."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from pipeline.models.compute.simd import LANES
from pipeline.models.errors import InputError
from pipeline.models.geometry import checks
from pipeline.models.geometry.poses import invert, rigid, transform
from pipeline.models.mesh.index import MeshIndex
from pipeline.models.mesh.primitives import UNSEEN
from pipeline.models.mesh.surface import clip_to_box, pieces
from pipeline.models.mesh.tree import Tree, aligned, build_tree
from pipeline.models.mesh.triangles import lay_out

Completeness = Literal["surface", "faces"]

# Metres. An object's box touches its faces, and rounding must not decide which of them, or of their points, count.
_SURFACE_SLACK, _POINT_SLACK = 1e-4, 1e-3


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

    def holds(self, local_points: np.ndarray) -> np.ndarray:
        """(P,): which of the points (P, 3) lie in the box."""
        x, y, z = (np.abs(transform(self.box_from_local, local_points)) <= self.point_half).T
        return x & y & z


@dataclass(frozen=True)
class Elements:
    """`shapes` is (leaves, 20, 16) triangle frames or (leaves, 3, 16) centres; `weights` (leaves, 16) sums to 1.

    With a `crop`, only the points in it count.
    """

    tree: Tree
    shapes: np.ndarray
    weights: np.ndarray
    crop: Crop | None

    @property
    def unseen2(self) -> float:
        """The squared distance of an element before any point counts: in a box, that of its diagonal."""
        return float(UNSEEN if self.crop is None else np.square(2 * self.crop.point_half).sum())


def elements_of(index: MeshIndex, completeness: Completeness, crop: Crop | None) -> Elements:
    vertices, faces = index.vertices, index.faces
    if crop is not None:
        triangles, sources = clip_to_box(vertices, faces, crop.box_from_local, crop.half)
        if not len(sources):
            raise InputError("the region holds no surface of the mesh")
        if completeness == "faces":
            faces = faces[np.unique(sources)]
        else:
            vertices, faces = triangles.reshape(-1, 3), np.arange(3 * len(triangles), dtype=np.int32).reshape(-1, 3)
    if completeness == "faces":
        tree = index.tree if crop is None else build_tree(vertices, faces)
        frames = index.frames if crop is None else lay_out(vertices, faces, tree.members)[1]
        return Elements(tree, frames, _normalised(tree.filled), crop)
    centres, areas = pieces(vertices, faces)
    if not areas.any():
        raise InputError("the region holds no surface of the mesh")
    tree = build_tree(centres, np.arange(len(centres), dtype=np.int32)[:, None])
    shapes = aligned((len(tree.members), 3, LANES))
    shapes[:] = centres.take(tree.members, 0).swapaxes(1, 2)
    return Elements(tree, shapes, _normalised(areas[tree.members] * tree.filled), crop)


def _normalised(weights: np.ndarray) -> np.ndarray:
    out = aligned(weights.shape)
    np.multiply(weights, np.float32(1 / weights.sum(dtype=np.float64)), out=out)
    return out
