"""How semidense points err. The figures are set so that flats give those reported for ASE."""

import numpy as np
from numpy.random import Generator
from scipy.special import ndtr, ndtri

_MEDIAN_STD, _LOG_SPREAD, _LARGEST_STD = 0.0018, 1.14, 0.03
_DOUBTFUL_STD, _MISMATCHED, _MISMATCH_METRES = 0.008, 0.1, 1.62
_NEAREST, _FARTHEST = 0.7, 1.5


def measure(rng: Generator, ranges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For true `ranges` (N,) in metres: those that SLAM finds, and their `inv_dist_std` in 1/m."""
    count = len(ranges)
    below_largest = ndtr(np.log(_LARGEST_STD / _MEDIAN_STD) / _LOG_SPREAD)
    std = _MEDIAN_STD * np.exp(_LOG_SPREAD * ndtri(rng.uniform(1e-3, below_largest, count)))
    # Triangulation errs in inverse distance.
    measured = ranges / np.clip(1 + ranges * std * rng.normal(size=count), 1 / _FARTHEST, 1 / _NEAREST)

    # A mismatch errs by far more than it admits: somewhat more from afar, and mostly outwards.
    is_mismatch = (std > _DOUBTFUL_STD) & (rng.random(count) < _MISMATCHED)
    slip = rng.normal(0, _MISMATCH_METRES * ranges**0.3)
    slip = np.where(ranges + slip > _NEAREST * ranges, slip, -slip)
    return np.where(is_mismatch, ranges + slip, measured), std
