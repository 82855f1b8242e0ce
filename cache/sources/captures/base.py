"""What a format must offer for its recordings to stand behind --captures."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from pipeline.cache import files
from pipeline.cache.errors import DataError
from pipeline.cache.meshes.loading import MESH_PARSERS
from pipeline.cache.sources.base import Input, mesh_name
from pipeline.cache.sources.captures.names import names_of
from pipeline.cache.sources.captures.told import Reading

MAX_FRAMES = 200_000
MAX_POINTS = 100_000_000


Sightings = Iterator[tuple[np.ndarray, np.ndarray]]
"""Blocks of pairs: the place of a frame among the poses, and the row of a point that it saw."""


@dataclass(frozen=True)
class Recording:
    """T frames in the order of time, in the capture's own world and units, with a camera for each as in `Snippet`.

    There is either the `depth` (H, W) of each frame's place, 0 where unknown, or there are `points` (P, 3), perhaps
    with `sightings`. `up` is there if the format tells it. `unscaled` says why its units may not be metres.
    """

    frame_ids: np.ndarray
    world_from_camera: np.ndarray
    cameras: list[np.ndarray]
    depth: Callable[[int], np.ndarray] | None = None
    points: np.ndarray | None = None
    inv_dist_std: np.ndarray | None = None
    sightings: Callable[[], Sightings] | None = None
    up: tuple[float, ...] | None = None
    unscaled: str | None = None
    notes: tuple[str, ...] = ()


class CaptureSource(Input):
    """One format of recordings. A capture is a folder or one file, and the input of one unit."""

    @abstractmethod
    def capture_in(self, folder: str, names: Collection[str]) -> str | None:
        """The capture that a folder with these entries holds, even if it lacks something; or None."""

    @abstractmethod
    def read(self, capture: str, reading: Reading) -> Recording:
        """Raise `DataError`, or `ValueError` to have the capture's name added."""

    def heeded(self, capture: str, reading: Reading) -> Reading:
        """The part that is meant for this capture, so that one command can take several kinds. Most are in metres."""
        return Reading(reading.up)

    def find_mesh(self, scene: str, shard: str, meshes_dir: str | None) -> str:
        names = names_of(shard)
        own = [files.join(meshes_dir, scene)] if meshes_dir else [names.folder, names.home]
        shared = meshes_dir or files.parent(names.home)
        stems = [f"{scene}_vh_clean_2", scene, mesh_name(scene, ""), names.building]
        places = [(folder, [*stems, "mesh"]) for folder in own if files.is_folder(folder)] + [(shared, stems)]
        for folder, wanted in places:
            present = set() if folder.endswith(":/") else set(files.list_folder(folder))
            for name in (stem + suffix for stem in wanted for suffix in MESH_PARSERS):
                if name in present:
                    return files.join(folder, name)
        hint = "" if meshes_dir else "; name the meshes' folder with --meshes"
        raise DataError(
            f"{shard}: its mesh is missing: there is no {scene}.ply or {scene}_vh_clean_2.ply in {own[-1]} or "
            f"{shared}{hint}"
        )


def first_of(folder: str, *names: str) -> str | None:
    """The first of these files that the folder has."""
    return next(filter(files.exists, (files.join(folder, name) for name in names)), None)


def required(folder: str, *names: str) -> str:
    if url := first_of(folder, *names):
        return url
    raise DataError(f"{folder} lacks {' or '.join(names)}")


def check_count(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ValueError(f"it has {count:,} {what}; the limit is {limit:,}")


def poses_of(quaternions: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """(N, 4, 4) from Hamilton quaternions (N, 4) as w, x, y, z, and positions (N, 3)."""
    lengths = np.linalg.norm(quaternions, axis=1, keepdims=True)
    if not (np.abs(lengths - 1) < 0.01).all() or not np.isfinite(positions).all():
        raise ValueError("a pose is not finite, or its quaternion is not of length 1")
    w, axis = np.split(quaternions / lengths, [1], axis=1)
    crossing = np.cross(np.eye(3), axis[:, None])
    poses = np.tile(np.eye(4), (len(positions), 1, 1))
    poses[:, :3, :3] += 2 * (w[..., None] * crossing + crossing @ crossing)
    poses[:, :3, 3] = positions
    return poses


class RowFinder:
    """From the ids that a format gives its points to their rows."""

    def __init__(self, ids: np.ndarray) -> None:
        self._rows = np.argsort(ids, kind="stable")
        self._ids = ids[self._rows]

    def sightings(self, frames: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Without the ids that no point has."""
        places = np.searchsorted(self._ids, ids).clip(max=len(self._ids) - 1)
        known = self._ids[places] == ids
        return frames[known], self._rows[places[known]]


@contextmanager
def in_file(url: str) -> Iterator[None]:
    """Whatever is wrong in the block is said of this file."""
    try:
        yield
    except ValueError as error:
        raise DataError(f"{url}: {error}") from None
