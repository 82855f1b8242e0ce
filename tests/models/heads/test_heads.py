"""What every head promises, with its default settings and with every block switched on."""

import numpy as np
import pytest
import torch

from pipeline.models.geometry.poses import look
from pipeline.models.heads.base import to_device
from pipeline.models.heads.registry import HEADS, build_head, settings_class
from pipeline.models.simulator.aria import RGB_LENS
from pipeline.stages.runs.inputs import collate, head_inputs, input_names
from tests.support.samples import make_sample, moved, shapes_of
from tests.support.shards import upright_lens

BLOCKS = ["voxel_frustum", "stage_proxy", "candidate_relative_keys", "voxel_valid_feature", "semidense_frustum"]
BLOCKS += ["view_plane", "hull_counts", "point_encoder", "trajectory"]
CASES = {name: (name, {}) for name in HEADS} | {
    "v1-palette": ("vin-v1", {"channels": ["counts_norm"], "global_pool_mode": "mean_max", "pose_encoder": "shell_sh"}),
    "v2-everything": ("vin-v2", dict.fromkeys(BLOCKS, True) | {"frustum_tokens": 64}),
    "v2-masked": ("vin-v2", {"channels": ["free_input"], "semidense_frustum": True, "invisible_points": "mask"}),
}


class Subject:
    def __init__(self, name, options):
        torch.manual_seed(0)
        self.sample = make_sample(1, network=True)
        settings = settings_class(name)(**options).adapted(shapes_of(self.sample))
        self.head, self.names = build_head(settings, 15).eval(), input_names(settings)
        with torch.no_grad():  # so that no layer hides behind a zero
            for parameter in self.head.parameters():
                parameter += 0.05 * torch.randn_like(parameter)
        self.alone = self.values(self.sample)[0]
        self.spread = np.ptp(self.alone)
        assert self.spread > 1e-3

    def batch(self, *samples):
        return collate(self.head, [head_inputs(self.head, self.names, sample) for sample in samples])

    def values(self, *samples):
        with torch.no_grad():
            return self.head(self.batch(*samples))[..., 0].numpy()


@pytest.fixture(scope="module", params=CASES)
def subject(request):
    return Subject(*CASES[request.param])


@pytest.mark.parametrize("chosen", [[7, 2, 11, 0, 5, 9, 1, 10, 3, 8, 6, 4], [3, 3, 8], [5]], ids=str)
def test_order_and_other_candidates_change_no_score(subject, chosen):
    sample = subject.sample | {"world_from_camera": subject.sample["world_from_camera"][chosen]}
    np.testing.assert_allclose(subject.values(sample)[0], subject.alone[chosen], atol=1e-3 * subject.spread)


def test_padding_and_batch_mates_change_no_score(subject):
    larger, smaller = make_sample(2, candidates=17, points=500, network=True), make_sample(3, points=20, network=True)
    larger["trajectory"] = np.concatenate([larger["trajectory"]] * 2)
    together = subject.values(larger, subject.sample, smaller)
    assert np.isfinite(together).all()
    np.testing.assert_allclose(together[1, :12], subject.alone, atol=1e-3 * subject.spread)


@pytest.mark.parametrize(("yaw", "shift"), [(0, [30, -20, 5]), (2.1, [0, 0, 0]), (-0.7, [3, 8, -2])], ids=str)
def test_shifting_or_turning_the_world_changes_no_score(subject, yaw, shift):
    values = subject.values(moved(subject.sample, yaw, shift))[0]
    np.testing.assert_allclose(values, subject.alone, atol=1e-2 * subject.spread)


@pytest.mark.parametrize("points", [0, 1, 300])
def test_views_that_see_nothing_give_finite_scores_and_gradients(subject, points):
    sample = make_sample(4, points=points, network=True)
    sample["world_from_camera"][:6] = look([0, 0, 50], 0.0, np.pi / 2)
    sample["world_from_camera"][6] = sample["world_from_reference"]
    if not points:
        for name in ("counts", "free_input", "occ_pr", "cent_pr"):
            sample[name][:] = 0
    for samples in ([sample], [sample, make_sample(5, candidates=14, network=True)]):
        logits = subject.head(subject.batch(*samples))
        gradients = torch.autograd.grad(logits.sum(), [*subject.head.parameters()], allow_unused=True)
        assert all(x.isfinite().all() for x in (logits, *gradients) if x is not None)


def test_candidates_may_have_a_fisheye_lens(subject):
    assert np.isfinite(subject.values(subject.sample | {"camera": upright_lens(RGB_LENS).to_array()})).all()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_gives_the_scores_of_the_cpu(subject):
    batch = to_device(subject.batch(subject.sample), torch.device("cuda"))
    try:
        with torch.no_grad():
            values = subject.head.cuda()(batch)[0, :, 0].cpu().numpy()
    finally:
        subject.head.cpu()
    np.testing.assert_allclose(values, subject.alone, atol=2e-2 * subject.spread)
