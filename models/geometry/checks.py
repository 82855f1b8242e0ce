"""Users' arrays, checked and brought to the types that the kernels take."""

import numpy as np
from numpy.typing import ArrayLike

from pipeline.models.errors import InputError

MAX_FACES = 100_000_000
MAX_COORDINATE = 1e9
MAX_STRETCH = 0.02


def _numbers(name: str, values: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind not in "fiu" or array.shape[1:] != shape:
        wanted = ", ".join(["N", *map(str, shape)])
        raise InputError(f"{name} must be numbers of shape ({wanted}), not {array.dtype} of shape {array.shape}")
    return array


def coordinates(name: str, values: ArrayLike) -> np.ndarray:
    """(N, 3) float64."""
    array = np.ascontiguousarray(_numbers(name, values, (3,)), np.float64)
    if array.size and not -MAX_COORDINATE <= array.min() <= array.max() <= MAX_COORDINATE:
        row = int(np.argmin((np.abs(array) <= MAX_COORDINATE).all(axis=1)))
        raise InputError(f"{name} must be finite and within {MAX_COORDINATE:g} m, but row {row} is {array[row]}")
    return array


def cloud(points: ArrayLike) -> np.ndarray:
    """`coordinates` of points, of which there may be none, in any shape."""
    return coordinates("points", points) if np.size(points) else np.empty((0, 3))


def one_view(world_from_camera: ArrayLike) -> np.ndarray:
    """`poses` for a single one (4, 4)."""
    if np.shape(world_from_camera) != (4, 4):
        raise InputError(f"a view is one pose of shape (4, 4), not {np.shape(world_from_camera)}")
    return poses("world_from_camera", np.asarray(world_from_camera)[None])[0]


def mesh(vertices: ArrayLike, faces: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """(V, 3) float64 and (F, 3) int32. Vertices that no face uses are dropped, whatever they hold."""
    if not np.size(faces) or not np.size(vertices):
        raise InputError("the mesh is empty: it has no faces")
    vertices, faces = _numbers("vertices", vertices, (3,)), _numbers("faces", faces, (3,))
    if len(faces) > MAX_FACES:
        raise InputError(f"the mesh has {len(faces):,} faces, and the limit is {MAX_FACES:,}")
    if not 0 <= faces.min() <= faces.max() < len(vertices) or (faces.dtype.kind == "f" and (faces % 1).any()):
        raise InputError(f"faces must be whole numbers from 0 to {len(vertices) - 1}, the last vertex")
    vertices, faces = without_unused(vertices, np.require(faces, np.int32, ["C", "W"]))
    return coordinates("vertices", vertices), faces


def without_unused(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The vertices that some face has, in their order and precision, and the int32 faces numbered for them."""
    used = np.zeros(len(vertices), bool)
    used[faces] = True
    if not used.all():
        vertices, faces = vertices[used], (np.cumsum(used, dtype=np.int32) - 1)[faces]
    return vertices, faces


def poses(name: str, values: ArrayLike, numbers: np.ndarray | None = None) -> np.ndarray:
    """(N, 4, 4) float64 rigid transforms. A rotation that was written with few digits becomes the nearest exact one.

    An error calls a pose by its place, or by its entry in `numbers`.
    """
    array = _numbers(name, values, (4, 4)).astype(np.float64)
    rotations = array[:, :3, :3]
    with np.errstate(all="ignore"):
        stretch = np.abs(rotations @ rotations.swapaxes(1, 2) - np.eye(3)).max(axis=(1, 2)) / 2
        passes = {
            "its last row is not 0 0 0 1; is it transposed?": np.abs(array[:, 3] - [0, 0, 0, 1]).max(axis=1) < 1e-4,
            "it scales or shears": stretch <= MAX_STRETCH,
            "it mirrors, as from a left-handed world": np.linalg.det(rotations) > 0,
        }
    for cause, passed in passes.items():
        if not passed.all():
            first = np.argmin(passed)
            raise InputError(f"{name}[{first if numbers is None else numbers[first]}] is not rigid: {cause}")
    coordinates(f"the positions of {name}", array[:, :3, 3])
    if (rounded := stretch > 1e-5).any():
        left, _, right = np.linalg.svd(rotations[rounded])
        rotations[rounded] = left @ right
    return array
