"""Our `gain` and `frontier` in the reference data's exploration race, beside the race's own.

    python -m benchmarks.explore [--seed 7] [--starts 6]

The race's planners are told the floor's height, in a world whose axes follow most walls. Ours get a world that is
turned and shifted at random. A figure is the mean coverage over 50 views.
"""

import argparse
import sys
import zlib
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from scipy.spatial.transform import Rotation

from pipeline.models.geometry.poses import rigid
from pipeline.models.mapping.classical import GAIN_REACH, frontier_scores, unknown_volume
from pipeline.models.mapping.voxels import VoxelMap
from tests.conftest import SHARED_DATA

sys.path.insert(0, str(SHARED_DATA.parent / "tools"))
import explore_race as race

BUILDINGS = [*sorted((SHARED_DATA / "buildings").glob("*.ply")), SHARED_DATA / "house" / "small_house.ply"]


class Ours:
    def __init__(self, scores, seed):
        rng = np.random.default_rng(seed)
        self.scores, self.voxels = scores, None
        self.move = rigid(Rotation.from_euler("z", rng.uniform(0, 2 * np.pi)).as_matrix(), rng.uniform(-5, 5, 3))

    def add_view(self, pose, depth):
        self.voxels = self.voxels or VoxelMap(self.move @ pose)
        self.voxels.add_view(self.move @ pose, race.CAMERA, depth)

    def score(self, poses):
        return self.scores(self.voxels, self.move @ poses, race.CAMERA)


POLICIES = {
    "our gain": partial(Ours, partial(unknown_volume, reach=GAIN_REACH)),
    "its gain": lambda seed: race.Classical(reach=6),
    "our frontier": partial(Ours, frontier_scores),
    "its frontier": lambda seed: race.Classical(pull=30),
}


def explore(seed, starts, path):
    """Each policy's AUC, and its CPU seconds a view."""
    building, seeds = race.Building(path), [[seed, start, zlib.crc32(path.stem.encode())] for start in range(starts)]
    runs = [[race.explore(building, make(own), own) for own in seeds] for make in POLICIES.values()]
    return [(np.mean([curve for curve, _ in some]), np.median([cost for _, cost in some])) for some in runs]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=7)
    parser.add_argument("--starts", type=int, default=6)
    options = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        results = np.array(list(pool.map(partial(explore, options.seed, options.starts), BUILDINGS)))
    rows = dict(zip((path.stem for path in BUILDINGS), results[..., 0], strict=True))
    rows |= {"mean": results[..., 0].mean(axis=0), "CPU ms a view": 1e3 * np.median(results[..., 1], axis=0)}
    print(f"| | {' | '.join(POLICIES)} |")
    for name, row in rows.items():
        print(f"| {name} | {' | '.join(f'{value:.3f}' for value in row)} |")
