import numpy as np
import pytest
import torch

from pipeline.models.heads.base import pad_and_stack
from pipeline.models.heads.vin.pointnext import PointNeXt, farthest_points, prepare_points


def cloud(count, seed=0):
    rng = np.random.default_rng(seed)
    return (rng.random((count, 3)) ** 3).astype(np.float32), rng.uniform(0.001, 0.01, count).astype(np.float32)


def plain_farthest(points, count):
    picked = [0]
    while len(picked) < count:
        picked.append(int(torch.cdist(points, points[picked]).amin(1).argmax()))
    return picked


def plain_pointnext(model, points, inv_dist_std):
    """Samples and groups afresh at each stage, one ball at a time."""
    pos = torch.from_numpy(points)
    x = model.stem(torch.column_stack([pos, torch.from_numpy(inv_dist_std) * 100]))
    for stage in model.stages:
        centres, rows = plain_farthest(pos.double(), -(-len(pos) // 4)), []
        for centre in centres:
            distances, order = (pos - pos[centre]).norm(dim=1).sort()
            ball = order[distances < stage.radius][:32]
            first = stage.of_features(x[ball]) + stage.of_offset((pos[ball] - pos[centre]) / stage.radius)
            rows.append((stage.rest(first).amax(0) + stage.skip(x[centre])).relu())
        x, pos = torch.stack(rows), pos[centres]
    return model.out(x.amax(0))


def test_a_padded_batch_equals_the_plain_twin_on_each_cloud_alone():
    torch.manual_seed(0)
    model, clouds = PointNeXt(24), [cloud(count, count) for count in (600, 1, 37)]
    actual = model(pad_and_stack([prepare_points(*each) for each in clouds]))
    expected = torch.stack([plain_pointnext(model, *each) for each in clouds])
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
    gradients = [torch.autograd.grad(y.square().sum(), list(model.parameters())) for y in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("counts", [(0,), (0, 50)])
def test_no_points_give_finite_values_and_gradients(counts):
    model = PointNeXt()
    encoded = model(pad_and_stack([prepare_points(*cloud(count)) for count in counts]))
    encoded.sum().backward()
    torch.testing.assert_close(encoded[0], model.out.bias)
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_repeated_points_are_each_picked_once():
    assert sorted(farthest_points(np.ones((6, 3)), 6)) == list(range(6))
