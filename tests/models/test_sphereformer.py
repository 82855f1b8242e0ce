import copy
import os

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from pipeline.models.errors import InputError
from pipeline.models.sphereformer import sparse, tiles
from pipeline.models.sphereformer.attention import SphereFormerBlock, WindowedRelPosAttention
from pipeline.models.sphereformer.checkpoint import load_checkpoint
from pipeline.models.sphereformer.sparse import Rules, SparseConv, SparseTensor, coarsen, neighbours
from pipeline.models.sphereformer.unet import SphereFormerSegmentation, SphereFormerUBlock
from pipeline.models.sphereformer.windows import cart2sphere, exponential_split
from tests.support.plain import sphereformer as plain

SIZE_NAMES = ("window_size", "window_size_sphere", "quant_size", "quant_size_sphere")
SIZES = ((1.5, 1.5, 1.5), (60, 60, 6), (0.25, 0.25, 0.25), (7.5, 7.5, 1))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def golden(shared_data, name):
    with np.load(shared_data / "sphereformer" / f"{name}.npz") as file:
        data = {key: torch.from_numpy(value) for key, value in file.items()}
    return data, {key.removeprefix("param."): value for key, value in data.items() if key.startswith("param.")}


def close(actual, expected, tolerance=1e-5):
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


def small_network(**options):
    return SphereFormerSegmentation(4, 3, **dict(zip(SIZE_NAMES, SIZES, strict=True)) | {"layers": (32, 48)} | options)


def small_cloud(count=120):
    indices = plain.random_voxels(count, (9, 8, 6))
    pos = (indices[:, 1:] + torch.rand(count, 3) - 4) * 0.4
    return torch.randn(count, 4), pos, indices[:, 1:], indices[:, 0]


def assert_same_with_gradients(actual, expected, leaves):
    close(actual, expected, 1e-9)
    direction = torch.randn_like(actual)
    close(*(torch.autograd.grad(y, leaves, direction) for y in (actual, expected)), 1e-9)


def test_attention_and_its_gradients_match_the_official_code(shared_data):
    data, weights = golden(shared_data, "attention")
    module = WindowedRelPosAttention(48, 3, *(data[name] for name in SIZE_NAMES))
    module.load_state_dict(weights)
    y = module(data["x"].requires_grad_(), data["pos"], data["batch"])
    y.backward(data["grad_y"])
    close(cart2sphere(data["pos"]), data["pos_sphere"], 1e-4)
    close(y, data["y"])
    close(data["x"].grad, data["grad_x"])
    for name, parameter in module.named_parameters():
        close(parameter.grad, data[f"grad.{name}"], 1e-4)

    plan = module.plan(data["pos"], data["batch"])
    for grid, windows, name in zip(module.grids, plan, ["pairs_cubic", "pairs_sphere"], strict=True):
        pairs = []
        for members in windows.order.split(windows.sizes.tolist()):
            rows = grid.table_rows(windows.cells[members], windows.cells[members]).mT.flatten(0, 1)
            pairs += torch.cat([torch.cartesian_prod(members, members), rows], 1).tolist()
        assert sorted(pairs) == data[name].tolist()


def test_convolutions_match_spconv(shared_data):
    data, _ = golden(shared_data, "sparse_conv")

    def convolve(name, x, rules):
        weight = data[f"{name}_weight"]
        layer = SparseConv(weight.shape[-1], len(weight), weight.shape[1])
        layer.load_state_dict({"weight": weight})
        return layer(x, rules)

    same = Rules.submanifold(neighbours(data["indices"]))
    close(convolve("subm3", data["x"], same), data["subm3_y"])
    close(convolve("subm1", data["x"], same), data["subm1_y"])
    parents, rules = coarsen(data["indices"], data["spatial_shape"].tolist())
    coarse = convolve("down", data["x"], rules)
    assert sorted(data["down_indices"].tolist()) == parents.tolist()
    close(coarse[[parents.tolist().index(row) for row in data["down_indices"].tolist()]], data["down_y"])
    close(convolve("up", coarse, rules.inverse()), data["up_y"])


def test_the_network_matches_the_official_one(shared_data, tmp_path):
    data, weights = golden(shared_data, "unet")
    torch.save(weights, tmp_path / "weights.pth")
    model = SphereFormerSegmentation(4, 5, layers=(32, 48), **{name: data[name] for name in SIZE_NAMES}).eval()
    load_checkpoint(model, tmp_path / "weights.pth")
    close(model(data["x"], data["pos"], data["pos_grid"], data["batch"]), data["logits"])


def test_the_default_network_has_the_official_size_and_windows():
    with torch.device("meta"):
        model = SphereFormerSegmentation(4, 19, drop_path=0.3)
    assert sum(parameter.numel() for parameter in model.parameters()) == 32_311_715
    assert model.num_features == 32
    deepest = model.unet.u.u.u.u.transformer_block
    assert deepest.drop_path == pytest.approx(0.3 * 4 / 6)
    assert [grid.window for grid in deepest.attn.grids] == [(4.8, 4.8, 4.8), (10.125, 10.125, 80)]


def test_spherical_coordinates_put_the_seam_behind():
    pos = torch.tensor([[1, 0, 0], [0, 1, 0], [-1, 0.0, 0], [-1, -0.0, 0], [0, 0, -2], [0, 0, 0], [3, -4, 12]])
    expected = [
        [180, 90, 1],
        [270, 90, 1],
        [360, 90, 1],
        [0, 90, 1],
        [180, 180, 2],
        [180, 0, 0],
        [126.8699, 22.6199, 13],
    ]
    close(cart2sphere(pos), torch.tensor(expected), 1e-4)


@pytest.mark.parametrize(("first_bin", "offset"), [(0.0125, 24), (0.3, 5)])
def test_radial_rows_follow_the_bin_edges(first_bin, offset):
    pos = torch.rand(200, 3, dtype=torch.float64) * 10 ** torch.linspace(-3, 2.5, 200)[:, None]
    query, key = torch.randint(200, (2, 2000))
    index = torch.full((2000, 3), 7)
    assert exponential_split(pos, query, key, index, first_bin, offset) is index
    differences = (pos[query, 2] - pos[key, 2]).tolist()
    assert index.tolist() == [[7, 7, plain.radial_row(d, first_bin, offset)] for d in differences]


@pytest.mark.parametrize("tile", [1, 2**18])
def test_attention_equals_its_plain_twin_with_a_crowded_window(monkeypatch, tile):
    monkeypatch.setattr(tiles, "CPU_TILE", tile)
    module = WindowedRelPosAttention(20, 5, *SIZES, radial_split_exponent=0.07, qk_scale=0.7).double()
    for parameter in module.parameters():
        parameter.data.normal_(std=0.3)
    pos = torch.cat([torch.randn(90, 3) * 1.2, torch.rand(80, 3) * 0.3 + 2]).double()
    x, batch = torch.randn(170, 20).double().requires_grad_(), (torch.rand(170) < 0.2).long()
    assert all(windows.sizes.max() > tiles.MIN_QUERIES for windows in module.plan(pos, batch))
    assert_same_with_gradients(module(x, pos, batch), plain.attention(module, x, pos, batch), [x, *module.parameters()])


@pytest.mark.parametrize("wide_from", [1, 100])
def test_convolutions_equal_dense_ones_on_odd_extents(monkeypatch, wide_from):
    monkeypatch.setattr(sparse, "WIDE", wide_from)
    monkeypatch.setattr(sparse, "CPU_CHUNK", 1)
    shape = (11, 10, 7)
    indices = plain.random_voxels(700, shape)
    parents, rules = coarsen(indices, shape)
    x, coarse = (torch.randn(len(sites), 3).double().requires_grad_() for sites in (indices, parents))
    wide, strided = SparseConv(3, 5, 3).double(), SparseConv(3, 5, 2).double()
    for layer, book, values, twin, extra in [
        (wide, Rules.submanifold(neighbours(indices)), x, plain.submanifold, ()),
        (strided, rules, x, plain.down, (parents,)),
        (strided, rules.inverse(), coarse, plain.up, (parents,)),
    ]:
        expected = twin(values, layer.weight, indices, shape, *extra)
        assert_same_with_gradients(layer(values, book), expected, [values, layer.weight])


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        self.size = max([self.size, *(leaf.numel() for leaf in tree_leaves(result) if torch.is_tensor(leaf))])
        return result


def test_a_crowded_window_neither_builds_nor_keeps_all_its_pairs():
    count, kept = 2500, []
    module = WindowedRelPosAttention(32, 2, *SIZES)
    x, pos, batch = torch.randn(count, 32), torch.rand(count, 3) + 2, torch.zeros(count, dtype=torch.long)
    assert [windows.sizes.tolist() for windows in module.plan(pos, batch)] == [[count], [count]]
    with LargestTensor() as largest:
        with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.numel()) or t, lambda t: t):
            y = module(x, pos, batch)
        y.sum().backward()
    assert largest.size <= 3 * tiles.CPU_TILE < count**2 / 5
    assert sum(kept) < 300 * count


@pytest.mark.parametrize(
    "options",
    [
        {"drop_path": 0.3},
        {"block_reps": 3, "head_dim": 8, "sphere_layers": (2,), "norm": "layer_norm", "act": "gelu"},
        {"block_reps": 1, "norm": None, "act": torch.nn.LeakyReLU, "act_kwargs": {"negative_slope": 0.2}},
    ],
)
def test_the_network_learns(options):
    model, cloud = small_network(**options), small_cloud()
    optimiser, losses = torch.optim.Adam(model.parameters(), 3e-3), []
    for _ in range(10):
        loss = torch.nn.functional.cross_entropy(model(*cloud), cloud[2][:, 0] // 3)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    assert losses[-1] < 0.8 * losses[0]
    assert all(parameter.grad.any() for parameter in model.parameters())


def test_a_fixed_origin_frees_a_sample_from_its_batch_mates():
    x, pos, grid, batch = small_cloud()
    block = SphereFormerUBlock((32, 32), 1, *SIZES, norm="layer_norm")
    x, indices, own = x.repeat(1, 8), torch.column_stack([batch, grid]), batch == 0
    pos[~own] -= 0.7

    def fixed(rows):
        return block.run(x[rows], block.plan(indices[rows], (16, 16, 16), pos[rows], origin=(0, 0, 0)))

    def shared(rows):
        return block(SparseTensor(x[rows], indices[rows], (16, 16, 16)), pos[rows], batch[rows]).features

    close(fixed(...)[own], fixed(own))
    assert (shared(...)[own] - shared(own)).abs().max() > 0.01


def test_stochastic_depth_drops_single_points_in_training_only():
    block = SphereFormerBlock(32, 2, *SIZES, drop_path=0.5)
    x, pos, _, batch = small_cloud(400)
    x = x.repeat(1, 8)
    assert 0.15 < (block(x, pos, batch) == x).all(1).float().mean() < 0.35
    assert not (block.eval()(x, pos, batch) == x).all(1).any()


def test_no_points_and_mixed_precision():
    model, cloud = small_network().eval(), small_cloud()
    assert model(*(part[:0] for part in cloud)).shape == (0, 3)
    with torch.autocast("cpu", torch.bfloat16):
        logits = model(*cloud)
    logits.sum().backward()
    close(logits.float(), model(*cloud), 0.05)
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"base_channels": 16}, "must equal the first"),
        ({"head_dim": 32}, "2 or more heads"),
        ({"window_size": (1.6, 1.6, 1.6)}, "overrun the tables"),
        ({"window_size_sphere": (60, 30, 6)}, "same number of cells"),
        ({"quant_size": (0, 1, 1)}, "three positive numbers"),
        ({"norm": "batchnorm"}, "batch_norm"),
    ],
)
def test_senseless_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        small_network(**options)


def test_senseless_points_are_named():
    model, (x, pos, grid, batch) = small_network(), small_cloud()
    for inputs, message in [
        ((x, pos, grid // 2, batch), "share a voxel"),
        ((x, pos, grid - 1, batch), "0 or more"),
        ((x, pos, grid * 2**30, batch), "too many to index"),
        ((x, pos / 0, grid, batch), "finite"),
        ((x, pos, grid.float(), batch), "whole voxel"),
        ((x[1:], pos, grid, batch), r"\(119, 4\)"),
    ]:
        with pytest.raises(InputError, match=message):
            model(*inputs)


def test_the_released_checkpoint_layout_loads(tmp_path):
    source, model = small_network(), small_network()
    weights = {f"module.{name}": value for name, value in source.state_dict().items()}
    for name in ("module.unet.conv.2.weight", "module.unet.deconv.2.weight"):
        weights[name] = weights[name].permute(1, 2, 3, 0, 4).contiguous()
    torch.save({"epoch": 50, "state_dict": weights, "best_iou": np.float64(0.6)}, tmp_path / "model.pth")
    load_checkpoint(model, tmp_path / "model.pth")
    close(model.state_dict(), source.state_dict(), 0)


def test_wrong_damaged_and_unsafe_checkpoints_change_nothing(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    model = small_network()
    before = copy.deepcopy(model.state_dict())
    torch.save({"state_dict": MakesFolder()}, tmp_path / "code.pth")
    torch.save(small_network(layers=(32, 64)).state_dict(), tmp_path / "other.pth")
    torch.save([1, 2], tmp_path / "list.pth")
    (tmp_path / "cut.pth").write_bytes((tmp_path / "other.pth").read_bytes()[:5000])
    for name in ("code", "other", "list", "cut", "absent"):
        with pytest.raises(InputError, match=f"{name}.pth"):
            load_checkpoint(model, tmp_path / f"{name}.pth")
    assert not (tmp_path / "ran").exists()
    close(model.state_dict(), before, 0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_gives_the_cpu_logits_and_gradients():
    model, cloud = small_network(act="gelu"), small_cloud(400)
    on_gpu, gpu_cloud = copy.deepcopy(model).cuda(), [part.cuda() for part in cloud]
    expected, actual = model(*cloud), on_gpu(*gpu_cloud)
    close(actual.cpu(), expected, 1e-3)
    expected.square().mean().backward()
    actual.square().mean().backward()
    close([p.grad.cpu() for p in on_gpu.parameters()], [p.grad for p in model.parameters()], 1e-3)
    with torch.autocast("cuda", torch.bfloat16):
        rounded = on_gpu(*gpu_cloud)
    rounded.float().square().mean().backward()
    close(rounded.float(), actual, 0.2)


@pytest.mark.parametrize("seed", range(2))
def test_the_cpus_kernels_equal_the_torch_code_in_values_and_gradients(seed):
    torch.manual_seed(seed)
    sizes = (1.2, 1.2, 1.2), (30, 30, 9), (0.2, 0.2, 0.2), (5, 5, 1.5)
    block = SphereFormerUBlock((32, 48), 1, *sizes, radial_split_exponent=0.2, norm="layer_norm")
    for name, parameter in block.named_parameters():
        if "table" in name:
            parameter.data.normal_(std=0.3)
    indices = torch.randint(0, 14, (900, 4)).remainder(torch.tensor([2, 14, 14, 8])).unique(dim=0)
    plan = block.plan(indices, (14, 14, 8), (indices[:, 1:] - 6.3 + 0.3 * torch.rand(len(indices), 3)) * 0.2)
    x, direction, results = torch.randn(len(indices), 32), torch.randn(len(indices), 32), []
    for dtype in (torch.float32, torch.float64):  # Only float32 has kernels.
        inputs = [x.to(dtype).detach().requires_grad_(), *block.to(dtype).parameters()]
        out = block.run(inputs[0], plan)
        results.append([out, *torch.autograd.grad(out, inputs, direction.to(dtype))])
    for fast, plain_result in zip(*results, strict=True):
        torch.testing.assert_close(fast.double(), plain_result, rtol=0, atol=2e-4 * plain_result.abs().max().item())
