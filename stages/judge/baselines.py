"""What any scorer must beat."""

from collections.abc import Sequence

import numpy as np

from pipeline.cache.store.reader import Cache
from pipeline.models.geometry.cameras import camera_from_array
from pipeline.models.heads.arrays import Inputs
from pipeline.models.heads.blocks.projection import subsample, view_features
from pipeline.models.learning.gains import Metric
from pipeline.models.learning.pose_baseline import FITTED_SNIPPETS, PoseBaseline, fit_pose_baseline, pose_descriptors
from pipeline.models.mapping.classical import unknown_volume
from pipeline.models.mapping.samples import map_of_sample

GAIN_REACH: dict[Metric, float] = {"rri": 6.0, "coverage": 3.0}
"""Metres: those of least regret on simulated validation flats."""


def baseline_scores(sample: Inputs, metric: Metric, pose_baseline: PoseBaseline | None) -> dict[str, np.ndarray]:
    views, camera = sample["world_from_camera"], camera_from_array(sample["camera"])
    return {
        "random": np.zeros(len(views)),
        **({"pose_only": pose_baseline.score(pose_descriptors(sample))} if pose_baseline else {}),
        "most_empty": -view_features(sample)[:, 0],
        "gain": unknown_volume(map_of_sample(sample), views, camera, GAIN_REACH[metric]),
    }


def pose_baseline_of(cache: Cache, training_keys: Sequence[str], label: str) -> PoseBaseline | None:
    samples = (cache[training_keys[index]] for index in subsample(len(training_keys), FITTED_SNIPPETS))
    pairs = [
        (pose_descriptors(x)[finite], x[label][finite]) for x in samples if (finite := np.isfinite(x[label])).any()
    ]
    return fit_pose_baseline(pairs) if pairs else None
