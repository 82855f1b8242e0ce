"""`pipeline cache-evl` in both precisions, beside efm3d where it is importable, and the size of what it stores.

    python -m benchmarks.evl                   # one shard; about 3 minutes on two cores with efm3d, 1 without
    python -m benchmarks.evl --device cuda     # 32 shards

The input is a simulated shard of 8 overlapping snippets with ASE's 12,000 points a frame; further shards are copies
under other keys, and share no work. The weights are seeded noise in the real model, which costs the same time.

Each contestant is the whole command in a new process, from start-up to the last write, with Numba's kernels already
compiled. efm3d runs unmodified through `--backbone efm3d`, and so computes all four heads and the boxes, as it always
does. The rate "once running" counts from the third completed shard, when the pipeline is full, to the last. Memory is
the process's peak resident size. Errors compare the stored occ_pr and cent_pr with those of the float32 run.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from pipeline import open_cache
from pipeline.cache.sources.atek.layout import snippet_key
from pipeline.cache.sources.atek.tar import write_members
from pipeline.cache.sources.atek.writer import snippet_members
from pipeline.cache.sources.registry import find_shards
from pipeline.models.simulator.aria import DEVICE_FROM_RGB
from pipeline.stages.observe.reading import read_shard


def python(*arguments):
    """The seconds and the peak gigabytes of a process."""
    start = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, *map(str, arguments)], cwd=Path(__file__).parents[1], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"failed: {child.args}")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def pipeline(*arguments):
    return python("-m", "pipeline", *arguments)


def copy_shard(shard, folder, copies):
    snippets = list(read_shard(shard, images=True))
    folder.mkdir()
    for copy in range(copies):
        renamed = [replace(x, scene=str(copy), key=snippet_key(str(copy), n)) for n, x in enumerate(snippets)]
        with (folder / f"{copy}.tar").open("wb") as file:
            write_members(
                file, [member for snippet in renamed for member in snippet_members(snippet, DEVICE_FROM_RGB).items()]
            )


def megabytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def errors(cache, reference):
    keys = list(cache)[:8]
    return np.abs([cache[key][name] - reference[key][name] for key in keys for name in ("occ_pr", "cent_pr")])


def run(folder, options):
    data, checkpoint = folder / "data", folder / "seeded.pth"
    pipeline("synth", "--out", data, "--scenes", 1, "--snippets", options.snippets, "--points-per-frame", 12000)
    python(
        "-c", f"from tests.evl_weights import *; write_checkpoint({str(checkpoint)!r}, {64 if options.server else 32})"
    )
    (shard,), shards = find_shards(str(data)), data
    if (copies := options.shards or (32 if options.device == "cuda" else 1)) > 1:
        copy_shard(shard, shards := folder / "copies", copies)
    pipeline("cache-evl", "--shards", shard, "--cache", folder / "evidence", "--evidence-only")

    contestants = {"float32": [], "bf16": ["--precision", "bf16"]}
    if find_spec("efm3d") and not options.no_efm3d:
        contestants["efm3d"] = ["--backbone", "efm3d"]
    count, seconds = copies * options.snippets, {}
    print(f"{count} snippets on {options.device}, {len(os.sched_getaffinity(0))} cores")
    for name, flags in contestants.items():
        cache = folder / name
        inputs = ("--shards", shards, "--cache", cache, "--checkpoint", checkpoint, "--device", options.device)
        seconds[name], peak = pipeline("cache-evl", *inputs, *flags)
        line = f"{name:8} {seconds[name]:6.1f} s, {seconds[name] / count:7.3f} s a snippet, {peak:.2f} GB"
        if len(done := sorted(path.stat().st_mtime for path in cache.glob("evl/*/zarr.json"))[2:]) > 3:
            line += f"; once running {(len(done) - 1) * options.snippets / (done[-1] - done[0]):.1f} snippets/s"
        if name != "float32":
            error = errors(open_cache(cache), open_cache(folder / "float32"))
            line += f"; error {error.mean():.1e} on average, {error.max():.1e} at most"
        print(line, flush=True)
    if "efm3d" in seconds:
        print("beside efm3d:", ", ".join(f"{x} {seconds['efm3d'] / seconds[x]:.2f}x" for x in ("float32", "bf16")))

    pipeline("label", "--shards", shard, "--cache", folder / "labels")
    points = np.mean([len(sample["points"]) for sample in open_cache(folder / "labels").values()])
    rows = np.mean([len(snippet.points) for snippet in read_shard(shard)])
    labels, evidence = (megabytes(folder / name) / options.snippets for name in ("labels", "evidence"))
    volumes = megabytes(folder / "float32") / count
    print(
        f"stored for a snippet of {rows:,.0f} point rows, {points:,.0f} distinct: {labels + volumes:.2f} MB "
        f"(labels {labels:.2f}, volumes {volumes:.2f}, of which evidence {evidence:.2f})"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--snippets", type=int, choices=range(1, 9), default=8, help="in a shard")
    parser.add_argument("--shards", type=int, help="default: 1 on a CPU, 32 on a GPU")
    parser.add_argument("--server", action="store_true", help="the larger model")
    parser.add_argument("--no-efm3d", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        run(Path(folder), options)


if __name__ == "__main__":
    main()
