"""What every head offers: features without weights, batches of them, and CORAL logits."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.models.heads.arrays import Arrays, Inputs
from pipeline.models.heads.blocks.coral import CoralLayer

Batch = dict[str, Any]
"""Tensors, or objects with a tensor's `to`. `mask` (B, N) is true for the real candidates."""


class Head(nn.Module):
    """Scores the N candidates of each of B snippets.

    A candidate's score depends neither on the other candidates, on padding nor on batch mates, and stays the same
    when the world is shifted or turned about the vertical. Subclasses take `(settings, num_classes)`.
    """

    def __init__(self, width: int, num_classes: int) -> None:
        super().__init__()
        self.coral = CoralLayer(width, num_classes)

    def prepare(self, sample: Inputs) -> Arrays:
        """All that needs no weights. Runs once for each snippet, on any thread; deterministic, and sees no label."""
        raise NotImplementedError

    def collate(self, prepared: Sequence[Arrays]) -> Batch:
        """A batch on the CPU. A head that keeps this default can be fed from features that stay on the GPU."""
        return pad_and_stack(prepared)

    def augment(self, batch: Batch) -> Batch:
        """A random variant of a training batch with the same labels, drawn from torch's global generator."""
        return batch

    def embed(self, batch: Batch) -> Tensor:
        """(B, N, width), finite for padding too."""
        raise NotImplementedError

    def forward(self, batch: Batch) -> Tensor:
        """(B, N, K - 1) float32 logits of the label exceeding each class."""
        return self.coral(self.embed(batch))


def pad_and_stack(items: Sequence[Arrays]) -> Batch:
    """Stack each named array along a new first axis, padded with zeros to the largest size on every axis."""
    batch = {}
    for name, first in items[0].items():
        arrays = [item[name] for item in items]
        if all(array.shape == first.shape for array in arrays):
            stacked = np.stack(arrays)
        else:
            stacked = np.zeros((len(arrays), *np.max([array.shape for array in arrays], axis=0)), first.dtype)
            for row, array in zip(stacked, arrays, strict=True):
                row[tuple(map(slice, array.shape))] = array
        batch[name] = torch.from_numpy(stacked)
    return batch


def to_device(batch: Batch, device: torch.device) -> Batch:
    return {name: value.to(device, non_blocking=True) for name, value in batch.items()}
