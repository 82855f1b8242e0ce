"""nerfstudio's transforms.json as a capture: with the depth files or the points that it names."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from pipeline.cache import files
from pipeline.cache.errors import DataError
from pipeline.cache.meshes.loading import load_points
from pipeline.cache.records import unscaled
from pipeline.cache.sources.captures.base import MAX_FRAMES, CaptureSource, Recording, check_count
from pipeline.cache.sources.captures.depth import MILLIMETRE, read_depth
from pipeline.cache.sources.captures.names import in_order
from pipeline.cache.sources.captures.told import Reading
from pipeline.cache.sources.nerfstudio import chosen_world, named_file, read_document, views_of

FILE = "transforms.json"
_DEPTH, _POINTS = "depth_file_path", "ply_file_path"


class Transforms(CaptureSource):
    def heeded(self, capture: str, reading: Reading) -> Reading:
        return reading if _why_unscaled(read_document(capture)) else replace(reading, scale=None)

    def capture_in(self, folder: str, names: Collection[str]) -> str | None:
        """One that only lists cameras is none: a COLMAP model beside it may be, and we write such files ourselves."""
        if FILE not in names:
            return None
        with suppress(DataError):  # A damaged one fails when it is read.
            if not _geometry_files(read_document(url := files.join(folder, FILE)), url):
                return None
        return files.join(folder, FILE)

    def parts(self, shard: str) -> list[str]:
        return [shard, *_geometry_files(read_document(shard), shard)]

    def read(self, capture: str, reading: Reading) -> Recording:
        document = read_document(capture)
        frames, geometry = document["frames"], _geometry_files(document, capture)
        check_count(len(frames), MAX_FRAMES, "frames")
        if not geometry:
            raise ValueError(
                f'it names no "{_POINTS}" and no "{_DEPTH}", so it does not tell what was seen; add one, or give '
                "the COLMAP model that it was made from"
            )
        views, meant_from_written = (
            views_of(document, capture),
            chosen_world(document, capture, reading.applied_transform),
        )
        with_depth = [place for place, frame in enumerate(frames) if frame.get(_DEPTH)]
        # COLMAP lists frames as it registered them, and their names have the order of time.
        order = sorted(with_depth or range(len(frames)), key=lambda x: in_order(str(frames[x].get("file_path", ""))))
        recording = Recording(
            frame_ids=np.arange(len(order)),
            world_from_camera=unscaled(meant_from_written @ views.world_from_camera[order]),
            cameras=[views.cameras[place] for place in order],
            unscaled=_why_unscaled(document),
        )
        if not with_depth:
            points = load_points(geometry[0])
            return replace(recording, points=points @ meant_from_written[:3, :3].T + meant_from_written[:3, 3])
        unit = MILLIMETRE * np.cbrt(abs(np.linalg.det(meant_from_written)))
        left_out = len(frames) - len(with_depth)
        return replace(
            recording,
            depth=lambda place: read_depth(named_file(capture, frames[order[place]][_DEPTH]), unit),
            notes=(f"{left_out:,} frames name no depth map, and are left out",) if left_out else (),
        )


def _geometry_files(document: Mapping[str, Any], url: str) -> list[str]:
    """Depth is preferred, as it also tells which frame saw what."""
    names = [frame[_DEPTH] for frame in document["frames"] if frame.get(_DEPTH)] or [document.get(_POINTS)]
    return [named_file(url, name) for name in names if name]


def _why_unscaled(document: Mapping[str, Any]) -> str | None:
    if any("colmap_im_id" in frame for frame in document["frames"]):
        return "it was made by COLMAP, which knows no metres"
    has_depth = any(frame.get(_DEPTH) for frame in document["frames"])
    is_aria = document.get("camera_model") == "FISHEYE624"
    return None if has_depth or is_aria else "it does not say what its unit is"
