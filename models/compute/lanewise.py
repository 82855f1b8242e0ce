"""Small steps on `simd`'s vectors that several kernels take."""

import numpy as np

from pipeline.models.compute.jit import inlined
from pipeline.models.compute.simd import load, store


@inlined
def exp_up_to_zero(x: float) -> float:
    """Within 1e-7: a series for exp(x / 256) - 1, and eight squarings."""
    y = max(x, -30) * (1 / 256)
    less_one = y * (1 + y * (1 / 2 + y * (1 / 6 + y * (1 / 24 + y * (1 / 120)))))
    for _ in range(8):
        less_one = less_one * (less_one + 2)
    return less_one + 1


@inlined
def add_to(array: np.ndarray, at: int, vector: float) -> None:
    store(array, at, load(array, at) + vector)
