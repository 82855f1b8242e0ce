"""What the user says of the world that a capture is in."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Reading:
    """What the user says of a capture's world: the direction `up`, the `scale` in metres for each of its units, and
    whether to "keep" or "undo" an `applied_transform`."""

    up: tuple[float, ...] | None = None
    scale: float | None = None
    applied_transform: str | None = None

    @classmethod
    def of(cls, up: str | Sequence[float] | None, scale: float | None, applied_transform: str | None) -> Self:
        """Checked. `up` is an axis such as "y" or "-z", or three numbers."""
        if scale is not None and not 0 < scale < np.inf:
            raise ValueError(f"the scale is a positive number of metres, not {scale}")
        if applied_transform not in (None, "keep", "undo"):
            raise ValueError(f"applied_transform is 'keep' or 'undo', not {applied_transform!r}")
        return cls(None if up is None else _direction(up), scale and float(scale), applied_transform)


UNTOLD = Reading()

_AXES = {
    f"{sign}{name}": tuple(size * float(name == other) + 0.0 for other in "xyz")
    for name in "xyz"
    for sign, size in (("", 1), ("-", -1))
}


def _direction(up: str | Sequence[float]) -> tuple[float, ...]:
    with suppress(ValueError, TypeError):
        if isinstance(up, str):
            up = _AXES.get(up.lower().lstrip("+")) or tuple(map(float, up.replace(",", " ").split()))
        if len(up) == 3 and 0 < np.linalg.norm(vector := tuple(map(float, up))) < np.inf:
            return vector
    raise ValueError(f"up is an axis such as y or -z, or three numbers such as 0,-0.9,-0.4; not {up!r}")


def as_direction(up: np.ndarray) -> str:
    """As --up takes it."""
    return next((name for name, axis in _AXES.items() if (up == axis).all()), ",".join(f"{x:g}" for x in up))
