"""The oracle's work on a GPU. `cpu.CpuEngine` describes the methods."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numba import cuda

from pipeline.models.compute.simd import LANES
from pipeline.models.compute.threads import spans
from pipeline.models.mesh.index import MeshIndex
from pipeline.models.mesh.tiles import Tiles
from pipeline.models.mesh.tree import NO_CHILD
from pipeline.models.oracle.cpu import CpuEngine
from pipeline.models.oracle.cuda import kernels
from pipeline.models.oracle.elements import Elements
from pipeline.models.oracle.sweep import summarise

BLOCK = 64
_MOST_MEASURING_BLOCKS = 2048
_PIXELS_A_SWEEP = 2**21
_LISTS_A_SWEEP = 2**24
_VIEWS_A_SWEEP = 1024

_uploaded: WeakKeyDictionary[MeshIndex, tuple[Any, ...]] = WeakKeyDictionary()
_gpu = Lock()


@contextmanager
def _taking_turns() -> Iterator[None]:
    """Threads share the scratch memory. A tree's top has few nodes by nature, so Numba's warning of it is noise."""
    with _gpu, warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*Grid size")
        yield


class CudaEngine:
    def __init__(self, index: MeshIndex, elements: Elements) -> None:
        self._host, tree = CpuEngine(index, elements), elements.tree
        with _taking_turns():
            if index not in _uploaded:
                mesh = index.tree.boxes, index.tree.children, index.corners, index.frames
                _uploaded[index] = tuple(map(cuda.to_device, mesh))
            *self._mesh_tree, self._corners, self._frames = _uploaded[index]
            self._tree = cuda.to_device(tree.boxes), cuda.to_device(tree.children)
            self._shapes = self._frames if elements.shapes is index.frames else cuda.to_device(elements.shapes)
            self._weights = cuda.to_device(elements.weights)
            levels = np.where(tree.children != NO_CHILD, tree.levels[:, None], -1)
            self._slots = [cuda.to_device(np.flatnonzero(levels == level)) for level in range(tree.depth)]
        self._lists = len(tree.children) + len(tree.members)
        self._scratch: dict[str, Any] = {}

    def empty_state(self) -> list[Any]:
        with _taking_turns():
            return [cuda.to_device(array) for array in self._host.empty_state()]

    def copy_state(self, state: list[Any]) -> list[Any]:
        with _taking_turns():
            return [cuda.to_device(array.copy_to_host()) for array in state]

    def absorb(self, state: list[Any], points: np.ndarray, measure: bool) -> tuple[float, np.ndarray]:
        elements, distances2 = self._host.elements, np.zeros(len(points), np.float32)
        with _taking_turns():
            on_device = cuda.to_device(points if len(points) else np.full((1, 3), kernels.NOWHERE))
            if measure and len(points):
                found = self._room("distances", len(points), np.float32)
                kernels.nearest_faces[-(-len(points) // BLOCK), BLOCK](*self._mesh_tree, self._frames, on_device, found)
                distances2 = found.copy_to_host()
            self._sweep(state, on_device, 1, keep=True)
            reaches2 = np.empty(elements.tree.children.shape, np.float32)
            completeness = summarise(elements.tree.children, elements.weights, state[0].copy_to_host(), reaches2)
            state[1].copy_to_device(reaches2)
        return completeness, distances2

    def gains(self, state: list[Any], poses: np.ndarray, tiles: Tiles) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        gains, counts, pixels = np.zeros(len(poses)), np.zeros((2, len(poses)), np.int64), len(tiles.rays) * LANES
        together = max(1, min(_PIXELS_A_SWEEP // pixels, _LISTS_A_SWEEP // self._lists, _VIEWS_A_SWEEP))
        with _taking_turns():
            rays, crop = cuda.to_device(tiles.rays), cuda.to_device(self._crop_rows())
            for views in spans(len(poses), together):
                clouds = views.stop - views.start
                points = self._room("points", 3 * clouds * pixels, np.float32).reshape(clouds * pixels, 3)
                hits = cuda.to_device(np.zeros((2, clouds), np.int32))
                see = kernels.see[(-(-pixels // BLOCK), clouds), (BLOCK, 1)]
                see(*self._mesh_tree, self._corners, cuda.to_device(poses[views]), rays, tiles.near, crop, points, hits)
                gains[views], counts[:, views] = self._sweep(state, points, clouds, keep=False), hits.copy_to_host()
        return gains, counts[0], counts[1]

    def _crop_rows(self) -> np.ndarray:
        """For each axis of the box, if there is one: its row of the map into the box, and the half side."""
        crop = self._host.elements.crop
        if crop is None:
            return np.array([[0, 0, 0, 0, 1]], np.float32)
        return np.column_stack([crop.box_from_local[:3], crop.point_half]).astype(np.float32)

    def _sweep(self, state: list[Any], points: Any, clouds: int, keep: bool) -> np.ndarray:
        lists = self._room("lists", self._lists * clouds * 2, np.int64).reshape(self._lists, clouds, 2)
        wanted = 16 * len(points)
        while True:
            self._room("pool", wanted, np.int32)
            pool, used = self._scratch["pool"], cuda.to_device(np.zeros(1, np.uint64))
            for slots in self._slots:
                # Near the root there are few lists and long ones.
                threads = kernels.WIDEST_BLOCK if len(slots) * clouds < 16384 else BLOCK // 2
                hand_down = kernels.hand_down[(len(slots), clouds), threads]
                hand_down(*self._tree, state[1], slots, points, pool, used, lists)
            wanted = int(used.copy_to_host()[0])
            if wanted <= len(pool):
                break
            wanted *= 2
        blocks = min(-(-len(self._weights) * LANES // BLOCK), _MOST_MEASURING_BLOCKS)
        gains = self._room("gains", clouds * blocks, np.float64).reshape(clouds, blocks)
        measure = kernels.measure[(blocks, clouds), (BLOCK, 1)]
        measure(self._shapes, self._weights, state[0], points, pool, lists, keep, gains)
        return gains.copy_to_host().sum(axis=1)

    def _room(self, name: str, size: int, dtype: type) -> Any:
        """Scratch memory that is kept between calls, since allocating it takes longer than using it."""
        if name not in self._scratch or len(self._scratch[name]) < size:
            self._scratch[name] = cuda.device_array(size, dtype)
        return self._scratch[name][:size]
