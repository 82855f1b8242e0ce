"""Attention inside windows, pair by pair, with a head's sixteen channels in one vector."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pipeline.models.compute.jit import inlined, kernel
from pipeline.models.compute.lanewise import add_to, exp_up_to_zero
from pipeline.models.compute.simd import LANES, item, lane_max, lane_sum, load, splat, store
from pipeline.models.compute.threads import thread_map
from pipeline.models.sphereformer.windows import WindowGrid, Windows

_QUERY, _KEY, _VALUE = 0, LANES, 2 * LANES
"""Where each role's channels start in a table's row."""
_ROW = 3 * LANES


class _Head(NamedTuple):
    """One head's work. `shape` is the head's number, all heads, the cells along a window, and a table's rows."""

    branch: int
    place: int
    shape: tuple[int, int, int, int]
    windows: tuple[np.ndarray, np.ndarray, np.ndarray]
    first_bin: np.float32


def suits(qkv: Tensor) -> bool:
    return qkv.is_cpu and qkv.dtype == torch.float32 and qkv.shape[-1] == LANES


def attend(
    qkv: Tensor, scale: float, tables: Sequence[Tensor], plan: Sequence[Windows], grids: Sequence[WindowGrid]
) -> Tensor:
    """(N, H, 16) from `qkv` (N, 3, H, 16). The branches' `tables` (3, rows, 3 axes, heads, 16) share out the heads."""
    heads: list[_Head] = []
    for branch, (table, windows, grid) in enumerate(zip(tables, plan, grids, strict=True)):
        arrays = windows.order.int().numpy(), windows.sizes.int().numpy(), windows.cells.float().contiguous().numpy()
        for place in range(table.shape[3]):
            shape = len(heads), qkv.shape[2], grid.length, grid.rows
            heads.append(_Head(branch, place, shape, arrays, np.float32(grid.first_bin or 0)))
    return _Attention.apply(
        qkv.contiguous(), np.float32(scale), heads, *(x.permute(3, 2, 1, 0, 4).contiguous() for x in tables)
    )


class _Attention(torch.autograd.Function):
    """The tables are (heads, 3 axes, rows, 3 roles, 16). Backward computes the weights again, so no pair is kept."""

    @staticmethod
    def forward(ctx: Any, qkv: Tensor, scale: np.float32, heads: list[_Head], *tables: Tensor) -> Tensor:
        ctx.save_for_backward(qkv, *tables)
        ctx.layout, out = (scale, heads), qkv.new_empty(len(qkv), *qkv.shape[2:])
        arrays = [x.detach().numpy() for x in (qkv, out, *tables)]

        def work(head: _Head) -> None:
            _forward(arrays[0], arrays[2 + head.branch][head.place], scale, *head[2:], _scratch(head), arrays[1])

        thread_map(work, heads, torch.get_num_threads())
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (qkv, *tables), (scale, heads) = (x.detach().numpy() for x in ctx.saved_tensors), ctx.layout
        qkv_grad, *table_grads = (torch.zeros_like(x) for x in ctx.saved_tensors)
        out_grad = grad.contiguous().numpy()

        def work(head: _Head) -> None:
            grads = out_grad, qkv_grad.numpy(), table_grads[head.branch][head.place].numpy()
            _backward(qkv, tables[head.branch][head.place], scale, *head[2:], _scratch(head), grads)

        thread_map(work, heads, torch.get_num_threads())
        return qkv_grad, None, None, *table_grads


def _scratch(head: _Head) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each of one query's keys: its weight, the gradient of that, and where its three rows of the tables start."""
    most = int(head.windows[1].max(initial=0)) + LANES
    return np.empty(most, np.float32), np.empty(most, np.float32), np.empty((most, 3), np.int32)


@inlined
def _summed(table: np.ndarray, rows: np.ndarray, key: int, role: int) -> float:
    first, second, third = item(rows, 3 * key), item(rows, 3 * key + 1), item(rows, 3 * key + 2)
    return load(table, first + role) + load(table, second + role) + load(table, third + role)


@inlined
def _start(shape: tuple, point: int, role: int) -> int:
    """Of a point's query (0), key (1) or value (2) in `qkv`."""
    return ((3 * point + role) * shape[1] + shape[0]) * LANES


@inlined
def _weigh(
    qkv: np.ndarray, table: np.ndarray, query: float, own: int, keys: np.ndarray, cells: np.ndarray, how: tuple
) -> np.float32:
    """Fill in one query's rows and weights, and return what those must be multiplied by to sum to 1."""
    shape, first_bin, (weights, _, rows) = how
    for slot, key in enumerate(keys):
        for axis in range(3):
            gap = item(cells, 3 * own + axis) - item(cells, 3 * key + axis)
            steps = int(gap)
            if axis == 2 and first_bin:  # As `windows.radial_bin`.
                magnitude = int(np.float32(abs(gap) / first_bin + np.float32(2)).view(np.int32) >> 22) - 256
                steps = (~magnitude if gap < 0 else magnitude) + 1
            rows[slot, axis] = (axis * shape[3] + min(max(steps + shape[2] - 1, 0), shape[3] - 1)) * _ROW
        answer = load(qkv, _start(shape, key, 1))
        products = query * (answer + _summed(table, rows, slot, _QUERY)) + answer * _summed(table, rows, slot, _KEY)
        weights[slot] = lane_sum(products)
    store(weights, len(keys), -np.inf)
    greatest, total = splat(-np.inf), splat(0)
    for first in range(0, len(keys), LANES):
        greatest = max(greatest, load(weights, first))
    for first in range(0, len(keys), LANES):
        store(weights, first, exp_up_to_zero(load(weights, first) - lane_max(greatest)))
        total = total + load(weights, first)
    return np.float32(1) / lane_sum(total)


@kernel
def _forward(
    qkv: np.ndarray,
    table: np.ndarray,
    scale: np.float32,
    shape: tuple,
    windows: tuple,
    first_bin: np.float32,
    scratch: tuple,
    out: np.ndarray,
) -> None:
    (order, sizes, cells), (weights, _, rows), start = windows, scratch, 0
    for size in sizes:
        keys, start = order[start : start + size], start + size
        for own in keys:
            query, mixed = load(qkv, _start(shape, own, 0)) * scale, splat(0)
            share = _weigh(qkv, table, query, own, keys, cells, (shape, first_bin, scratch))
            for slot, key in enumerate(keys):
                mixed = mixed + (load(qkv, _start(shape, key, 2)) + _summed(table, rows, slot, _VALUE)) * weights[slot]
            store(out, (own * shape[1] + shape[0]) * LANES, mixed * share)


@kernel
def _backward(
    qkv: np.ndarray,
    table: np.ndarray,
    scale: np.float32,
    shape: tuple,
    windows: tuple,
    first_bin: np.float32,
    scratch: tuple,
    grads: tuple,
) -> None:
    (order, sizes, cells), (weights, weight_grads, rows), (out_grad, qkv_grad, table_grad) = windows, scratch, grads
    start = 0
    for size in sizes:
        keys, start = order[start : start + size], start + size
        for own in keys:
            query, grad = load(qkv, _start(shape, own, 0)) * scale, load(out_grad, (own * shape[1] + shape[0]) * LANES)
            share = _weigh(qkv, table, query, own, keys, cells, (shape, first_bin, scratch))
            mean, query_grad = np.float32(0), splat(0)
            for slot, key in enumerate(keys):
                value = load(qkv, _start(shape, key, 2)) + _summed(table, rows, slot, _VALUE)
                weight_grads[slot] = lane_sum(grad * value)
                mean += weights[slot] * share * weight_grads[slot]
            for slot, key in enumerate(keys):
                weight, answer = weights[slot] * share, load(qkv, _start(shape, key, 1))
                logit_grad = weight * (weight_grads[slot] - mean)
                query_grad = query_grad + (answer + _summed(table, rows, slot, _QUERY)) * logit_grad
                add_to(qkv_grad, _start(shape, key, 1), (query + _summed(table, rows, slot, _KEY)) * logit_grad)
                add_to(qkv_grad, _start(shape, key, 2), grad * weight)
                for axis in range(3):
                    row = item(rows, 3 * slot + axis)
                    add_to(table_grad, row + _QUERY, query * logit_grad)
                    add_to(table_grad, row + _KEY, answer * logit_grad)
                    add_to(table_grad, row + _VALUE, grad * weight)
            store(qkv_grad, _start(shape, own, 0), query_grad * scale)
