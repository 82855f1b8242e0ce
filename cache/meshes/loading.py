"""Meshes and point clouds as users have them, to metres with z up."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from pipeline.cache import files
from pipeline.cache.errors import DataError
from pipeline.cache.meshes.npy import parse_npy
from pipeline.cache.meshes.obj import parse_obj
from pipeline.cache.meshes.off import parse_off
from pipeline.cache.meshes.parsers import Polygons, check_counts
from pipeline.cache.meshes.pcd import parse_pcd
from pipeline.cache.meshes.ply import parse_ply
from pipeline.cache.meshes.polygons import triangulate
from pipeline.cache.meshes.semidense import parse_semidense
from pipeline.cache.meshes.stl import parse_stl
from pipeline.cache.meshes.xyz import parse_xyz
from pipeline.cache.records import Mesh

MAX_COORDINATE = 1e8

Z_UP_FROM = {"z": np.eye(3), "y": np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])}
"""By a file's up axis, the rotation into our world."""


def _parse_gltf(url: str) -> Polygons:
    from pipeline.cache.meshes.gltf.scene import parse_gltf  # Other formats need not wait for pydantic and SciPy.

    return parse_gltf(url)


def _parse_csv(url: str) -> Polygons:
    return parse_semidense(url) if b"px_world" in files.read_bytes(url, 0, 1000) else parse_xyz(url)


_Parsers = dict[str, Callable[[str], Polygons]]
MESH_PARSERS: _Parsers = {
    ".ply": parse_ply,
    ".obj": parse_obj,
    ".stl": parse_stl,
    ".glb": _parse_gltf,
    ".gltf": _parse_gltf,
    ".off": parse_off,
}
POINT_PARSERS: _Parsers = {
    ".ply": parse_ply,
    ".obj": parse_obj,
    ".off": parse_off,
    ".npy": parse_npy,
    ".pcd": parse_pcd,
    ".xyz": parse_xyz,
    ".pts": parse_xyz,
    ".csv": _parse_csv,
    ".csv.gz": parse_semidense,
}
_ADVICE_BY_SUFFIXES = {
    ".dae .zae .fbx .usd .usda .usdc .usdz .3ds .blend .x3d .wrl": "export it as GLB or PLY, as Blender can",
    ".3mf .amf .step .stp .iges .igs .ifc .dxf .dwg .skp .3dxml": "export it as STL or OBJ from its CAD program",
    ".las .laz .e57 .ptx": "export it as PLY, as CloudCompare can",
    ".splat .ksplat .spz .sog .drc": "export it as plain PLY",
    ".zip .gz .tgz .bz2 .xz .7z .tar": "unpack it",
}


def load_mesh(url: files.Location, *, up: str = "z", scale: float = 1.0) -> Mesh:
    """A mesh file's triangles. `up` is its up axis and `scale` its metres per unit. Vertices keep their precision."""
    with _naming(url) as path:
        vertices, corners, counts = _parse(path, MESH_PARSERS, "a mesh")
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


def load_points(url: files.Location, *, up: str = "z", scale: float = 1.0) -> np.ndarray:
    """A point file's (P, 3), without the rows that are not finite. `up` and `scale` are as for `load_mesh`."""
    with _naming(url) as path:
        points = _parse(path, POINT_PARSERS, "points").vertices
        points = _to_world(points[np.isfinite(points).all(axis=1)], up, scale)
        if not len(points):
            raise ValueError("it has no points")
        return points


def files_of(url: files.Location) -> list[str]:
    """The files that shape a mesh: the one named, then a glTF's buffers. No geometry is read."""
    with _naming(url) as path:
        if not _suffix(path, (".glb", ".gltf")):
            return [path]
        from pipeline.cache.meshes.gltf.container import buffer_files

        return [path, *buffer_files(path)]


@contextmanager
def _naming(url: files.Location) -> Iterator[str]:
    """The file's full name. Whatever the block finds wrong with the file becomes a DataError that names it."""
    try:
        with np.errstate(all="ignore"):
            yield files.absolute(url)
    except (ValueError, OverflowError, EOFError) as error:
        raise DataError(f"{url}: {error}") from None
    except MemoryError:
        raise DataError(f"{url}: it describes more than fits into memory") from None


def _parse(url: str, parsers: _Parsers, wanted: str) -> Polygons:
    if suffix := _suffix(url, parsers):
        parsed = parsers[suffix](url)
        check_counts(len(parsed.vertices))
        return parsed
    advice = (advice for suffixes, advice in _ADVICE_BY_SUFFIXES.items() if _suffix(url, suffixes.split()))
    raise ValueError(
        f"for {wanted}, the name must end in one of {', '.join(parsers)}; {next(advice, 'export it as PLY')}"
    )


def _suffix(url: str, known: Iterable[str]) -> str:
    """The longest that fits, so a suffix may be double; empty if none does."""
    return max(filter(url.lower().endswith, known), key=len, default="")


def _to_world(points: np.ndarray, up: str, scale: float) -> np.ndarray:
    if up not in Z_UP_FROM or not 0 < scale < np.inf:
        raise ValueError(f"the up axis must be y or z and the scale positive, not {up!r} and {scale}")
    single = points.dtype.kind == "f" and points.dtype.itemsize <= 4 and scale == 1
    points = points.astype(np.float32 if single else np.float64, copy=False)
    return points if up == "z" and scale == 1 else points @ (scale * Z_UP_FROM[up].T).astype(points.dtype)
