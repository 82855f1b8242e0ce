"""The table of semidense points that Aria's Machine Perception Services write. Damage raises ValueError."""

from typing import IO, NamedTuple

import numpy as np

from pipeline.cache import files
from pipeline.cache.meshes.parsers import Polygons
from pipeline.cache.tables import read_columns, side_by_side

MAX_INV_DIST_STD, MAX_DIST_STD = 0.005, 0.01
"""The nominal limits of Project Aria's documentation, in 1/m and m. The table lists points of any quality."""

_POSITION = "px_world", "py_world", "pz_world"
_COLUMNS = {"uid": "i8", "graph_uid": "S64", **dict.fromkeys((*_POSITION, "inv_dist_std", "dist_std"), "f8")}


class Semidense(NamedTuple):
    """The confident `points` (P, 3) with their `ids` and `inv_dist_std` (P,), and how many the table `listed`."""

    ids: np.ndarray
    points: np.ndarray
    inv_dist_std: np.ndarray
    listed: int


def read_semidense(stream: IO[bytes], *, zipped: bool, graph: bytes | None = None) -> Semidense:
    """Each graph is a world of its own. Without `graph`, the table must have only one."""
    ids, points, stds = [np.empty(0, np.int64)], [np.empty((0, 3))], [np.empty(0, np.float32)]
    listed, graphs = 0, set[bytes]()
    for table in read_columns(stream, _COLUMNS, zipped=zipped):
        listed += len(table)
        if graph:
            table = table[table["graph_uid"] == graph]
        elif len(graphs := graphs | set(table["graph_uid"].tolist())) > 1:
            raise ValueError("its points lie in several worlds (graph_uid); keep the rows of one")
        table = table[(table["inv_dist_std"] <= MAX_INV_DIST_STD) & (table["dist_std"] <= MAX_DIST_STD)]
        ids.append(table["uid"].copy())
        points.append(side_by_side(table, *_POSITION))
        stds.append(table["inv_dist_std"].astype(np.float32))
    return Semidense(np.concatenate(ids), np.concatenate(points), np.concatenate(stds), listed)


def parse_semidense(url: str) -> Polygons:
    with files.open_file(url) as stream:
        return Polygons(read_semidense(stream, zipped=url.lower().endswith(".gz")).points)
