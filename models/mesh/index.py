"""A mesh, indexed for depth maps, rays and distances."""

import numpy as np
from numpy.typing import ArrayLike

from pipeline.models.compute.simd import LANES
from pipeline.models.compute.threads import spans, thread_map
from pipeline.models.errors import InputError
from pipeline.models.geometry import checks
from pipeline.models.geometry.cameras import Camera
from pipeline.models.mesh import queries
from pipeline.models.mesh.rendering import SCRATCH_ROWS, render_tiles
from pipeline.models.mesh.surface import distinct_faces
from pipeline.models.mesh.tiles import FAR, NEAR, Tiles, tiles_of
from pipeline.models.mesh.tree import aligned, build_tree
from pipeline.models.mesh.triangles import lay_out

_QUERIES_A_TASK = 8192


class MeshIndex:
    """Built once for a mesh and safe to share between threads. Both sides of every face count.

    Kernels work in float32 around `origin`, a point amid the mesh, so a mesh far from the world's origin loses nothing.
    `distinct` leaves out repeated faces and those without area; face numbers then refer to `faces`, which is shorter.
    """

    def __init__(
        self, vertices: ArrayLike, faces: ArrayLike, threads: int | None = None, distinct: bool = False
    ) -> None:
        vertices, self.faces = checks.mesh(vertices, faces)
        self.threads, self.is_distinct = threads, distinct
        self.origin = np.median(vertices[:: len(vertices) // 1000 + 1], axis=0)
        self.vertices = self.local(vertices)
        self.bounds = np.array([[column.min() for column in vertices.T], [column.max() for column in vertices.T]])
        if distinct:
            self.faces = distinct_faces(self.vertices, self.faces)
            if not len(self.faces):
                raise InputError("the mesh has no surface: none of its faces has an area")
        self.tree = build_tree(self.vertices, self.faces)
        self.corners, self.frames = lay_out(self.vertices, self.faces, self.tree.members)

    def local(self, points: np.ndarray) -> np.ndarray:
        """World points (..., 3) as the kernels take them."""
        return np.ascontiguousarray(points - self.origin, np.float32)

    def local_poses(self, world_from_camera: ArrayLike) -> np.ndarray:
        """(N, 4, 4) as the kernels take them: (N, 4, 3) rows of x, y and z axes, and position."""
        rows = checks.poses("world_from_camera", world_from_camera)[:, :3].swapaxes(1, 2)
        rows[:, 3] -= self.origin
        return np.ascontiguousarray(rows, np.float32)

    def distance(self, points: ArrayLike, limit: float = np.inf) -> np.ndarray:
        """(P,) metres from each of `points` (P, 3) to the mesh, or `limit` where that is less, which is quicker."""
        local = self.local(checks.coordinates("points", points))
        parts = spans(len(local), _QUERIES_A_TASK)
        found = thread_map(lambda part: self.local_distance2(local[part], limit), parts, self.threads)
        return np.sqrt(np.concatenate([[], *found]))

    def local_distance2(self, local: np.ndarray, limit: float = np.inf) -> np.ndarray:
        distances2 = np.full(len(local), limit * limit, np.float32)
        queries.nearest_faces(self._walk(), self.frames, local, distances2)
        return distances2

    def cast(self, origin: ArrayLike, directions: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Rays from `origin`, (3,) or (R, 3), along `directions` (R, 3).

        Returns each first hit in lengths of its direction (infinity for none), and its face (-1).
        """
        along = checks.coordinates("directions", directions).astype(np.float32)
        origins = self.local(checks.coordinates("origin", np.broadcast_to(origin, along.shape)))
        lengths, faces = np.full(len(along), np.inf, np.float32), np.full(len(along), -1, np.int32)

        def cast_part(part: slice) -> None:
            out = lengths[part], faces[part]
            queries.cast_rays(self._walk(), self.corners, self.tree.members, origins[part], along[part], out)

        thread_map(cast_part, spans(len(along), _QUERIES_A_TASK), self.threads)
        return lengths, faces

    def render(
        self, world_from_camera: ArrayLike, camera: Camera, near: float = NEAR, far: float = FAR
    ) -> tuple[np.ndarray, np.ndarray]:
        """(N, H, W) depths along camera z (0 for no hit) and faces (-1), one ray through each pixel's centre."""
        poses, tiles = self.local_poses(world_from_camera), tiles_of(camera, near, far)
        shape = len(poses), camera.height, camera.width
        depths, faces = np.empty(shape, np.float32), np.empty(shape, np.int32)

        def render_view(view: int) -> None:
            hit_faces = np.full((len(tiles.rays), LANES), -1, np.int32)
            depths[view] = tiles.image(self.render_tiles(poses[view], tiles, hit_faces))
            faces[view] = tiles.image(hit_faces)

        thread_map(render_view, range(len(poses)), self.threads)
        return depths, faces

    def render_tiles(self, local_pose: np.ndarray, tiles: Tiles, faces: np.ndarray | None = None) -> np.ndarray:
        """The depths (tiles, 16) of one view. `faces` of that shape gets those that are hit."""
        depths = np.empty((len(tiles.rays), LANES), np.float32)
        mesh = self.corners, self.tree.members.view(np.float32), self.tree.sizes
        out = depths, depths[:0] if faces is None else faces.view(np.float32)
        rays, scratch = (tiles.rays, tiles.blocks, tiles.windows, tiles.near), aligned((SCRATCH_ROWS, LANES))
        render_tiles(self._walk(), mesh, local_pose, rays, scratch, out)
        return depths

    def _walk(self) -> tuple[np.ndarray, ...]:
        tree = self.tree
        return tree.boxes, tree.children, aligned((tree.depth, LANES)), np.empty(tree.depth, np.int64)
