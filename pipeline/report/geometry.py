"""Meshes and points reduced to what a page can hold and show."""

from dataclasses import dataclass

import numpy as np
import trimesh

from pipeline.cache.records import Mesh
from pipeline.models.geometry.cameras import Camera, Pinhole
from pipeline.models.geometry.poses import invert, look, transform
from pipeline.models.mesh.index import MeshIndex

MAP_FACES, SHOWN_FACES = 200_000, 60_000
MAP_PIXELS = 500
# A camera this many map widths above the floor is as good as orthographic.
MAP_ALTITUDE = 200


@dataclass(frozen=True)
class Cutaway:
    """A storey with its ceiling taken off.

    `walls` (S, 2, 2) are the lines along the cut. `heights` (H, W) is z as seen from above, NaN where there is nothing;
    it spans `box` (2, 2), and its first row has the lowest y.
    """

    mesh: Mesh
    walls: np.ndarray
    heights: np.ndarray
    box: np.ndarray


def simplified(mesh: Mesh, box: np.ndarray, limit: int = MAP_FACES) -> Mesh:
    """The faces that reach into `box` (2, 3), with vertices merged on ever coarser grids until `limit` remain."""
    outside = np.packbits(np.hstack([mesh.vertices < box[0], mesh.vertices > box[1]]), axis=1)[:, 0]
    faces = mesh.faces[np.bitwise_and.reduce(outside[mesh.faces], axis=1) == 0]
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


def cutaway(mesh: Mesh, box: np.ndarray) -> Cutaway | None:
    """The part of a mesh inside `box` (2, 3), whose top is the cut. None if there is none."""
    whole = trimesh.Trimesh(mesh.vertices, mesh.faces, process=False)
    vertices, faces = mesh.vertices, mesh.faces
    for normal, origin in zip(np.r_[np.eye(3), -np.eye(3)], box.repeat(3, axis=0), strict=True):
        if len(faces):
            vertices, faces, _ = trimesh.intersections.slice_faces_plane(vertices, faces, normal, origin)
    if not len(faces):
        return None
    walls = trimesh.intersections.mesh_plane(whole, [0, 0, 1], box[1])[..., :2].clip(box[0, :2], box[1, :2])

    low, high = vertices[:, :2].min(0) - 0.1, vertices[:, :2].max(0) + 0.1
    pixel = (high - low).max() / MAP_PIXELS
    width, height = size = np.ceil((high - low) / pixel).astype(int)
    high, focal = low + size * pixel, MAP_ALTITUDE * MAP_PIXELS
    camera = Pinhole(int(width), int(height), focal, focal, (width - 1) / 2, (height - 1) / 2)
    above = look([[*(low + high) / 2, focal * pixel]], np.pi / 2, -np.pi / 2)
    shown = simplified(Mesh(vertices, faces), box, SHOWN_FACES)
    depth = MeshIndex(vertices, faces).render(above, camera, far=np.inf)[0][0, ::-1]
    return Cutaway(shown, walls, np.where(depth > 0, focal * pixel - depth, np.nan), np.stack([low, high]))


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
