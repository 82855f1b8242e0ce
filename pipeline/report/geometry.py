"""Meshes and points reduced to what a page can hold and show."""

from dataclasses import dataclass

import numpy as np
import trimesh

from pipeline.cache.records import Mesh
from pipeline.models.geometry.cameras import Camera, Pinhole
from pipeline.models.geometry.poses import invert, look, transform
from pipeline.models.mesh.index import MeshIndex

SHOWN_FACES = 60_000
MAP_PIXELS, FINEST_PIXEL = 900, 0.025
# A camera this many map widths above the floor is as good as orthographic.
MAP_ALTITUDE = 100
# About the reference camera, in metres. The top, at eye level, cuts through doorways below their lintels.
STOREY = np.array([[-100.0, -100.0, -2.3], [100.0, 100.0, 0.1]])
SURROUNDINGS = STOREY.clip(-12, 12)


@dataclass(frozen=True)
class FloorPlan:
    """A storey with its ceiling taken off.

    `walls` (S, 2, 2) are the lines along the cut. `heights` (H, W) is z as seen from above, NaN where there is nothing;
    it spans `box` (2, 2), and its first row has the lowest y.
    """

    walls: np.ndarray
    heights: np.ndarray
    box: np.ndarray


def _faces_in(mesh: Mesh, box: np.ndarray) -> np.ndarray:
    outside = np.packbits(np.hstack([mesh.vertices < box[0], mesh.vertices > box[1]]), axis=1)[:, 0]
    return mesh.faces[np.bitwise_and.reduce(outside[mesh.faces], axis=1) == 0]


def simplified(mesh: Mesh, box: np.ndarray, limit: int) -> Mesh:
    """The faces that reach into `box` (2, 3), with vertices merged on ever coarser grids until `limit` remain."""
    faces = _faces_in(mesh, box)
    used = np.bincount(faces.ravel(), minlength=len(mesh.vertices)) > 0
    vertices, faces, cell = mesh.vertices[used].astype(np.float64), (used.cumsum() - 1)[faces], 0.04
    while len(faces) > limit:
        cells = np.clip((vertices - box[0]) // cell + 2**10, 0, 2**20 - 1).astype(np.int64)
        _, merged, counts = np.unique(cells @ [2**40, 2**20, 1], return_inverse=True, return_counts=True)
        vertices = np.column_stack([np.bincount(merged, axis) / counts for axis in vertices.T])
        faces = merged[faces]
        faces = faces[(faces != np.roll(faces, 1, axis=1)).all(1)]
        faces = faces[trimesh.grouping.unique_rows(np.sort(faces, axis=1))[0]] if len(faces) else faces
        cell *= 1.3
    return Mesh(vertices, faces)


def cutaway(mesh: Mesh, origin: np.ndarray) -> Mesh | None:
    """The `SURROUNDINGS` of `origin` (3,), measured from there. None if they are empty."""
    near = simplified(mesh, origin + SURROUNDINGS, SHOWN_FACES)
    vertices, faces = near.vertices - origin, near.faces
    for normal, corner in zip(np.r_[np.eye(3), -np.eye(3)], SURROUNDINGS.repeat(3, axis=0), strict=True):
        if len(faces):
            vertices, faces, _ = trimesh.intersections.slice_faces_plane(vertices, faces, normal, corner)
    return Mesh(vertices, faces) if len(faces) else None


def floor_plan(mesh: Mesh, index: MeshIndex, origin: np.ndarray) -> FloorPlan | None:
    """The `STOREY` of `origin` (3,), measured from there. None if it is empty."""
    storey = origin + STOREY
    if not len(faces := _faces_in(mesh, storey)):
        return None
    corners = mesh.vertices[np.bincount(faces.ravel(), minlength=len(mesh.vertices)) > 0, :2] - origin[:2]
    low, high = np.clip([corners.min(axis=0) - 0.1, corners.max(axis=0) + 0.1], *STOREY[:, :2])
    pixel = max((high - low).max() / MAP_PIXELS, FINEST_PIXEL)
    width, height = size = np.ceil((high - low) / pixel).astype(int)
    high, focal = low + size * pixel, MAP_ALTITUDE * int(size.max())
    camera, altitude = Pinhole(int(width), int(height), focal, focal, (width - 1) / 2, (height - 1) / 2), focal * pixel
    above = look([origin + np.append((low + high) / 2, altitude)], np.pi / 2, -np.pi / 2)
    depth = index.render(above, camera, near=altitude - STOREY[1, 2], far=altitude - STOREY[0, 2])[0][0, ::-1]

    cut = simplified(mesh, np.array([[*storey[0, :2], storey[1, 2]], storey[1]]), SHOWN_FACES)
    cut_mesh = trimesh.Trimesh(cut.vertices - origin, cut.faces, process=False)
    walls = trimesh.intersections.mesh_plane(cut_mesh, [0, 0, 1], STOREY[1]) if len(cut.faces) else np.empty((0, 2, 3))
    heights = np.where(depth > 0, altitude - depth, np.nan)
    return FloorPlan(walls[..., :2].clip(low, high), heights, np.stack([low, high]))


def stands(points: np.ndarray, eye_height: float) -> np.ndarray:
    """(P,): which points are of neither the floor nor the ceiling. On a plan, those show the walls and furniture."""
    low, high = np.quantile(points[:, 2], [0.02, 0.98])
    return (points[:, 2] > low + 0.25) & (points[:, 2] < max(high - 0.25, eye_height))


def point_depths(points: np.ndarray, world_from_camera: np.ndarray, camera: Camera) -> np.ndarray:
    """(N, H, W): the depth of the nearest point in each pixel, 0 where none falls."""
    depths = np.full((len(world_from_camera), camera.height, camera.width), np.inf, np.float32)
    for depth, pose in zip(depths, world_from_camera, strict=True):
        local = transform(invert(pose), points)
        pixels, seen = camera.project(local)
        u, v = pixels[seen].round().astype(np.intp).T
        np.minimum.at(depth, (v, u), local[seen, 2])
    return np.nan_to_num(depths, posinf=0)


def frusta(world_from_camera: np.ndarray, camera: Camera, size: float) -> np.ndarray:
    """(N, 5, 3): each camera's centre, then its image's corners clockwise from the top left, `size` metres away."""
    rays = camera.pinhole().rays()[[0, 0, -1, -1], [0, -1, -1, 0]]
    return transform(world_from_camera, np.r_[[[0, 0, 0]], size * rays / np.linalg.norm(rays, axis=1, keepdims=True)])
