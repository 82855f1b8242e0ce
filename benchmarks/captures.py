"""Long captures and large ones: the time and memory of whole commands, at a tenth of the size and at all of it.

    python -m benchmarks.captures --run RUN [--frames 10000] [--points 5000000] [--keep DIR]

The long capture is a walk through a simulated flat in ScanNet's layout, with its 640 x 480 depth maps at 30 Hz. The
large one is a 30 s walk in Aria's MPS layout without observations, whose points are strewn over the flat's surface.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation, Slerp

from benchmarks.timing import measured
from pipeline import Pinhole
from pipeline.cache.records import Mesh
from pipeline.models.geometry.poses import rigid
from pipeline.models.mesh.index import MeshIndex
from pipeline.models.simulator.ground import survey
from pipeline.models.simulator.interiors.flats import random_flat
from pipeline.models.simulator.walks import random_walk
from tests.support.captures import Walk, write_mps, write_scannet

SCANNET = Pinhole(640, 480, 578, 578, 319.5, 239.5)


def walk_of(frames, points=0, hertz=10):
    rng = np.random.default_rng(0)
    flat = random_flat(rng, 0.15)
    index, times = MeshIndex(flat.vertices, flat.faces), np.arange(frames) * 10 / hertz
    poses = random_walk(rng, survey(index, flat.floor), index, int(times[-1]) + 2)
    turns = Slerp(np.arange(len(poses)), Rotation.from_matrix(poses[:, :3, :3]))(times).as_matrix()
    places = np.stack([np.interp(times, np.arange(len(poses)), axis) for axis in poses[:, :3, 3].T], axis=1)
    strewn = trimesh.Trimesh(flat.vertices, flat.faces).sample(points) if points else None
    return Walk(Mesh(flat.vertices, flat.faces), rigid(turns, places), strewn, [], SCANNET)


def write(folder, kind, count):
    if kind == "frames":
        write_scannet(walk := walk_of(count, hertz=30), folder)
    else:
        write_mps(walk := walk_of(300, count), folder, observations=False)
    walk.write_mesh(folder / "mesh.ply")


def measure(capture, run):
    with tempfile.TemporaryDirectory() as out:
        commands = {
            "predict": ["--run", run, "--out", f"{out}/next"],
            "label": ["--cache", f"{out}/cache"],
            "cache-evl": ["--cache", f"{out}/cache", "--evidence-only"],
        }
        for name, flags in commands.items():
            cost = measured(name, "--captures", capture, *flags)
            count = cost.said.split("; ")[-1].split(" in ")[0] if name == "label" else ""
            print(f"{capture.name:<16} {name:<10} {cost.seconds:6.1f} s {cost.megabytes:6.0f} MB  {count}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--run", required=True)
    parser.add_argument("--frames", type=int, default=10_000)
    parser.add_argument("--points", type=int, default=5_000_000)
    parser.add_argument("--keep", type=Path, help="write the captures here, or use those that are here")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for kind, most in (("frames", options.frames), ("points", options.points)):
            for count in (most // 10, most):
                folder = (options.keep or Path(scratch)) / f"{kind}_{count}"
                if not (folder / "mesh.ply").exists():
                    write(folder, kind, count)
                measure(folder, options.run)
