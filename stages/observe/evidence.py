"""A snippet as EVL takes it: its camera, its evidence and its frames."""

import io
from dataclasses import replace

import numpy as np

from pipeline.cache.records import Snippet
from pipeline.models.errors import InputError
from pipeline.models.geometry.cameras import Camera, Fisheye624, camera_from_array
from pipeline.models.volumes.evidence import Evidence, gather_evidence
from pipeline.models.volumes.grid import DESKTOP_SIDE, require_square


def has_points(snippet: Snippet) -> bool:
    return bool(np.isfinite(snippet.points @ np.ones(3, np.float32)).any())


def snippet_camera(snippet: Snippet) -> Camera:
    """The camera of the images as they lie, if it is one that EVL can take."""
    try:
        camera = camera_from_array(snippet.sensor)
        if isinstance(camera, Fisheye624) and camera.valid_radius > min(camera.width, camera.height):
            # Like efm3d, take a radius wider than the image to mean the usual one of Aria's lens.
            camera = replace(camera, valid_radius=1415 * camera.height / 2880)
        if not snippet.is_captured:
            require_square(camera)
    except InputError as error:
        raise InputError(f"snippet {snippet.key!r}: {error}") from None
    return camera


def snippet_evidence(snippet: Snippet, side: int = DESKTOP_SIDE, anchor: np.ndarray | None = None) -> Evidence:
    camera = snippet_camera(snippet)
    return gather_evidence(snippet.world_from_sensor, camera, snippet.points, snippet.point_lengths, side, anchor)


def decode_frame(snippet: Snippet, frame: int) -> np.ndarray:
    """(H, W, 3) uint8, as the image lies."""
    from PIL import Image

    name, size = f"snippet {snippet.key!r}: RGB frame {frame}", (int(snippet.sensor[0]), int(snippet.sensor[1]))
    if len(snippet.jpegs) != len(snippet.frame_ids):
        raise InputError(f"snippet {snippet.key!r} has {len(snippet.jpegs)} images for {len(snippet.frame_ids)} poses")
    try:
        with Image.open(io.BytesIO(snippet.jpegs[frame]), formats=["JPEG"]) as image:
            pixels = np.array(image.convert("RGB")) if image.size == size else None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{name} is not a whole JPEG ({error})") from None
    if pixels is None:
        raise InputError(f"{name} has {image.width} x {image.height} pixels, not the camera's {size[0]} x {size[1]}")
    return pixels
