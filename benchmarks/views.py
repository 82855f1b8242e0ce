"""Every head beside the baselines: on unseen simulated flats, on the house, in closed loop, and in time.

    python -m benchmarks.views --out DIR [--jobs N] [--device cuda]

It simulates 360 flats of 16 snippets with the simulator's defaults and seed 1; a sixth of the flats validate and a
sixth test. A short first run of the default head plans from two snippets of each training flat, and the states that it
reaches join the cache. Then every head trains on that cache with three seeds, and its best validation epoch is judged.
No head gets fewer epochs than the default head, except SphereFormer, whose epochs take ten times as long. The house of
the reference data is twelve walks that no head trains on. Run again with the same DIR, it goes on where it stopped.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.oracle import best_of
from pipeline import Oracle, Scorer, open_cache
from pipeline.cache.meshes.loading import load_mesh
from pipeline.models.compute.threads import thread_map, usable_cores
from pipeline.models.geometry.cameras import camera_from_array
from pipeline.models.heads.sightline.settings import SightlineSettings
from pipeline.models.learning.metrics import RANKING_METRICS
from tests.conftest import SHARED_DATA

SEEDS = (0, 1, 2)
OUR_LOSSES = {
    name: SightlineSettings.training_defaults[name] for name in ("coral_weight", "ranking_weight", "regret_weight")
}
HEADS = {
    "sightline": ("sightline", {"epochs": 20, "precision": "bf16"}),
    "sphereformer": ("sphereformer", {"epochs": 1}),
    "vin-v2": ("vin-v2", {"epochs": 30}),
    "vin-v2-our-losses": ("vin-v2", {"epochs": 30, **OUR_LOSSES}),
    "vin-v1": ("vin-v1", {"epochs": 20}),
}


class Study:
    def __init__(self, out, jobs, device):
        self.out, self.jobs, self.device = out, jobs, device
        (out / "done").mkdir(parents=True, exist_ok=True)

    def step(self, name, *arguments):
        """The output of a command that runs in DIR, unless it has before."""
        if not (record := self.out / "done" / name).exists():
            line = [sys.executable, "-m", "pipeline", *map(str, arguments)]
            start, run = time.perf_counter(), subprocess.run(line, cwd=self.out, capture_output=True, text=True)
            if run.returncode:
                sys.exit(f"{name} failed:\n{run.stderr}")
            record.write_text(run.stdout)
            print(f"{name}: {time.perf_counter() - start:.0f} s", file=sys.stderr, flush=True)
        return record.read_text()

    def build(self, name, *scenes):
        where, workers = ("--shards", name, "--cache", f"{name}-cache"), ("--workers", self.jobs)
        self.step(f"synth-{name}", "synth", "--out", name, "--snippets", 16, "--seed", 1, *scenes, *workers)
        self.step(f"label-{name}", "label", *where, "--device", "cpu", *workers)
        self.step(f"evidence-{name}", "cache-evl", *where, "--evidence-only", *workers)

    def train(self, run, head, seed, settings, threads=1):
        config = self.out / "done" / f"{run}.toml"
        config.write_text("[train]\n" + "".join(f"{name} = {json.dumps(value)}\n" for name, value in settings.items()))
        options = "--head", head, "--seed", seed, "--config", config, "--threads", threads, "--device", self.device
        self.step(
            f"train-{run}", "train-from-cache", "--cache", "flats-cache", "--out", f"runs/{run}", "--resume", *options
        )

    def plan(self, name, *options):
        common = "--shards", "flats", "--out", name, "--workers", self.jobs, "--device", "cpu", "--json"
        return json.loads(self.step(name, "plan", *common, *options))

    def judge(self, run):
        def evaluate(data, split):
            options = "--cache", f"{data}-cache", "--run", f"runs/{run}", "--split", split, "--device", self.device
            return json.loads(self.step(f"{data}-{run}", "evaluate", *options, "--json"))

        return {"flats": evaluate("flats", "test"), "house": evaluate("house", "all")}


def spread(values):
    return f"{np.mean(values):.3f}" + (f" ± {np.std(values, ddof=1):.3f}" if np.ptp(values) else "")


def print_rankings(results):
    for data in ("flats", "house"):
        rows = {name: [results[f"{name}-{seed}"][data] for seed in SEEDS] for name in HEADS}
        first = rows["sightline"][0]
        assert all(summary["unseen"] for summaries in rows.values() for summary in summaries)
        print(f"\n{data}: {first['snippets']} snippets of {first['scenes']} scenes; {first['intervals']} for seed 0")
        print(f"| | {' | '.join(RANKING_METRICS)} |")
        for name, summaries in (rows | {name: [figures] for name, figures in first["baselines"].items()}).items():
            cells = (spread([summary[metric] for summary in summaries]) for metric in RANKING_METRICS)
            print(f"| `{name}` | {' | '.join(cells)} |")


def print_plans(summary):
    policies = summary["policies"]
    print(f"\nfive views from {summary['starts']} starts at {policies['oracle']['error'][0]['mean']:.2f} m²")
    print("| | error | share of the oracle's reduction | error over coverage's |")
    for name in dict.fromkeys(policy[:-2] if policy[-2] == "-" else policy for policy in policies):
        runs = [policies[run] for run in (name, *(f"{name}-{seed}" for seed in SEEDS)) if run in policies]
        rows = [(run["error"][-1], run["share_of_oracle_reduction"], run["error_over_coverage"]) for run in runs]
        cells = (spread([cell["mean"] for cell in column]) for column in zip(*rows, strict=True))
        print(f"| `{name}` | {' | '.join(cells)} |")


def print_times(out):
    cache, scorer = open_cache(str(out / "flats-cache")), Scorer.load(out / "runs" / "sightline-0")
    keys = [key for key in cache if scorer.record.binner.provenance.split.of(cache.scene(key)) == "test"][::24]
    for threads in sorted({1, usable_cores()}):
        rows = []
        for key in keys:
            sample, mesh = dict(cache[key]), load_mesh(cache.sources(key)["mesh"])
            oracle = Oracle(mesh.vertices, mesh.faces, device="cpu", threads=threads)
            case = sample["points"], sample["world_from_camera"], camera_from_array(sample["camera"])
            rows.append((best_of(1, oracle.score, *case), best_of(1, scorer.score, sample)))
        by_oracle, by_head = 1000 * np.mean(rows[1:], axis=0)  # The first call loads the kernels.
        print(
            f"oracle on {threads} threads {by_oracle:.1f} ms, head {by_head:.1f} ms ({by_head / by_oracle:.2f} of it)"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--scenes", type=int, default=360)
    parser.add_argument("--jobs", type=int, default=usable_cores(), help="processes at once")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="for training and evaluation")
    options = parser.parse_args()
    study = Study(options.out.resolve(), options.jobs, options.device)
    study.build("flats", "--scenes", options.scenes)
    study.build("house", "--scenes", 12, "--mesh", SHARED_DATA / "house" / "small_house.ply")
    study.train("explorer", "sightline", 9, HEADS["sightline"][1] | {"epochs": 3}, min(options.jobs, 4))
    states = "--split", "train", "--every", 8, "--steps", 4, "--store-states", "flats-cache"
    study.plan("states", "--policy", "runs/explorer", *states)
    study.step("binner", "fit-binner", "--cache", "flats-cache")

    def train_and_judge(run):
        head, settings = HEADS[run[:-2]]
        study.train(run, head, int(run[-1]), settings)
        return study.judge(run)

    runs = [f"{name}-{seed}" for name in HEADS for seed in SEEDS]
    print_rankings(dict(zip(runs, thread_map(train_and_judge, runs, options.jobs), strict=True)))
    policies = ["oracle", "coverage", "random", *(f"runs/{run}" for run in runs if run.startswith(("sight", "vin-v2")))]
    print_plans(study.plan("plan", "--policy", ",".join(policies), "--split", "test", "--every", 4, "--steps", 5))
    print_times(study.out)


if __name__ == "__main__":
    main()
