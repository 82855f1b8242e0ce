"""How long the inputs take: simulating scenes, reading shards, and loading a mesh of ASE's largest size.

    python -m benchmarks.inputs [--faces 6600000] [--scenes 3]

All times are CPU seconds on one thread, with files in the page cache.
- Simulating: scenes of 20 snippets at the default settings, writing included, after one scene to load the kernels.
- Reading: one shard with ASE's 12,000 points a frame. Simulated shards have boxes for one camera only, so they are
  filled up to ASE's 346 members a snippet, depth images included. The peer reads the same members with `tarfile` and
  `torch.load(weights_only=True)`. Each is the best of five.
- Loading: a binary PLY, in a fresh process each for `load_mesh` and for trimesh's `load_ply`, imports included.
"""

import argparse
import io
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np

from pipeline.cache.meshes.ply import encode_ply
from pipeline.cache.records import Mesh
from pipeline.cache.sources.atek import layout
from pipeline.cache.sources.atek.tar import write_members
from pipeline.cache.sources.atek.tensors import encode_tensor
from pipeline.cache.sources.registry import find_shards
from pipeline.stages.observe.reading import read_shard
from pipeline.stages.synth.folder import Walk
from pipeline.stages.synth.scene import synth_scene
from pipeline.stages.synth.settings import SynthSettings

LOADERS = {
    "load_mesh": "from pipeline.cache.meshes.loading import load_mesh; load_mesh(path)",
    "trimesh": "from trimesh.exchange.ply import load_ply; load_ply(open(path, 'rb'))",
}
REPORT = "print(time.process_time(), open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"


def cpu_seconds(work, repeats=1):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def simulating(folder, scenes):
    synth_scene(f"{folder}/warm", SynthSettings(snippets=1), Walk(0), 1)
    settings = SynthSettings(snippets=20)
    seconds = cpu_seconds(lambda: [synth_scene(f"{folder}/flats", settings, Walk(n), 1) for n in range(scenes)])
    size = sum(path.stat().st_size for path in Path(folder, "flats").rglob("*.*"))
    print(f"synth: {1e3 * seconds / (20 * scenes):.0f} ms and {size / (20e6 * scenes):.2f} MB a snippet")


def reading(folder):
    import torch

    synth_scene(f"{folder}/dense", SynthSettings(snippets=8, points_per_frame=12_000), Walk(0), 1)
    (shard,) = find_shards(f"{folder}/dense")
    with tarfile.open(shard) as tar:
        members = {member.name: tar.extractfile(member).read() for member in tar}
    for key in [snippet.key for snippet in read_shard(shard)]:
        members[f"{key}.mfcd#camera-rgb-depth+images.pth"] = encode_tensor(np.ones((20, 1, 240, 240), np.float32))
        for number in range(346 - sum(name.startswith(key) for name in members)):
            members[f"{key}.{layout.box_member(number, layout.SLAM_LEFT, 'object_dimensions')}"] = bytes(1577)
    with Path(shard).open("wb") as stream:
        write_members(stream, sorted(members.items()))

    def peer():
        wanted = (
            layout.POSES,
            layout.POINTS,
            layout.POINT_LENGTHS,
            layout.INV_DIST_STD,
            layout.GRAVITY,
            *layout.BOUNDS,
        )
        wanted += tuple(
            f"rgb+{n}.pth" for n in ("frame_ids", "projection_params", "t_device_camera", "camera_valid_radius")
        )
        with tarfile.open(shard) as tar:
            for member in tar:
                if member.name.endswith(wanted):
                    torch.load(io.BytesIO(tar.extractfile(member).read()), weights_only=True)

    rows = np.mean([len(snippet.points) for snippet in read_shard(shard)])
    ours, theirs = (1e3 * cpu_seconds(work, 5) / 8 for work in (lambda: sum(1 for _ in read_shard(shard)), peer))
    print(f"a snippet of {rows:,.0f} point rows: read_shard {ours:.1f} ms, tarfile and torch.load {theirs:.1f} ms")


def loading(folder, faces):
    rng, path = np.random.default_rng(0), Path(folder, "large.ply")
    path.write_bytes(
        encode_ply(Mesh(rng.random((faces // 2, 3), np.float32), rng.integers(faces // 2, size=(faces, 3))))
    )
    for name, code in LOADERS.items():
        script = f"import sys, time; path = sys.argv[1]; {code}; {REPORT}"
        seconds, kilobytes = map(float, subprocess.check_output([sys.executable, "-c", script, path]).split())
        print(f"a PLY of {faces:,} faces: {name} {seconds:.2f} s, peak {kilobytes / 1e3:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--faces", type=int, default=6_600_000)
    parser.add_argument("--scenes", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        simulating(scratch, options.scenes)
        reading(scratch)
        loading(scratch, options.faces)
