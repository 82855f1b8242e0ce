"""The typed records that files hold. Metres; world z up; poses are float64 (..., 4, 4)."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import perf_counter

import numpy as np
import xxhash

SENSOR_FROM_UPRIGHT = np.array([[0.0, 1, 0, 0], [-1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
"""For an image that lies on its side: the sensor's x points down, and its y to the left."""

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

    A pinhole `camera` is (width, height, fx, fy, cx, cy); a Fisheye624 is (width, height, 15 parameters, valid radius).
    `points` (M, 3) float32 holds every frame's points in the world: frame after frame, with repeats, and perhaps with
    rows of NaN. `point_lengths` (T,) sums to M, and `inv_dist_std` is (M,). `bounds` (2, 3) is the whole scene's box
    of points. `jpegs` and `boxes` are empty unless they were asked for. Undecoded images cannot be turned, so they
    may lie `on_their_side`: a quarter turn anticlockwise. `digest` is that of the poses and points. A scene
    that names no `building` is one of its own.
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
    """The Fisheye624 of an image that is turned by 90 degrees."""
    width, height, f, cx, cy, *radial, p0, p1, s0, s1, s2, s3, radius = camera
    if clockwise:
        return np.array([height, width, f, height - 1 - cy, cx, *radial, -p1, p0, -s2, -s3, s0, s1, radius])
    return np.array([height, width, f, cy, width - 1 - cx, *radial, p1, -p0, s2, s3, -s0, -s1, radius])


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
    """

    samples: dict[str, Sample] = field(default_factory=dict)
    scenes: dict[str, str] = field(default_factory=dict)
    rejected: dict[str, str] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)
    left_out: Mapping[str, str] | None = field(default_factory=dict)
    spans: Spans = field(default_factory=dict)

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
