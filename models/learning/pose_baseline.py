"""The pose-only baseline: what can be told from where a candidate stands and looks, knowing nothing of the scene.

Kernel ridge regression with random Fourier features. It has a closed form, so every run can afford to fit one.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from pipeline.models.compute.streams import random_stream
from pipeline.models.geometry.poses import invert, levelled
from pipeline.models.learning.metrics import mid_ranks

WAVES = 256
RIDGE = 30.0
FITTED_SNIPPETS = 2000


def pose_descriptors(sample: Mapping[str, np.ndarray]) -> np.ndarray:
    """(N, 8) in the levelled reference frame: position, optical axis, distance, and how far the view faces outwards."""
    poses = invert(levelled(sample["world_from_reference"])) @ sample["world_from_camera"]
    position, forward = poses[:, :3, 3], poses[:, :3, 2]
    distance = np.linalg.norm(position, axis=1)
    outwards = (position * forward).sum(1) / (distance + 1e-8)
    return np.column_stack([position, forward, distance, outwards]).astype(np.float32)


@dataclass(frozen=True)
class PoseBaseline:
    """`frequencies` (8, WAVES) and `weights` (8 + WAVES,)."""

    frequencies: np.ndarray
    weights: np.ndarray

    def score(self, descriptors: np.ndarray) -> np.ndarray:
        return _features(descriptors, self.frequencies) @ self.weights


def fit_pose_baseline(snippets: Iterable[tuple[np.ndarray, np.ndarray]]) -> PoseBaseline:
    """From snippets' `pose_descriptors` and gains. The target is half rank, for order, and half gain, for regret."""
    rng = random_stream(0, "pose baseline")
    frequencies = (rng.normal(size=(8, WAVES)) * np.geomspace(0.3, 1.5, WAVES)).astype(np.float32)
    gram, moment = RIDGE * np.eye(8 + WAVES), np.zeros(8 + WAVES)
    for descriptors, gains in snippets:
        features = _features(descriptors, frequencies)
        features -= features.mean(0)  # only differences within a snippet matter
        gram += features.T @ features
        moment += (mid_ranks(gains) / len(gains) + gains / max(abs(gains).max(), 1e-6)) @ features
    return PoseBaseline(frequencies, np.linalg.solve(gram, moment))


def _features(descriptors: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    phases = np.arange(frequencies.shape[1], dtype=np.float32)
    return np.concatenate([descriptors, np.cos(descriptors @ frequencies + phases)], axis=1)
