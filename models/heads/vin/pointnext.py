"""PointNeXt-S as one vector for each snippet. Its norms are LayerNorm, so that snippets of a batch never mix."""

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor, nn
from torch.nn import functional as F

from pipeline.models.compute.jit import compiled
from pipeline.models.heads.arrays import Arrays
from pipeline.models.heads.base import Batch

STEM_WIDTH, LEVELS, STRIDE, NEIGHBOURS, FIRST_RADIUS = 32, 4, 4, 32, 0.1
INV_DIST_STD_SCALE = 0.01


def prepare_points(points: np.ndarray, inv_dist_std: np.ndarray) -> Arrays:
    """Inputs and group points (P, 3) in metres, once. The arrays may be padded with zeros.

    Farthest-point sampling of its own output picks a prefix, so the points are stored in that order and each level's
    centres are the first quarter of the level before. Pairs (E, 2) are a centre and a neighbour, counted from 1.
    """
    points = np.ascontiguousarray(points, np.float64)
    picked = farthest_points(points, _centres(len(points)))
    order = np.concatenate([picked, np.setdiff1d(np.arange(len(points)), picked)])
    points = points[order]
    prepared = {"pointnext_inputs": np.column_stack([points, inv_dist_std[order] / INV_DIST_STD_SCALE]).astype("f4")}
    for level in range(LEVELS):
        centres = points[: _centres(len(points))]
        distances, nearest = KDTree(points).query(centres, NEIGHBOURS, distance_upper_bound=FIRST_RADIUS * 2**level)
        centre, rank = np.nonzero(np.isfinite(distances))
        prepared[f"pointnext_pairs{level}"] = np.column_stack([centre, nearest[centre, rank]]).astype(np.int32) + 1
        points = centres
    return prepared | {"pointnext_kept": np.ones(len(points), bool)}


def _centres(count: int) -> int:
    return -(-count // STRIDE)


@compiled
def farthest_points(points: np.ndarray, count: int) -> np.ndarray:
    """(count,) distinct rows: the first, then each time the one farthest from all before it."""
    x, y, z = points[:, 0].copy(), points[:, 1].copy(), points[:, 2].copy()
    picked, gaps = np.empty(count, np.int64), np.full(len(points), np.inf)
    for n in range(count):
        last = picked[n] = gaps.argmax()
        gaps[last] = -1
        a, b, c = x[last], y[last], z[last]
        for i in range(len(points)):
            gaps[i] = min(gaps[i], (x[i] - a) ** 2 + (y[i] - b) ** 2 + (z[i] - c) ** 2)
    return picked


class SetAbstraction(nn.Module):
    """Two layers on each neighbour's features and offset, the maximum over the ball, and a residual."""

    def __init__(self, width: int, radius: float) -> None:
        super().__init__()
        self.radius = radius
        # The first layer is linear in the features, so it runs once for each point rather than for each pair.
        self.of_features, self.of_offset = nn.Linear(width, width), nn.Linear(3, width, bias=False)
        self.rest = nn.Sequential(nn.LayerNorm(width), nn.ReLU(), nn.Linear(width, 2 * width), nn.LayerNorm(2 * width))
        self.skip = nn.Linear(width, 2 * width)

    def forward(self, x: Tensor, pos: Tensor, pairs: Tensor) -> Tensor:
        """Features (B, 1 + P, C) to (B, 1 + centres, 2 C). Row 0 takes the padded pairs and is never read."""
        centre, neighbour = pairs.long().unbind(-1)
        offsets = (_rows(pos, neighbour) - _rows(pos, centre)) / self.radius
        messages = self.rest(_rows(self.of_features(x), neighbour) + self.of_offset(offsets))
        skip = self.skip(x[:, : 1 + _centres(x.shape[1] - 1)])
        index = centre[..., None].expand_as(messages)
        pooled = messages.new_zeros(skip.shape).scatter_reduce(1, index, messages, "amax", include_self=False)
        return F.relu(pooled + skip)


def _rows(values: Tensor, index: Tensor) -> Tensor:
    """values (B, P, C) at index (B, E)."""
    first = torch.arange(len(values), device=index.device)[:, None] * values.shape[1]
    return values.flatten(0, 1).index_select(0, (index + first).flatten()).view(*index.shape, values.shape[2])


class PointNeXt(nn.Module):
    """A padded batch of `prepare_points` to (B, width)."""

    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.width = width
        self.stem = nn.Linear(4, STEM_WIDTH)
        self.stages = nn.ModuleList(SetAbstraction(STEM_WIDTH * 2**n, FIRST_RADIUS * 2**n) for n in range(LEVELS))
        self.out = nn.Linear(STEM_WIDTH * 2**LEVELS, width)

    def forward(self, batch: Batch) -> Tensor:
        inputs = F.pad(batch["pointnext_inputs"], (0, 0, 1, 0))
        x, pos = self.stem(inputs), inputs[..., :3].contiguous()
        for n, level in enumerate(self.stages):
            x = level(x, pos, batch[f"pointnext_pairs{n}"])
        # After the ReLU nothing is negative, so zeroed padding leaves the maximum alone.
        return self.out((x * F.pad(batch["pointnext_kept"], (1, 0))[..., None]).amax(1))
