import itertools

import numpy as np
import pytest
from scipy.stats import spearmanr

from pipeline.models.learning.metrics import TOP_K, mean_metrics, ranking_metrics, scene_interval, spearman
from pipeline.models.learning.pose_baseline import fit_pose_baseline, pose_descriptors
from tests.support.samples import make_sample


@pytest.mark.parametrize("seed", range(20))
def test_metrics_equal_the_mean_over_every_way_to_break_ties(seed):
    rng = np.random.default_rng(seed)
    scores, rri = (
        rng.permutation([0.0, 1, *rng.integers(0, 3, 4)]),
        rng.permutation([0, 0.1, *rng.integers(0, 3, 4) / 4]),
    )
    orders = np.array([np.lexsort((breaks, -scores)) for breaks in itertools.permutations(range(6))])
    recalls = [(rri[orders[:, :k]].max(1) == rri.max()).mean() for k in TOP_K]
    expected = [spearmanr(scores, rri).statistic, rri.max() - rri[orders[:, 0]].mean(), *recalls]
    assert ranking_metrics(scores, rri) == pytest.approx(expected)


def test_constant_scores_are_random_choice():
    rri = np.arange(10) / 10
    assert ranking_metrics(np.zeros(10), rri) == pytest.approx([0, 0.45, 0.1, 0.3, 0.5])


def test_constant_labels_have_no_spearman_and_are_skipped():
    rows = np.array([ranking_metrics(np.arange(3.0), rri) for rri in (np.zeros(3), np.arange(3.0))])
    assert mean_metrics(rows)["spearman"] == 1
    assert mean_metrics(rows[:1])["spearman"] is None


def test_intervals_resample_scenes_not_snippets():
    per_scene = np.random.default_rng(0).normal(size=40)
    low, high = scene_interval(np.repeat(per_scene, 25), np.repeat(np.arange(40), 25).astype(str))
    assert low < per_scene.mean() < high
    assert high - low == pytest.approx(2 * 1.96 * per_scene.std() / np.sqrt(40), rel=0.1)
    assert scene_interval(np.array([1.0, 2, np.nan]), ["a", "a", "b"]) is None


def test_pose_baseline_learns_a_nonlinear_function_of_the_pose():
    poses = [pose_descriptors(make_sample(seed, candidates=40, points=1, side=0)) for seed in range(60)]
    gains = [np.abs(pose[:, 0]) * (1 + pose[:, 5] ** 2) for pose in poses]
    baseline = fit_pose_baseline(zip(poses[1:], gains[1:], strict=True))
    assert spearman(baseline.score(poses[0]), gains[0]) > 0.9
