"""The oracle beside the fastest library peer (Embree and Warp) and beside PyTorch3D, in CPU seconds a snippet.

    python -m benchmarks.oracle_race [--seed 101] [--pytorch3d PYTHON]

The peer and the four seeded flats are those of oracle_race.py in the reference data's tools folder, whose own output
comes first. A snippet is 50,000 points and 60 views. Work done once for a mesh, and compilation, are outside the clock
on every side. The peer measures from face centres, so it is approximate, and has no `surface` form: it is timed on
the same mesh. PyTorch3D runs in this interpreter or the one given, on a part of one view, and is scaled up.
"""

import argparse
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import trimesh

from pipeline import Oracle, Pinhole
from tests.conftest import SHARED_DATA

TOOLS = SHARED_DATA.parent / "tools"
sys.path.insert(0, str(TOOLS))
import oracle_race as race  # noqa: E402
import rooms  # noqa: E402

CAMERA = rooms.pinhole(120)
HOUSE_EYES = [(0.5, -0.5), (-6, -1), (6.5, -2), (3, 2)]


def compare(name, cases):
    rows = []
    for seed, mesh, eye in cases:
        peer = race.Peer(mesh)
        row = [race.timed(lambda points, poses, peer=peer: peer.score(points, poses, CAMERA), mesh, eye, seed)[1]]
        for form in ("faces", "surface"):
            oracle = Oracle(mesh.vertices, mesh.faces, form, "cpu")

            def score(points, poses, oracle=oracle):
                return oracle.score(points, poses, Pinhole(**CAMERA)).rri

            row.append(race.timed(score, mesh, eye, seed)[1])
        rows.append(row)
    peer, faces, surface = np.mean(rows, axis=0)
    ours = f"faces {faces:.3f} ({peer / faces:.1f}x), surface {surface:.3f} ({peer / surface:.1f}x)"
    print(f"{name}: peer {peer:.2f}, {ours}")


def pytorch3d(python, seed):
    mesh, eye = rooms.flat(seed, 0.08)
    points, poses = rooms.scan_and_views(mesh, eye, seed, 50_000, 60)
    with tempfile.TemporaryDirectory() as folder:
        case = Path(folder) / "case.npz"
        np.savez(case, triangles=mesh.triangles, points=points, views=len(poses), pixels=120 * 120)
        subprocess.run([python, Path(__file__).with_name("oracle_pytorch3d.py"), case], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=101)
    parser.add_argument("--pytorch3d", metavar="PYTHON", default=find_spec("pytorch3d") and sys.executable)
    arguments = parser.parse_args()
    for flags in ([], ["--side", "240"], ["--step", "0.025"]):
        command = [sys.executable, TOOLS / "oracle_race.py", "--seed", str(arguments.seed), *flags]
        output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        print(f"{' '.join(flags) or 'default'}: {output.splitlines()[-1]}", flush=True)

    race.wp.set_device("cpu")
    seeds = range(arguments.seed, arguments.seed + 4)
    compare("flats", ((seed, *rooms.flat(seed, 0.08)) for seed in seeds))
    house = trimesh.load(SHARED_DATA / "house" / "small_house.ply", process=False)
    compare("house", ((seed, house, np.array([*eye, 1.6])) for seed, eye in zip(seeds, HOUSE_EYES, strict=True)))
    if arguments.pytorch3d:
        pytorch3d(arguments.pytorch3d, arguments.seed)
    else:
        print("PyTorch3D is not installed")


if __name__ == "__main__":
    main()
