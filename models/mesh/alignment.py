"""Telling whether points belong to a mesh, and if they do not, why."""

from collections.abc import Callable, Iterator
from itertools import product

import numpy as np

from pipeline.models.errors import InputError

ON_MESH = 0.05
"""Metres. Semidense points scatter by a centimetre or two."""

_LEAST_SHARE = 0.5
_LEAST_SHARE_ABOVE_FLOOR = 0.35
_FEWEST, _SAMPLE = 200, 2000
_UNITS = {"metres": 1.0, "millimetres": 1e-3, "centimetres": 1e-2, "inches": 0.0254, "feet": 0.3048}
_WORLD_FROM_Y_UP = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])


class MisalignedError(InputError):
    """The points are not those of this mesh."""


def surest(points: np.ndarray, inv_dist_std: np.ndarray) -> np.ndarray:
    """The fifth that SLAM trusts most. Ten metres from the camera, the others scatter by decimetres."""
    if not len(points):
        return points
    last = min(max(len(points) // 5, _FEWEST), len(points) - 1)
    return points[~(inv_dist_std > np.partition(inv_dist_std, last)[last])]


def require_alignment(
    distance: Callable[[np.ndarray], np.ndarray], points: np.ndarray, up: str = "z", scale: float = 1.0
) -> None:
    """Raise `MisalignedError` unless `points` (P, 3) lie on the mesh, from which `distance` measures points.

    `up` and `scale` say how the mesh's file was read, so that the diagnosis can name the right way.
    """
    points = points[:: len(points) // _SAMPLE + 1]
    distances = distance(points)
    if _lie_on_mesh(points, distances):
        return
    cause = "it is probably the mesh of another scene, or in another frame"
    for guess, mesh_from_world, factor in _other_readings(up, scale):
        if _lie_on_mesh(points, distance(np.clip(points @ mesh_from_world.T / factor, -1e9, 1e9)) * factor):
            cause = f"it would if read as {guess}"
            break
    raise MisalignedError(
        f"the mesh does not line up with the points ({np.mean(distances < ON_MESH):.0%} lie within "
        f"{ON_MESH * 100:.0f} cm of it, and half are over {np.median(distances):.2f} m away): {cause}"
    )


def _lie_on_mesh(points: np.ndarray, distances: np.ndarray) -> bool:
    """Any two flats share a floor and often a ceiling, so the points at other heights must agree as well."""
    near, heights = distances < ON_MESH, points[:, 2]
    low, high = np.quantile(heights, [0.03, 0.97])
    between = (heights > low + 3 * ON_MESH) & (heights < high - 3 * ON_MESH)
    walls_agree = between.mean() < 0.05 or near[between].mean() >= _LEAST_SHARE_ABOVE_FLOOR
    return bool(near.mean() >= _LEAST_SHARE and walls_agree)


def _other_readings(up: str, scale: float) -> Iterator[tuple[str, np.ndarray, float]]:
    """Each with its description, the turn from the world to the mesh as read, and how much it enlarges that."""
    other, turn = ("y", _WORLD_FROM_Y_UP.T) if up == "z" else ("z", _WORLD_FROM_Y_UP)
    axes = {"": np.eye(3), f"{other} up (--mesh-up {other})": turn}
    units = {"": scale} | {f"{name} (--mesh-scale {size:g})": size for name, size in _UNITS.items() if size != scale}
    for (unit, size), (axis, mesh_from_world) in product(units.items(), axes.items()):
        if unit or axis:
            yield " and ".join(filter(None, [unit, axis])), mesh_from_world, size / scale
