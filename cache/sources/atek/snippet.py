"""One snippet's members to a checked `Snippet`."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

import numpy as np

from pipeline.cache.meshes.loading import Z_UP_FROM
from pipeline.cache.records import SENSOR_FROM_UPRIGHT, Moment, ObjectBox, Snippet, snippet_digest, turned_lens
from pipeline.cache.sources.atek import layout
from pipeline.cache.sources.atek.tar import FormatError, Span, read_member
from pipeline.cache.sources.atek.tensors import decode_tensor

MAX_FRAMES = 1000
MAX_POINT_ROWS = 20_000_000
MAX_IMAGE_SIDE = 4096

_RGB_RADIUS_PER_PIXEL = 1415 / 2816  # ATEK scales the full-size sensor's valid radius with the image.


@dataclass(frozen=True)
class Members:
    """A snippet's members by field, each read only when asked for."""

    tar: IO[bytes]
    spans: dict[str, Span]

    def __contains__(self, name: str) -> bool:
        return name in self.spans

    def content(self, name: str) -> bytes:
        if name not in self.spans:
            raise FormatError(f"it lacks the member {name}")
        return read_member(self.tar, self.spans[name])

    def text(self, name: str) -> str:
        return self.content(name).decode("utf-8-sig", errors="replace").strip()

    def tensor(self, name: str, shape: tuple[int, ...], dtype: type, *, finite: bool = True) -> np.ndarray:
        """A fresh array of the given shape, in which -1 stands for any length."""
        content = self.content(name)
        try:
            array = decode_tensor(content)
        except FormatError as error:
            raise FormatError(f"{name}: {error}") from None
        if array.size == 0 and shape[0] <= 0:
            return np.empty((0, *shape[1:]), dtype)
        if array.shape == () and shape == (1,):
            array = array[None]
        if array.ndim != len(shape) or any(want not in (-1, got) for want, got in zip(shape, array.shape, strict=True)):
            raise FormatError(f"{name} has shape {array.shape}, not {str(shape).replace('-1', 'N')}")
        if len(array) > MAX_POINT_ROWS:
            raise FormatError(f"{name} has {len(array):,} rows; the limit is {MAX_POINT_ROWS:,}")
        if finite and not np.isfinite(array).all():
            raise FormatError(f"{name} holds values that are not finite")
        return array.astype(dtype)

    def poses(self, name: str, batch: tuple[int, ...]) -> np.ndarray:
        """(*batch, 4, 4) from the stored (*batch, 3, 4)."""
        stored = self.tensor(name, (*batch, 3, 4), np.float64)
        return np.concatenate([stored, np.broadcast_to([0.0, 0, 0, 1], (*stored.shape[:-2], 1, 4))], axis=-2)


def decode_snippet(key: str, members: Members, *, images: bool, boxes: bool) -> Snippet:
    world_from_device = members.poses(layout.POSES, (-1,))
    frames = len(world_from_device)
    if not 1 <= frames <= MAX_FRAMES:
        raise FormatError(f"it has {frames:,} frames; a snippet has from 1 to {MAX_FRAMES:,}")
    lengths = members.tensor(layout.POINT_LENGTHS, (frames,), np.int64)
    points = members.tensor(layout.POINTS, (-1, 3), np.float32, finite=False)
    inv_dist_std, bounds = np.zeros(len(points), np.float32), None
    if layout.INV_DIST_STD in members:
        inv_dist_std = members.tensor(layout.INV_DIST_STD, (len(points),), np.float32, finite=False)
    if all(name in members for name in layout.BOUNDS):
        bounds = np.stack([members.tensor(name, (3,), np.float64, finite=False) for name in layout.BOUNDS])
        bounds = bounds if np.isfinite(bounds).all() else None

    world_from_stored = np.eye(4)
    if _up_axis(members) == "y":
        turn = world_from_stored[:3, :3] = Z_UP_FROM["y"]
        world_from_device, points = world_from_stored @ world_from_device, points @ turn.T.astype(np.float32)
        bounds = None if bounds is None else np.sort(bounds @ turn.T, axis=0)

    jpegs = tuple(members.content(layout.image_member(layout.RGB, frame)) for frame in range(frames if images else 0))
    device_from_sensor = members.poses(layout.camera_member(layout.RGB, "t_device_camera.pth"), ())
    return Snippet(
        key=key,
        scene=_scene(key, members),
        frame_ids=_frame_ids(members, frames),
        camera=turned_lens(_sensor(members, jpegs), clockwise=True),
        world_from_camera=world_from_device @ device_from_sensor @ SENSOR_FROM_UPRIGHT,
        points=points,
        point_lengths=lengths,
        inv_dist_std=inv_dist_std,
        bounds=bounds,
        jpegs=jpegs,
        on_their_side=True,
        boxes=tuple(_boxes(members, world_from_stored)) if boxes else (),
        digest=snippet_digest(world_from_device, points, lengths),  # A product's last bit varies by machine.
        building=_building(members),
    )


def decode_moment(key: str, members: Members) -> tuple[str, Moment]:
    """A snippet's scene and its place in time, without reading its points."""
    frame_ids = _frame_ids(members, -1)
    if not len(frame_ids):
        raise FormatError("it has no frames")
    return _scene(key, members), (int(frame_ids[-1]), key)


def decode_building(key: str, members: Members) -> tuple[str, str]:
    return _scene(key, members), _building(members)


def _frame_ids(members: Members, frames: int) -> np.ndarray:
    ids, times = (layout.camera_member(layout.RGB, name) for name in ("frame_ids.pth", "capture_timestamps_ns.pth"))
    return members.tensor(times if ids not in members and times in members else ids, (frames,), np.int64)


def _scene(key: str, members: Members) -> str:
    in_key = re.fullmatch(r"[^_]+_(.+)_AtekDataSample_\d+", key)
    return in_key[1] if in_key and layout.SCENE not in members else members.text(layout.SCENE)


def _building(members: Members) -> str:
    return members.text(layout.BUILDING) if layout.BUILDING in members else ""


def _up_axis(members: Members) -> str:
    if layout.GRAVITY not in members:
        return "z"
    gravity = members.tensor(layout.GRAVITY, (3,), np.float64)
    for axis, turn in Z_UP_FROM.items():
        x, y, z = turn @ gravity
        if np.hypot(x, y) < -1e-3 * z:
            return axis
    raise FormatError(f"its gravity is {gravity.round(3).tolist()}, and only worlds with z or y up are supported")


def _sensor(members: Members, jpegs: tuple[bytes, ...]) -> np.ndarray:
    def member(name: str) -> str:
        return layout.camera_member(layout.RGB, name)

    radius = None
    if member("camera_valid_radius.pth") in members:
        radius = float(members.tensor(member("camera_valid_radius.pth"), (1,), np.float64)[0])
    first = layout.image_member(layout.RGB, 0)
    size = _jpeg_size(members.content(first)) if first in members else None
    for frame, jpeg in enumerate(jpegs):
        if size is None or _jpeg_size(jpeg) != size:
            raise FormatError(f"{layout.image_member(layout.RGB, frame)} is not a JPEG of the same size as the others")
    if size is None:  # The calibration does not state the image's size, but for Aria the valid radius implies it.
        side = (radius or 0.5) / _RGB_RADIUS_PER_PIXEL
        if side < 2 or abs(side - round(side)) > 1e-3:
            raise FormatError(f"{first} is missing or not a JPEG, so the camera's size is unknown")
        size = round(side), round(side)
    if not 1 <= min(size) <= max(size) <= MAX_IMAGE_SIDE:
        raise FormatError(f"its images are {size[0]} x {size[1]} pixels; the limit is {MAX_IMAGE_SIDE} a side")
    if (model := members.text(member("camera_model_name.txt"))) != layout.FISHEYE624:
        raise FormatError(f"its camera model is {model!r}, and only {layout.FISHEYE624} is supported")
    params = members.tensor(member("projection_params.pth"), (15,), np.float64)
    return np.array([*size, *params, np.hypot(*size) if radius is None else radius])


def _jpeg_size(jpeg: bytes) -> tuple[int, int] | None:
    """Width and height, from the header alone."""
    from PIL import JpegImagePlugin

    with suppress(OSError, SyntaxError, ValueError):
        return JpegImagePlugin.JpegImageFile(io.BytesIO(jpeg)).size
    return None


def _boxes(members: Members, world_from_stored: np.ndarray) -> Iterator[ObjectBox]:
    """Each object that any camera sees at any time, once."""
    if layout.BOX_NAMES not in members:
        return
    try:
        times = json.loads(members.content(layout.BOX_NAMES)).get("efm_gt", {})
        sightings = [
            (time, label, [str(name) for name in seen["category_names"]])
            for time, cameras in times.items()
            for label, seen in cameras.items()
        ]
    except (ValueError, AttributeError, KeyError, TypeError, RecursionError) as error:
        raise FormatError(f"{layout.BOX_NAMES} is damaged ({error})") from None
    known: set[int] = set()
    for time, label, names in sightings:
        if layout.box_member(time, label, "instance_ids") not in members:
            continue
        ids = members.tensor(layout.box_member(time, label, "instance_ids"), (len(names),), np.int64).tolist()
        if known.issuperset(ids):
            continue
        poses = world_from_stored @ members.poses(layout.box_member(time, label, "ts_world_object"), (len(ids),))
        sizes = members.tensor(layout.box_member(time, label, "object_dimensions"), (len(ids), 3), np.float64)
        for instance, name, pose, size in zip(ids, names, poses, sizes, strict=True):
            if instance not in known:
                known.add(instance)
                yield ObjectBox(instance, name, pose, size)
