"""Random materials. Each is a mosaic of cells between two colours, or blank where the two are equal."""

import colorsys
from typing import NamedTuple

import numpy as np


class Material(NamedTuple):
    """Two RGB colours in [0, 1], and the cells' width and height in metres.

    With `patches` below 1 the surface has the first colour, and that share of its panels hold a rectangle of mosaic.
    """

    colour: tuple[float, ...]
    other: tuple[float, ...]
    cell: tuple[float, ...] = (1.0, 1.0)
    patches: float = 1.0


def paint(rng: np.random.Generator) -> Material:
    """Pale and blank, for walls."""
    return blank(_colour(rng, saturation=(0, 0.25), value=(0.75, 0.98)))


def hung_wall(rng: np.random.Generator) -> Material:
    """Paint, with what a bare mesh does not show: pictures, notices, panels."""
    return printed(rng)._replace(colour=paint(rng).colour, patches=rng.uniform(0.2, 0.5))


def ceiling(rng: np.random.Generator) -> Material:
    """White, with a few lights and vents."""
    return Material((0.95, 0.95, 0.93), (0.5, 0.5, 0.5), (0.3, 0.3), patches=rng.uniform(0.05, 0.3))


def blank(colour: tuple[float, ...]) -> Material:
    return Material(colour, colour)


def lacquer(rng: np.random.Generator) -> Material:
    return blank(_colour(rng, saturation=(0, 0.5), value=(0.15, 0.95)))


def wood(rng: np.random.Generator) -> Material:
    colour = _colour(rng, hue=(0.05, 0.11), saturation=(0.3, 0.65), value=(0.4, 0.85))
    return _two_tone(rng, colour, (0.6, 0.9), (rng.uniform(0.5, 1.6), rng.uniform(0.07, 0.2)))


def tiles(rng: np.random.Generator) -> Material:
    return _two_tone(
        rng, _colour(rng, saturation=(0, 0.25), value=(0.55, 0.95)), (0.55, 0.85), (rng.uniform(0.2, 0.6),) * 2
    )


def fabric(rng: np.random.Generator) -> Material:
    return _two_tone(
        rng, _colour(rng, saturation=(0.1, 0.6), value=(0.35, 0.9)), (0.55, 1), tuple(rng.uniform(0.04, 0.25, 2))
    )


def flooring(rng: np.random.Generator) -> Material:
    return (wood, wood, tiles, lacquer)[rng.integers(4)](rng)


def printed(rng: np.random.Generator, cell: tuple[float, ...] | None = None) -> Material:
    """Busy and of high contrast: pictures, rugs, the spines of books."""
    colours = (_colour(rng, saturation=(0.2, 0.8), value=value) for value in ((0.7, 1), (0.1, 0.4)))
    return Material(next(colours), next(colours), cell or tuple(rng.uniform(0.07, 0.25, 2)))


def foliage(rng: np.random.Generator) -> Material:
    return _two_tone(
        rng, _colour(rng, hue=(0.22, 0.38), saturation=(0.5, 0.8), value=(0.5, 0.75)), (0.2, 0.4), (0.06, 0.06)
    )


def _two_tone(
    rng: np.random.Generator, colour: tuple[float, ...], darker: tuple[float, float], cell: tuple[float, ...]
) -> Material:
    return Material(colour, tuple(np.multiply(colour, rng.uniform(*darker))), cell)


def _colour(
    rng: np.random.Generator,
    *,
    saturation: tuple[float, float],
    value: tuple[float, float],
    hue: tuple[float, float] = (0, 1),
) -> tuple[float, ...]:
    return colorsys.hsv_to_rgb(rng.uniform(*hue), rng.uniform(*saturation), rng.uniform(*value))
