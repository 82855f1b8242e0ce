"""Attention inside windows, one bounded tile at a time.

Windows of like size are padded into a dense tile, and a crowded window is cut into several by its queries. The backward
pass computes each tile again, so nothing that grows with the number of pairs is ever kept.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from pipeline.models.sphereformer.windows import WindowGrid, Windows

# Pairs times heads in a tile: sized for the cache on a CPU, and for few launches on a GPU.
CPU_TILE, GPU_TILE = 2**18, 2**23
# Every tile projects its keys onto the tables, which a handful of queries would not repay.
MIN_QUERIES = 32


def window_attention(qkv: Tensor, tables: Tensor, windows: Windows, grid: WindowGrid) -> Tensor:
    """(N, H, D) from `qkv` (N, 3, H, D), whose queries are already scaled, and `tables` (3, rows, 3 axes, H, D)."""
    dtype = torch.promote_types(qkv.dtype, torch.float32)
    by_head = tables.to(dtype).permute(0, 3, 2, 1, 4).flatten(2, 3)
    # Padding reads and writes one spare row at the end.
    spare = windows._replace(cells=pad(windows.cells, (0, 0, 0, 1)))
    return _TiledAttention.apply(pad(qkv.to(dtype), (0, 0, 0, 0, 0, 0, 0, 1)), by_head, spare, grid)[:-1]


def _tiles(windows: Windows, heads: int, rows: int) -> Iterator[tuple[Tensor, Tensor]]:
    """The points (W, Q) that ask and (W, K) that answer in each tile, padded with N."""
    budget = (CPU_TILE if windows.order.is_cpu else GPU_TILE) // heads
    sizes, ranking = windows.sizes.long().sort(stable=True)
    starts = (windows.sizes.cumsum(0) - windows.sizes)[ranking]
    order, ascending = pad(windows.order.long(), (0, 1), value=len(windows.order)), sizes.cpu().numpy()
    stop = len(ascending)
    while stop and (size := int(ascending[stop - 1])):
        queries = max(budget // (size + rows), MIN_QUERIES)
        start = max(int(np.searchsorted(ascending, 0.7 * size)), stop - max(queries // size, 1))
        slot = torch.arange(size, device=order.device)
        keys = order[torch.where(slot < sizes[start:stop, None], starts[start:stop, None] + slot, len(order) - 1)]
        yield from ((part, keys) for part in keys.split(queries, dim=1))
        stop = start


def _attend(asking: Tensor, answering: Tensor, tables: Tensor, index: Tensor, padding: Tensor) -> Tensor:
    """One tile: queries (W, Q, H, D), keys and values (W, K, 2, H, D), tables (3, H, T, D), index (W, Q, 3, K).

    Points are multiplied with whole tables first, so that a pair reads single numbers instead of vectors.
    """
    query = asking.permute(2, 0, 1, 3).contiguous()
    key, value = answering.permute(2, 3, 0, 1, 4).contiguous()
    query_table, key_table, value_table = tables
    index = index.expand(len(query), *index.shape)

    def times(points: Tensor, table: Tensor) -> Tensor:
        return (points.flatten(1, 2) @ table).unflatten(1, points.shape[1:3])

    by_query = times(query, query_table.mT).gather(3, index.flatten(3)).view(index.shape)
    by_key = times(key, key_table.mT).mT.gather(2, index.flatten(2, 3)).view(index.shape)
    weights = (query @ key.mT + (by_query + by_key).sum(3) + padding[:, None]).softmax(-1)
    by_row = weights.new_zeros(*query.shape[:3], value_table.shape[1])
    by_row.scatter_add_(3, index.flatten(3), weights.repeat(1, 1, 1, 3))
    return (weights @ value + times(by_row, value_table)).permute(1, 2, 0, 3)


def _inputs(qkv: Tensor, windows: Windows, grid: WindowGrid) -> Iterator[tuple[Tensor, ...]]:
    """Each tile's query and key points, flat, followed by what `_attend` takes of them."""

    def take(values: Tensor, points: Tensor) -> Tensor:
        return values.index_select(0, points.flatten()).unflatten(0, points.shape)

    first_rows = torch.arange(3, device=qkv.device)[:, None] * grid.rows
    query, key_value = qkv[:, 0].contiguous(), qkv[:, 1:].contiguous()
    for queries, keys in _tiles(windows, qkv.shape[2], grid.rows):
        index = grid.table_rows(take(windows.cells, queries), take(windows.cells, keys)).add_(first_rows)
        padding = qkv.new_zeros(keys.shape).masked_fill_(keys == len(qkv) - 1, -torch.inf)
        yield queries.flatten(), keys.flatten(), take(query, queries), take(key_value, keys), index, padding


class _TiledAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, qkv: Tensor, tables: Tensor, windows: Windows, grid: WindowGrid) -> Tensor:
        ctx.save_for_backward(qkv, tables)
        ctx.layout = windows, grid
        out = qkv.new_zeros(len(qkv), *qkv.shape[2:])
        with torch.autocast(qkv.device.type, enabled=False):
            for queries, _, asking, answering, index, padding in _inputs(qkv, windows, grid):
                out.index_copy_(0, queries, _attend(asking, answering, tables, index, padding).flatten(0, 1))
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None]:
        qkv, tables = (saved.detach() for saved in ctx.saved_tensors)
        totals = [qkv.new_zeros(part.shape) for part in (qkv[:, 0], qkv[:, 1:], tables)]
        with torch.autocast(qkv.device.type, enabled=False):
            for queries, keys, asking, answering, index, padding in _inputs(qkv, *ctx.layout):
                with torch.enable_grad():
                    leaves = asking.requires_grad_(), answering.requires_grad_(), tables.requires_grad_()
                    out = _attend(*leaves, index, padding)
                parts = torch.autograd.grad(out, leaves, grad.index_select(0, queries).view(out.shape))
                totals[0].index_add_(0, queries, parts[0].flatten(0, 1).contiguous())
                totals[1].index_add_(0, keys, parts[1].flatten(0, 1).contiguous())
                totals[2] += parts[2]
        return torch.cat([totals[0][:, None], totals[1]], dim=1), totals[2], None, None
