"""The two-branch attention and the transformer block around it. Parameters carry the official names."""

from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pipeline.models.errors import InputError
from pipeline.models.sphereformer.cpu import attention as on_cpu
from pipeline.models.sphereformer.tiles import window_attention
from pipeline.models.sphereformer.windows import Size, WindowGrid, Windows

_TABLES = [[f"relative_pos_{role}_table{branch}" for role in ("query", "key", "value")] for branch in ("", "_sphere")]


class WindowedRelPosAttention(nn.Module):
    """Attention with relative position tables. The first half of the heads, rounded down, use cubic windows, and the
    rest use radial windows about the origin of `pos`."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        window_size: Size,
        window_size_sphere: Size,
        quant_size: Size,
        quant_size_sphere: Size,
        radial_split_exponent: float = 0.0125,
        qkv_bias: bool = True,
        qk_scale: float | None = None,
    ) -> None:
        super().__init__()
        if num_heads < 2 or embed_dim % num_heads:
            raise InputError(f"attention needs 2 or more heads that divide its {embed_dim} channels, not {num_heads}")
        self.num_heads, self.head_dim = num_heads, embed_dim // num_heads
        self.scale = self.head_dim**-0.5 if qk_scale is None else qk_scale
        self.branch_heads = [num_heads // 2, num_heads - num_heads // 2]
        self.grids = (
            WindowGrid.checked(window_size, quant_size),
            WindowGrid.checked(window_size_sphere, quant_size_sphere, radial_split_exponent),
        )
        for names, grid, heads in zip(_TABLES, self.grids, self.branch_heads, strict=True):
            for name in names:
                table = nn.init.trunc_normal_(torch.empty(grid.rows, 3, heads, self.head_dim), std=0.02)
                self.register_parameter(name, nn.Parameter(table))
        self.qkv = nn.Linear(embed_dim, 3 * embed_dim, bias=qkv_bias)
        self.proj = nn.Linear(embed_dim, embed_dim)

    def forward(self, x: Tensor, pos: Tensor, batch: Tensor) -> Tensor:
        """Features (N, C) at `pos` (N, 3), of the samples `batch` (N,), to features (N, C)."""
        return self.run(x, self.plan(pos, batch))

    def plan(self, pos: Tensor, batch: Tensor, origin: Size | None = None) -> list[Windows]:
        """The cubic and the radial windows; `origin` as in `WindowGrid.partition`."""
        return [grid.partition(pos, batch, origin) for grid in self.grids]

    def run(self, x: Tensor, plan: Sequence[Windows]) -> Tensor:
        """`forward` on windows found beforehand."""
        if len(x) != len(plan[0].order):
            raise InputError(f"there are {len(x)} rows of features for {len(plan[0].order)} positions")
        qkv = self.qkv(x).unflatten(1, (3, self.num_heads, self.head_dim))
        tables = [torch.stack([getattr(self, name) for name in names]) for names in _TABLES]
        if on_cpu.suits(qkv):
            return self.proj(on_cpu.attend(qkv, self.scale, tables, plan, self.grids).flatten(1))
        parts = (qkv * qkv.new_tensor([self.scale, 1, 1])[:, None, None]).split(self.branch_heads, 2)
        branches = list(map(window_attention, parts, tables, plan, self.grids))
        return self.proj(torch.cat(branches, dim=1).flatten(1).to(qkv.dtype))


class SphereFormerBlock(nn.Module):
    """A pre-norm transformer block. Stochastic depth drops single points."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        window_size: Size,
        window_size_sphere: Size,
        quant_size: Size,
        quant_size_sphere: Size,
        radial_split_exponent: float = 0.0125,
        mlp_ratio: float = 4.0,
        drop_path: float = 0.0,
        qkv_bias: bool = True,
    ) -> None:
        super().__init__()
        if not 0 <= drop_path < 1:
            raise InputError(f"drop_path is a probability below 1, not {drop_path}")
        sizes, hidden = (window_size, window_size_sphere, quant_size, quant_size_sphere), int(embed_dim * mlp_ratio)
        self.drop_path = drop_path
        self.norm1 = nn.LayerNorm(embed_dim)
        self.attn = WindowedRelPosAttention(embed_dim, num_heads, *sizes, radial_split_exponent, qkv_bias)
        self.norm2 = nn.LayerNorm(embed_dim)
        self.mlp = nn.Sequential(
            OrderedDict(fc1=nn.Linear(embed_dim, hidden), act=nn.GELU(), fc2=nn.Linear(hidden, embed_dim))
        )

    def forward(self, x: Tensor, pos: Tensor, batch: Tensor) -> Tensor:
        """Features (N, C) at `pos` (N, 3), of the samples `batch` (N,), to features (N, C)."""
        return self.run(x, self.attn.plan(pos, batch))

    def run(self, x: Tensor, plan: Sequence[Windows]) -> Tensor:
        """`forward` on windows found beforehand."""
        x = x + self._dropped(self.attn.run(self.norm1(x), plan))
        return x + self._dropped(self.mlp(self.norm2(x)))

    def _dropped(self, update: Tensor) -> Tensor:
        if not (self.training and self.drop_path):
            return update
        return update * nn.functional.dropout(update.new_ones(len(update), 1), self.drop_path)
