"""Seeded weights in EVL's real layout. They are noise: good for parity and timing, useless for prediction."""

import math
import zlib
from functools import cache

import numpy as np
import torch

from pipeline.models.evl.layout import parameter_shapes


def seeded_weights(channels=32, seed=0):
    """The recipe of the golden files. The tensors are shared between calls: leave them as they are."""
    return {name: torch.from_numpy(_entry(name, shape, seed)) for name, shape in parameter_shapes(channels).items()}


def write_checkpoint(path, channels=32, seed=0):
    torch.save({"state_dict": seeded_weights(channels, seed)}, path)
    return str(path)


@cache
def _entry(name, shape, seed):
    kind = name.rpartition(".")[2]
    if kind == "num_batches_tracked":
        return np.zeros((), np.int64)
    if kind == "weight" and len(shape) > 1:
        centre, spread = 0, math.sqrt(3 / math.prod(shape[1:]))
    else:
        ranges = {"weight": (1, 0.2), "running_var": (1, 0.2), "bias": (0, 0.05), "running_mean": (0, 0.05)}
        centre, spread = {**ranges, "gamma": (0.3, 0.1)}.get(kind, (0, 0.5))
    values = np.random.default_rng([seed, zlib.crc32(name.encode())]).random(shape)
    values -= 0.5
    values *= 2 * spread
    values += centre
    return values.astype(np.float32)
