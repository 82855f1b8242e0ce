"""From quads to a scene."""

import numpy as np

from pipeline.models.simulator.interiors.furniture import Part, Piece, placement
from pipeline.models.simulator.interiors.shapes import tessellate
from pipeline.models.simulator.scenes import Scene, SceneObject


def assemble(shell: list[Part], pieces: list[Piece], edge: float) -> Scene:
    """Each piece is an object. Triangles have sides of about `edge` metres, or less on small parts."""
    owned = [(-1, part) for part in shell]
    owned += [(number, part) for number, piece in enumerate(pieces) for part in piece.placed_parts()]
    quads = [part[0] for _, part in owned]
    vertices, faces, face_quad = tessellate(np.concatenate(quads), edge)
    face_part = np.repeat(np.arange(len(quads)), [len(some) for some in quads])[face_quad]
    objects = []
    for piece in pieces:
        low, high = piece.bounds()
        objects.append(SceneObject(piece.category, piece.pose @ placement(*(low + high) / 2), high - low))
    face_object = np.array([owner for owner, _ in owned])[face_part]
    return Scene(vertices, faces, [part[1] for _, part in owned], face_part, objects, face_object, floor=0.0)
