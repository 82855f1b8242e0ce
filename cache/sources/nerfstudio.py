"""nerfstudio's transforms.json: cameras are x right, y up, z backward, and the first pixel's centre is (0.5, 0.5)."""

import json
import math
import posixpath
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pipeline.cache import files
from pipeline.cache.errors import DataError
from pipeline.cache.records import unscaled

MAX_FILE_BYTES = 2**28

OTHER_AXES = np.diag([1.0, -1, -1, 1])
_USUAL_MODELS = ("OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL", "FULL_OPENCV")
_FISHEYE_MODELS = ("OPENCV_FISHEYE", "SIMPLE_RADIAL_FISHEYE", "RADIAL_FISHEYE")
_LISTED = ("k1", "k2", "k3", "k4", "p1", "p2")
"""The order of "distortion_params", but for Aria's lens."""
_OPENCV_ORDER = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")


class Views(NamedTuple):
    """`world_from_camera` (N, 4, 4), and each view's camera as in `Snippet`."""

    world_from_camera: np.ndarray
    cameras: list[np.ndarray]


def read_transforms(url: str, applied_transform: str | None = None) -> Views:
    """The views in the file's order. A frame's own intrinsics win over the shared ones. No pose is checked.

    If the file says that its poses were moved, `applied_transform` must be "keep" or "undo".
    """
    url = str(url)
    document = read_document(url)
    views = views_of(document, url)
    return Views(unscaled(chosen_world(document, url, applied_transform) @ views.world_from_camera), views.cameras)


def read_document(url: str) -> dict[str, Any]:
    try:
        if files.stat(url)[0] > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_FILE_BYTES:,} bytes")
        document = json.loads(files.read_text(url))
    except (ValueError, RecursionError) as error:
        raise DataError(f"{url}: not readable as JSON: {error}") from None
    frames = document.get("frames") if isinstance(document, dict) else None
    if not frames or not isinstance(frames, list) or not all(isinstance(frame, dict) for frame in frames):
        raise DataError(f'{url}: it needs "frames", a list of objects that each have a "transform_matrix"')
    return document


def views_of(document: Mapping[str, Any], url: str) -> Views:
    """In the world that the file is written in."""
    poses, cameras, shared = [], [], _given(document)
    for number, frame in enumerate(document["frames"]):
        try:
            poses.append(_matrix(frame.get("transform_matrix"), "transform_matrix") @ OTHER_AXES)
            cameras.append(_camera(shared | _given(frame), url))
        except ValueError as error:
            raise DataError(f"{url}: frame {number}: {error}") from None
    return Views(np.array(poses), cameras)


def chosen_world(document: Mapping[str, Any], url: str, choice: str | None) -> np.ndarray:
    """The pose of the file's world in the one that the user means."""
    if document.get("applied_transform") is None or choice == "keep":
        return np.eye(4)
    try:
        written_from_original = _matrix(document["applied_transform"], "applied_transform")
        original_from_written = np.linalg.inv(written_from_original)
    except ValueError as error:
        raise DataError(f"{url}: {error}") from None
    if choice is None and not np.allclose(written_from_original, np.eye(4)):
        raise DataError(
            f'{url}: its poses were moved by an "applied_transform", so they stand in one of two worlds. Pass '
            "--applied-transform keep if the other files are in the world of the poses as written (as nerfstudio's "
            "sparse_pc.ply is), or --applied-transform undo if they are in the original one (as COLMAP's output is)"
        )
    return original_from_written


def write_transforms(
    url: str,
    world_from_camera: np.ndarray,
    *cameras: np.ndarray,
    mark: str | None = None,
    remarks: Sequence[Mapping[str, Any]] = (),
) -> None:
    """Views (N, 4, 4) with one camera, or one each. `mark` stands first, and `remarks` go with the frames."""
    lenses = [_lens_values(camera) for camera in cameras]
    is_shared = all(lens == lenses[0] for lens in lenses)
    frames = []
    for number, pose in enumerate(world_from_camera):
        frame = {"file_path": f"images/view_{number:03d}.png", "transform_matrix": (pose @ OTHER_AXES).tolist()}
        frames.append({**frame, **({} if is_shared else lenses[number]), **(remarks[number] if remarks else {})})
    document = _given({"generator": mark}) | (lenses[0] if is_shared else {}) | {"frames": frames}
    files.write_bytes(str(url), json.dumps(document, indent=1).encode())


def _lens_values(camera: np.ndarray) -> dict[str, Any]:
    width, height, *rest = camera.tolist()
    lens: dict[str, Any]
    if len(camera) == 18:
        fx, cx, cy, *params, radius = rest
        fy, lens = fx, {"camera_model": "FISHEYE624", "distortion_params": params, "fisheye_crop_radius": radius}
    else:
        fx, fy, cx, cy, *params = rest
        if len(params) == 4:
            lens = {"camera_model": "OPENCV_FISHEYE", **dict(zip(_LISTED, params, strict=False))}
        else:
            lens = {"camera_model": "FULL_OPENCV" if any(params[5:]) else "OPENCV"}
            lens |= {name: value for name, value in zip(_OPENCV_ORDER, params, strict=False) if value}
    return lens | {"w": int(width), "h": int(height), "fl_x": fx, "fl_y": fy, "cx": cx + 0.5, "cy": cy + 0.5}


def named_file(url: str, name: object) -> str:
    """A file that the document at `url` names, from its own folder. Windows writes backslashes."""
    path = str(name).replace("\\", "/").removeprefix("./")
    if files.is_remote(path):
        raise DataError(f"{url} names {path!r}, which is no path on its own file system")
    return posixpath.join(posixpath.dirname(url), path)


def _given(values: Mapping[str, Any]) -> dict[str, Any]:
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


def _camera(values: Mapping[str, Any], url: str) -> np.ndarray:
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

    width, height = (number("w"), number("h")) if "w" in values or "h" in values else _image_size(values, url)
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
    return np.array([width, height, fx, fy, *centre, *_distortion(values, model)])


def _distortion(values: Mapping[str, Any], model: object) -> list[float]:
    """No coefficients for a pinhole, 4 for OpenCV's fisheye, and 8 for its usual lens."""
    if model not in (*_USUAL_MODELS, *_FISHEYE_MODELS):
        raise ValueError(
            f"the camera model {model!r} is not supported; use OPENCV, OPENCV_FISHEYE, or FISHEYE624 with fl_x = fl_y"
        )
    named = {name: float(_numbers(values[name], name, ())) if name in values else 0.0 for name in _OPENCV_ORDER}
    if _numbers(values.get("distortion_params", 0), "distortion_params").any():
        named |= zip(_LISTED, _numbers(values["distortion_params"], "distortion_params", (6,)).tolist(), strict=True)
    # nerfstudio's own tools take the usual lens's k4 for two different terms.
    own = _LISTED[:4] if model in _FISHEYE_MODELS else _OPENCV_ORDER if model == "FULL_OPENCV" else _OPENCV_ORDER[:5]
    if foreign := [name for name, value in named.items() if value and name not in own]:
        raise ValueError(
            f'the camera model {model} has no "{foreign[0]}"; if it is of a fisheye, set "camera_model" to '
            "OPENCV_FISHEYE, and if it is of OpenCV's rational model, to FULL_OPENCV"
        )
    if model in _FISHEYE_MODELS:
        return [named[name] for name in own]
    return list(named.values()) if any(named.values()) else []


def _image_size(values: Mapping[str, Any], url: str) -> tuple[float, float]:
    """Blender's exporter leaves the size to the images, and leaves ".png" off their names."""
    from PIL import Image

    name = named_file(url, values.get("file_path"))
    try:
        with (
            files.open_file(name if posixpath.splitext(name)[1] else name + ".png") as stream,
            Image.open(stream) as image,
        ):
            return image.size
    except (DataError, OSError, Image.DecompressionBombError):
        raise ValueError('"w" and "h" are missing, and no image at "file_path" gives them') from None
