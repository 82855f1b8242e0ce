"""Prepared snippets: made on first use, then kept in memory, spilled to disk, or moved to the GPU."""

import math
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
import safetensors.numpy
import torch

from pipeline.models.compute.threads import prefetched
from pipeline.models.heads.arrays import Arrays
from pipeline.models.heads.base import Batch, Head, pad_and_stack, to_device
from pipeline.stages.runs.inputs import collate

DISK_RESERVE = 2**30
DEVICE_SHARE = 0.4


class Examples:
    """`make(index)` for indices below `count`, each computed once.

    The first `memory` bytes stay in memory, and the rest go to a nameless file in `spill_dir`, which vanishes with the
    process. If that disk is nearly full they are computed again instead. Batches are the same in all three cases.
    """

    def __init__(self, make: Callable[[int], Arrays], count: int, memory: float, spill_dir: Path) -> None:
        self._make, self._count, self._room, self._spill_dir = make, count, memory, spill_dir
        self._made = np.zeros(count, bool)
        self._kept: dict[int, Arrays] = {}
        self._spilled: dict[int, tuple[int, int]] = {}
        self._file: IO[bytes] | None = None
        self._largest: dict[str, tuple[int, ...]] = {}
        self._resident: Batch = {}
        self._lock = threading.Lock()

    def __getitem__(self, index: int) -> Arrays:
        if index in self._kept:
            return self._kept[index]
        if self._file is not None and index in self._spilled:
            offset, size = self._spilled[index]
            with self._lock:
                self._file.seek(offset)
                data = self._file.read(size)
            return safetensors.numpy.load(data)
        # A copy, so that no view keeps a larger array alive.
        example = {name: np.array(array, order="C") for name, array in self._make(index).items()}
        with self._lock:
            self._keep(index, example)
        return example

    def _keep(self, index: int, example: Arrays) -> None:
        self._made[index] = True
        for name, array in example.items():
            self._largest[name] = tuple(map(max, array.shape, self._largest.get(name, array.shape)))
        size = sum(map(sys.getsizeof, example.values()))
        if size <= self._room:
            self._kept[index], self._room = example, self._room - size
        elif shutil.disk_usage(self._spill_dir).free > size + DISK_RESERVE:
            self._file = self._file or tempfile.TemporaryFile(dir=self._spill_dir)  # noqa: SIM115
            self._spilled[index] = self._file.seek(0, 2), self._file.write(safetensors.numpy.save(example))

    def batches(self, head: Head, groups: Sequence[np.ndarray], device: torch.device, workers: int) -> Iterator[Batch]:
        """A batch on the device for each group of indices."""
        if self._resident:
            for index in torch.from_numpy(np.concatenate(groups)).to(device).split([len(group) for group in groups]):
                yield {name: tensor.index_select(0, index) for name, tensor in self._resident.items()}
            return

        def load(group: np.ndarray) -> Batch:
            batch = collate(head, [self[index] for index in group.tolist()])
            if device.type == "cuda":  # a copy from pageable memory would wait for the GPU's queue
                return {name: x.pin_memory() if isinstance(x, torch.Tensor) else x for name, x in batch.items()}
            return batch

        for batch in prefetched(load, groups, workers):
            yield to_device(batch, device)

    def move_to(self, head: Head, device: torch.device, room: float) -> None:
        """Once every example has been made, keep them all on the device, if they stack and fit in `room` bytes."""
        if self._resident or not self._made.all() or type(head).collate is not Head.collate:
            return
        first = pad_and_stack([self[0]])
        if self._count * sum(math.prod(self._largest[name]) * x.itemsize for name, x in first.items()) > room:
            return
        try:
            resident = {
                name: torch.zeros(self._count, *self._largest[name], dtype=x.dtype, device=device)
                for name, x in first.items()
            }
        except torch.OutOfMemoryError:  # another process took the room
            return
        for start in range(0, self._count, 32):
            chunk = pad_and_stack([self[index] for index in range(start, min(start + 32, self._count))])
            for name, tensor in chunk.items():
                resident[name][start:][tuple(map(slice, tensor.shape))] = tensor.to(device)
        self._resident = resident

    def close(self) -> None:
        self._kept, self._spilled, self._resident = {}, {}, {}
        if self._file is not None:
            self._file.close()
            self._file = None
