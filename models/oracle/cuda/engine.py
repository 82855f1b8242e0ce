"""The oracle's work on a GPU. `cpu.CpuEngine` describes the methods."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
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
from pipeline.models.oracle.cpu import CpuEngine, Distances, Gains
from pipeline.models.oracle.cuda import kernels
from pipeline.models.oracle.elements import Elements, Measure
from pipeline.models.oracle.sweep import summarise

BLOCK = 64
_MOST_MEASURING_BLOCKS = 2048
_PIXELS_A_SWEEP = 2**21
_LISTS_A_SWEEP = 2**24
_VIEWS_A_SWEEP = 1024
_NO_CROP = np.array([[0, 0, 0, 0, 1]], np.float32)

_uploaded: WeakKeyDictionary[MeshIndex, tuple[Any, ...]] = WeakKeyDictionary()
_gpu = Lock()


@contextmanager
def _taking_turns() -> Iterator[None]:
    """Threads share the scratch memory. A tree's top has few nodes by nature, so Numba's warning of it is noise."""
    with _gpu, warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*Grid size")
        yield


class _Layer:
    """`Elements` on the device. `slots` has each level's children, as node * 16 + lane."""

    def __init__(self, elements: Elements, shapes: Any) -> None:
        tree = elements.tree
        self.tree, self.shapes = (cuda.to_device(tree.boxes), cuda.to_device(tree.children)), shapes
        self.weights, self.area = cuda.to_device(elements.weights), elements.area
        levels = np.where(tree.children != NO_CHILD, tree.levels[:, None], -1)
        self.slots = [cuda.to_device(np.flatnonzero(levels == level)) for level in range(tree.depth)]
        self.lists = len(tree.children) + len(tree.members)


class CudaEngine:
    def __init__(self, index: MeshIndex, measure: Measure) -> None:
        self._index, self.measure = index, measure
        with _taking_turns():
            if index not in _uploaded:
                mesh = index.tree.boxes, index.tree.children, index.corners, index.frames
                _uploaded[index] = tuple(map(cuda.to_device, mesh))
            *self._mesh_tree, self._corners, self._frames = _uploaded[index]
            self._layers = [
                _Layer(layer, self._frames if layer.shapes is index.frames else cuda.to_device(layer.shapes))
                for layer in measure.layers
            ]
        self._scratch: dict[str, Any] = {}

    def coverage_alone(self) -> "CudaEngine":
        alone = copy(self)
        alone.measure, alone._layers = self.measure.coverage_alone(), self._layers[-1:]
        return alone

    def empty_state(self) -> list[Distances]:
        with _taking_turns():
            return [Distances(*map(cuda.to_device, x)) for x in CpuEngine(self._index, self.measure).empty_state()]

    def copy_state(self, state: list[Any]) -> list[Distances]:
        with _taking_turns():
            return [Distances(*(cuda.to_device(array.copy_to_host()) for array in x)) for x in state]

    def absorb(self, state: list[Any], points: np.ndarray) -> tuple[float, float]:
        totals = []
        with _taking_turns():
            on_device = cuda.to_device(points if len(points) else np.full((1, 3), kernels.NOWHERE))
            for elements, layer, distances in zip(self.measure.layers, self._layers, state, strict=True):
                covered = self._sweep(layer, distances, on_device, 1, elements.near_only, keep=True)[1]
                found = distances.squares.copy_to_host(), *np.empty((2, *elements.tree.children.shape), np.float32)
                totals.append(summarise(elements.tree.children, elements.weights, found, self.measure.near2))
                for array, values in zip(distances[1:], found[1:], strict=True):
                    array.copy_to_device(values)
        return totals[0], float(covered[0])

    def distances2(self, points: np.ndarray) -> np.ndarray:
        if not len(points):
            return np.empty(0, np.float32)
        with _taking_turns():
            found, nearest = self._room("distances", len(points), np.float32), kernels.nearest_faces
            nearest[-(-len(points) // BLOCK), BLOCK](*self._mesh_tree, self._frames, cuda.to_device(points), found)
            return found.copy_to_host()

    def gains(self, state: list[Any], poses: np.ndarray, tiles: Tiles, coverage_alone: bool) -> Gains:
        gains, pixels = Gains.zeros(len(poses)), len(tiles.rays) * LANES
        layers = list(zip(self.measure.layers, self._layers, state, strict=True))[-1 if coverage_alone else 0 :]
        lists = max(layer.lists for layer in self._layers)
        together = max(1, min(_PIXELS_A_SWEEP // pixels, _LISTS_A_SWEEP // lists, _VIEWS_A_SWEEP))
        with _taking_turns():
            rays = cuda.to_device(tiles.rays)
            crop = cuda.to_device(self.measure.crop_rows if self.measure.crop else _NO_CROP)
            for views in spans(len(poses), together):
                clouds = views.stop - views.start
                points = self._room("points", 3 * clouds * pixels, np.float32).reshape(clouds * pixels, 3)
                hits = cuda.to_device(np.zeros((2, clouds), np.int32))
                see = kernels.see[(-(-pixels // BLOCK), clouds), (BLOCK, 1)]
                see(*self._mesh_tree, self._corners, cuda.to_device(poses[views]), rays, tiles.near, crop, points, hits)
                for elements, layer, distances in layers:
                    near_only = coverage_alone or elements.near_only
                    fall, gains.covered[views] = self._sweep(layer, distances, points, clouds, near_only, keep=False)
                    gains.fall[views] += 0 if near_only else fall
                gains.hits[views], gains.counted[views] = hits.copy_to_host()
        return gains

    def _sweep(
        self, layer: _Layer, distances: Distances, points: Any, clouds: int, near_only: bool, keep: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        lists = self._room("lists", layer.lists * clouds * 2, np.int64).reshape(layer.lists, clouds, 2)
        wanted, reaches2 = 16 * len(points), distances.near_reaches2 if near_only else distances.reaches2
        while True:
            self._room("pool", wanted, np.int32)
            pool, used = self._scratch["pool"], cuda.to_device(np.zeros(1, np.uint64))
            for slots in layer.slots:
                # Near the root there are few lists and long ones.
                threads = kernels.WIDEST_BLOCK if len(slots) * clouds < 16384 else BLOCK // 2
                hand_down = kernels.hand_down[(len(slots), clouds), threads]
                hand_down(*layer.tree, reaches2, slots, points, pool, used, lists)
            wanted = int(used.copy_to_host()[0])
            if wanted <= len(pool):
                break
            wanted *= 2
        blocks = min(-(-len(layer.weights) * LANES // BLOCK), _MOST_MEASURING_BLOCKS)
        sums = self._room("sums", 2 * clouds * blocks, np.float64).reshape(2, clouds, blocks)
        measure = kernels.measure[(blocks, clouds), (BLOCK, 1)]
        measure(layer.shapes, layer.weights, distances.squares, points, pool, lists, self.measure.near2, keep, sums)
        fall, covered = sums.copy_to_host().sum(axis=2)
        return fall, covered * layer.area

    def _room(self, name: str, size: int, dtype: type) -> Any:
        """Scratch memory that is kept between calls, since allocating it takes longer than using it."""
        if name not in self._scratch or len(self._scratch[name]) < size:
            self._scratch[name] = cuda.device_array(size, dtype)
        return self._scratch[name][:size]
