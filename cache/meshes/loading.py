"""Meshes and point clouds as users have them, to metres with z up."""

import io
import json
import posixpath
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from pipeline.cache import files
from pipeline.cache.errors import DataError
from pipeline.cache.meshes.parsers import Polygons, check_counts, parse_obj, parse_scene
from pipeline.cache.meshes.ply import parse_ply
from pipeline.cache.meshes.polygons import triangulate
from pipeline.cache.records import Mesh

MAX_FILE_BYTES = 2**33
MAX_COORDINATE = 1e8

Z_UP_FROM = {"z": np.eye(3), "y": np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])}
"""By a file's up axis, the rotation into our world."""

_Parsers = dict[str, Callable[[bytes], Polygons]]
MESH_PARSERS: _Parsers = {
    ".ply": parse_ply,
    ".obj": parse_obj,
    ".stl": partial(parse_scene, file_type="stl"),
    ".glb": partial(parse_scene, file_type="glb"),
}
_POINT_PARSERS: _Parsers = {
    ".ply": parse_ply,
    ".obj": parse_obj,
    ".npy": lambda content: Polygons(np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)),
    ".xyz": lambda content: Polygons(
        np.loadtxt(content.decode(json.detect_encoding(content)).splitlines(), usecols=(0, 1, 2), ndmin=2)
    ),
}


def load_mesh(url: str, *, up: str = "z", scale: float = 1.0) -> Mesh:
    """`scale` is metres per unit of the file. Vertices keep the file's precision."""
    with _parsed(str(url), MESH_PARSERS) as (vertices, corners, counts):
        if len(corners) and not 0 <= corners.min() <= corners.max() < len(vertices):
            raise ValueError(f"a face names a vertex that is not among its {len(vertices):,}")
        if corners.dtype.kind == "f" and (corners != np.floor(corners)).any():
            raise ValueError("a face's vertex number is not a whole number")
        vertices, corners = _to_world(vertices, up, scale), corners.astype(np.int32, copy=False)
        if not np.abs(vertices).max(initial=0) <= MAX_COORDINATE:  # Harmless if no face uses them.
            used, corners = np.unique(corners, return_inverse=True)
            vertices = vertices[used]
            if not np.abs(vertices).max(initial=0) <= MAX_COORDINATE:
                raise ValueError(f"a face has a vertex that is not finite, or beyond {MAX_COORDINATE:.0e} m")
        faces = triangulate(vertices, corners, counts)
        if not len(faces):
            raise ValueError("it has no faces, and a mesh is needed")
        check_counts(faces=len(faces))
        return Mesh(vertices, np.require(faces, np.int32, ["C", "W", "A"]))


def load_points(url: str, *, up: str = "z", scale: float = 1.0) -> np.ndarray:
    """(P, 3), without the rows that are not finite."""
    with _parsed(str(url), _POINT_PARSERS) as (points, _, _):
        if points.ndim != 2 or points.shape[1] != 3 or points.dtype.kind not in "fiu":
            raise ValueError(f"it holds {points.dtype} of shape {points.shape}, not numbers of shape (N, 3)")
        points = _to_world(points[np.isfinite(points).all(axis=1)], up, scale)
        if not len(points):
            raise ValueError("it has no points")
        return points


@contextmanager
def _parsed(url: str, parsers: _Parsers) -> Iterator[Polygons]:
    """Whatever is wrong with the file, here or in the caller's block, becomes a DataError that names it."""
    suffix = posixpath.splitext(url)[1].lower()
    if suffix not in parsers:
        raise DataError(f"{url}: its name must end in one of {', '.join(parsers)}")
    try:
        if (size := files.stat(url)[0]) > MAX_FILE_BYTES:
            raise ValueError(f"it has {size:,} bytes; the limit is {MAX_FILE_BYTES:,}")
        with np.errstate(all="ignore"):
            yield parsers[suffix](files.read_bytes(url))
    except (ValueError, OverflowError, EOFError) as error:
        raise DataError(f"{url}: {error}") from None


def _to_world(points: np.ndarray, up: str, scale: float) -> np.ndarray:
    if up not in Z_UP_FROM or not 0 < scale < np.inf:
        raise ValueError(f"the up axis must be y or z and the scale positive, not {up!r} and {scale}")
    single = points.dtype.kind == "f" and points.dtype.itemsize <= 4 and scale == 1
    points = points.astype(np.float32 if single else np.float64, copy=False)
    return points if up == "z" and scale == 1 else points @ (scale * Z_UP_FROM[up].T).astype(points.dtype)
