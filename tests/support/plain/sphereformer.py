"""SphereFormer's kernels written the slow and obvious way, in float64."""

import itertools
import math

import torch
from torch.nn import functional as F


def radial_row(difference, first_bin, offset):
    magnitude = 0
    while ((2 + (magnitude + 1) % 2) * 2 ** ((magnitude + 1) // 2) - 2) * first_bin <= abs(difference):
        magnitude += 1
    return min(max(offset + magnitude if difference >= 0 else offset - magnitude - 1, 0), 2 * offset - 1)


def spherical(pos):
    return torch.tensor(
        [
            [math.degrees(math.atan2(y, x)) + 180, math.degrees(math.atan2(math.hypot(x, y), z)), math.hypot(x, y, z)]
            for x, y, z in pos.tolist()
        ],
        dtype=torch.float64,
    )


def attention(module, x, pos, batch):
    """Every point against every other, with those in other windows masked."""
    query, key, value = module.qkv(x).unflatten(1, (3, module.num_heads, -1)).unbind(1)
    query, half, branches = query * module.scale, module.num_heads // 2, []
    for grid, suffix, heads in zip(module.grids, ["", "_sphere"], [slice(half), slice(half, None)], strict=True):
        coords = spherical(pos) if suffix else pos
        shifted, window = coords - coords.amin(0), coords.new_tensor(grid.window)
        home = torch.column_stack([batch, (shifted / window).floor()])
        cells = (shifted % window / coords.new_tensor(grid.quant)).floor().long()
        rows = cells[:, None] - cells + grid.length - 1
        if suffix:
            radii = coords[:, 2].tolist()
            rows[..., 2] = torch.tensor(
                [[radial_row(a - b, grid.first_bin, grid.length) for b in radii] for a in radii]
            )
        r_query, r_key, r_value = (
            sum(getattr(module, f"relative_pos_{role}_table{suffix}")[rows[..., axis], axis] for axis in range(3))
            for role in ("query", "key", "value")
        )
        q, k, v = query[:, None, heads], key[None, :, heads], value[None, :, heads]
        logits = (q * k + q * r_query + k * r_key).sum(-1)
        weights = logits.masked_fill((home[:, None] != home).any(-1)[..., None], -torch.inf).softmax(1)
        branches.append((weights[..., None] * (v + r_value)).sum(1))
    return module.proj(torch.cat(branches, 1).flatten(1))


def dense(x, indices, shape):
    volume = x.new_zeros(int(indices[:, 0].max()) + 1, *shape, x.shape[1])
    return volume.index_put(tuple(indices.T), x).movedim(-1, 1)


def at(volume, indices):
    return volume.movedim(1, -1)[tuple(indices.T)]


def submanifold(x, weight, indices, shape):
    return at(F.conv3d(dense(x, indices, shape), weight.movedim(-1, 1), padding=1), indices)


def down(x, weight, indices, shape, parents):
    return at(F.conv3d(dense(x, indices, shape), weight.movedim(-1, 1), stride=2), parents)


def up(x, weight, indices, shape, parents):
    coarse = dense(x, parents, [side // 2 for side in shape])
    odd = [side % 2 for side in shape]
    return at(F.conv_transpose3d(coarse, weight.movedim(-1, 0), stride=2, output_padding=odd), indices)


def random_voxels(count, shape, samples=2):
    """(count, 4) distinct voxels in no order."""
    every = torch.tensor(list(itertools.product(range(samples), *map(range, shape))))
    return every[torch.randperm(len(every))[:count]]
