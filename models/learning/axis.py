"""The axis on which labels are drawn. Most views gain next to nothing, so a linear one would show a single bar."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

_BARS, _TICKS = 100, 6


class LabelAxis(NamedTuple):
    """Linear within a `unit` of its `origin`, and logarithmic beyond."""

    origin: float
    unit: float

    @classmethod
    def around(cls, edges: ArrayLike) -> Self:
        """One on which these increasing values stand apart."""
        edges = np.asarray(edges, np.float64)
        gaps = np.diff(np.unique(edges))
        return cls(float(edges[0]), float(np.quantile(gaps, 0.1)) if len(gaps) else abs(edges[0]) or 1.0)

    def places(self, values: ArrayLike) -> np.ndarray:
        return np.arcsinh(np.subtract(values, self.origin) / self.unit)

    def histogram(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The counts of bars that are equally wide on this axis, and the values at their sides."""
        counts, sides = np.histogram(self.places(values), _BARS)
        return counts, self.origin + self.unit * np.sinh(sides)

    def ticks(self, sides: ArrayLike) -> tuple[list[float], list[str]]:
        """The places and texts of round values within a histogram."""
        low, high = self.places(sides)[[0, -1]]
        evenly = self.origin + self.unit * np.sinh(np.linspace(low, high, 2 * _TICKS + 1)[1::2])
        rounded = sorted({float(f"{value:.1g}") for value in evenly})
        return self.places(rounded).tolist(), [f"{value:g}" for value in rounded]
