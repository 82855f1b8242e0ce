"""The DPT head: four token maps to one feature map. Everything is channels-last."""

import torch
from torch import Tensor

from pipeline.models.evl import pixel_maps
from pipeline.models.evl.layers import Linear, Step, Weights, conv, resize


class Dpt:
    """Stops before the model's last doubling, which commutes with `conv_final` and is left to the lifting."""

    def __init__(self, weights: Weights) -> None:
        dtype = weights.dtype
        self.narrow = [Linear(*weights.layer(f"conv_{level}"), dtype) for level in range(4)]
        self.resample = [
            _transposed(*weights.layer("resample_conv0"), dtype, stride=4, padding=0),
            _transposed(*weights.layer("resample_conv1"), dtype, stride=2, padding=1),
            conv(*weights.layer("resample_conv2"), dtype, large=False),
            conv(*weights.layer("resample_conv3"), dtype, large=False, stride=2),
        ]
        self.lateral = [_residual_unit(weights, level, 1) for level in range(3)]
        self.refine = [_residual_unit(weights, level, 2) for level in range(4)]
        self.finish = _Finish(weights)

    def __call__(self, taps: list[Tensor]) -> Tensor:
        """Four maps (B, n, n, 768) to (B, 8n, 8n, C) in float32."""
        maps = [resample(narrow(tap)) for tap, narrow, resample in zip(taps, self.narrow, self.resample, strict=True)]
        y = self.refine[3](maps[3])
        for level in (2, 1, 0):
            y = self.refine[level](self.lateral[level](maps[level]).add_(resize(y, maps[level].shape[1])))
        return self.finish(y)


class _Finish:
    """Doubling, `conv_up1`, ReLU and `conv_final`.

    Each of the kernel's nine taps mixes channels, and the doubling mixes pixels, so the two commute: the taps run on
    the small map, at a quarter of the cost. Half the channels go at a time, so that the nine maps stay in the cache.
    """

    def __init__(self, weights: Weights) -> None:
        (weight, bias), (final, self.bias) = weights.layer("conv_up1"), weights.layer("conv_final")
        dtype = weights.dtype
        self.halves = [
            (Linear(taps.permute(3, 2, 0, 1).flatten(0, 2), None, dtype), shift.to(dtype), Linear(mix, None, dtype))
            for taps, shift, mix in zip(weight.chunk(2), bias.chunk(2), final.chunk(2, dim=1), strict=True)
        ]

    def __call__(self, x: Tensor) -> Tensor:
        side, total = x.shape[1], self.bias
        for taps, shift, mix in self.halves:
            y = pixel_maps.apply(pixel_maps.upsample_taps_across, side, taps(x).unflatten(-1, (9, -1)))
            total = total + mix(pixel_maps.apply(pixel_maps.upsample_taps_down, side, y).add_(shift).relu_())
        return total.unflatten(1, (2 * side, 2 * side))


def _residual_unit(weights: Weights, level: int, unit: int) -> Step:
    first, second = (
        conv(*weights.layer(f"ref_{level}.resConfUnit{unit}.conv.{index}"), weights.dtype, large=level < 2)
        for index in (0, 2)
    )
    return lambda x: second(first(x).relu_()).relu_().add_(x)


def _transposed(weight: Tensor, bias: Tensor, dtype: torch.dtype, stride: int, padding: int) -> Step:
    """A transposed 3 x 3 convolution, then a row and a column of zeros that make it `stride` times the size."""
    taps = Linear(weight.permute(2, 3, 1, 0).flatten(0, 2), None, dtype)

    def step(x: Tensor) -> Tensor:
        side, products = stride * x.shape[1], taps(x).unflatten(-1, (3, 3, -1))
        canvas = bias.to(dtype).repeat(len(x), side + padding, side + padding, 1)
        reach = side - stride + 1
        for row in range(3):
            for column in range(3):
                canvas[:, row : row + reach : stride, column : column + reach : stride] += products[
                    :, :, :, row, column
                ]
        canvas[:, -1] = 0
        canvas[:, :, -1] = 0
        return canvas[:, padding:, padding:].contiguous()

    return step
