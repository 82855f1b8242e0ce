"""Small networks that the heads share. Every norm acts on one token, so candidates never mix."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, outputs))


def trunk(inputs: int, width: int, layers: int, dropout: float = 0.0, activation: str = "gelu") -> nn.Sequential:
    """`layers` times Linear, activation and dropout: what stands before the CORAL layer."""
    stack = nn.Sequential()
    for size in [inputs] + [width] * (layers - 1):
        stack.extend([nn.Linear(size, width), nn.GELU() if activation == "gelu" else nn.ReLU(), nn.Dropout(dropout)])
    return stack


def group_count(width: int) -> int:
    """The largest divisor of `width` up to 4: the number of attention heads, or of norm groups."""
    return max(count for count in range(1, 5) if width % count == 0)


class LearnedFourier(nn.Module):
    """Learnable Fourier features (LFF) and an MLP: (..., inputs) to (..., width)."""

    def __init__(self, inputs: int, features: int, hidden: int, outputs: int, include_input: bool = False) -> None:
        super().__init__()
        self.frequencies = nn.Parameter(torch.randn(features // 2, inputs))
        self.mlp = mlp(features, hidden, outputs)
        self.include_input = include_input
        self.width = outputs + inputs * include_input

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):  # a phase of 10 would be off by 0.03 in bfloat16
            phase = F.linear(x.float(), self.frequencies)
        encoded = self.mlp(torch.cat([phase.cos(), phase.sin()], -1) / math.sqrt(2 * phase.shape[-1]))
        return torch.cat([x, encoded], -1) if self.include_input else encoded


class Attention(nn.Module):
    """Multi-head attention of queries (B, Q, C) to keys and values (B, T, C).

    `mask` (B, T) is true for real tokens; a row without any gives zeros.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = group_count(width)
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))

    def forward(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None) -> Tensor:
        q, k, v = (
            layer(x).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for layer, x in [(self.query, query), (self.key, key), (self.value, value)]
        )
        if mask is None:
            return self.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        filled = mask.any(-1, keepdim=True)
        mixed = F.scaled_dot_product_attention(q, k, v, (mask | ~filled)[:, None, None])
        return self.out(mixed.transpose(1, 2).flatten(2)) * filled[..., None]


class AttentionBlock(nn.Module):
    """Pre-norm attention and an MLP, each with a residual. Shapes as for `Attention`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query_norm, self.token_norm, self.mlp_norm = (nn.LayerNorm(width) for _ in range(3))
        self.attention = Attention(width)
        self.mlp = mlp(width, 2 * width, width)

    def forward(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None) -> Tensor:
        keys = self.token_norm(key)
        x = query + self.attention(self.query_norm(query), keys, keys if value is key else self.token_norm(value), mask)
        return x + self.mlp(self.mlp_norm(x))


class Film(nn.Module):
    """Scales and shifts `x` (..., width) by a linear map of `condition`, then normalises it."""

    def __init__(self, condition: int, width: int) -> None:
        super().__init__()
        self.linear, self.norm = nn.Linear(condition, 2 * width), nn.LayerNorm(width)

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        scale, shift = self.linear(condition).chunk(2, -1)
        return self.norm(x * (1 + scale) + shift)
