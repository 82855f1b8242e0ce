"""Inference layers on channels-last tensors, with their weights laid out once for the device."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from pipeline.models.evl import pixel_maps

Step = Callable[[Tensor], Tensor]

_POSITIONS = pixel_maps.PATCH_SIDE**2
_ONEDNN_OPERATORS = (
    "_is_mkldnn_bf16_supported",
    "_reorder_linear_weight",
    "_linear_pointwise",
    "_reorder_convolution_weight",
    "_convolution_pointwise",
)


@dataclass(frozen=True)
class Weights:
    """A checkpoint's entries under a prefix, and where the layers run. Layers take theirs out, to free the memory."""

    entries: dict[str, Tensor]
    device: torch.device
    dtype: torch.dtype
    prefix: str = ""

    def under(self, prefix: str) -> Self:
        return replace(self, prefix=self.prefix + prefix)

    def take(self, name: str) -> Tensor:
        return self.entries.pop(self.prefix + name).to(self.device)

    def layer(self, name: str, scale: Tensor | None = None, shift: Tensor | float = 0.0) -> tuple[Tensor, Tensor]:
        """A layer's float32 weight and bias, with a scale and shift of its output folded in."""
        weight, bias = self.take(f"{name}.weight"), self.take(f"{name}.bias")
        if scale is None:
            return weight, bias
        return weight * scale.view(-1, *[1] * (weight.ndim - 1)), bias * scale + shift

    def batch_norm(self, name: str) -> tuple[Tensor, Tensor]:
        """A batch norm as a scale and a shift."""
        weight, bias = self.layer(name)
        scale = weight / (self.take(f"{name}.running_var") + 1e-5).sqrt()
        return scale, bias - scale * self.take(f"{name}.running_mean")


@contextmanager
def full_precision() -> Iterator[None]:
    """Inference in which float32 means float32: by default, cuDNN would round convolutions to TF32."""
    matmul = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            yield
    finally:
        torch.set_float32_matmul_precision(matmul)


def uses_onednn(weight: Tensor) -> bool:
    """torch's own float32 products go to MKL, which on AMD processors has half the speed of its oneDNN."""
    x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if not (weight.is_cpu and x86 and torch.backends.mkldnn.is_available()):
        return False
    if not all(hasattr(torch.ops.mkldnn, name) for name in _ONEDNN_OPERATORS):  # They are private, and may go.
        return False
    return weight.dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported()


class Linear:
    """A linear layer or a 1-wide convolution, and its activation."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        dtype: torch.dtype,
        activation: Literal["none", "relu", "gelu"] = "none",
    ) -> None:
        self.weight, self.bias = weight.flatten(1).to(dtype).contiguous(), None if bias is None else bias.to(dtype)
        self.activation, self.dtype, self.packed = activation, dtype, uses_onednn(self.weight)
        if self.packed:
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, 1024)

    def __call__(self, x: Tensor) -> Tensor:
        x = x.to(self.dtype).contiguous()
        if self.packed:
            exact = "none" if self.activation == "gelu" else ""
            return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, self.activation, [], exact)
        y = F.linear(x, self.weight, self.bias)
        return F.gelu(y) if self.activation == "gelu" else y.relu_() if self.activation == "relu" else y


class DirectConv:
    """A 3 x 3 convolution of images (B, H, W, C), or a 3 x 3 x 3 one of a volume (D, H, W, C) not padded along D."""

    def __init__(self, weight: Tensor, bias: Tensor, dtype: torch.dtype, stride: int = 1) -> None:
        layout = torch.channels_last if weight.ndim == 4 else torch.channels_last_3d
        self.weight, self.bias, self.stride = weight.to(dtype).contiguous(memory_format=layout), bias.to(dtype), stride

    def __call__(self, x: Tensor) -> Tensor:
        if self.weight.ndim == 4:
            y = F.conv2d(x.movedim(-1, 1), self.weight, self.bias, self.stride, 1)
        else:
            y = F.conv3d(x[None].movedim(-1, 1), self.weight, self.bias, self.stride, (0, 1, 1)).transpose(1, 2)[0]
        return y.movedim(1, -1).contiguous()


class WinogradConv:
    """`DirectConv` at stride 1 with a quarter of the products: Winograd's method across each square plane."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        transform = torch.tensor(pixel_maps.KERNEL_TRANSFORM, device=weight.device)
        self.bias, self.taps, (outputs, inputs) = bias, 1 if weight.ndim == 4 else 3, weight.shape[:2]
        kernels = torch.kron(transform, transform) @ weight.reshape(-1, 9).T.double()
        self.weight, self.packed = kernels.float().view(_POSITIONS, outputs, inputs, self.taps), uses_onednn(weight)
        if self.packed:
            self.geometry = ([0, 0], [1, 1], [1, 1], _POSITIONS)  # padding, stride, dilation, groups
            grouped = self.weight.flatten(0, 1)[..., None].contiguous(memory_format=torch.channels_last)
            usual_input = [1, _POSITIONS * inputs, self.taps, 144]
            self.weight = torch.ops.mkldnn._reorder_convolution_weight(grouped, *self.geometry, usual_input)
        else:
            self.weight = self.weight.permute(3, 0, 2, 1).contiguous()

    def __call__(self, x: Tensor) -> Tensor:
        side = x.shape[1]
        patches = pixel_maps.apply(pixel_maps.to_winograd, side, x).view(len(x), -1, _POSITIONS, x.shape[-1])
        y = pixel_maps.apply(pixel_maps.from_winograd, side, self._multiply(patches))
        return y.add_(self.bias).unflatten(1, (side, side))

    def _multiply(self, patches: Tensor) -> Tensor:
        """(planes, tiles, 36, C) times each position's own matrix, summed over the taps along the planes."""
        planes, tiles = len(patches) - self.taps + 1, patches.shape[1]
        if self.packed:
            image = patches.flatten(2)[None].movedim(-1, 1)
            y = torch.ops.mkldnn._convolution_pointwise(image, self.weight, None, *self.geometry, "none", [], "")
            return y.movedim(1, -1).reshape(planes, tiles, _POSITIONS, -1)
        y = patches.new_empty(planes, tiles, _POSITIONS, len(self.bias))
        for tap, matrices in enumerate(self.weight):
            rows = patches[tap : tap + planes].flatten(0, 1).transpose(0, 1)
            y.flatten(0, 1).transpose(0, 1).baddbmm_(rows, matrices, beta=min(tap, 1))
        return y


def conv(weight: Tensor, bias: Tensor, dtype: torch.dtype, *, large: bool, stride: int = 1) -> Step:
    """Winograd's fourfold weights pay only on a `large` input, and it rounds too much for bfloat16."""
    if large and stride == 1 and dtype == torch.float32:
        return WinogradConv(weight, bias)
    return DirectConv(weight, bias, dtype, stride)


def resize(images: Tensor, side: int) -> Tensor:
    """(B, H, W, C) to (B, side, side, C), bilinearly with aligned corners."""
    return F.interpolate(images.movedim(-1, 1), (side, side), mode="bilinear", align_corners=True).movedim(1, -1)
