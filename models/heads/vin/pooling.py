"""Weighted sums of GELU(affine map) over groups of voxels, which is all that the dense field costs.

The sums are tiny and so is their Jacobian. On the CPU one pass computes both within the first-level cache, and the
activations, 7 MB a snippet, never exist.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pipeline.models.compute.jit import compiled, compiled_with
from pipeline.models.compute.threads import thread_map

_CHUNK = 512
_f = np.float32
# Abramowitz and Stegun 7.1.26, halved: the normal tail over exp(-x²/2), to 1e-7.
_TAIL = tuple(_f(value / 2) for value in (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592))
_EXP2 = tuple(_f(np.log(2) ** n / np.prod(np.arange(1.0, n + 1))) for n in range(6, -1, -1))


def activate(rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """GELU(weight (B, C, F) @ rows (B, G, F, M) + bias (B, C, 1)), as (B, G, C, M)."""
    weight, bias = (x[:, None].expand(-1, rows.shape[1], -1, -1).flatten(0, 1) for x in (weight, bias))
    return F.gelu(torch.baddbmm(bias, weight, rows.flatten(0, 1).float())).unflatten(0, rows.shape[:2])


def activated_sums(rows: Tensor, shares: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """(B, G, C): the sum of `activate` over each group's rows, weighted by `shares` (B, G, M)."""
    if rows.is_cpu:
        return _FusedSums.apply(rows, shares, torch.cat([weight, bias], -1))
    return (activate(rows, weight, bias) * shares[:, :, None]).sum(-1, dtype=torch.float32)


class _FusedSums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, shares: Tensor, affine: Tensor) -> Tensor:
        halves, maps = rows.contiguous().numpy().view(np.uint16), affine.detach().contiguous().numpy()
        weights = shares.contiguous().numpy()
        sums = np.zeros((*rows.shape[:2], maps.shape[1]), np.float32)
        jacobian = np.zeros((*sums.shape, maps.shape[2]), np.float32)

        def run(i: int) -> None:
            _sums(halves[i], weights[i], maps[i], sums[i], jacobian[i], ctx.needs_input_grad[2])

        thread_map(run, range(len(rows)), torch.get_num_threads())
        ctx.save_for_backward(torch.from_numpy(jacobian))
        return torch.from_numpy(sums)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None, Tensor]:
        return None, None, (gradient[..., None] * ctx.saved_tensors[0]).sum(1)


@compiled
def _widen(half: Any) -> Any:
    """The value of a finite float16, from its bits."""
    bits = np.int32(half & 0x7FFF)
    magnitude = _f(bits) * _f(2.0**-24) if bits < 0x400 else np.int32((bits << 13) + (112 << 23)).view(np.float32)
    return -magnitude if half & 0x8000 else magnitude


@compiled_with(fastmath={"contract"})
def _normal(x: Any) -> tuple[Any, Any]:
    """The standard normal distribution function and density, from operations that vectorise."""
    power = max(x * x * _f(-0.5 / np.log(2)), _f(-60))
    whole = np.floor(power + _f(0.5))
    fraction, t = power - whole, _f(1) / (_f(1) + _f(0.3275911 / np.sqrt(2)) * abs(x))
    bell, tail = _f(0), _f(0)
    for coefficient in _EXP2:
        bell = bell * fraction + coefficient
    bell *= np.int32((np.int32(whole) + 127) << 23).view(np.float32)
    for coefficient in _TAIL:
        tail = (tail + coefficient) * t
    tail *= bell
    return _f(1) - tail if x > 0 else tail, bell * _f(1 / np.sqrt(2 * np.pi))


@compiled_with(fastmath={"contract", "reassoc", "nsz"})
def _sums(
    halves: np.ndarray, shares: np.ndarray, affine: np.ndarray, sums: np.ndarray, jacobian: np.ndarray, derive: bool
) -> None:
    groups, inputs, length = halves.shape
    x, z, slopes = np.empty((inputs, _CHUNK), np.float32), np.empty(_CHUNK, np.float32), np.empty(_CHUNK, np.float32)
    for group in range(groups):
        for start in range(0, length, _CHUNK):
            share = shares[group, start : start + _CHUNK]
            count = len(share)
            for f in range(inputs):
                source = halves[group, f, start : start + count]
                for m in range(count):
                    x[f, m] = _widen(source[m])
            for c in range(len(affine)):
                z[:] = affine[c, inputs]
                for f in range(inputs):
                    factor = affine[c, f]
                    for m in range(count):
                        z[m] += factor * x[f, m]
                total, slope = _f(0), _f(0)
                for m in range(count):
                    below, density = _normal(z[m])
                    total += share[m] * z[m] * below
                    slopes[m] = share[m] * (below + z[m] * density)
                    slope += slopes[m]
                sums[group, c] += total
                jacobian[group, c, inputs] += slope
                for f in range(inputs if derive else 0):
                    slope = _f(0)
                    for m in range(count):
                        slope += slopes[m] * x[f, m]
                    jacobian[group, c, f] += slope
