"""Encoders of relative poses: (..., 3, 4), rotation then translation, to (..., width)."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.models.geometry.poses import invert
from pipeline.models.heads.blocks.layers import LearnedFourier, mlp


def relative_poses(world_from_reference: np.ndarray, world_from_camera: np.ndarray) -> np.ndarray:
    """(..., 3, 4) float32 `reference_from_camera`, the input of every encoder."""
    return (invert(world_from_reference) @ world_from_camera)[..., :3, :].astype(np.float32)


def r6d(pose: Tensor) -> Tensor:
    """(..., 6): the rotation's first column, then its second."""
    return torch.cat([pose[..., 0], pose[..., 1]], -1)


def shell(pose: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The direction to the camera, its optical axis, its distance, and how squarely it faces the origin."""
    forward, position = pose[..., 2], pose[..., 3]
    radius = position.norm(dim=-1, keepdim=True)
    direction = position / (radius + 1e-8)
    return direction, forward, radius, -(forward * direction).sum(-1, keepdim=True)


def spherical_harmonics(unit: Tensor, lmax: int, normalization: str = "component") -> Tensor:
    """Real harmonics (..., (lmax + 1)²) by degree. A degree's squared norm is 2l + 1 (`component`) or 1 (`norm`)."""
    x, y, z = unit.unbind(-1)
    values = {}
    cos, sin = torch.ones_like(x), torch.zeros_like(x)  # the two parts of (x + iy)^m
    for m in range(lmax + 1):
        before, legendre = torch.zeros_like(z), torch.full_like(z, math.prod(range(1, 2 * m, 2)))
        for degree in range(m, lmax + 1):
            power = (2 * degree + 1 if normalization == "component" else 1) * (2 if m else 1)
            scaled = legendre * math.sqrt(power * math.factorial(degree - m) / math.factorial(degree + m))
            values[degree, -m] = scaled * sin
            values[degree, m] = scaled * cos
            before, legendre = legendre, ((2 * degree + 1) * z * legendre - (degree + m) * before) / (degree - m + 1)
        cos, sin = cos * x - sin * y, sin * x + cos * y
    return torch.stack([values[order] for order in sorted(values)], -1)


class R6dEncoder(nn.Module):
    """Fourier features of the translation and two rotation columns, each with a learned scale."""

    def __init__(self, features: int = 64, hidden: int = 128, width: int = 32, include_input: bool = False) -> None:
        super().__init__()
        self.log_scales = nn.Parameter(torch.zeros(2))
        self.fourier = LearnedFourier(9, features, hidden, width, include_input)
        self.width = self.fourier.width

    def forward(self, pose: Tensor) -> Tensor:
        translation, rotation = self.log_scales.exp() + 1e-6
        return self.fourier(torch.cat([translation * pose[..., 3], rotation * r6d(pose)], -1))


class ShellEncoder(nn.Module):
    """Fourier features of the shell descriptor, which is blind to roll."""

    def __init__(self, include_input: bool = False) -> None:
        super().__init__()
        self.fourier = LearnedFourier(8, 128, 256, 64, include_input)
        self.width = self.fourier.width

    def forward(self, pose: Tensor) -> Tensor:
        return self.fourier(torch.cat(shell(pose), -1))


class HarmonicEncoder(nn.Module):
    """The shell descriptor in four branches: harmonics of both directions, waves of the radius, and the scalar."""

    width = 64

    def __init__(self, lmax: int = 2, normalization: str = "component", log_radius: bool = False) -> None:
        super().__init__()
        self.lmax, self.normalization, self.log_radius = lmax, normalization, log_radius
        self.frequencies = nn.Parameter(torch.randn(6))
        harmonics = (lmax + 1) ** 2
        self.branches = nn.ModuleList([mlp(harmonics, 16, 16), mlp(harmonics, 16, 16), mlp(13, 16, 16), mlp(1, 32, 16)])

    def forward(self, pose: Tensor) -> Tensor:
        direction, forward, radius, facing = shell(pose)
        if self.log_radius:
            radius = (radius + 1e-8).log()
        phase = 2 * math.pi * self.frequencies * radius
        harmonics = spherical_harmonics(torch.stack([direction, forward]), self.lmax, self.normalization)
        inputs = [*harmonics, torch.cat([radius, phase.sin(), phase.cos()], -1), facing]
        return torch.cat([branch(x) for branch, x in zip(self.branches, inputs, strict=True)], -1)
