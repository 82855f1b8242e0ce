"""The folded field and the compiled projections, against plain twins."""

import numpy as np
import pytest
import torch
from scipy.spatial import Delaunay
from torch.nn import functional as F

from pipeline.models.geometry.poses import invert, look, transform
from pipeline.models.heads.base import pad_and_stack
from pipeline.models.heads.blocks import projection
from pipeline.models.heads.vin import voxels
from pipeline.models.heads.vin.field import SceneField
from pipeline.models.heads.vin.pooling import activate, activated_sums
from pipeline.models.heads.vin.settings import VinV1Settings, VinV2Settings
from pipeline.models.simulator.aria import RGB_LENS
from tests.support.samples import CAMERA, make_sample, shapes_of
from tests.support.shards import upright_lens

EVIDENCE = ("occ_input", "counts_norm", "observed", "unknown", "free_input")
EVERY = (*EVIDENCE, "occ_pr", "cent_pr", "new_surface_prior")


def plain_field(module, sample, settings, grid):
    """Convolution, GroupNorm, GELU, pooling and sampling, as the design states them."""
    volume = torch.from_numpy(voxels.channel_values(sample, settings))[None]
    volume = volume.half().float() if voxels.is_dense(settings) else volume
    field = F.gelu(module.norm(F.conv3d(volume, module.projection.weight[..., None, None, None])))
    points = transform(invert(sample["world_from_voxel"]), voxels.frustum_points(sample, settings))
    where = torch.from_numpy((points - [0, 2, 0]) / 2).float()
    sampled = F.grid_sample(field, where[None, None], padding_mode="border", align_corners=False)[0, :, 0].movedim(
        0, -1
    )
    valid = (where.abs() <= 1 - 1 / field.shape[-1]).all(-1, keepdim=True)
    assert 0.05 < valid.float().mean() < 0.95
    if settings.use_unknown_token:
        local = torch.where(valid, sampled, module.unknown).mean(1)
    else:
        local = (sampled * valid).sum(1) / valid.sum(1).clamp_min(1)
    return F.adaptive_avg_pool3d(field, grid)[0].flatten(1).T, field[0].amax((1, 2, 3)), local


@pytest.mark.parametrize("channels", [EVIDENCE, EVERY, ("neck_feat", "occ_input")], ids=["palette", "dense", "neck"])
@pytest.mark.parametrize(("grid", "unknown"), [(6, True), (5, False), (1, True)])
def test_field_and_its_gradients_equal_the_plain_layers(channels, grid, unknown):
    torch.manual_seed(0)
    settings = VinV1Settings(channels=channels, use_unknown_token=unknown, field_dim=12)
    samples = [make_sample(seed, network=True, neck=True) for seed in range(2)]
    samples[1]["counts"] //= 3  # a smaller palette, so that it is padded
    module = SceneField(settings, with_maximum=True)
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter)
    output = module(pad_and_stack([voxels.prepare_field(sample, settings, grid) for sample in samples]))
    ours = [output.tokens, output.maximum, output.local]
    plain = [torch.stack(x) for x in zip(*(plain_field(module, s, settings, grid) for s in samples), strict=True)]
    torch.testing.assert_close(ours, plain, rtol=1e-4, atol=2e-5)
    probes = [torch.randn_like(x) for x in plain]
    gradients = [torch.autograd.grad(outputs, [*module.parameters()], probes) for outputs in (ours, plain)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=2e-4)


def test_fused_kernel_is_exact_gelu_for_every_float16():
    every = torch.arange(-(2**15), 2**15).short().view(torch.float16)
    rows = every[every.isfinite()].view(1, -1, 1, 1)
    weight, bias = torch.ones(1, 1, 1), torch.zeros(1, 1, 1)
    fused = activated_sums(rows, torch.ones(rows.shape[:3]), weight, bias)
    torch.testing.assert_close(fused, activate(rows, weight, bias)[..., 0], rtol=1e-6, atol=1e-6)


def test_channels():
    volumes = {
        "counts": np.array([0, 3, 15], np.uint8),
        "occ_input": np.array([0, 1, 0], np.uint8),
        "free_input": np.array([1, 0, 0], np.uint8),
        "occ_pr": np.array([0.25, 0.5, 0]),
        "cent_pr": np.array([0, 0.1, 0.2]),
    }
    expected = [[0, 1, 0], [0, 0.5, 1], [0, 1, 1], [1, 0, 0], [1, 0, 0], [0.25, 0.5, 0], [0, 0.1, 0.2], [0.25, 0, 0]]
    np.testing.assert_allclose(voxels.channel_values(volumes, VinV2Settings(channels=EVERY)), expected, rtol=1e-6)
    options = {"counts_norm": "linear", "free_space": "proxy", "occ_pr_is_logits": True}
    other = voxels.channel_values(volumes, VinV2Settings(channels=["counts_norm", "free_input", "occ_pr"], **options))
    np.testing.assert_allclose(other, [[0, 0.2, 1], [0, 0, 1], 1 / (1 + np.exp(-volumes["occ_pr"]))], rtol=1e-6)


def test_default_channels_are_those_that_the_cache_has():
    evidence, network = (VinV2Settings().adapted(shapes_of(make_sample(network=n))) for n in (False, True))
    assert evidence.channels == ("occ_input", "counts_norm", "free_input")
    assert set(network.channels) - set(evidence.channels) == {"occ_pr", "cent_pr", "new_surface_prior"}
    for channels in ([], ["observed", "observed"], ["colour"]):
        with pytest.raises(ValueError, match="channels"):
            VinV2Settings(channels=channels)


def test_tokens_and_camera_samples_index_volumes_as_z_y_x():
    sample = make_sample()
    sample["counts"][:] = 0
    sample["counts"][0:2, 4:6, 10:12] = 7
    field = voxels.prepare_field(sample, VinV2Settings(channels=["observed"]), 6)
    centre = voxels.token_centres(sample, 6)[(field["pool"] @ field["field"][0, 0]).argmax()]
    assert centre == pytest.approx([5 / 3, 5 / 3, -5 / 3])
    positions = transform(sample["world_from_voxel"], np.array([centre, centre[::-1], centre + np.array([1, 0, 0])]))
    sample["world_from_camera"] = look(positions, 0.0)
    assert voxels.observed_at_cameras(sample, VinV2Settings()) == pytest.approx([1, 0, 0])


def test_frustum_points_span_the_image_at_each_depth():
    sample = make_sample(candidates=1)
    local = transform(invert(sample["world_from_camera"][0]), voxels.frustum_points(sample, VinV1Settings())[0])
    assert np.unique(CAMERA.project(local)[0].round(6)).tolist() == [2.5, 40.5, 78.5, 116.5]
    assert np.unique(local[:, 2].round(6)).tolist() == [0.5, 1, 2, 3]


@pytest.mark.parametrize("camera", [CAMERA, upright_lens(RGB_LENS)], ids=["pinhole", "fisheye"])
def test_projection_features_equal_a_plain_loop(camera):
    sample = make_sample(camera=camera, candidates=30)
    points = sample["points"].copy()
    sample["points"] = np.insert(points, 5, np.nan, axis=0)
    expected = []
    for pose in sample["world_from_camera"]:
        local = transform(invert(pose), points)
        pixels, seen = camera.project(local)
        seen &= local[:, 2] > projection.LENS_COSINE * np.linalg.norm(local, axis=1)
        coverage = len(np.unique((pixels[seen] + 0.5) * 16 // camera.width, axis=0)) / 256
        depths = local[seen, 2] if seen.any() else np.zeros(1)
        expected.append([coverage, 1 - coverage, seen.mean(), depths.mean(), depths.std()])
    assert [0, 1, 0, 0, 0] in expected
    np.testing.assert_allclose(projection.view_features(sample), expected, atol=1e-5)


@pytest.mark.parametrize("keep_invisible", [True, False])
def test_point_tokens_prefer_visible_points(keep_invisible):
    sample = make_sample()
    sample["obs_count"][:] = 40
    seen = (projection.view_features(sample)[:, 2] * 300).round()
    tokens, visible, real = projection.point_tokens(sample, 4096, 50, keep_invisible).values()
    assert seen.min() < 50 < seen.max()
    assert (visible.sum(1) == np.minimum(seen, 50)).all()
    assert real.all() if keep_invisible else (real == visible).all()
    assert not tokens[~visible][:, :3].any()
    assert abs(tokens[visible][:, :2]).max() <= 1
    assert tokens[real][:, 4] == pytest.approx(1)


def test_hull_shares_equal_qhulls():
    filled = np.random.default_rng(0).random((10, 12, 12)) < 0.06
    cells = np.argwhere(np.ones((12, 12)))
    hull = np.array([(Delaunay(np.argwhere(x)).find_simplex(cells, tol=1e-9) >= 0).mean() for x in filled])
    expected = np.stack([hull - filled.mean((1, 2)), 1 - hull], axis=1)
    np.testing.assert_allclose(projection.hull_shares(filled), expected, atol=1e-6)
    assert projection.hull_shares(np.zeros((1, 4, 4), bool)).tolist() == [[0, 1]]
