"""What is particular to this head; tests/test_heads.py holds every head to the shared contract."""

import numpy as np
import pytest
import torch

from pipeline.models.errors import InputError
from pipeline.models.geometry.cameras import Fisheye624
from pipeline.models.geometry.poses import look
from pipeline.models.heads.registry import build_head
from pipeline.models.heads.sphereformer.settings import SphereFormerSettings
from pipeline.models.heads.sphereformer.tokens import cull, voxelise
from pipeline.models.sphereformer.windows import WindowGrid
from tests.support.samples import CAMERA, make_sample, moved, shapes_of


def head_for(sample, **options):
    torch.manual_seed(0)
    return build_head(SphereFormerSettings(**options).adapted(shapes_of(sample)), 5).eval()


def logits(head, *samples):
    return head(head.collate([head.prepare(sample) for sample in samples]))


def test_voxels_lie_x_forward_y_left_z_up_of_the_levelled_reference():
    sample = {
        "world_from_reference": look([10, 20, 1], np.pi / 2, -0.5),
        "points": np.array([[9.4, 22.1, 0.1], [9.41, 22.11, 0.11], [10, 90, 1]]),
        "obs_count": np.array([1, 3, 1]),
    }
    _, centres, features = voxelise(sample, SphereFormerSettings(volumes=()))
    np.testing.assert_allclose(centres, [[2.125, 0.625, -0.875]])
    np.testing.assert_allclose(features[0, :3], [1, np.log(3) / 3, np.log(3) / 2])


def test_frontier_voxels_surround_free_space():
    sample = make_sample(points=0, side=16)
    sample["free_input"][:] = 0
    sample["free_input"][3, 5, 10] = 1  # 1.125 m down, 1.375 m ahead, 0.625 m to the right
    _, centres, _ = voxelise(sample, SphereFormerSettings(volumes=("free_input",)))
    steps = (centres - [1.375, -0.625, -1.125]) / 0.25
    assert sorted(steps.tolist()) == sorted([*np.eye(3).tolist(), *(-np.eye(3)).tolist()])


def test_a_view_keeps_the_nearest_tokens_in_its_image():
    tokens = np.array([[0, 5, 0.1], [-0.9, 1, -0.3], [0, -1, 0], [0.1, 2, 1.5], [3, 1, 0]])
    view, token, local, sector = cull(tokens, look([[0, 0, 0], [0, 9, 0]], np.pi / 2), CAMERA, 2)
    assert (view.tolist(), token.tolist(), sector.tolist()) == ([0, 0], [1, 3], [8, 2])
    np.testing.assert_allclose(local, [[1, 0.9, -0.3], [2, -0.1, 1.5]], atol=1e-12)


@pytest.mark.parametrize(
    ("contents", "options"),
    [
        ({"network": True}, {}),
        ({"side": 0}, {"width": 48, "block_reps": 2, "voxel_size": 0.4, "reach": 5, "hidden": 16}),
        ({"camera": Fisheye624(120, 120, (50, 60, 60, *[0] * 12), 60)}, {"max_voxels": 90, "max_view_tokens": 7}),
    ],
)
def test_scores_stand_alone_and_every_weight_gets_a_gradient(contents, options):
    sample = make_sample(1, **contents)
    mates = make_sample(2, candidates=20, **contents), make_sample(3, points=0, **contents)
    head = head_for(sample, **options)
    alone, some = logits(head, sample)[0], [7, 2, 3]
    assert alone.std(0).min() > 1e-4
    for variant, expected in [
        (logits(head, *mates, sample)[2, :12], alone),
        (logits(head, sample | {"world_from_camera": sample["world_from_camera"][some]})[0], alone[some]),
        (logits(head, moved(sample, 2.1, [30, -12, 4]))[0], alone),
    ]:
        torch.testing.assert_close(variant, expected, atol=1e-5, rtol=0)
    alone.sum().backward()
    assert all(parameter.grad.any() for parameter in head.parameters())


def test_a_snippet_without_points_gives_finite_scores_and_gradients():
    sample = make_sample(points=0, side=0)
    head = head_for(sample)
    scores = logits(head, sample)
    scores.sum().backward()
    assert scores.isfinite().all()
    assert all(parameter.grad.isfinite().all() for parameter in head.parameters())


def test_a_training_step_finds_no_windows(monkeypatch):
    head = head_for(sample := make_sample())
    expected, prepared = logits(head, sample), head.prepare(sample)
    monkeypatch.delattr(WindowGrid, "partition")
    assert torch.equal(head(head.collate([prepared])), expected)


def test_a_volume_that_the_cache_lacks_is_named():
    with pytest.raises(InputError, match="no occ_pr"):
        head_for(make_sample(), volumes=("counts", "occ_pr"))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_gives_the_cpu_scores():
    head = head_for(make_sample())
    batch = head.collate([head.prepare(make_sample(seed)) for seed in range(3)])
    expected, batch = head(batch), {name: value.cuda() for name, value in batch.items()}
    torch.testing.assert_close(head.cuda()(batch).cpu(), expected, atol=1e-3, rtol=0)
    with torch.autocast("cuda", torch.bfloat16):
        rounded = head(batch)
    rounded.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in head.parameters())
