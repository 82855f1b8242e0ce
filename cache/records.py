"""The typed records that files hold. Metres; world z up; poses are float64 (..., 4, 4)."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import perf_counter

import numpy as np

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
class Calibration:
    """A camera as shards describe it: for the stored image, which lies on its side."""

    model: str
    width: int
    height: int
    params: np.ndarray
    valid_radius: float
    device_from_sensor: np.ndarray


@dataclass(frozen=True)
class ObjectBox:
    """An object's box. Its frame's origin is the box centre, and `size` (3,) holds the full side lengths."""

    instance_id: int
    category: str
    world_from_object: np.ndarray
    size: np.ndarray


@dataclass(frozen=True)
class Snippet:
    """T consecutive frames of one scene.

    `points` (M, 3) float32 holds every frame's semidense points in the world, as stored: frame after frame, with
    repeats, and a NaN row for a frame that saw none. `point_lengths` (T,) sums to M, and `inv_dist_std` is (M,).
    `bounds` (2, 3) is the whole scene's box of points. `jpegs` and `boxes` are empty unless the reader was asked.
    `digest` is that of its poses and points.
    """

    key: str
    scene: str
    frame_ids: np.ndarray
    rgb: Calibration
    world_from_device: np.ndarray
    points: np.ndarray
    point_lengths: np.ndarray
    inv_dist_std: np.ndarray
    bounds: np.ndarray | None = None
    jpegs: tuple[bytes, ...] = ()
    boxes: tuple[ObjectBox, ...] = ()
    digest: str = ""

    @property
    def moment(self) -> Moment:
        return int(self.frame_ids[-1]), self.key

    @property
    def world_from_sensor(self) -> np.ndarray:
        """(T, 4, 4): the RGB camera as mounted, lying on its side."""
        return self.world_from_device @ self.rgb.device_from_sensor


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
    left_out: dict[str, str] | None = field(default_factory=dict)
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
