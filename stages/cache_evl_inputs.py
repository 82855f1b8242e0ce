"""A snippet as EVL takes it: its camera, its evidence and its frames."""

import io

import numpy as np

from cache.atek_layout import FISHEYE624
from cache.records import Snippet
from models.cameras import Fisheye624
from models.errors import InputError
from models.evl.evidence import Evidence, gather_evidence
from models.evl.grid import DESKTOP_SIDE, feature_camera


def has_points(snippet: Snippet) -> bool:
    return bool(np.isfinite(snippet.points @ np.ones(3, np.float32)).any())


def snippet_camera(snippet: Snippet) -> Fisheye624:
    """The RGB camera of the stored images, if it is one that EVL can take."""
    rgb = snippet.rgb
    # Like efm3d, take a radius wider than the image to mean the usual one of Aria's lens.
    radius = rgb.valid_radius if rgb.valid_radius <= min(rgb.width, rgb.height) else 1415 * rgb.height / 2880
    try:
        if rgb.model != FISHEYE624:
            raise InputError(f"its camera model is {rgb.model!r}, and EVL takes only {FISHEYE624}")
        camera = Fisheye624(rgb.width, rgb.height, tuple(rgb.params), radius)
        feature_camera(camera)
    except InputError as error:
        raise InputError(f"snippet {snippet.key!r}: {error}") from None
    return camera


def snippet_evidence(snippet: Snippet, side: int = DESKTOP_SIDE) -> Evidence:
    camera = snippet_camera(snippet)
    return gather_evidence(snippet.world_from_sensor, camera, snippet.points, snippet.point_lengths, side)


def decode_frame(snippet: Snippet, frame: int) -> np.ndarray:
    """(H, W, 3) uint8, as stored: lying on its side."""
    from PIL import Image

    name, size = f"snippet {snippet.key!r}: RGB frame {frame}", (snippet.rgb.width, snippet.rgb.height)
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
