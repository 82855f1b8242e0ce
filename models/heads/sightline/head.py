"""The sightline head: complete the floor map, then follow each candidate's sight lines across it until they stop."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pipeline.models.compute.simd import LANES
from pipeline.models.geometry.cameras import camera_from_array
from pipeline.models.heads.arrays import Arrays, Inputs
from pipeline.models.heads.base import Batch, Head
from pipeline.models.heads.blocks.layers import trunk
from pipeline.models.heads.sightline.cpu import PASSING_WEIGHT, FollowLines
from pipeline.models.heads.sightline.fans import FAN_CHANNELS, RANGES, draw_fans
from pipeline.models.heads.sightline.floor_map import MAP_CHANNELS, SIDE, draw_map, map_frame
from pipeline.models.heads.sightline.settings import SightlineSettings

_LEVELS = 4
_FIRST_STOP = -1.5
"""At first, about one line in five stops at each stretch."""


class Residual(nn.Module):
    """Starts as the identity, which lets the network train without norms."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = nn.Conv2d(width, width, 3, padding=1), nn.Conv2d(width, width, 3, padding=1)
        nn.init.zeros_(self.second.weight)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(self.first(x.relu()).relu_())


class MapNetwork(nn.Module):
    """A U-Net from the map (B, 13, y, x) to features (B, outputs, y, x), and one vector (B, context) for it all."""

    places: Tensor

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        widths = [width * (level + 1) for level in range(_LEVELS)]
        self.context = widths[-1]
        axis = (torch.arange(SIDE) + 0.5) * 2 / SIDE - 1
        y, x = torch.meshgrid(axis, axis, indexing="ij")
        self.register_buffer("places", torch.stack([x, y, x.hypot(y)])[None], persistent=False)
        self.stem = nn.Conv2d(MAP_CHANNELS + 3, width, 3, padding=1)
        self.down = nn.ModuleList(
            nn.Sequential(nn.ReLU(), nn.Conv2d(fine, coarse, 4, 2, 1), Residual(coarse))
            for fine, coarse in pairwise(widths)
        )
        self.overview, self.middle = nn.Linear(self.context, self.context), Residual(self.context)
        self.narrow = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for coarse, fine in pairwise(widths[::-1]))
        self.up = nn.ModuleList(Residual(fine) for fine in widths[-2::-1])
        self.out = nn.Conv2d(width, outputs, 1)

    def forward(self, floor_map: Tensor) -> tuple[Tensor, Tensor]:
        x = torch.cat([floor_map / 128, self.places.expand(len(floor_map), -1, -1, -1)], 1)
        x, skips = self.stem(x.contiguous(memory_format=torch.channels_last)), []
        for down in self.down:
            skips.append(x)
            x = down(x)
        x = self.middle(x + self.overview(x.relu().mean((2, 3)))[..., None, None])
        context = x.relu().mean((2, 3))
        for narrow, up in zip(self.narrow, self.up, strict=True):
            x = up(skips.pop() + F.interpolate(narrow(x), scale_factor=2.0))
        return self.out(x.relu()), context


class AlongLines(nn.Conv2d):
    """A convolution along the ranges of (B, N, columns, ranges, width). Even at size 1 it beats a matrix product."""

    def __init__(self, inputs: int, outputs: int, size: int) -> None:
        super().__init__(inputs, outputs, (1, size), padding=(0, size // 2))

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.flatten(1, 2).permute(0, 3, 1, 2)).permute(0, 2, 3, 1).unflatten(1, x.shape[1:3])


class Sightline(Head):
    def __init__(self, settings: SightlineSettings, num_classes: int) -> None:
        line, hidden = settings.line_width, settings.hidden
        super().__init__(hidden, num_classes)
        self.plan = MapNetwork(settings.plan_width, line)
        self.fan, self.bearing = AlongLines(FAN_CHANNELS, line, 1), nn.Linear(3, line, bias=False)
        self.range = nn.Parameter(0.3 * torch.randn(len(RANGES), line))
        self.step, self.stop = AlongLines(line, line, 3), AlongLines(line, 1, 1)
        self.context = nn.Linear(self.plan.context + 6, hidden)
        self.line, self.worth = nn.Linear(2 * line + 3, hidden), nn.Linear(hidden, hidden)
        self.trunk = trunk(3 * hidden, hidden, 2, activation="relu")

    def prepare(self, sample: Inputs) -> Arrays:
        map_from_world, points = map_frame(sample)
        fans = draw_fans(points, map_from_world @ sample["world_from_camera"], camera_from_array(sample["camera"]))
        return fans | {"floor_map": draw_map(points, map_from_world @ sample["trajectory"])}

    def augment(self, batch: Batch) -> Batch:
        """Half of the snippets, mirrored in the map's x axis."""
        mirrored = {
            "floor_map": batch["floor_map"].flip(2),
            "fans": batch["fans"].flip(2),
            "cells": _changed(batch["cells"].flip(2), [1], lambda row: SIDE - 1 - row),
            "bearings": _changed(batch["bearings"].flip(2), [1], torch.neg),
            "stance": _changed(batch["stance"], [1, 4], torch.neg),
        }
        chosen = torch.rand(len(batch["floor_map"]), device=batch["floor_map"].device) < 0.5
        return batch | {
            name: torch.where(chosen.view(-1, *[1] * (x.ndim - 1)), x, batch[name]) for name, x in mirrored.items()
        }

    def embed(self, batch: Batch) -> Tensor:
        features, context = self.plan(batch["floor_map"])
        if features.is_cpu and features.dtype == torch.float32 and features.shape[1] == LANES:
            lines = self._lines_on_cpu(features, batch)
        else:
            lines = self._follow(self._stretches(features, batch))
        stance = batch["stance"]
        context = self.context(torch.cat([context[:, None].expand(-1, stance.shape[1], -1), stance], -1))
        lines = (self.line(torch.cat([lines, batch["bearings"]], -1)) + context[:, :, None]).relu_()
        lines = self.worth(lines).relu_()
        # One line through a far doorway can make a view, hence the maximum.
        return self.trunk(torch.cat([lines.mean(2), lines.amax(2), context.relu()], -1))

    def _lines_on_cpu(self, features: Tensor, batch: Batch) -> Tensor:
        fan, step, stop = (layer.weight[:, :, 0].permute(2, 1, 0) for layer in (self.fan, self.step, self.stop))
        biases: list[Any] = [self.fan.bias, self.step.bias, self.stop.bias]
        weights = self.range + biases[0], fan[0] / 128, step, biases[1], stop[0, :, 0], biases[2] + _FIRST_STOP
        cells, fans, own = (x.flatten(1, 2) for x in (batch["cells"], batch["fans"], self.bearing(batch["bearings"])))
        lines = FollowLines.apply(cells, fans, features.permute(0, 2, 3, 1), own, *weights)
        return lines.unflatten(1, batch["cells"].shape[1:3])

    def _stretches(self, features: Tensor, batch: Batch) -> Tensor:
        """(B, N, columns, ranges, width): the map's features under each stretch of each line, and its own."""
        cells = batch["cells"].long()
        first = torch.arange(len(cells), device=cells.device).view(-1, 1, 1, 1) * SIDE**2
        index = first + cells[..., 1] * SIDE + cells[..., 0]
        under = features.permute(0, 2, 3, 1).flatten(0, 2).index_select(0, index.flatten()).view(*index.shape, -1)
        along = self.bearing(batch["bearings"]).unsqueeze(-2) + self.range.to(under.dtype)
        return (under + self.fan(batch["fans"] / 128) + along).relu_()

    def _follow(self, stretches: Tensor) -> Tensor:
        """(B, N, columns, 2 width): what a line passes, and where it ends, each by its chance of getting that far."""
        x = self.step(stretches).relu()
        stops = self.stop(x)[..., 0].float() + _FIRST_STOP
        passes = F.logsigmoid(-stops)
        reached = (passes.cumsum(-1) - passes).exp()
        chances = torch.stack([PASSING_WEIGHT * reached, reached * stops.sigmoid()], -2)
        return (chances.to(x.dtype) @ x).flatten(-2)


def _changed(x: Tensor, columns: list[int], change: Callable[[Tensor], Tensor]) -> Tensor:
    return torch.stack(
        [change(column) if index in columns else column for index, column in enumerate(x.unbind(-1))], -1
    )
