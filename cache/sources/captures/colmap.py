"""COLMAP's sparse models, as text or binary.

Poses are world to camera in OpenCV's axes, the first pixel's centre is (0.5, 0.5), and the scale is arbitrary.
"""

import io
import struct
from array import array
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import NamedTuple

import numpy as np

from pipeline.cache import files
from pipeline.cache.sources.captures.base import (
    MAX_FRAMES,
    MAX_POINTS,
    CaptureSource,
    Recording,
    RowFinder,
    Sightings,
    check_count,
    in_file,
    poses_of,
    required,
)
from pipeline.cache.sources.captures.names import in_order
from pipeline.cache.sources.captures.told import Reading


class _Model(NamedTuple):
    """How many focal lengths and coefficients it has, and how many of the latter our lens of its kind has."""

    name: str
    focals: int
    coefficients: int
    padded: int


_MODELS = {
    0: _Model("SIMPLE_PINHOLE", 1, 0, 0),
    1: _Model("PINHOLE", 2, 0, 0),
    2: _Model("SIMPLE_RADIAL", 1, 1, 8),
    3: _Model("RADIAL", 1, 2, 8),
    4: _Model("OPENCV", 2, 4, 8),
    5: _Model("OPENCV_FISHEYE", 2, 4, 4),
    6: _Model("FULL_OPENCV", 2, 8, 8),
    8: _Model("SIMPLE_RADIAL_FISHEYE", 1, 1, 4),
    9: _Model("RADIAL_FISHEYE", 1, 2, 4),
    14: _Model("SIMPLE_FISHEYE", 1, 0, 4),
    15: _Model("FISHEYE", 2, 0, 4),
}
_KEYPOINT = np.dtype([("pixel", "<f8", 2), ("point", "<i8")])
_POINT = np.dtype([("id", "<i8"), ("position", "<f8", 3)])
_POINT_BYTES, _TRACK_ENTRY_BYTES = 51, 8
"""Of a point up to and with its track's length, and of each image in that track."""


class _Image(NamedTuple):
    """`pose` is the quaternion from w, then the translation. `seen` are ids of points."""

    name: str
    pose: Sequence[float]
    camera: int
    seen: np.ndarray


class Colmap(CaptureSource):
    def heeded(self, capture: str, reading: Reading) -> Reading:
        return Reading(reading.up, reading.scale)

    def capture_in(self, folder: str, names: Collection[str]) -> str | None:
        present = {name[:-4] for name in names if name.endswith((".bin", ".txt"))}
        return folder if len(present & {"cameras", "images", "points3D"}) > 1 else None

    def parts(self, shard: str) -> list[str]:
        """COLMAP itself prefers the binary files."""
        suffix = required(shard, "images.bin", "images.txt")[-4:]
        return [required(shard, name + suffix) for name in ("cameras", "images", "points3D")]

    def read(self, capture: str, reading: Reading) -> Recording:
        cameras_url, images_url, points_url = self.parts(capture)
        is_text = images_url.endswith(".txt")
        with _parsing(cameras_url):
            cameras = dict((_text_cameras if is_text else _binary_cameras)(cameras_url))
        with _parsing(images_url):
            images = sorted((_text_images if is_text else _binary_images)(images_url), key=lambda x: in_order(x.name))
            check_count(len(images), MAX_FRAMES, "images")
            if not images:
                raise ValueError("it has no images")
            if strangers := [image.name for image in images if image.camera not in cameras]:
                raise ValueError(f"the camera of {strangers[0]} is not in {cameras_url}")
            values = np.array([image.pose for image in images])
            poses = np.linalg.inv(poses_of(values[:, :4], values[:, 4:]))
        with _parsing(points_url):
            points = (_text_points if is_text else _binary_points)(points_url)
            if not len(points):
                raise ValueError("it has no points; triangulate them first")

        def sightings() -> Sightings:
            finder = RowFinder(points["id"])
            return (finder.sightings(np.full(len(x.seen), place), x.seen) for place, x in enumerate(images))

        return Recording(
            frame_ids=np.arange(len(images)),
            world_from_camera=poses,
            cameras=[cameras[image.camera] for image in images],
            points=points["position"],
            sightings=sightings if any(len(image.seen) for image in images) else None,
            unscaled="COLMAP knows no metres",
        )


@contextmanager
def _parsing(url: str) -> Iterator[None]:
    with in_file(url):
        try:
            yield
        except (struct.error, IndexError, OverflowError):
            raise ValueError("it is truncated, or damaged") from None


def _model(name: str | int) -> _Model:
    for number, model in _MODELS.items():
        if name in (number, model.name):
            return model
    raise ValueError(f"the camera model {name} is not supported; use the model that `colmap image_undistorter` writes")


def _camera(model: _Model, width: int, height: int, params: Sequence[float]) -> np.ndarray:
    if len(params) != model.focals + 2 + model.coefficients:
        raise ValueError(f"a camera of the model {model.name} has {len(params)} parameters")
    cx, cy, *distortion = params[model.focals :]
    padding = [0.0] * (model.padded - model.coefficients)
    return np.array([width, height, params[0], params[model.focals - 1], cx - 0.5, cy - 0.5, *distortion, *padding])


@contextmanager
def _lines(url: str) -> Iterator[Iterator[str]]:
    """Without the comments. Names of images may be in any encoding, and serve only to sort by."""
    with io.TextIOWrapper(files.open_file(url), "utf-8-sig", errors="replace") as text:
        yield (line.strip() for line in text if not line.startswith("#"))


def _text_cameras(url: str) -> Iterator[tuple[int, np.ndarray]]:
    with _lines(url) as lines:
        for words in map(str.split, filter(None, lines)):
            yield int(words[0]), _camera(_model(words[1]), int(words[2]), int(words[3]), list(map(float, words[4:])))


def _text_images(url: str) -> Iterator[_Image]:
    """Each has two lines, of which the second is empty if it has no keypoints."""
    with _lines(url) as lines:
        for line in filter(None, lines):
            words, keypoints = line.split(maxsplit=9), next(lines, "").split()
            if len(keypoints) % 3:
                raise ValueError(f"the line after that of {words[9]} does not list its keypoints")
            seen = np.array(keypoints[2::3], np.int64)
            yield _Image(words[9], list(map(float, words[1:8])), int(words[8]), seen[seen >= 0])


def _text_points(url: str) -> np.ndarray:
    with _lines(url) as lines:
        rows = filter(None, lines)
        first = next(rows, None)
        return np.loadtxt(chain([first], rows), _POINT, usecols=range(4), ndmin=1) if first else np.empty(0, _POINT)


def _binary_cameras(url: str) -> Iterator[tuple[int, np.ndarray]]:
    content, position = files.read_bytes(url), 8
    for _ in range(_count(content, MAX_FRAMES, "cameras")):
        number, kind, width, height = struct.unpack_from("<IiQQ", content, position)
        model = _model(kind)
        params = struct.unpack_from(f"<{model.focals + 2 + model.coefficients}d", content, position + 24)
        position += 24 + 8 * len(params)
        yield number, _camera(model, width, height, params)


def _binary_images(url: str) -> Iterator[_Image]:
    with files.open_file(url) as stream:
        size = files.stat(url)[0]
        for _ in range(_count(stream.read(8), MAX_FRAMES, "images")):
            _, *pose, camera = struct.unpack("<I7dI", stream.read(64))
            name = bytes(iter(lambda: stream.read(1)[0], 0)).decode(errors="replace")
            length = struct.unpack("<Q", stream.read(8))[0] * _KEYPOINT.itemsize
            if length > size - stream.tell():
                raise struct.error
            seen = np.frombuffer(stream.read(length), _KEYPOINT)["point"]
            yield _Image(name, pose, camera, seen[seen >= 0])


def _binary_points(url: str) -> np.ndarray:
    content, position, starts = files.read_bytes(url), 8, array("q")
    track_length = struct.Struct("<Q").unpack_from
    for _ in range(_count(content, MAX_POINTS, "points")):
        starts.append(position)
        position += _POINT_BYTES
        position += _TRACK_ENTRY_BYTES * track_length(content, position - 8)[0]
    if position != len(content):
        raise struct.error
    at_any_byte = np.ndarray(max(len(content) - _POINT.itemsize, 0), _POINT, content, strides=(1,))
    return at_any_byte[np.array(starts, np.int64)]


def _count(content: bytes, limit: int, what: str) -> int:
    (count,) = struct.unpack_from("<Q", content)
    check_count(count, limit, what)
    return count
