"""The head's walk along its sight lines as one Numba kernel each way, for sixteen channels of float32 on the CPU.

A line's stretches stay in the first-level cache. `head.Sightline` has the same in torch, for all else.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pipeline.models.compute.jit import inlined, kernel
from pipeline.models.compute.lanewise import add_to, exp_up_to_zero
from pipeline.models.compute.simd import LANES, item, lane_sum, load, select, splat, store
from pipeline.models.compute.threads import spans, thread_map
from pipeline.models.heads.sightline.fans import FAN_CHANNELS, RANGES
from pipeline.models.heads.sightline.floor_map import SIDE

PASSING_WEIGHT = 0.3

_STRETCHES = len(RANGES)
_SNIPPETS_A_TASK = 4
"""Fixed, so that the sums do not depend on the number of threads."""


class FollowLines(torch.autograd.Function):
    """To (B, lines, 32), from `cells` (B, lines, ranges, 2), `fans` (B, lines, ranges, 6), the map's `features`
    (B, y, x, 16) and each line's own (B, lines, 16). The `weights` are the ranges' (ranges, 16), the fans' (6, 16), the
    step's (3, 16, 16) and its bias, and the stop's (16,) and its bias (1,).
    """

    @staticmethod
    def forward(ctx: Any, cells: Tensor, fans: Tensor, features: Tensor, own: Tensor, *weights: Tensor) -> Tensor:
        arrays = [x.detach().contiguous().numpy() for x in (cells, fans, features, own, *weights)]
        ctx.arrays, out = arrays, np.empty((*own.shape[:2], 2 * LANES), np.float32)

        def work(some: slice) -> None:
            _forward(tuple(x[some] for x in arrays[:4]), tuple(arrays[4:]), _scratch(), out[some])

        thread_map(work, spans(len(own), _SNIPPETS_A_TASK), torch.get_num_threads())
        return torch.from_numpy(out)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weights, given = ctx.arrays[:4], tuple(ctx.arrays[4:]), grad.contiguous().numpy()
        features, own, back = np.zeros_like(inputs[2]), np.empty_like(inputs[3]), weights[2].swapaxes(1, 2).copy()

        def work(some: slice) -> tuple[np.ndarray, ...]:
            sums = tuple(map(np.zeros_like, weights))
            _backward(
                tuple(x[some] for x in inputs),
                weights,
                back,
                _scratch(),
                (given[some], features[some], own[some]),
                sums,
            )
            return sums

        parts = thread_map(work, spans(len(own), _SNIPPETS_A_TASK), torch.get_num_threads())
        return None, None, *map(torch.from_numpy, (features, own, *map(sum, zip(*parts, strict=True))))


def _scratch() -> tuple[np.ndarray, ...]:
    """The stretches and a gradient, each between two rows of zeros; their next layer; two chances for each."""
    return *np.zeros((3, _STRETCHES + 2, LANES), np.float32), *np.zeros((2, LANES), np.float32)


@inlined
def _cell(cells: np.ndarray, snippet: int, stretch: int) -> int:
    column, row = int(item(cells, 2 * stretch)), int(item(cells, 2 * stretch + 1))
    return ((snippet * SIDE + row) * SIDE + column) * LANES


@inlined
def _stepped(rows: np.ndarray, first: int, second: int, third: int, weight: np.ndarray) -> float:
    """The sum of these three rows, each times its matrix (16, 16)."""
    a, b, c = splat(0), splat(0), splat(0)
    for channel in range(LANES):
        a = a + load(weight, channel * LANES) * item(rows, first * LANES + channel)
        b = b + load(weight, (LANES + channel) * LANES) * item(rows, second * LANES + channel)
        c = c + load(weight, (2 * LANES + channel) * LANES) * item(rows, third * LANES + channel)
    return a + b + c


@inlined
def _walk(inputs: tuple, weights: tuple, scratch: tuple, snippet: int, line: int) -> None:
    """Fill in one line's stretches, their next layer, and the chances of stopping at each and of reaching it."""
    (cells, fans, features, own), (stretches, _, stepped, stops, reached) = inputs, scratch
    of_ranges, of_fans, step, step_bias, stop, stop_bias = weights
    for ring in range(_STRETCHES):
        stretch, counted = line * _STRETCHES + ring, splat(0)
        for channel in range(FAN_CHANNELS):
            counted = counted + load(of_fans, channel * LANES) * item(fans, stretch * FAN_CHANNELS + channel)
        total = load(features, _cell(cells, snippet, stretch)) + load(own, line * LANES) + load(of_ranges, ring * LANES)
        store(stretches, (ring + 1) * LANES, max(total + counted, 0))
    for ring in range(_STRETCHES):
        x = max(_stepped(stretches, ring, ring + 1, ring + 2, step) + load(step_bias, 0), 0)
        store(stepped, ring * LANES, x)
        stops[ring] = lane_sum(x * load(stop, 0)) + stop_bias[0]
    odds = exp_up_to_zero(-abs(load(stops, 0)))
    store(stops, 0, select(load(stops, 0) < 0, odds, 1) / (odds + 1))
    reached[0] = 1
    for ring in range(1, _STRETCHES):
        reached[ring] = reached[ring - 1] * (np.float32(1) - stops[ring - 1])


@kernel
def _forward(inputs: tuple, weights: tuple, scratch: tuple, out: np.ndarray) -> None:
    _, _, stepped, stops, reached = scratch
    for line in range(out.shape[0] * out.shape[1]):
        _walk(inputs, weights, scratch, line // out.shape[1], line)
        passed, ended = splat(0), splat(0)
        for ring in range(_STRETCHES):
            x = load(stepped, ring * LANES) * reached[ring]
            passed, ended = passed + x, ended + x * stops[ring]
        store(out, 2 * line * LANES, passed * PASSING_WEIGHT)
        store(out, (2 * line + 1) * LANES, ended)


@inlined
def _back_to_the_step(passed: float, ended: float, stop: np.ndarray, scratch: tuple, sums: tuple) -> None:
    """From the gradients of a line's two results to those before the step's activation."""
    _, grads, stepped, stops, reached = scratch
    beyond, bias = np.float32(0), np.float32(0)
    for ring in range(_STRETCHES - 1, -1, -1):
        x, chance = load(stepped, ring * LANES), stops[ring]
        of_passing, of_ending = lane_sum(passed * x) * reached[ring], lane_sum(ended * x) * reached[ring]
        logit = chance * (of_ending * (np.float32(1) - chance) - beyond)
        beyond, bias = beyond + of_passing + of_ending * chance, bias + logit
        grad = select(x > 0, (passed + ended * chance) * reached[ring] + load(stop, 0) * logit, 0)
        store(grads, (ring + 1) * LANES, grad)
        add_to(sums[3], 0, grad)
        add_to(sums[4], 0, x * logit)
    sums[5][0] += bias


@kernel
def _backward(inputs: tuple, weights: tuple, back: np.ndarray, scratch: tuple, grads: tuple, sums: tuple) -> None:
    """`back` is the step's matrices transposed. `grads` are the results', the map's and the lines' own."""
    (cells, fans, _, _), (stretches, step_grads, _, _, _), (given, features, own) = inputs, scratch, grads
    for line in range(given.shape[0] * given.shape[1]):
        snippet = line // given.shape[1]
        _walk(inputs, weights, scratch, snippet, line)
        passed, ended = load(given, 2 * line * LANES) * PASSING_WEIGHT, load(given, (2 * line + 1) * LANES)
        _back_to_the_step(passed, ended, weights[4], scratch, sums)
        for row in range(3 * LANES):
            total = splat(0)
            for ring in range(_STRETCHES):
                total = total + load(step_grads, (ring + 1) * LANES) * item(stretches, ring * LANES + row)
            add_to(sums[2], row * LANES, total)
        whole = splat(0)
        for ring in range(_STRETCHES):
            stretch, is_on = line * _STRETCHES + ring, load(stretches, (ring + 1) * LANES) > 0
            grad = select(is_on, _stepped(step_grads, ring + 2, ring + 1, ring, back), 0)
            whole = whole + grad
            add_to(features, _cell(cells, snippet, stretch), grad)
            add_to(sums[0], ring * LANES, grad)
            for channel in range(FAN_CHANNELS):
                add_to(sums[1], channel * LANES, grad * item(fans, stretch * FAN_CHANNELS + channel))
        store(own, line * LANES, whole)
