"""What sets a real building, and a scan of one, apart from a drawing: odd angles, missing surface, and noise."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator
from scipy.spatial import KDTree

from pipeline.models.geometry.checks import without_unused
from pipeline.models.geometry.poses import transform
from pipeline.models.simulator.interiors.furniture import placement
from pipeline.models.simulator.scenes import Scene, SceneObject

_HEADROOM = 2.0
"""Metres above the top floor from which a roof may slope."""


def bend(rng: Generator, scene: Scene, top_floor: float) -> Scene:
    """Skew and curve the plan, lean the walls and slope the roof, each by chance; then turn it any way.

    Floors stay level, and at their heights.
    """
    points = scene.vertices.astype(np.float64)
    plan, heights = points[:, :2], points[:, 2]
    plan -= (plan.min(axis=0) + plan.max(axis=0)) / 2
    extent = np.abs(plan).max(axis=0)
    if rng.random() < 0.3:
        ridge = np.abs(plan / extent - rng.uniform(-1, 1, 2))[:, rng.integers(2)] / 2
        above = np.maximum(heights - top_floor - _HEADROOM, 0)
        heights += above * ((1 - ridge) ** 2 * rng.uniform(1.2, 3) - 0.85) * min(1, extent.min() / 4 / above.max())
    if rng.random() < 0.2:
        plan += (heights / heights.max())[:, None] * plan / extent * rng.uniform(-0.7, 0.3, 2)
    if rng.random() < 0.45:
        x, y = (plan / extent).T
        skew, taper, curve = rng.normal(0, [[0.2], [0.12], [0.15]], (3, 2)).clip(-0.3, 0.3) * (rng.random((3, 2)) < 0.5)
        plan += extent.min() * (
            np.outer(x * y, taper) + np.column_stack([y, x]) * (skew + np.column_stack([y, x]) * curve)
        )
    plan *= rng.uniform(0.9, 1.25)
    yaw, (x, y) = rng.uniform(-np.pi, np.pi), rng.uniform(-10, 10, 2)
    vertices = transform(placement(x, y, 0, yaw), points).astype(np.float32)
    return replace(scene, vertices=vertices, bearing=yaw)


def open_up(rng: Generator, scene: Scene, top_floor: float) -> Scene:
    """By chance, take away the roof, and all beyond one or two upright planes near the outside."""
    centres = scene.vertices[scene.faces].mean(axis=1)
    kept = np.ones(len(centres), bool)
    if rng.random() < 0.1:
        kept &= centres[:, 2] < top_floor + rng.uniform(2.1, 2.5)
    for _ in range(rng.choice(3, p=[0.68, 0.24, 0.08])):
        angle = scene.bearing + rng.integers(4) * np.pi / 2 + rng.normal(0, 0.3) * (rng.random() < 0.4)
        along = centres[:, :2] @ [np.cos(angle), np.sin(angle)]
        kept &= along < along.max() - rng.uniform(0.15, 0.2 + 0.12 * np.ptp(along))
    return _with_faces(scene, kept)


def leave_unfinished(rng: Generator, scene: Scene) -> Scene:
    """Keep only what lay within a scanner's range from a few places. It was seldom pointed at the ceiling."""
    centres = scene.vertices[scene.faces].mean(axis=1)
    on_the_floor = centres[centres[:, 2] < 0.1]
    count = 2 + rng.poisson(rng.uniform(0.02, 0.08) * np.ptp(centres[:, :2], axis=0).prod())
    places, reach = rng.choice(on_the_floor, count) + np.array([0, 0, 1]), rng.uniform(2.5, 4.5)
    stretched = centres + np.outer(np.maximum(centres[:, 2] - 1.8, 0), [0, 0, rng.uniform(0, 2)])
    ragged = np.sin(centres @ rng.normal(0, 1.5, (3, 4)) + rng.uniform(0, 2 * np.pi, 4)).sum(axis=1)
    return _with_faces(scene, KDTree(places).query(stretched)[0] < reach + 0.3 * ragged)


def scan(rng: Generator, scene: Scene) -> Scene:
    """Cut holes, and move the surface by waves of a centimetre or two."""
    centres = scene.vertices[scene.faces].mean(axis=1)
    count = rng.poisson(rng.uniform(0, 0.25) * np.ptp(centres[:, :2], axis=0).prod()) + 1
    holes = rng.choice(centres, count)
    radii = np.minimum(rng.lognormal(np.log(0.3), 0.6, count), np.where(holes[:, 2] < 0.3, 0.45, 1.5))
    distances, nearest = KDTree(holes).query(centres)
    vertices, amplitude = scene.vertices.copy(), rng.uniform(0.002, 0.008)
    for _ in range(6):
        phase = scene.vertices @ rng.normal(0, rng.uniform(2, 9), 3).astype(np.float32) + rng.uniform(0, 2 * np.pi)
        vertices += np.outer(np.sin(phase), rng.normal(0, amplitude, 3))
    return _with_faces(replace(scene, vertices=vertices), distances > radii[nearest])


def with_fitted_boxes(scene: Scene) -> Scene:
    """Each object's box is drawn anew round what is left of it. Its axes have turned by the scene's bearing."""
    order = np.argsort(scene.face_object, kind="stable")
    owners, starts = np.unique(scene.face_object[order], return_index=True)
    objects, numbers = list[SceneObject](), np.full(len(scene.objects) + 1, -1)
    for owner, own in zip(owners, np.split(order, starts[1:]), strict=True):
        if owner >= 0:
            turn = placement(yaw=scene.bearing) @ scene.objects[owner].world_from_object
            turn[:3, 3] = 0
            corners = scene.vertices[scene.faces[own].ravel()] @ turn[:3, :3]
            low, high = corners.min(axis=0), corners.max(axis=0)
            numbers[owner] = len(objects)
            objects.append(SceneObject(scene.objects[owner].category, turn @ placement(*(low + high) / 2), high - low))
    return replace(scene, objects=objects, face_object=numbers[scene.face_object])


def _with_faces(scene: Scene, kept: np.ndarray) -> Scene:
    vertices, faces = without_unused(scene.vertices, scene.faces[kept])
    materials, objects = scene.face_material[kept], scene.face_object[kept]
    return replace(scene, vertices=vertices, faces=faces, face_material=materials, face_object=objects)
