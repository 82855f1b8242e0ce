"""Polygons to triangles that cover the same surface."""

import numpy as np

MAX_CONCAVE_CORNERS = 5000


def triangulate(vertices: np.ndarray, corners: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """(F, 3) from polygons given as all their `corners` in a row and the count of each. Lines and points vanish."""
    if (counts == 3).all():
        return corners.reshape(-1, 3)
    starts = np.cumsum(counts) - counts
    parts = [np.empty((0, 3), corners.dtype)]
    for count in np.unique(counts[counts >= 3]):
        polygons = corners[starts[counts == count, None] + np.arange(count)]
        triangles = polygons[:, fan_triangles(count)]
        if count > 3:
            for index in np.flatnonzero(_folded(vertices, triangles)):
                triangles[index] = polygons[index][_clip_ears(vertices[polygons[index]].astype(np.float64))]
        parts.append(triangles.reshape(-1, 3))
    return np.concatenate(parts)


def fan_triangles(count: int) -> np.ndarray:
    """(count - 2, 3) places among a fan's corners."""
    return np.stack([np.zeros(count - 2, int), np.arange(1, count - 1), np.arange(2, count)], axis=1)


def strip_triangles(strip: np.ndarray) -> np.ndarray:
    """(F, 3) from a triangle strip, which -1 starts anew. The empty triangles that stitch strips together vanish."""
    places = np.arange(len(strip))
    strip_start = np.maximum.accumulate(np.where(strip == -1, places + 1, 0))
    is_odd = ((places - strip_start) % 2 == 1)[:-2]
    a, b, c = strip[:-2], strip[1:-1], strip[2:]
    triangles = np.stack([a, np.where(is_odd, c, b), np.where(is_odd, b, c)], axis=1)
    return triangles[(triangles != -1).all(axis=1) & (a != b) & (b != c) & (c != a)]


def _folded(vertices: np.ndarray, fans: np.ndarray) -> np.ndarray:
    """Whether a triangle of each fan (N, K, 3) faces backwards, and so lies outside its polygon."""
    origin = vertices[fans[:, :1, 0]]
    normals = np.cross(vertices[fans[..., 1]] - origin, vertices[fans[..., 2]] - origin)
    total = normals.sum(axis=1, keepdims=True)
    return ((normals * total).sum(axis=2) < -1e-6 * (total * total).sum(axis=2)).any(axis=1)


def _clip_ears(outline: np.ndarray) -> np.ndarray:
    """(K - 2, 3) indices into a concave outline (K, 3)."""
    if len(outline) > MAX_CONCAVE_CORNERS:
        raise ValueError(f"a concave face has {len(outline):,} corners; the limit is {MAX_CONCAVE_CORNERS:,}")
    outline = outline - outline[0]
    normal = np.cross(outline, np.roll(outline, -1, axis=0)).sum(axis=0)
    axis = np.abs(normal).argmax()
    flat = outline[:, (axis + 1) % 3] + 1j * np.sign(normal[axis]) * outline[:, (axis + 2) % 3]
    left, triangles, misses = list(range(len(outline))), [], 0
    while len(left) > 2:
        a, b, c = flat[left[:3]]
        others = flat[left[3:]]
        inside = (others != a) & (others != b) & (others != c)
        for start, end in ((a, b), (b, c), (c, a)):
            inside &= ((end - start).conjugate() * (others - start)).imag >= 0
        is_ear = ((b - a).conjugate() * (c - b)).imag > 0 and not inside.any()
        if is_ear or misses > len(left):  # An outline that crosses itself may have no ear.
            triangles.append(left[:3])
            del left[1]
            if is_ear:
                misses = 0
        else:
            left.append(left.pop(0))
            misses += 1
    return np.array(triangles)
