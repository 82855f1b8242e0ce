"""DINOv2 ViT-B/14 with four registers: images to the patch tokens of four of its blocks."""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

from pipeline.models.evl.layers import Linear, Weights
from pipeline.models.evl.layout import VIT_DEPTH, VIT_WIDTH
from pipeline.models.volumes.grid import PATCH

_HEADS = 12
_TAP_EVERY = 3
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Vit:
    """The residual stream and its norms stay in float32 at either precision."""

    def __init__(self, weights: Weights) -> None:
        self.embed = Linear(*weights.layer("patch_embed.proj"), weights.dtype)
        self.blocks = [_Block(weights.under(f"blocks.{index}.")) for index in range(VIT_DEPTH)]
        self.norm = weights.layer("norm")
        self.mean, self.std = torch.tensor([_MEAN, _STD], device=weights.device)[..., None, None]
        positions = weights.take("pos_embed")
        self.prefix = torch.cat([weights.take("cls_token") + positions[:, :1], weights.take("register_tokens")], dim=1)
        trained = positions[:, 1:].unflatten(1, (37, 37)).movedim(-1, 1).cpu().contiguous()

        @cache
        def positions_at(side: int) -> Tensor:
            grid = F.interpolate(trained, (side, side), mode="bicubic", antialias=True)
            return grid.flatten(2).mT.contiguous().to(weights.device)

        self.positions_at = positions_at

    def __call__(self, images: Tensor) -> list[Tensor]:
        """Stored uint8 images (B, S, S, 3), on their side, to four token maps (B, n, n, 768), also on their side."""
        count, side = len(images), -(-images.shape[1] // PATCH)
        upright = images.rot90(-1, (1, 2)).movedim(-1, 1).flatten(0, 1).float() / 255
        # As single channels, since torch rounds three in a way that depends on the number of threads.
        resized = F.interpolate(upright[:, None], (side * PATCH,) * 2, mode="bilinear")[:, 0].unflatten(0, (count, 3))
        pixels = (resized - self.mean) / self.std
        patches = pixels.reshape(count, 3, side, PATCH, side, PATCH).permute(0, 2, 4, 1, 3, 5)
        tokens = self.embed(patches.reshape(count, side * side, -1)) + self.positions_at(side)
        x, taps = torch.cat([self.prefix.expand(count, -1, -1), tokens], dim=1), []
        for depth, block in enumerate(self.blocks, start=1):
            block.update(x)
            if depth % _TAP_EVERY == 0:
                taps.append(_norm(x[:, -side * side :], self.norm).unflatten(1, (side, side)).rot90(1, (1, 2)))
        return taps


class _Block:
    def __init__(self, weights: Weights) -> None:
        self.norm1, self.norm2 = weights.layer("norm1"), weights.layer("norm2")
        self.qkv = Linear(*weights.layer("attn.qkv"), weights.dtype)
        self.proj = Linear(*weights.layer("attn.proj", weights.take("ls1.gamma")), weights.dtype)
        self.fc1 = Linear(*weights.layer("mlp.fc1"), weights.dtype, "gelu")
        self.fc2 = Linear(*weights.layer("mlp.fc2", weights.take("ls2.gamma")), weights.dtype)

    def update(self, x: Tensor) -> None:
        query, key, value = self.qkv(_norm(x, self.norm1)).unflatten(-1, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        x += self.proj(F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))
        x += self.fc2(self.fc1(_norm(x, self.norm2)))


def _norm(x: Tensor, affine: tuple[Tensor, Tensor]) -> Tensor:
    return F.layer_norm(x, (VIT_WIDTH,), *affine, eps=1e-6)
