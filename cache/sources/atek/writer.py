"""Writes shards in ATEK's format. Equal snippets give equal bytes."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pipeline.cache.records import ObjectBox, Snippet
from pipeline.cache.sources.atek import layout
from pipeline.cache.sources.atek.tensors import encode_tensor


class Stream(NamedTuple):
    """One camera of the glasses: the lens of its images as they lie, its mounting (4, 4), and the JPEGs."""

    sensor: np.ndarray
    device_from_sensor: np.ndarray
    jpegs: Sequence[bytes]


def snippet_members(
    snippet: Snippet,
    device_from_sensor: np.ndarray,
    others: Mapping[str, Stream] | None = None,
    boxes_seen: np.ndarray | None = None,
) -> dict[str, bytes]:
    """A snippet's tar members by full name, in ATEK's order.

    `others` are further cameras by label; efm3d insists on both SLAM cameras. `boxes_seen` (T, boxes) says in which
    RGB frames each box shows; by default, in all.
    """
    world_from_device = snippet.world_from_sensor @ np.linalg.inv(device_from_sensor)
    frame_ids = snippet.frame_ids.astype(np.int64)
    times = frame_ids * layout.FRAME_NS
    inv_dist_std = snippet.inv_dist_std.astype(np.float32)
    points = snippet.points.astype(np.float32)
    offsets = points - np.repeat(world_from_device[:, :3, 3].astype(np.float32), snippet.point_lengths, axis=0)
    fields: dict[str, np.ndarray | bytes] = {
        layout.SCENE: snippet.scene.encode(),
        layout.POSES: world_from_device[:, :3].astype(np.float32),
        layout.GRAVITY: np.array([0, 0, -9.81], np.float32),
        "mtd#capture_timestamps_ns.pth": times,
        "msdpd#capture_timestamps_ns.pth": times,
        layout.POINTS: points,
        layout.POINT_LENGTHS: snippet.point_lengths.astype(np.int64),
        layout.INV_DIST_STD: inv_dist_std,
        layout.DIST_STD: inv_dist_std * np.einsum("ij,ij->i", offsets, offsets),
    }
    if snippet.building not in ("", snippet.scene):
        fields[layout.BUILDING] = snippet.building.encode()
    if snippet.bounds is not None:
        fields.update(zip(layout.BOUNDS, snippet.bounds.astype(np.float32), strict=True))
    rgb = Stream(snippet.sensor, device_from_sensor, snippet.jpegs)
    for label, stream in {layout.RGB: rgb, **(others or {})}.items():
        fields.update(_camera_fields(label, stream, frame_ids))
    if snippet.boxes:
        seen = np.ones((len(times), len(snippet.boxes)), bool) if boxes_seen is None else boxes_seen
        fields.update(_box_fields(snippet.boxes, times, seen))
    return {
        f"{snippet.key}.{name}": value if isinstance(value, bytes) else encode_tensor(value)
        for name, value in sorted(fields.items())
    }


def _camera_fields(label: str, camera: Stream, frame_ids: np.ndarray) -> dict[str, np.ndarray | bytes]:
    fields: dict[str, np.ndarray | bytes] = {
        "camera_label.txt": label.encode(),
        "origin_camera_label.txt": layout.SLAM_LEFT.encode(),
        "camera_model_name.txt": layout.FISHEYE624.encode(),
        "camera_valid_radius.pth": camera.sensor[-1:].astype(np.float32),
        "projection_params.pth": camera.sensor[2:-1],
        "t_device_camera.pth": camera.device_from_sensor[:3].astype(np.float64),
        "capture_timestamps_ns.pth": frame_ids * layout.FRAME_NS,
        "frame_ids.pth": frame_ids,
        "exposure_durations_s.pth": np.full(len(frame_ids), 0.01, np.float32),
        "gains.pth": np.ones(len(frame_ids), np.float32),
    }
    images = {layout.image_member(label, frame): jpeg for frame, jpeg in enumerate(camera.jpegs)}
    return {layout.camera_member(label, name): value for name, value in fields.items()} | images


def _box_fields(
    boxes: Sequence[ObjectBox], times: np.ndarray, seen: np.ndarray
) -> Iterator[tuple[str, np.ndarray | bytes]]:
    names = np.array([box.category for box in boxes])
    columns: dict[str, np.ndarray] = {
        "instance_ids": np.array([box.instance_id for box in boxes], np.int64),
        "category_ids": np.array(
            [layout.CATEGORIES.index(name) if name in layout.CATEGORIES else 0 for name in names], np.int64
        ),
        "object_dimensions": np.array([box.size for box in boxes], np.float32),
        "ts_world_object": np.array([box.world_from_object[:3] for box in boxes], np.float32),
    }
    listing: dict[str, dict[str, dict[str, list[str]]]] = {str(time): {} for time in times}
    for time, shown in zip(times, seen, strict=True):
        if shown.any():
            listing[str(time)][layout.RGB] = {"category_names": names[shown].tolist()}
            yield from ((layout.box_member(time, layout.RGB, name), column[shown]) for name, column in columns.items())
    yield layout.BOX_NAMES, json.dumps({"efm_gt": listing}).encode()
