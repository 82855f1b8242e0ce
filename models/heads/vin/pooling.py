"""Weighted sums of GELU(affine map) over groups of voxels, which is all that the dense field costs.

The sums are tiny and so is their Jacobian. On the CPU one pass computes both, for sixteen channels at once, and the
activations, 7 MB a snippet, never exist.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.polynomial import chebyshev
from torch import Tensor
from torch.nn import functional as F

from pipeline.models.compute.devices import kernel_threads
from pipeline.models.compute.jit import compiled, inlined
from pipeline.models.compute.lanewise import add_to
from pipeline.models.compute.simd import LANES, item, load, splat, store
from pipeline.models.compute.threads import thread_map

_CHUNK = 256
_LIMIT = 5.3
"""Beyond this the normal distribution function is within 6e-8 of 0 or 1."""


def activate(rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """GELU(weight (B, C, F) @ rows (B, G, F, M) + bias (B, C, 1)), as (B, G, C, M)."""
    weight, bias = (x[:, None].expand(-1, rows.shape[1], -1, -1).flatten(0, 1) for x in (weight, bias))
    return F.gelu(torch.baddbmm(bias, weight, rows.flatten(0, 1).float())).unflatten(0, rows.shape[:2])


def activated_sums(rows: Tensor, shares: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """(B, G, C): the sum of `activate` over each group's rows, weighted by `shares` (B, G, M)."""
    if not rows.is_cpu:
        return (activate(rows, weight, bias) * shares[:, :, None]).sum(-1, dtype=torch.float32)
    channels = weight.shape[1]
    affine = F.pad(torch.cat([weight, bias], -1), (0, 0, 0, -channels % LANES))
    return _FusedSums.apply(rows, shares, affine.unflatten(1, (-1, LANES)).mT).flatten(2)[..., :channels]


class _FusedSums(torch.autograd.Function):
    """`affine` is (B, C / 16, F + 1, 16), and the sums are (B, G, C / 16, 16)."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, shares: Tensor, affine: Tensor) -> Tensor:
        halves, maps = rows.contiguous().numpy().view(np.uint16), affine.detach().contiguous().numpy()
        weights = shares.contiguous().numpy()
        sums = np.zeros((*rows.shape[:2], maps.shape[1], LANES), np.float32)
        jacobian = np.zeros((*rows.shape[:2], *maps.shape[1:]), np.float32)

        def run(i: int) -> None:
            _sums(halves[i], weights[i], maps[i], sums[i], jacobian[i], ctx.needs_input_grad[2])

        thread_map(run, range(len(rows)), kernel_threads())
        ctx.save_for_backward(torch.from_numpy(jacobian))
        return torch.from_numpy(sums)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None, Tensor]:
        return None, None, (gradient[..., None, :] * ctx.saved_tensors[0]).sum(1)


def _series(function: Callable[[float], float], degree: int) -> tuple[np.float32, ...]:
    """Highest power first: P in function(x) = 1/2 + x P(t), where t = 2 (x / limit)² - 1."""
    t = chebyshev.chebpts1(200)
    x = _LIMIT * np.sqrt((t + 1) / 2)
    fit = chebyshev.chebfit(t, (np.vectorize(function)(x) - 0.5) / x, degree, w=x)
    return tuple(chebyshev.cheb2poly(fit)[::-1].astype(np.float32))


# These err by at most 2e-7 and 4e-5.
_BELOW = _series(lambda x: math.erfc(-x / math.sqrt(2)) / 2, 14)
_SLOPE = _series(lambda x: math.erfc(-x / math.sqrt(2)) / 2 + x * math.exp(-x * x / 2) / math.sqrt(2 * math.pi), 11)


@inlined
def _evaluate(series: tuple, z: float) -> float:
    x = min(max(z, -_LIMIT), _LIMIT)
    t, total = x * (x * (2 / _LIMIT**2)) - 1, splat(series[0])
    for power in range(1, len(series)):
        total = total * t + series[power]
    return x * total + 0.5


@inlined
def _gelu(z: float) -> float:
    return max(z, -_LIMIT) * _evaluate(_BELOW, z)


@inlined
def _widen(half: Any) -> Any:
    """The value of a finite float16, from its bits."""
    bits = np.int32(half & 0x7FFF)
    tiny = np.float32(bits) * np.float32(2.0**-24)
    magnitude = tiny if bits < 0x400 else np.int32((bits << 13) + (112 << 23)).view(np.float32)
    return -magnitude if half & 0x8000 else magnitude


@inlined
def _four(x: np.ndarray, row: int, first: int) -> tuple:
    at = row * _CHUNK + first
    return item(x, at), item(x, at + 1), item(x, at + 2), item(x, at + 3)


@inlined
def _add_chunk(
    x: np.ndarray, count: int, affine: np.ndarray, sums: np.ndarray, jacobian: np.ndarray, derive: bool
) -> None:
    """The rows of `x` are the inputs, ones, and the shares. Four voxels go at once, to hide latency."""
    terms, total = len(affine), splat(0)
    for first in range(0, count, 4):
        a = b = c = d = splat(0)
        for term in range(terms):
            factor, values = load(affine, term * LANES), _four(x, term, first)
            a, b, c, d = a + factor * values[0], b + factor * values[1], c + factor * values[2], d + factor * values[3]
        share = _four(x, terms, first)
        total = total + (_gelu(a) * share[0] + _gelu(b) * share[1] + _gelu(c) * share[2] + _gelu(d) * share[3])
        if derive:
            a, b = _evaluate(_SLOPE, a) * share[0], _evaluate(_SLOPE, b) * share[1]
            c, d = _evaluate(_SLOPE, c) * share[2], _evaluate(_SLOPE, d) * share[3]
            for term in range(terms):
                values, so_far = _four(x, term, first), load(jacobian, term * LANES)
                store(jacobian, term * LANES, so_far + a * values[0] + b * values[1] + c * values[2] + d * values[3])
    add_to(sums, 0, total)


@compiled
def _sums(
    halves: np.ndarray, shares: np.ndarray, affine: np.ndarray, sums: np.ndarray, jacobian: np.ndarray, derive: bool
) -> None:
    groups, inputs, length = halves.shape
    x = np.ones((inputs + 2, _CHUNK), np.float32)
    for group in range(groups):
        for start in range(0, length, _CHUNK):
            count = min(_CHUNK, length - start)
            for row in range(inputs):
                source, target = halves[group, row, start : start + count], x[row]
                for voxel in range(count):
                    target[voxel] = _widen(source[voxel])
            for voxel in range(_CHUNK):
                x[inputs + 1, voxel] = item(shares, group * length + start + voxel) if voxel < count else 0
            for block in range(len(affine)):
                _add_chunk(x, count, affine[block], sums[group, block], jacobian[group, block], derive)
