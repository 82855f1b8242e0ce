"""Narrow sparse convolutions, pair by pair. Wide ones gain more from torch's matrix products."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pipeline.models.compute.jit import kernel
from pipeline.models.compute.simd import LANES, item, load, splat, store

_WIDEST = 32


def suits(x: Tensor, weight: Tensor) -> bool:
    are_narrow = all(width % LANES == 0 and width <= _WIDEST for width in (weight.shape[0], weight.shape[2]))
    return x.is_cpu and x.dtype == weight.dtype == torch.float32 and are_narrow


class Convolve(torch.autograd.Function):
    """Features (N, in) and a weight (out, kernel volume, in), by the two tables of `sparse.Rules`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, reads: Tensor, feeds: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight, reads, feeds)
        return _convolved(x, weight.permute(1, 2, 0), reads)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None]:
        x, weight, reads, feeds = ctx.saved_tensors
        by_position = weight.new_empty(weight.shape[1], weight.shape[2], len(weight))
        pairs = np.empty((2, len(reads) + 1), np.int32)
        _correlate(_array(x), _array(grad), _array(reads.int()), pairs, by_position.numpy())
        return _convolved(grad, weight.permute(1, 0, 2), feeds), by_position.permute(2, 0, 1), None, None


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


def _convolved(x: Tensor, weight: Tensor, table: Tensor) -> Tensor:
    out = x.new_empty(len(table), weight.shape[2])
    _convolve(_array(x), _array(weight), _array(table.int()), np.empty(table.shape[1] + 1, np.int32), out.numpy())
    return out


@kernel
def _convolve(x: np.ndarray, weight: np.ndarray, table: np.ndarray, present: np.ndarray, out: np.ndarray) -> None:
    """`weight` is (kernel volume, in, out). Four sums run side by side, as each must wait for its last step."""
    positions, inputs, outputs = weight.shape
    for row in range(len(table)):
        count = 0
        for position in range(positions):
            present[np.uint64(count)], count = position, count + (item(table, row * positions + position) > 0)
        for block in range(0, outputs, LANES):
            a, b, c, d = splat(0), splat(0), splat(0), splat(0)
            for position in present[:count]:
                first = (item(table, row * positions + position) - 1) * inputs
                for start in range(0, inputs, LANES):
                    for step in range(0, LANES, 4):
                        channel, at = first + start + step, (position * inputs + start + step) * outputs + block
                        a = a + load(weight, at) * item(x, channel)
                        b = b + load(weight, at + outputs) * item(x, channel + 1)
                        c = c + load(weight, at + 2 * outputs) * item(x, channel + 2)
                        d = d + load(weight, at + 3 * outputs) * item(x, channel + 3)
            store(out, row * outputs + block, (a + b) + (c + d))


@kernel
def _correlate(x: np.ndarray, grad: np.ndarray, reads: np.ndarray, pairs: np.ndarray, out: np.ndarray) -> None:
    """The weight's gradient, as (kernel volume, in, out)."""
    positions, inputs, outputs = out.shape
    sources, targets = pairs[0], pairs[1]
    for position in range(positions):
        count = 0
        for row in range(len(reads)):
            source = item(reads, row * positions + position)
            sources[np.uint64(count)], targets[np.uint64(count)] = source - 1, row
            count += source > 0
        for block in range(0, outputs, LANES):
            for channel in range(0, inputs, 4):
                a, b, c, d = splat(0), splat(0), splat(0), splat(0)
                for pair in range(count):
                    at, given = (
                        item(sources, pair) * inputs + channel,
                        load(grad, item(targets, pair) * outputs + block),
                    )
                    a, b = a + given * item(x, at), b + given * item(x, at + 1)
                    c, d = c + given * item(x, at + 2), d + given * item(x, at + 3)
                for step, total in enumerate((a, b, c, d)):
                    store(out, (position * inputs + channel + step) * outputs + block, total)
