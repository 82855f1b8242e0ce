import numpy as np
import pytest
import torch
from scipy.special import eval_legendre
from torch.nn import functional as F

from pipeline.models.geometry.poses import look
from pipeline.models.heads.blocks.coral import CoralLayer, class_probabilities, exceeds, rank_score
from pipeline.models.heads.blocks.layers import Attention, LearnedFourier
from pipeline.models.heads.blocks.pose_encoders import r6d, relative_poses, shell, spherical_harmonics
from pipeline.models.learning.binner import BinnerSettings, Provenance, fit_bins
from pipeline.models.learning.losses import Objective, ranking_loss, regret_loss
from pipeline.models.learning.settings import LossSettings

BINNER = fit_bins(np.linspace(0, 1, 1500), np.zeros(1500), BinnerSettings(), Provenance())


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_r6d_takes_columns():
    assert r6d(torch.arange(12.0).view(3, 4)).tolist() == [0, 4, 8, 1, 5, 9]


def test_shell_of_a_camera_on_the_right_that_looks_back_at_the_reference():
    pose = relative_poses(look([1, 1, 0], 0.0), look([1, -1, 0], np.pi / 2, roll=0.7))
    assert torch.cat(shell(torch.from_numpy(pose))).tolist() == pytest.approx([1, 0, 0, -1, 0, 0, 2, 1], abs=1e-6)


@pytest.mark.parametrize("normalization", ["component", "norm"])
def test_harmonics_obey_the_addition_theorem(normalization):
    a, b = F.normalize(torch.randn(2, 20, 3, dtype=torch.float64), dim=-1)
    products = spherical_harmonics(a, 4, normalization) * spherical_harmonics(b, 4, normalization)
    for degree in range(5):
        power = 2 * degree + 1 if normalization == "component" else 1
        expected = power * eval_legendre(degree, (a * b).sum(-1).numpy())
        np.testing.assert_allclose(products[:, degree**2 : (degree + 1) ** 2].sum(-1), expected, atol=1e-10)


def test_fourier_features_have_no_two_pi_and_are_scaled_by_their_number():
    block, x = LearnedFourier(3, 8, 16, 4, include_input=True), torch.randn(5, 3)
    phase = x @ block.frequencies.T
    torch.testing.assert_close(
        block(x), torch.cat([x, block.mlp(torch.cat([phase.cos(), phase.sin()], 1) / 8**0.5)], 1)
    )


def test_attention_equals_torchs_and_an_empty_row_gives_zeros():
    ours, theirs = Attention(16), torch.nn.MultiheadAttention(16, 4, batch_first=True)
    layers = ours.query, ours.key, ours.value
    theirs.in_proj_weight.data, theirs.in_proj_bias.data = (
        torch.cat([getattr(layer, name) for layer in layers]) for name in ("weight", "bias")
    )
    theirs.out_proj = ours.out
    query, key, value = torch.randn(3, 2, 5, 16)
    mask = torch.tensor([[True, True, False, True, False], [False] * 5])
    result = ours(query, key, value, mask)
    torch.testing.assert_close(result[:1], theirs(query[:1], key[:1], value[:1], key_padding_mask=~mask[:1])[0])
    assert not result[1].any()


def test_coral_outputs():
    logits = torch.logit(torch.tensor([0.9, 0.5, 0.6]))
    assert rank_score(logits).item() == pytest.approx(2 / 3)
    assert class_probabilities(logits).tolist() == pytest.approx(np.array([0.1, 0.4, 0, 0.6]) / 1.1)
    assert exceeds(torch.tensor([0, 2, 3]), 3).tolist() == [[0, 0, 0], [1, 1, 0], [1, 1, 1]]
    assert CoralLayer(4, 5).bias.tolist() == [1, 0.75, 0.5, 0.25]


def test_priors_alone_give_the_known_loss():
    layer, objective = CoralLayer(4, 15), Objective(LossSettings(), BINNER)
    layer.start_from_priors(objective.priors)
    batch = {"label": torch.arange(15)[None], "mask": torch.ones(1, 15, dtype=bool), "gain": torch.zeros(1, 15)}
    assert objective(layer(torch.zeros(1, 15, 4)), batch, 0)[0].item() == pytest.approx(7.437, abs=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"loss": "balanced_bce"},
        {"loss": "balanced_bce", "balance_from": "batch"},
        {"loss": "focal"},
        {"loss": "focal", "focal_alpha": 0.25, "focal_gamma": 0.5},
        {"auxiliary": "mse", "coral_weight": 0.5},
        {"auxiliary": "huber", "auxiliary_decay": 0.01},
        {"coverage_blend": 0.6},
    ],
    ids=str,
)
def test_objective_equals_its_formula_on_the_real_candidates(options):
    settings, mask = LossSettings(**options), torch.arange(30) < torch.tensor([[30], [20]])
    logits, rri, coverage = torch.randn(2, 30, 14), torch.rand(2, 30), torch.rand(2, 30)
    batch = {"mask": mask, "gain": rri, "label": torch.from_numpy(BINNER.classify(rri.numpy())), "coverage": coverage}
    total, plain = Objective(settings, BINNER)(logits, batch, 2)

    p, y = logits[mask].sigmoid().numpy(), batch["label"][mask].numpy()[:, None] > np.arange(14)
    prior = y.mean(0).clip(1e-6, 1 - 1e-6) if settings.balance_from == "batch" else BINNER.priors
    right, alpha = np.where(y, p, 1 - p), settings.focal_alpha or 1 - prior
    factor = {
        "coral": 1,
        "balanced_bce": np.where(y, (1 - prior) / prior, 1),
        "focal": np.where(y, alpha, 1 - alpha) * (1 - right) ** settings.focal_gamma,
    }[settings.loss]
    each = -settings.coral_weight * (factor * np.log(right)).sum(1)
    squares = (class_probabilities(logits[mask]).numpy() @ BINNER.bin_means - rri[mask].numpy()) ** 2
    each += {"none": 0, "mse": 10 * 0.99**2, "huber": 0.1 / 2}[settings.auxiliary] * squares
    blend = settings.coverage_blend * 4 / 6
    weights = 1 - blend + blend * (0.2 + 0.8 * coverage[mask].numpy())
    assert total.item() == pytest.approx(np.average(each, weights=weights), rel=1e-5)
    assert plain.item() == pytest.approx(-np.log(right).sum(1).mean(), rel=1e-5)


def test_regret_loss_is_the_expected_regret_of_the_real_candidates():
    values, rri = torch.tensor([[1.0, 3.0, 9.0]]).log(), torch.tensor([[0.6, 0.2, 0.9]])
    assert regret_loss(values, rri, torch.tensor([[True, True, False]])).item() == pytest.approx(0.75 * 0.4)


def test_ranking_loss_ignores_padding_and_snippets_that_gain_nothing():
    values = torch.randn(2, 4, requires_grad=True)
    rri, mask = torch.tensor([[0.1, 0.3, -0.2, 9], [0, 0, 0, 0]]), torch.tensor([[True, True, True, False]] * 2)
    loss = ranking_loss(values, rri, mask, 2.0)
    torch.testing.assert_close(loss, F.cross_entropy(values[0, :3], torch.tensor([0.1, 0.9, 0])))
    loss.backward()
    assert not values.grad[1].any()
    assert values.grad[0, 3] == 0
