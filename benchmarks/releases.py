"""This checkout beside the first release, in one run and in CPU seconds.

    python -m benchmarks.releases [oracle] [commands] [history] [plan] [training] [demo] [--keep DIR]

The release comes from git, and runs in this environment. Both sides get the same inputs: flats, and walks through
the reference data's buildings; `oracle` also gets two flats of some two million faces.
Kernels are compiled before the clock starts, except in `demo`.
oracle: `Oracle.score` on one thread, for a snippet of each flat and building; ours also as AVX2, and coverage alone.
  The sides take turns three times, and each snippet's best time counts.
commands: `synth` and `label` as new processes; `label` on one core, and on all with no options.
history: the size of the cache for one walk of 232 snippets, with and without `--history`.
plan: 50 steps of each policy that both have; and for each of ours, what the 20th and the 200th step cost.
training: each head's defaults on the same cache, without the first epoch, which prepares the snippets.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.timing import measured
from pipeline import ViewEnv, load_mesh, open_cache
from pipeline.stages.plan.policies import find_policies
from pipeline.stages.plan.settings import PlanSettings
from tests.conftest import SHARED_DATA
from tests.test_processors import PROCESSORS

RELEASE, CHECKOUT = "a03d983", Path(__file__).parents[1]
SCORING = """
import json, sys, time, numpy as np
from pipeline import Oracle, Pinhole

def best(work):
    times = []
    for _ in range(2):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return 1e3 * min(times)

rows = []
for path in sys.argv[1:]:
    case = dict(np.load(path))
    width, height, *lens = case["camera"].tolist()
    oracle, views = Oracle(case["vertices"], case["faces"], threads=1), case["views"]
    arguments = case["points"], views, Pinhole(int(width), int(height), *lens)
    rows.append([best(lambda: oracle.score(*arguments))])
    if hasattr(oracle, "coverage_gain"):
        poses, tiles = oracle.index.local_poses(views), oracle.tiles(arguments[2])
        rows[-1].append(best(lambda: oracle.coverage_gain(*arguments)))
        rows[-1].append(best(lambda: [oracle.index.render_tiles(pose, tiles) for pose in poses]))
print(json.dumps(rows))
"""


class Race:
    def __init__(self, folder):
        self.folder, self.sources = folder, {"release": folder / "release", "ours": CHECKOUT}
        if not self.sources["release"].exists():
            subprocess.run(["git", "archive", "--output", folder / "release.tar", RELEASE], cwd=CHECKOUT, check=True)
            shutil.unpack_archive(folder / "release.tar", self.sources["release"])
        meshes = "--mesh", SHARED_DATA / "buildings", "--mesh", SHARED_DATA / "house", "--scenes", 2
        flats, fine = (
            ("--scenes", 36, "--seed", 5),
            ("--scenes", 2, "--seed", 6, "--snippets", 1, "--edge-length", 0.025),
        )
        for name, flags in (("flats", flats), ("buildings", meshes), ("fine-flats", fine)):
            self.run("ours", "synth", "--out", name, *flags)
            self.run("ours", "label", "--shards", name, "--cache", f"{name}-cache")
        self.run("ours", "cache-evl", "--shards", "flats", "--cache", "flats-cache", "--evidence-only")

    def run(self, side, *arguments, variables=None, **options):
        environment = os.environ | {"PYTHONPATH": str(self.sources[side])} | (variables or {})
        return measured(*arguments, cwd=self.folder, env=environment, **options)

    def both(self, line, warm_up=None, **options):
        """Each side's cost of a command whose output is the folder `out`."""
        costs = []
        for side in self.sources:
            for words in filter(None, (warm_up, line)):
                shutil.rmtree(self.folder / "out", ignore_errors=True)
                cost = self.run(side, *words.split(), **options)
            costs.append(cost)
        return costs

    def oracle(self):
        for name in ("flats", "buildings", "fine-flats"):
            cache, paths = open_cache(self.folder / f"{name}-cache"), []
            for key in list({cache.building(key): key for key in cache}.values())[:11]:
                mesh, sample = load_mesh(cache.sources(key)["mesh"]), cache[key]
                case = {"points": sample["points"], "views": sample["world_from_camera"], "camera": sample["camera"]}
                np.savez(path := self.folder / f"{key}.npz", **vars(mesh), **case)
                paths.append(path)
            settings = ("release", None), ("ours", None), ("ours", PROCESSORS["AVX2"])
            rounds = [
                [json.loads(self.run(side, *paths, variables=own, program=SCORING).said) for side, own in settings]
                for _ in range(3)
            ]
            best = (np.min(times, axis=0).mean(axis=0) for times in zip(*rounds, strict=True))
            (release,), (ours, alone, rays), (narrow, *_) = best
            compare(f"Oracle.score, {name}", release, ours, "ms")
            compare("  ours as AVX2", release, narrow, "ms")
            print(f"  coverage alone {alone:.1f} ms, {alone / rays:.2f}x its rays ({rays:.1f} ms)")

    def commands(self):
        house = SHARED_DATA / "house" / "small_house.ply"
        for name, flags in (("flats", "--scenes 24"), ("the house", f"--scenes 12 --mesh {house}")):
            costs = self.both(f"synth --out out {flags} --workers 1", "synth --out out --scenes 1 --workers 1")
            compare(f"synth, {name}", *(cost.cpu_seconds for cost in costs), "s")
        for name in ("flats", "buildings"):
            line = f"label --shards {name} --cache out"
            one = self.both(f"{line} --workers 1", "label --shards flats/9500000 --cache out")
            compare(f"label, {name}", *(cost.cpu_seconds for cost in one), "s")
            every = [cost.seconds for cost in self.both(line)]
            compare(f"  by the clock, with no options ({one[1].seconds / every[1]:.2f}x our one core)", *every, "s")

    def history(self):
        self.run("ours", "synth", "--out", "long", "--scenes", 1, "--snippets", 232)
        for side, flags in (("ours", ()), ("ours", ("--history",)), ("release", ("--history",))):
            shutil.rmtree(out := self.folder / "out", ignore_errors=True)
            cost = self.run(side, "label", "--shards", "long", "--cache", out, *flags)
            size = sum(path.stat().st_size for path in out.rglob("*") if path.is_file())
            print(f"{side} {' '.join(flags)}: {size / 1e6:.1f} MB, {cost.cpu_seconds:.0f} s", flush=True)

    def plan(self):
        self.run("release", "train-from-cache", "--cache", self.old_cache(), "--out", "run", "--epochs", 1, "--resume")
        for policy in ("oracle", "coverage", "random", "run"):
            line = f"plan --shards flats/950000[0-3] --every 4 --out out --workers 1 --policy {policy} --steps"
            compare(f"plan, {policy}", *(cost.cpu_seconds for cost in self.both(f"{line} 50", f"{line} 1")), "s")
        os.chdir(self.folder)
        for policy in find_policies(["oracle", "gain", "frontier", "coverage", "random", "run"]):
            early, late = step_costs(policy, SHARED_DATA / "buildings" / "osrf_office.ply")
            print(f"  {policy.name}: the 20th step {early:.1f} ms, the 200th {late:.1f} ms ({late / early:.2f}x)")

    def old_cache(self):
        self.run("release", "label", "--shards", "flats", "--cache", "old-cache")
        self.run("release", "cache-evl", "--shards", "flats", "--cache", "old-cache", "--evidence-only")
        return "old-cache"

    def training(self):
        cache = self.old_cache()
        for head, epochs in (("sphereformer", 2), ("sightline", 10)):
            line = f"train-from-cache --cache {cache} --out out --head {head} --epochs"
            first, more = self.both(f"{line} 1", f"{line} 1"), self.both(f"{line} {1 + epochs}")
            for clock in ("cpu_seconds", "seconds"):
                each = ((getattr(b, clock) - getattr(a, clock)) / epochs for a, b in zip(first, more, strict=True))
                compare(f"an epoch of {head}, {clock}", *each, "s")

    def demo(self):
        with tempfile.TemporaryDirectory() as kernels:
            costs = self.both("demo --out out", variables={"NUMBA_CACHE_DIR": kernels})
        compare("demo, by the clock", *(cost.seconds for cost in costs), "s")


def step_costs(policy, mesh):
    """The CPU ms of a whole step: the median of the eleven around the 20th, and around the 200th."""
    (env := ViewEnv(mesh)).reset(options={"start": 0})
    episode, times = env._episode, []
    for _ in range(205):
        began, is_oracle = time.process_time(), policy.name == "oracle"
        views = episode.candidates.world_from_camera
        scores = episode.gains("rri") if is_oracle else policy.scores(episode.state, views, PlanSettings(), "cpu")
        episode.take(int(scores.argmax()))
        times.append(1e3 * (time.process_time() - began))
    return np.median(times[14:25]), np.median(times[194:])


def compare(name, release, ours, unit):
    print(f"{name}: release {release:.1f} {unit}, ours {ours:.1f} {unit}, {release / ours:.2f}x", flush=True)


if __name__ == "__main__":
    parts = ["oracle", "commands", "history", "plan", "training", "demo"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--keep", type=Path, help="make the inputs here, or use those that are here")
    options = parser.parse_args()
    if set(options.parts) - set(parts):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        (folder := (options.keep or Path(scratch)).resolve()).mkdir(exist_ok=True)
        race = Race(folder)
        for part in options.parts or parts:
            getattr(race, part)()
