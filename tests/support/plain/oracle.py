"""The oracle by brute force in float64: the plain twin of every kernel. Also small scenes to try them on."""

import numpy as np

from pipeline.models.geometry.cameras import Pinhole
from pipeline.models.geometry.poses import look, rigid, transform
from pipeline.models.mesh.tiles import FAR, NEAR

CAMERA = Pinhole(width=13, height=10, fx=7.0, fy=8.0, cx=5.7, cy=4.9)


def dot(a, b):
    return (a * b).sum(axis=-1)


def distances2(triangles, points):
    """(F, P) squared distances: to the plane where the foot is inside, else to the nearest edge."""
    points, corners = points[None], [triangles[:, None, k] for k in range(3)]
    normal = np.cross(corners[1] - corners[0], corners[2] - corners[0])
    nearest, inside = np.inf, dot(normal, normal) > 1e-20
    for a, b in zip(corners, corners[1:] + corners[:1], strict=True):
        along = np.clip(dot(points - a, b - a) / np.maximum(dot(b - a, b - a), 1e-300), 0, 1)
        off = points - a - along[..., None] * (b - a)
        nearest, inside = np.minimum(nearest, dot(off, off)), inside & (dot(np.cross(b - a, points - a), normal) >= 0)
    return np.where(inside, dot(points - corners[0], normal) ** 2 / np.maximum(dot(normal, normal), 1e-300), nearest)


def cast(triangles, origin, directions, near=0.0):
    """Each ray's first hit (infinity for none) and its face, by Cramer's rule."""
    first, second = triangles[:, None, 1] - triangles[:, None, 0], triangles[:, None, 2] - triangles[:, None, 0]
    start, normal = origin - triangles[:, None, 0], np.cross(first, second)
    with np.errstate(all="ignore"):
        scale = -1 / dot(normal, directions)
        across = np.cross(start, directions)
        u, v, length = dot(second, across) * scale, -dot(first, across) * scale, dot(start, normal) * scale
        hit = (u >= 0) & (v >= 0) & (u + v <= 1) & (length > near) & (dot(normal, normal) > 1e-20)
    lengths = np.where(hit, length, np.inf)
    return lengths.min(axis=0), np.where(hit.any(axis=0), lengths.argmin(axis=0), -1)


def render(triangles, pose, camera):
    """The depth map, the faces, and the points seen."""
    rays = camera.rays().reshape(-1, 3) @ pose[:3, :3].T
    depth, face = cast(triangles, pose[:3, 3], rays, NEAR)
    seen, shape = depth < FAR, (camera.height, camera.width)
    points = pose[:3, 3] + rays[seen] * depth[seen, None]
    return np.where(seen, depth, 0).reshape(shape), np.where(seen, face, -1).reshape(shape), points


def error(triangles, points, samples=None, counted=slice(None)):
    """Accuracy plus completeness: over the `counted` faces, or over (centres, weights)."""
    all_pairs = distances2(triangles, points)
    if samples is None:
        return all_pairs.min(axis=0).mean() + all_pairs[counted].min(axis=1).mean()
    from scipy.spatial import KDTree

    return all_pairs.min(axis=0).mean() + np.average(KDTree(points).query(samples[0])[0] ** 2, weights=samples[1])


def rri(vertices, faces, points, poses, camera=CAMERA, **over):
    triangles = np.asarray(vertices, np.float64)[faces]
    clouds = [np.concatenate([points, render(triangles, pose, camera)[2]]) for pose in poses]
    return 1 - np.array([error(triangles, cloud, **over) for cloud in clouds]) / error(triangles, points, **over)


def by_area(triangles, count, seed=0):
    """Random points (count, 3) on the surface, with equal weights."""
    rng = np.random.default_rng(seed)
    areas = np.linalg.norm(np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0]), axis=1)
    chosen = triangles[rng.choice(len(areas), count, p=areas / areas.sum())]
    return (chosen * rng.dirichlet([1, 1, 1], count)[..., None]).sum(axis=1), np.ones(count)


def clutter(seed, faces=400, points=120, views=4):
    """An open soup of tiny, large and sliver faces over a floor of two; noisy points on part of it; views amid it."""
    rng = np.random.default_rng(seed)
    sizes = np.exp(rng.uniform(np.log(0.01), np.log(1.0), (faces, 1, 1)))
    triangles = rng.uniform([-4, -3, 0], [4, 3, 2.5], (faces, 1, 3)) + sizes * rng.normal(size=(faces, 3, 3))
    triangles[::9, 2] = triangles[::9, :2].mean(axis=1) + 1e-3 * rng.normal(size=triangles[::9, 2].shape)
    triangles[:2] = np.array([[-4, -3, 0], [4, -3, 0], [4, 3, 0], [-4, 3, 0]])[[[0, 1, 2], [0, 3, 2]]]
    cloud = by_area(triangles, 4 * points, seed)[0]
    cloud = cloud[np.argsort(cloud[:, 0])[:points]] + rng.normal(0, 0.01, (points, 3))
    poses = look(
        rng.uniform([-2, -2, 1], [2, 2, 2], (views, 3)), *rng.uniform([0, -0.6, -1], [6.3, 0.3, 1], (views, 3)).T
    )
    return triangles.reshape(-1, 3), np.arange(3 * faces).reshape(-1, 3), cloud, poses


def moved(case, rotation, shift):
    vertices, faces, points, poses = case
    motion = rigid(rotation, shift)
    return transform(motion, vertices), faces, transform(motion, points), motion @ poses


def subdivided(vertices, faces):
    a, b, c = vertices[faces.T]
    ab, bc, ca = (a + b) / 2, (b + c) / 2, (c + a) / 2
    corners = np.stack([a, ab, ca, ab, b, bc, ca, bc, c, ab, bc, ca], axis=1).reshape(-1, 3)
    return corners, np.arange(len(corners)).reshape(-1, 3)
