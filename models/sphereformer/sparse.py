"""Sparse convolutions as gathers and matrix products, with spconv's weight layouts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from pipeline.models.errors import InputError
from pipeline.models.sphereformer.cpu import convolution as on_cpu
from pipeline.models.sphereformer.windows import pack

# Gathered numbers held at once: sized for the cache on a CPU, and for few launches on a GPU.
CPU_CHUNK, GPU_CHUNK = 2**19, 2**26
# From this many channels on, a CPU gains more by skipping empty neighbours than by one large product.
WIDE = 32


@dataclass(frozen=True)
class SparseTensor:
    """`features` (N, C) at the distinct voxels `indices` (N, 4): the sample, then three axes inside `spatial_shape`."""

    features: Tensor
    indices: Tensor
    spatial_shape: Sequence[int]

    def replace_feature(self, features: Tensor) -> Self:
        return replace(self, features=features)


class Rules(NamedTuple):
    """A rule book. At each kernel position: the input that an output reads, and the output that an input feeds.

    Both are (rows, kernel volume) and count from 1, with 0 for none.
    """

    reads: Tensor
    feeds: Tensor

    @classmethod
    def submanifold(cls, neighbours: Tensor) -> Self:
        return cls(neighbours, neighbours.flip(1))

    def inverse(self) -> "Rules":
        return Rules(self.feeds, self.reads)


def neighbours(indices: Tensor) -> Tensor:
    """The 27 neighbours (N, 27) of the voxels `indices` (N, 4), counted from 1, with 0 where there is none."""
    keys, strides = pack(indices.long())
    ordered, order = keys.sort()
    if (ordered[1:] == ordered[:-1]).any():
        raise InputError("two points of one sample share a voxel; keep one point for each voxel of pos_grid")
    steps = torch.arange(-1, 2, device=keys.device)
    wanted = keys[:, None] + (torch.cartesian_prod(steps, steps, steps) * strides[1:]).sum(1)
    found = torch.searchsorted(ordered, wanted).clamp_(max=len(keys) - 1)
    return torch.where(ordered[found] == wanted, order[found] + 1, 0).int()


def coarsen(indices: Tensor, spatial_shape: Sequence[int]) -> tuple[Tensor, Rules]:
    """The parents (M, 4) of voxels (N, 4) and the rules of a 2x2x2 convolution of stride 2 onto them.

    As in spconv, the last slab of an odd extent has no parent.
    """
    indices = indices.long()
    halved = torch.column_stack([indices[:, 0], indices[:, 1:] // 2])
    child = (halved[:, 1:] < halved.new_tensor([side // 2 for side in spatial_shape])).all(1).nonzero()[:, 0]
    keys, parent = pack(halved[child])[0].unique(return_inverse=True)
    corner = (indices[child, 1:] % 2 * indices.new_tensor([4, 2, 1])).sum(1)
    reads, feeds = indices.new_zeros(len(keys), 8), indices.new_zeros(len(indices), 8)
    reads[parent, corner], feeds[child, corner] = child + 1, parent + 1
    return halved[reads.amax(1) - 1], Rules(reads.int(), feeds.int())


def pool_mean(values: Tensor, rules: Rules) -> Tensor:
    """The mean (M, C) of the rows (N, C) that each output reads."""
    read = nn.functional.pad(values, (0, 0, 1, 0)).index_select(0, rules.reads.flatten())
    return read.unflatten(0, rules.reads.shape).sum(1) / (rules.reads > 0).sum(1, keepdim=True)


class SparseModule(nn.Module):
    """A layer that is called with features (N, C) and a rule book."""


class SparseConv(SparseModule):
    """A convolution without bias whose rule book decides whether it keeps the sites, pools them or unpools them."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(out_channels, kernel_size, kernel_size, kernel_size, in_channels))
        nn.init.kaiming_uniform_(self.weight, a=5**0.5)

    def forward(self, x: Tensor, rules: Rules) -> Tensor:
        weight = self.weight.flatten(1, 3)
        if weight.shape[1] == 1:
            # spconv reshapes this buffer instead of transposing it, and the official weights were trained so.
            return x @ weight.reshape(x.shape[1], -1)
        if torch.is_autocast_enabled(x.device.type):
            x, weight = (part.to(torch.get_autocast_dtype(x.device.type)) for part in (x, weight))
        if on_cpu.suits(x, weight):
            return on_cpu.Convolve.apply(x, weight, *rules)
        return _Convolve.apply(x, weight, rules)


class SparseSequential(nn.Sequential, SparseModule):
    """Layers in turn, with the rule book handed to those that need it."""

    def forward(self, x: Tensor, rules: Rules) -> Tensor:  # type: ignore[override]
        for layer in self:
            x = layer(x, rules) if isinstance(layer, SparseModule) else layer(x)
        return x


def _gathered(values: Tensor, table: Tensor) -> Iterator[tuple[Tensor, slice, Tensor]]:
    """The matrix (M, K C) that holds side by side the `values` (N, C) named by `table` (M, K), in bounded blocks.

    Yields each block's rows, columns and contents.
    """
    channels, width = values.shape[1], table.shape[1] * values.shape[1]
    if values.is_cpu and channels >= WIDE:
        for position, column in enumerate(table.T):
            rows = column.nonzero()[:, 0]
            yield rows, slice(position * channels, (position + 1) * channels), values.index_select(0, column[rows] - 1)
        return
    padded = nn.functional.pad(values, (0, 0, 1, 0))
    step = max((CPU_CHUNK if values.is_cpu else GPU_CHUNK) // width, 512)
    for rows, part in zip(torch.arange(len(table), device=table.device).split(step), table.split(step), strict=True):
        yield rows, slice(None), padded.index_select(0, part.flatten()).view(len(rows), width)


class _Convolve(torch.autograd.Function):
    """Backward gathers too, so it is repeatable on a GPU and keeps nothing but the input."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, rules: Rules) -> Tensor:
        ctx.save_for_backward(x, weight, rules.feeds)
        out = x.new_zeros(len(rules.reads), len(weight))
        for rows, columns, block in _gathered(x, rules.reads):
            out.index_add_(0, rows, block @ weight.flatten(1)[:, columns].T)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        x, weight, feeds = ctx.saved_tensors
        by_position = weight.transpose(0, 1).flatten(0, 1)
        grad_x = x.new_zeros(x.shape)
        grad_weight = torch.zeros_like(by_position, dtype=torch.promote_types(x.dtype, torch.float32))
        with torch.autocast(x.device.type, enabled=False):
            for rows, columns, block in _gathered(grad, feeds):
                grad_x.index_add_(0, rows, block @ by_position[columns])
                grad_weight[columns] += block.T @ x.index_select(0, rows)
        return grad_x, grad_weight.unflatten(0, (-1, len(weight))).transpose(0, 1), None
