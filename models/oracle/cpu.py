"""The oracle's work on the CPU. Every sum runs in one fixed order, so the number of threads changes nothing."""

import numpy as np

from pipeline.models.compute.simd import LANES
from pipeline.models.compute.threads import spans, thread_map, usable_cores
from pipeline.models.mesh.index import MeshIndex
from pipeline.models.mesh.tiles import Tiles
from pipeline.models.mesh.tree import aligned
from pipeline.models.oracle.elements import Elements
from pipeline.models.oracle.sweep import summarise, sweep

State = tuple[np.ndarray, np.ndarray]

_PIXELS_A_SWEEP = 250_000
_POINTS_A_TASK = 4096


class CpuEngine:
    """Points are float32 and local to the index. A state is each element's squared distance to the points so far."""

    def __init__(self, index: MeshIndex, elements: Elements) -> None:
        self.index, self.elements = index, elements

    def empty_state(self) -> State:
        distances2, reaches2 = aligned(self.elements.weights.shape), aligned(self.elements.tree.children.shape)
        distances2[:] = self.elements.unseen2
        summarise(self.elements.tree.children, self.elements.weights, distances2, reaches2)
        return distances2, reaches2

    def copy_state(self, state: State) -> State:
        distances2, reaches2 = (aligned(array.shape) for array in state)
        distances2[:], reaches2[:] = state
        return distances2, reaches2

    def absorb(self, state: State, points: np.ndarray, measure: bool) -> tuple[float, np.ndarray]:
        """Add points. Returns the new completeness and, with `measure`, their squared distances to the mesh."""
        distances2 = np.zeros(len(points), np.float32)

        def work(part: slice | None) -> None:
            if part is None:
                self._sweep(state, points, np.zeros(1, np.int64), [len(points)], keep=True)
            else:
                distances2[part] = self.index.local_distance2(points[part])

        thread_map(work, [None, *spans(len(points) if measure else 0, _POINTS_A_TASK)], self.index.threads)
        return summarise(self.elements.tree.children, self.elements.weights, *state), distances2

    def gains(self, state: State, poses: np.ndarray, tiles: Tiles) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each view (N,): how far it would lower completeness, its pixels that hit, and its points that count."""
        gains, (hits, counts) = np.zeros(len(poses)), np.zeros((2, len(poses)), np.int64)
        room, crop = (len(tiles.rays) + 1) * LANES, self.elements.crop

        def work(views: slice) -> None:
            starts = np.arange(views.stop - views.start) * room
            points = np.empty((len(starts) * room, 3), np.float32)
            for view, start in enumerate(starts, views.start):
                hits[view] = counts[view] = self.index.see(poses[view], tiles, points[start:])
                if crop:
                    seen = points[start : start + hits[view]]
                    inside = seen.compress(crop.holds(seen), axis=0)
                    seen[: len(inside)], counts[view] = inside, len(inside)
            gains[views] = self._sweep(state, points, starts, counts[views].tolist(), keep=False)

        threads = self.index.threads or usable_cores()
        rounds = -(-len(poses) // (threads * max(1, _PIXELS_A_SWEEP // room)))
        thread_map(work, spans(len(poses), max(1, -(-len(poses) // max(1, rounds * threads)))), threads)
        return gains, hits, counts

    def _sweep(self, state: State, points: np.ndarray, starts: np.ndarray, sizes: list[int], keep: bool) -> np.ndarray:
        tree, levels = self.elements.tree, self.elements.tree.depth + 1
        lists, flags = np.empty((2, levels * (len(points) + LANES)), np.int32)
        lists[: len(points)] = np.arange(len(points), dtype=np.int32)
        counts, gains = np.zeros((levels, len(starts)), np.int64), np.zeros(len(starts))
        counts[0] = sizes
        work = lists, flags, counts, np.zeros(levels, np.int64), np.zeros(levels, np.int64)
        elements = tree.boxes, tree.children, self.elements.shapes, self.elements.weights
        sweep(elements, state, (points, starts), work, keep, gains)
        return gains
