"""The two measures of what a view gains. Heads, baselines and policies are judged by one of them."""

from typing import Literal, NamedTuple

Metric = Literal["rri", "coverage"]


class Gain(NamedTuple):
    """The name of its `array` in a cache and in `Scores`, and what users see it called."""

    array: str
    title: str


GAINS: dict[Metric, Gain] = {"rri": Gain("rri", "RRI"), "coverage": Gain("coverage_gain", "coverage gain (m²)")}
