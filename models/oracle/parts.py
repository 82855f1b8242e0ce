"""A mesh's connected parts."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


def connected_parts(corners: np.ndarray) -> np.ndarray:
    """(F,) part numbers from 0 without gaps, for faces (F, 3) whose vertices at one place have one number."""
    edges = np.repeat(corners[:, 0], 2), corners[:, 1:].ravel()
    graph = coo_array((np.ones(2 * len(corners), bool), edges), shape=(int(corners.max()) + 1,) * 2)
    part_of_vertex = connected_components(graph, directed=False)[1]
    return np.unique(part_of_vertex[corners[:, 0]], return_inverse=True)[1]
