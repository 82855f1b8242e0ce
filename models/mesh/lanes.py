"""The shared geometry compiled for the CPU, and the loads that feed it sixteen boxes or triangles at a time."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from pipeline.models.compute import simd
from pipeline.models.compute.jit import inlined
from pipeline.models.compute.simd import LANES, item, load
from pipeline.models.mesh.primitives import compile_with


def _select(chosen: Any, a: Any, b: Any) -> Any:
    return a if chosen else b


@overload(_select, jit_options={"forceinline": True})
def _select_in_kernels(chosen, a, b):  # type: ignore[no-untyped-def]
    if isinstance(chosen, types.Boolean):
        return lambda chosen, a, b: a if chosen else b
    return lambda chosen, a, b: simd.select(chosen, a, b)


geometry = compile_with(inlined, select=_select)


@inlined
def triple(array: np.ndarray, row: int) -> tuple:
    """Three consecutive rows of lanes."""
    return load(array, row * LANES), load(array, (row + 1) * LANES), load(array, (row + 2) * LANES)


@inlined
def lane_triple(array: np.ndarray, row: int, lane: int) -> tuple:
    """One lane of three consecutive rows."""
    at = row * LANES + lane
    return item(array, at), item(array, at + LANES), item(array, at + 2 * LANES)


@inlined
def point_at(points: np.ndarray, index: int) -> tuple:
    """A row of a (P, 3) array."""
    return item(points, 3 * index), item(points, 3 * index + 1), item(points, 3 * index + 2)


@inlined
def frames_at(frames: np.ndarray, row: int) -> tuple:
    """Twenty consecutive rows of lanes."""
    first = triple(frames, row) + triple(frames, row + 3) + triple(frames, row + 6) + triple(frames, row + 9)
    last = load(frames, (row + 18) * LANES), load(frames, (row + 19) * LANES)
    return first + triple(frames, row + 12) + triple(frames, row + 15) + last
