"""The oracle's work on the CPU. Every sum runs in one fixed order, so the number of threads changes nothing."""

from typing import NamedTuple

import numpy as np

from pipeline.models.compute.simd import LANES
from pipeline.models.compute.threads import spans, thread_map, usable_cores
from pipeline.models.mesh.index import MeshIndex
from pipeline.models.mesh.primitives import UNSEEN
from pipeline.models.mesh.tiles import Tiles
from pipeline.models.mesh.tree import aligned
from pipeline.models.oracle.culling import SPARE
from pipeline.models.oracle.elements import Elements, Measure
from pipeline.models.oracle.patches import PATCHES_A_TILE, Patches, patches_of_cloud, patches_of_tiles
from pipeline.models.oracle.sweep import MOST_SIFTED, summarise, sweep

_POINTS_A_TASK, _TILES_A_SWEEP = 4096, 18_000


class Distances(NamedTuple):
    """Each element's squared distance to the points so far, and the two reaches that `sweep.summarise` sets."""

    squares: np.ndarray
    reaches2: np.ndarray
    near_reaches2: np.ndarray


class Gains(NamedTuple):
    """For each view (N,): the `fall` of completeness, the m² newly `covered`, its `hits`, and its points `counted`."""

    fall: np.ndarray
    covered: np.ndarray
    hits: np.ndarray
    counted: np.ndarray

    @classmethod
    def zeros(cls, views: int) -> "Gains":
        return cls(np.zeros(views), np.zeros(views), np.zeros(views, np.int64), np.zeros(views, np.int64))


class CpuEngine:
    """Points are float32 and local to the index. A state has the `Distances` of each of the measure's layers."""

    def __init__(self, index: MeshIndex, measure: Measure) -> None:
        self.index, self.measure = index, measure

    def coverage_alone(self) -> "CpuEngine":
        return CpuEngine(self.index, self.measure.coverage_alone())

    def empty_state(self) -> list[Distances]:
        state = []
        for layer in self.measure.layers:
            distances = Distances(aligned(layer.weights.shape), *aligned((2, *layer.tree.children.shape)))
            distances.squares[:] = UNSEEN if layer.near_only else self.measure.unseen2
            for reaches2, value in zip(distances[1:], (distances.squares[0, 0], self.measure.near2), strict=True):
                np.multiply(layer.tree.boxes[:, -1] == 0, value, out=reaches2)
            state.append(distances)
        return state

    def copy_state(self, state: list[Distances]) -> list[Distances]:
        return [Distances(*map(_copied, distances)) for distances in state]

    def absorb(self, state: list[Distances], points: np.ndarray) -> tuple[float, float]:
        """Add points. Returns the new completeness, and the m² that they newly cover."""
        patches, totals = patches_of_cloud(points), []
        for layer, distances in zip(self.measure.layers, state, strict=True):
            covered = self._sweep(layer, distances, patches, [0, len(patches.boxes)], layer.near_only, keep=True)[1]
            totals.append(summarise(layer.tree.children, layer.weights, tuple(distances), self.measure.near2))
        return totals[0], float(covered[0])

    def absorb_views(self, state: list[Distances], poses: np.ndarray, tiles: Tiles) -> None:
        """Add what these views see."""
        for views in spans(len(poses), _together(tiles)):
            patches, ends, _ = self._see(poses[views], tiles)
            for layer, distances in zip(self.measure.layers, state, strict=True):
                self._sweep(layer, distances, patches, ends, layer.near_only, keep=True)
        for layer, distances in zip(self.measure.layers, state, strict=True):
            summarise(layer.tree.children, layer.weights, tuple(distances), self.measure.near2)

    def distances2(self, points: np.ndarray) -> np.ndarray:
        """(P,) from the points to the mesh."""
        parts = spans(len(points), _POINTS_A_TASK)
        found = thread_map(lambda part: self.index.local_distance2(points[part]), parts, self.index.threads)
        return np.concatenate([np.empty(0, np.float32), *found])

    def gains(self, state: list[Distances], poses: np.ndarray, tiles: Tiles, coverage_alone: bool) -> Gains:
        gains = Gains.zeros(len(poses))
        layers = list(zip(self.measure.layers, state, strict=True))[-1 if coverage_alone else 0 :]

        def score(views: slice) -> None:
            patches, ends, (gains.hits[views], gains.counted[views]) = self._see(poses[views], tiles)
            for layer, distances in layers:
                near_only = coverage_alone or layer.near_only
                fall, gains.covered[views] = self._sweep(layer, distances, patches, ends, near_only)
                gains.fall[views] += 0 if near_only else fall

        threads = self.index.threads or usable_cores()
        rounds = -(-len(poses) // (threads * _together(tiles)))
        thread_map(score, spans(len(poses), -(-len(poses) // max(rounds * threads, 1)) or 1), threads)
        return gains

    def _see(self, poses: np.ndarray, tiles: Tiles) -> tuple[Patches, list[int], np.ndarray]:
        """The views' patches, 0 and where each view's end, and (2, views) its hits and the points that count."""
        room, crop = Patches.room_for(PATCHES_A_TILE * len(tiles.rays) * len(poses)), self.measure.crop_rows
        ends, pixels = [0], []
        for pose in poses:
            depths, free = self.index.render_tiles(pose, tiles), (array[ends[-1] :] for array in room)
            count, *own = patches_of_tiles(pose, tiles.rays, depths, crop, *free)
            ends.append(ends[-1] + count)
            pixels.append(own)
        return room, ends, np.transpose(pixels)

    def _sweep(
        self,
        layer: Elements,
        distances: Distances,
        patches: Patches,
        ends: list[int],
        near_only: bool,
        keep: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each cloud: the fall of completeness, and the m² newly covered."""
        levels, sums = layer.tree.depth + 1, np.zeros((2, len(ends) - 1))
        lists_and_flags = np.empty((2, levels * (ends[-1] + SPARE)), np.int32)
        counts, path_and_waiting = np.empty((levels, len(ends) - 1), np.int64), np.empty((2, levels), np.int64)
        work = *lists_and_flags, counts, *path_and_waiting, aligned((3, LANES)), np.empty((MOST_SIFTED, 3), np.float32)
        elements = layer.tree.boxes, layer.tree.children, layer.shapes, layer.weights
        state = distances.squares, distances.near_reaches2 if near_only else distances.reaches2
        sweep(elements, state, tuple(patches), np.array(ends), work, (self.measure.near2, near_only, keep), sums)
        return sums[0], sums[1] * layer.area


def _together(tiles: Tiles) -> int:
    """How many views to sweep at once."""
    return max(_TILES_A_SWEEP // len(tiles.rays), 1)


def _copied(array: np.ndarray) -> np.ndarray:
    twin = aligned(array.shape)
    twin[:] = array
    return twin
