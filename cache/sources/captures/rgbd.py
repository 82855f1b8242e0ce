"""RGB-D sequences with a file for each pose and each depth map: ScanNet's exports, 7-Scenes and 3DMatch.

Poses are camera to world in OpenCV's axes and metres. Depth is along the axis. Pixel centres are whole numbers.
"""

import re
from abc import abstractmethod
from collections.abc import Collection
from typing import ClassVar, NamedTuple

import numpy as np

from pipeline.cache import files
from pipeline.cache.errors import DataError
from pipeline.cache.sources.captures.base import (
    MAX_FRAMES,
    CaptureSource,
    Recording,
    check_count,
    first_of,
    in_file,
    required,
)
from pipeline.cache.sources.captures.depth import MILLIMETRE, read_depth
from pipeline.cache.sources.captures.told import Reading

_SEVEN_SCENES_SIZE, _SEVEN_SCENES_LENS = (640, 480), (585.0, 585.0, 320.0, 240.0)


class _Frame(NamedTuple):
    number: int
    pose: str
    depth: str


class _Sequence(CaptureSource):
    """The two patterns are a folder below the capture and a file's name, whose group is the frame's number."""

    poses: ClassVar[tuple[str, str]]
    depths: ClassVar[tuple[str, str]]

    @abstractmethod
    def _intrinsics(self, capture: str) -> str | None: ...

    def parts(self, shard: str) -> list[str]:
        frames = self._frames(shard)[0]
        return [*filter(None, [self._intrinsics(shard)]), *(url for frame in frames for url in frame[1:])]

    def read(self, capture: str, reading: Reading) -> Recording:
        frames, notes = self._frames(capture)
        urls = [frame.pose for frame in frames]
        poses = np.array(list(map(_matrix, files.each(files.read_text, urls), urls)))
        is_tracked = np.isfinite(poses).all(axis=(1, 2))
        if not is_tracked.any():
            raise ValueError("none of its poses is finite")
        if not is_tracked.all():
            notes.append(f"{(~is_tracked).sum():,} of {len(frames):,} poses are lost, and their frames left out")
        frames = [frame for frame, tracked in zip(frames, is_tracked, strict=True) if tracked]
        height, width = read_depth(frames[0].depth).shape
        lens, unit = self._lens(capture, (width, height), notes)

        def depth(place: int) -> np.ndarray:
            found = read_depth(frames[place].depth, unit)
            if found.shape != (height, width):
                raise DataError(f"{frames[place].depth} is not {width} x {height} pixels, as {frames[0].depth} is")
            return found

        numbers, cameras = np.array([frame.number for frame in frames]), [np.array([width, height, *lens])]
        return Recording(numbers, poses[is_tracked], cameras * len(frames), depth, notes=tuple(notes))

    def _frames(self, capture: str) -> tuple[list[_Frame], list[str]]:
        """Those that have both files, and a note if others lack one."""
        poses, depths = _numbered(capture, *self.poses), _numbered(capture, *self.depths)
        numbers, alone = sorted(poses.keys() & depths.keys()), len(poses.keys() ^ depths.keys())
        with in_file(capture):
            check_count(len(numbers), MAX_FRAMES, "frames")
            if not numbers:
                raise ValueError(f"no frame has both a pose and a depth map (found {len(poses)} and {len(depths)})")
        notes = [f"{alone:,} frames lack a pose or a depth map, and are left out"] if alone else []
        return [_Frame(number, poses[number], depths[number]) for number in numbers], notes

    def _lens(self, capture: str, size: tuple[int, int], notes: list[str]) -> tuple[tuple[float, ...], float]:
        """fx, fy, cx and cy, and the metres of one step of depth."""
        if (url := self._intrinsics(capture)) is None:
            if size != _SEVEN_SCENES_SIZE:
                raise ValueError("it lacks camera-intrinsics.txt")
            notes.append("it has no camera-intrinsics.txt, so the lens is that of 7-Scenes, with a focal length of 585")
            return _SEVEN_SCENES_LENS, MILLIMETRE
        text = files.read_text(url)
        entries = dict(re.findall(r"^m_(\w+) *= *(.*)$", text, re.MULTILINE))  # As ScanNet's C++ reader writes.
        matrix = _matrix(entries.get("calibrationDepthIntrinsic", text), url, sides=(3, 4))
        lens = matrix[0, 0], matrix[1, 1], matrix[0, 2], matrix[1, 2]
        with in_file(url):
            if not _is_central(np.divide(lens[2:], size) - 0.5):
                raise ValueError(
                    f"its principal point ({lens[2]:g}, {lens[3]:g}) is far from the middle of the depth maps, which "
                    f"are {size[0]} x {size[1]}; if they were resized, scale the intrinsics too"
                )
            return lens, 1 / float(entries.get("depthShift", 1 / MILLIMETRE))


class ScanNet(_Sequence):
    """The folders that ScanNet's Python reader exports, and those of its smaller downloads."""

    poses, depths = ("pose", r"(\d+)\.txt"), ("depth", r"(\d+)\.png")

    def capture_in(self, folder: str, names: Collection[str]) -> str | None:
        return folder if "pose" in names and not {"depth", "color", "intrinsic"}.isdisjoint(names) else None

    def _intrinsics(self, capture: str) -> str:
        return required(capture, "intrinsic/intrinsic_depth.txt", "intrinsics_depth.txt", "intrinsic_depth.txt")


class FrameFolder(_Sequence):
    """7-Scenes and 3DMatch; ScanNet's C++ reader writes the same names."""

    poses, depths = ("", r"frame-(\d+)\.pose\.txt"), ("", r"frame-(\d+)\.depth\.(?:png|pgm)")

    def capture_in(self, folder: str, names: Collection[str]) -> str | None:
        is_frame = re.compile(f"{self.poses[1]}|{self.depths[1]}").fullmatch
        return folder if any(map(is_frame, names)) else None

    def _intrinsics(self, capture: str) -> str | None:
        own = first_of(capture, "camera-intrinsics.txt", "_info.txt", "info.txt")
        return own or first_of(files.parent(capture), "camera-intrinsics.txt")


def _is_central(offsets: np.ndarray) -> bool:
    """Of a principal point, in sides of the image. A real sensor's may lie far off on one axis; resizing moves both."""
    return bool((np.abs(offsets) < 0.12).all() and offsets.min() < 0.035 and offsets.max() > -0.035)


def _numbered(capture: str, below: str, pattern: str) -> dict[int, str]:
    folder = files.join(capture, below) if below else capture
    matches = map(re.compile(pattern).fullmatch, files.list_folder(folder))
    return {int(match[1]): files.join(folder, match[0]) for match in matches if match}


def _matrix(text: str, url: str, sides: tuple[int, ...] = (4,)) -> np.ndarray:
    """C++ on Windows writes infinity as 1.#INF."""
    with in_file(url):
        values = np.array(text.replace("1.#INF", "inf").split(), np.float64)
        for side in sides:
            if len(values) == side * side:
                return values.reshape(side, side)
        raise ValueError(f"it has {len(values)} numbers, not a matrix of {sides[0]} x {sides[0]}")
