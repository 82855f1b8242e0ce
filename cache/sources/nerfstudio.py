"""nerfstudio's transforms.json: cameras are x right, y up, z backward, and the first pixel's centre is (0.5, 0.5)."""

import json
import math
import posixpath
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from pipeline.cache import files
from pipeline.cache.errors import DataError

MAX_FILE_BYTES = 2**28

OTHER_AXES = np.diag([1.0, -1, -1, 1])
_PINHOLE_MODELS = ("OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL", "FULL_OPENCV")
_DISTORTION = ("k1", "k2", "k3", "k4", "k5", "k6", "p1", "p2")


class Views(NamedTuple):
    """`world_from_camera` (N, 4, 4), and each view's camera as in `Snippet`."""

    world_from_camera: np.ndarray
    cameras: list[np.ndarray]


def read_transforms(url: str, applied_transform: str | None = None) -> Views:
    """The views in the file's order. A frame's own intrinsics win over the shared ones. No pose is checked.

    If the file says that its poses were moved, `applied_transform` must be "keep" or "undo".
    """
    url = str(url)
    try:
        if files.stat(url)[0] > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_FILE_BYTES:,} bytes")
        document = json.loads(files.read_text(url))
    except (ValueError, RecursionError) as error:
        raise DataError(f"{url}: not readable as JSON: {error}") from None
    frames = document.get("frames") if isinstance(document, dict) else None
    if not frames or not isinstance(frames, list) or not all(isinstance(frame, dict) for frame in frames):
        raise DataError(f'{url}: it needs "frames", a list of objects that each have a "transform_matrix"')
    poses, cameras = [], []
    for number, frame in enumerate(frames):
        try:
            poses.append(_matrix(frame.get("transform_matrix"), "transform_matrix") @ OTHER_AXES)
            cameras.append(_camera(_given(document) | _given(frame), posixpath.dirname(url)))
        except ValueError as error:
            raise DataError(f"{url}: frame {number}: {error}") from None
    try:
        return Views(_chosen_world(document.get("applied_transform"), applied_transform) @ np.array(poses), cameras)
    except ValueError as error:
        raise DataError(f"{url}: {error}") from None


def _chosen_world(applied: Any, choice: str | None) -> np.ndarray:
    """The pose of the file's world in the one that the user means."""
    if applied is None or choice == "keep":
        return np.eye(4)
    written_from_original = _matrix(applied, "applied_transform")
    if choice is None and not np.allclose(written_from_original, np.eye(4)):
        raise ValueError(
            'its poses were moved by an "applied_transform", so they stand in one of two worlds. Pass '
            "--applied-transform keep if the other files are in the world of the poses as written (as nerfstudio's "
            "sparse_pc.ply is), or --applied-transform undo if they are in the original one (as COLMAP's output is)"
        )
    return np.linalg.inv(written_from_original)


def write_transforms(url: str, world_from_camera: np.ndarray, camera: np.ndarray) -> None:
    """Views (N, 4, 4) that share one camera, given as in `Views`."""
    width, height, *rest = camera.tolist()
    document: dict[str, Any] = {"camera_model": "OPENCV", "w": int(width), "h": int(height)}
    if len(rest) > 4:
        focal, cx, cy, *lens, radius = rest
        document |= {"camera_model": "FISHEYE624", "distortion_params": lens, "fisheye_crop_radius": radius}
        rest = [focal, focal, cx, cy]
    document |= {"fl_x": rest[0], "fl_y": rest[1], "cx": rest[2] + 0.5, "cy": rest[3] + 0.5}
    document["frames"] = [
        {"file_path": f"images/view_{number:03d}.png", "transform_matrix": (pose @ OTHER_AXES).tolist()}
        for number, pose in enumerate(world_from_camera)
    ]
    files.write_bytes(str(url), json.dumps(document, indent=1).encode())


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _numbers(value: Any, name: str, *shapes: tuple[int, ...]) -> np.ndarray:
    try:
        array = np.array(value, dtype=np.float64)
    except (ValueError, TypeError, OverflowError):
        array = np.array(np.nan)
    if not np.isfinite(array).all() or (shapes and array.shape not in shapes):
        wanted = " x ".join(map(str, shapes[0])) + " finite numbers" if shapes and shapes[0] else "a finite number"
        raise ValueError(f'"{name}" must be {wanted}, not {json.dumps(value)[:60]}')
    return array


def _matrix(value: Any, name: str) -> np.ndarray:
    matrix = _numbers(value, name, (4, 4), (3, 4))
    return matrix if len(matrix) == 4 else np.vstack([matrix, [0, 0, 0, 1]])


def _camera(values: Mapping[str, Any], folder: str) -> np.ndarray:
    def number(name: str, default: float | None = None) -> float:
        if name not in values and default is None:
            raise ValueError(f'"{name}" is missing')
        return float(_numbers(values.get(name, default), name, ()))

    def focal(axis: str, side: float) -> float | None:
        if f"fl_{axis}" in values or f"camera_angle_{axis}" not in values:
            return number(f"fl_{axis}") if f"fl_{axis}" in values else None
        if not 1e-6 < (angle := number(f"camera_angle_{axis}")) < math.pi:
            raise ValueError(f'"camera_angle_{axis}" is {angle}, but it is in radians, between 0 and pi')
        return side / 2 / math.tan(angle / 2)

    width, height = (number("w"), number("h")) if "w" in values or "h" in values else _image_size(values, folder)
    if min(width, height) < 1 or width % 1 or height % 1:
        raise ValueError(f'"w" and "h" must be whole numbers of pixels, not {width} and {height}')
    fx, fy = focal("x", width), focal("y", height)
    fy = fx if fy is None else fy
    if fx is None or fy is None or min(fx, fy) <= 0:
        raise ValueError('it needs a positive focal length, "fl_x", or a field of view, "camera_angle_x"')
    centre = number("cx", width / 2) - 0.5, number("cy", height / 2) - 0.5

    model = "OPENCV_FISHEYE" if values.get("is_fisheye") is True else values.get("camera_model", "OPENCV")
    if model == "FISHEYE624" and fx == fy:
        lens = _numbers(values.get("distortion_params"), "distortion_params", (12,))
        return np.array([width, height, fx, *centre, *lens, number("fisheye_crop_radius", math.hypot(width, height))])
    if model not in _PINHOLE_MODELS:
        raise ValueError(f"the camera model {model!r} is not supported; use a pinhole, or FISHEYE624 with fl_x = fl_y")
    for name in (*_DISTORTION, "distortion_params"):
        if _numbers(values.get(name, 0), name).any():
            raise ValueError(f'it has lens distortion ("{name}"), which is not rendered; set it to 0 to use a pinhole')
    return np.array([width, height, fx, fy, *centre])


def _image_size(values: Mapping[str, Any], folder: str) -> tuple[float, float]:
    """Blender's exporter leaves the size to the images, and leaves ".png" off their names."""
    from PIL import Image

    name = posixpath.join(folder, str(values.get("file_path")).replace("\\", "/"))
    try:
        with (
            files.open_file(name if posixpath.splitext(name)[1] else name + ".png") as stream,
            Image.open(stream) as image,
        ):
            return image.size
    except (DataError, OSError, Image.DecompressionBombError):
        raise ValueError('"w" and "h" are missing, and no image at "file_path" gives them') from None
