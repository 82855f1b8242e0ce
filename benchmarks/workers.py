"""Labelling with one worker, with two, and on a scheduler started separately: equal caches, and the speed-up.

    python -m benchmarks.workers [--scenes 16] [--snippets 32] [--keep DIR]

The shards are simulated with ASE's 12,000 points a frame, and labelled with the default settings. Each time is that
of the whole command as a new process, starting and stopping its cluster included; the separate scheduler and its two
workers are up before their clock starts. Each worker has one thread. Kernels are compiled beforehand. It also prints
what storage costs: bytes and time for each snippet, and the rate of reading whole samples in random order.
"""

import argparse
import random
import tempfile
import time
from pathlib import Path

from pipeline.cache.opening import open_cache
from tests.support.caches import dask_cluster, stage_status, start


def timed(*arguments):
    began, process = time.perf_counter(), start(*arguments)
    output = process.communicate()[0]
    assert process.returncode == 0, output
    return time.perf_counter() - began


def equal(one, other):
    return list(one) == list(other) and all(
        list(one[key]) == list(other[key])
        and all(array.tobytes() == other[key][name].tobytes() for name, array in one[key].items())
        for key in one
    )


def run(data, scratch, scenes, snippets):
    timed("synth", "--out", data, "--scenes", scenes, "--snippets", snippets, "--points-per-frame", 12_000)
    timed("label", "--shards", min(data.rglob("*.tar")), "--cache", scratch / "warm")

    def label(name, *how):
        seconds[name] = timed("label", "--shards", data, "--cache", scratch / name, *how)
        first, cache = open_cache(scratch / "one worker"), open_cache(scratch / name)
        same = equal(first, cache)
        speed = f"{len(cache) / seconds[name]:5.1f} snippets a second, {seconds['one worker'] / seconds[name]:.2f}x"
        print(f"{name:<20} {seconds[name]:6.1f} s, {speed}, {'equal' if same else 'DIFFERENT'}", flush=True)
        assert same

    seconds = {}
    label("one worker", "--workers", 1)
    label("two workers", "--workers", 2)
    with dask_cluster(scratch) as address:
        label("separate scheduler", "--scheduler", address)

    status, cache = stage_status(scratch / "one worker", "label"), open_cache(scratch / "one worker")
    steps = ", ".join(f"{step} {total / len(cache) * 1e3:.1f}" for step, total in status["seconds"].items())
    print(f"{len(cache)} snippets, each {status['bytes'] / len(cache) / 1e6:.2f} MB; ms each on one worker: {steps}")
    keys, began = random.Random(0).sample(list(cache), len(cache)), time.perf_counter()
    points = sum(len(dict(cache[key])["points"]) for key in keys)
    print(f"reading: {len(keys) / (time.perf_counter() - began):.0f} samples a second, of {points // len(keys)} points")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scenes", type=int, default=16)
    parser.add_argument("--snippets", type=int, default=32, help="for each scene")
    parser.add_argument("--keep", type=Path, help="keep the simulated shards here")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        run(options.keep or Path(folder, "data"), Path(folder), options.scenes, options.snippets)
