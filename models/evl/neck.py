"""The 3D neck and the heads, on channels-last volumes (D, H, W, C). Batch norms are folded into the layer before."""

import torch
from torch import Tensor
from torch.nn import functional as F

from pipeline.models.evl.layers import Linear, Step, Weights, conv, resize
from pipeline.models.evl.layout import NECK_WIDTHS
from pipeline.models.volumes.grid import LENGTH

# A CPU works on slabs that stay in its cache; a GPU takes the desktop grid at once.
_SLAB_VOXELS = {"cpu": 6 * 48**2, "cuda": 48**3}


class Neck:
    def __init__(self, weights: Weights) -> None:
        levels = range(1, len(NECK_WIDTHS) + 1)
        self.blocks = [[_bottleneck(weights, level, index) for index in (0, 1)] for level in levels]
        self.merges = [_Merge(weights, level) for level in levels[:-1]]

    def __call__(self, x: Tensor) -> Tensor:
        """(N, N, N, C + 2) to (N, N, N, 64)."""
        outputs = []
        for first, second in self.blocks:
            outputs.append(x := second(first(x)))
        y = outputs.pop()
        for merge in reversed(self.merges):
            y = merge(y, outputs.pop())
        return y


class Head:
    """One of occ, cent, bbox and clas: the neck's output to float32 (N, N, N, outputs), after its activation."""

    def __init__(self, weights: Weights, name: str) -> None:
        weights, self.name = weights.under(f"{name}_head."), name
        self.conv = conv(*weights.layer("conv1", *weights.batch_norm("bn1")), weights.dtype, large=True)
        self.output = Linear(*weights.layer("conv2"), weights.dtype)

    def __call__(self, x: Tensor) -> Tensor:
        y = _by_slabs(x, lambda slab: self.output(self.conv(slab).relu_())).float()
        if self.name == "bbox":
            size, offset, yaw = y.split([3, 3, 1], dim=-1)
            return torch.cat([0.1 + 5.9 * size.sigmoid(), 2 * LENGTH / len(x) * offset.tanh(), 1.6 * yaw.tanh()], -1)
        return y.softmax(-1) if self.name == "clas" else y.sigmoid()


def _bottleneck(weights: Weights, level: int, index: int) -> Step:
    weights, dtype = weights.under(f"block{level}.inv_bottles.{index}."), weights.dtype
    stride = 2 if level > 1 and index == 0 else 1
    scale, shift = weights.batch_norm("norm")
    widen = Linear(*weights.layer("cnn1"), dtype, "relu")
    mix = conv(*weights.layer("cnn2"), dtype, large=level < 3, stride=stride)
    narrow = Linear(*weights.layer("cnn3", scale, shift), dtype)

    def step(x: Tensor) -> Tensor:
        y = _by_slabs(x, lambda slab: narrow(mix(slab).relu_()), before=widen)
        return y.addcmul_(x, scale) if index else y  # the skip joins before the norm

    return step


class _Merge:
    def __init__(self, weights: Weights, level: int) -> None:
        weights = weights.under(f"fpn{level}.")
        self.lateral = Linear(*weights.layer("cnn_lat"), weights.dtype)
        self.conv = conv(*weights.layer("cnn_up", *weights.batch_norm("norm")), weights.dtype, large=True)

    def __call__(self, coarse: Tensor, fine: Tensor) -> Tensor:
        # Trilinear interpolation in two steps, which on a CPU takes a tenth of the time.
        planes = torch.linspace(0, len(coarse) - 1, len(fine), device=fine.device)
        below = planes.long().clamp_(max=len(coarse) - 2)
        deep = torch.lerp(coarse[below], coarse[below + 1], (planes - below).to(fine.dtype).view(-1, 1, 1, 1))
        return _by_slabs(self.lateral(fine).add_(resize(deep, len(fine))), self.conv)


def _by_slabs(x: Tensor, step: Step, before: Step = lambda x: x) -> Tensor:
    """Run `before` (pointwise), then `step`, which holds one 3-wide convolution, a few planes at a time."""
    side, slabs = len(x), []
    depth = 2 * max(_SLAB_VOXELS[x.device.type] // (2 * side**2), 2)  # even, for the sake of stride 2
    for start in range(0, side, depth):
        slab = before(x[max(start - 1, 0) : start + depth + 1])
        ends = (int(start == 0), int(start + depth >= side))
        slabs.append(step(F.pad(slab, (0, 0, 0, 0, 0, 0, *ends)) if any(ends) else slab))
    return torch.cat(slabs)
