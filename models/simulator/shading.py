"""Colour images from rendered depths and faces."""

import numpy as np

from pipeline.models.compute.jit import compiled
from pipeline.models.geometry.cameras import Fisheye624, kept_rays
from pipeline.models.geometry.poses import rigid
from pipeline.models.mesh.faces import Faces
from pipeline.models.simulator.scenes import Scene

SKY = 235
_LIGHT = np.array([0.25, 0.58, 0.775])
_PANELS_A_METRE = 0.9
"""A material's patches lie one to a square panel."""


class Shader:
    """Lights each face by its orientation alone, so that a surface looks the same from everywhere."""

    def __init__(self, scene: Scene) -> None:
        cos, sin = np.cos(scene.bearing), np.sin(scene.bearing)
        self.pattern_from_world = rigid([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]], np.zeros(3))
        normals = np.abs(Faces(scene.vertices, scene.faces).normals.T @ self.pattern_from_world[:3, :3].T)
        self.light = (255 * np.minimum(0.5 + 0.6 * normals @ _LIGHT, 1)).astype(np.float32)
        self.axis = normals.argmax(axis=1).astype(np.uint8)
        self.material = scene.face_material.astype(np.uint32)
        self.palette = np.array([[*m.colour, *m.other, *np.reciprocal(m.cell), m.patches] for m in scene.materials])

    def shade(self, world_from_camera: np.ndarray, lens: Fisheye624, depth: np.ndarray, face: np.ndarray) -> np.ndarray:
        """(H, W, 3) uint8 for one view; black outside the lens's circle."""
        image = np.zeros((*depth.shape, 3), np.uint8)
        pose = self.pattern_from_world @ world_from_camera
        _shade(
            pose,
            kept_rays(lens),
            lens.params[0],
            depth,
            face,
            self.light,
            self.axis,
            self.material,
            self.palette,
            image,
        )
        return image


@compiled
def cell_tone(column: int, row: int) -> float:
    """A repeatable random number in [0, 1) for a cell of a mosaic."""
    mixed = ((column & 0xFFFF) * 374761393 + (row & 0xFFFF) * 668265263) & 0x7FFFFFFF
    mixed = ((mixed ^ (mixed >> 13)) * 1274126177) & 0x7FFFFFFF
    return ((mixed ^ (mixed >> 16)) & 1023) / 1024


@compiled
def in_patch(u: float, v: float, share: float) -> bool:
    """Whether a place on a surface, in metres, lies in one of the rectangles that `share` of the panels hold."""
    across = u * _PANELS_A_METRE
    column = int(np.floor(across))
    up = v * _PANELS_A_METRE + cell_tone(column, -1)  # Columns are staggered, or all pictures would hang in rows.
    row = int(np.floor(up))
    if cell_tone(column, row + 1000) >= share:
        return False
    half_width, half_height = 0.1 + 0.35 * cell_tone(column, row + 2000), 0.1 + 0.35 * cell_tone(column, row + 3000)
    return abs(across - column - 0.5) < half_width and abs(up - row - 0.5) < half_height


@compiled
def _shade(
    pose: np.ndarray,
    rays: np.ndarray,
    focal: float,
    depth: np.ndarray,
    face: np.ndarray,
    light: np.ndarray,
    axis: np.ndarray,
    material: np.ndarray,
    palette: np.ndarray,
    image: np.ndarray,
) -> None:
    for i in range(depth.shape[0]):
        for j in range(depth.shape[1]):
            x, y = rays[i, j, 0], rays[i, j, 1]
            if face[i, j] < 0:
                if not np.isnan(x):
                    image[i, j, 0] = image[i, j, 1] = image[i, j, 2] = SKY
                continue
            hit = np.uint32(face[i, j])  # Unsigned indices spare Numba the test for counting from the end.
            m, z, tone = material[hit], depth[i, j], 0.0
            if palette[m, 0] != palette[m, 3]:
                # The mosaic lies in the two axes that the face is most nearly parallel to.
                a, b = np.uint32(axis[hit] == 0), np.uint32(1 if axis[hit] == 2 else 2)
                u = pose[a, 3] + z * (pose[a, 0] * x + pose[a, 1] * y + pose[a, 2])
                v = pose[b, 3] + z * (pose[b, 0] * x + pose[b, 1] * y + pose[b, 2])
                if palette[m, 8] == 1 or in_patch(u, v, palette[m, 8]):
                    row = int(np.floor(v * palette[m, 7]))
                    column = int(np.floor(u * palette[m, 6] + 0.5 * (row & 1)))
                    # Cells smaller than a pixel or two blur to their mean, as they would through a lens.
                    sharpness = min(focal / (2 * z * max(palette[m, 6], palette[m, 7])), 1.0) ** 2
                    tone = 0.5 + sharpness * (cell_tone(column, row) - 0.5)
            lit = light[hit]
            for c in range(3):
                image[i, j, c] = int(lit * (palette[m, c] + tone * (palette[m, 3 + c] - palette[m, c])))
