"""The typed records that files hold. Metres; world z up; poses are float64 (..., 4, 4)."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from time import perf_counter
from typing import TypeVar

import numpy as np
import xxhash

SENSOR_FROM_UPRIGHT = np.array([[0.0, 1, 0, 0], [-1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
"""For an image that lies on its side: the sensor's x points down, and its y to the left."""

T = TypeVar("T")

Sample = dict[str, np.ndarray]
"""The named arrays that are stored for one snippet."""

Moment = tuple[int, str]
"""A snippet's place in its scene's time: its last frame, and then its key."""

Spans = dict[str, tuple[Moment, Moment]]
"""For each scene of a shard, its first and last snippet there."""


def spans_of(moments: Iterable[tuple[str, Moment]]) -> Spans:
    """From each snippet's scene and moment."""
    spans: Spans = {}
    for scene, moment in sorted(moments):
        spans[scene] = spans[scene][0] if scene in spans else moment, moment
    return spans


@dataclass(frozen=True)
class ObjectBox:
    """An object's box. Its frame's origin is the box centre, and `size` (3,) holds the full side lengths."""

    instance_id: int
    category: str
    world_from_object: np.ndarray
    size: np.ndarray


@dataclass(frozen=True)
class Snippet:
    """T consecutive frames of one scene, taken by an upright `camera` at the poses `world_from_camera` (T, 4, 4).

    A pinhole `camera` is (width, height, fx, fy, cx, cy), to which OpenCV's fisheye adds 4 coefficients and its usual
    lens 8; a Fisheye624 is (width, height, 15 parameters, valid radius).
    `points` (M, 3) float32 holds every frame's points in the world: frame after frame, with repeats, and perhaps with
    rows of NaN. `point_lengths` (T,) sums to M, and `inv_dist_std` is (M,). `bounds` (2, 3) is the whole scene's box
    of points. `jpegs` and `boxes` are empty unless they were asked for. Undecoded images cannot be turned, so they
    may lie `on_their_side`: a quarter turn anticlockwise. `digest` is that of the poses and points. A scene
    that names no `building` is one of its own. A snippet that was cut from a capture has `capture_from_world` (4, 4),
    which turns and scales back into the capture's own world, and `notes` for the user on how that was read.
    One that is a single view of a mesh has its `depth` map, at the size of the candidates' camera.
    """

    key: str
    scene: str
    frame_ids: np.ndarray
    camera: np.ndarray
    world_from_camera: np.ndarray
    points: np.ndarray
    point_lengths: np.ndarray
    inv_dist_std: np.ndarray
    bounds: np.ndarray | None = None
    jpegs: tuple[bytes, ...] = ()
    on_their_side: bool = False
    boxes: tuple[ObjectBox, ...] = ()
    digest: str = ""
    building: str = ""
    capture_from_world: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    depth: np.ndarray | None = None

    @property
    def is_captured(self) -> bool:
        return self.capture_from_world is not None

    @property
    def moment(self) -> Moment:
        return int(self.frame_ids[-1]), self.key

    @property
    def world_from_sensor(self) -> np.ndarray:
        """(T, 4, 4): the poses of the images as they lie."""
        return self.world_from_camera @ SENSOR_FROM_UPRIGHT.T if self.on_their_side else self.world_from_camera

    @property
    def sensor(self) -> np.ndarray:
        """The camera of the images as they lie."""
        return turned_lens(self.camera, clockwise=False) if self.on_their_side else self.camera


def turned_lens(camera: np.ndarray, clockwise: bool) -> np.ndarray:
    """The camera of an image that is turned by 90 degrees."""
    width, height, *rest = camera

    def centre(cx: float, cy: float) -> list[float]:
        return [height - 1 - cy, cx] if clockwise else [cy, width - 1 - cx]

    def vector(x: float, y: float) -> list[float]:
        return [-y, x] if clockwise else [y, -x]

    if len(camera) == 18:
        f, cx, cy, *radial, p0, p1, s0, s1, s2, s3, radius = rest
        (s0, s2), (s1, s3) = vector(s0, s2), vector(s1, s3)
        return np.array([height, width, f, *centre(cx, cy), *radial, *vector(p0, p1), s0, s1, s2, s3, radius])
    fx, fy, cx, cy, *distortion = rest
    if len(camera) == 14:
        distortion[3], distortion[2] = vector(distortion[3], distortion[2])
    return np.array([height, width, fy, fx, *centre(cx, cy), *distortion])


def unscaled(poses: np.ndarray) -> np.ndarray:
    """Poses (..., 4, 4) without any scaling of all three axes alike, which changes nothing of what a camera sees."""
    sizes = np.cbrt(np.abs(np.linalg.det(poses[..., :3, :3])))[..., None, None]
    plain = poses.copy()
    plain[..., :3, :3] /= np.where((sizes > 0) & (np.abs(sizes - 1) > 0.01), sizes, 1)
    return plain


def snippet_digest(poses: np.ndarray, points: np.ndarray, point_lengths: np.ndarray) -> str:
    digest = xxhash.xxh3_64(point_lengths.tobytes())
    for values in (poses, points):
        digest.update(np.ascontiguousarray(values + 0).data)  # Adding zero turns -0.0 into 0.0.
    return digest.hexdigest()


@dataclass(frozen=True)
class Mesh:
    """Triangles: `vertices` (V, 3) floats and `faces` (F, 3) indices."""

    vertices: np.ndarray
    faces: np.ndarray


@dataclass
class UnitResult:
    """What a stage made of one shard, by snippet key. A rejected snippet has a reason and no sample.

    `digests` are the snippets' own. `left_out` says, by scene, what was left out of a mesh; None if nobody looked.
    `buildings` has those scenes' that are not a building of their own. Samples that have `changes` lack their cloud,
    which is what those make of an empty one; in a scene, the shorter lists are the beginnings of the longer.
    """

    samples: dict[str, Sample] = field(default_factory=dict)
    scenes: dict[str, str] = field(default_factory=dict)
    rejected: dict[str, str] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)
    left_out: Mapping[str, str] | None = field(default_factory=dict)
    spans: Spans = field(default_factory=dict)
    buildings: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    changes: dict[str, tuple[np.ndarray, ...]] = field(default_factory=dict)

    def met(self, snippet: Snippet) -> None:
        """Note what a snippet says of itself."""
        self.digests[snippet.key], self.notes = snippet.digest, snippet.notes
        if snippet.building != snippet.scene:
            self.buildings[snippet.scene] = snippet.building

    def add(self, key: str, scene: str, sample: Sample) -> None:
        self.samples[key], self.scenes[key] = sample, scene

    @contextmanager
    def timed(self, step: str) -> Iterator[None]:
        """Add the block's duration to a step's total."""
        start = perf_counter()
        try:
            yield
        finally:
            self.seconds[step] = self.seconds.get(step, 0.0) + perf_counter() - start

    def timing(self, step: str, items: Iterable[T]) -> Iterator[T]:
        """The items, with the time that it takes to come by them added to a step's total."""
        remaining = iter(items)
        while True:
            with self.timed(step):
                following = list(islice(remaining, 1))
            if not following:
                return
            yield following[0]
