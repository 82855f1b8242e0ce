"""The heads that learn classes, on the same data and CPU time: on unseen flats, outside, and in closed loop.

    python -m benchmarks.views --demo demo --out DIR [--seconds 90] [--jobs N]

All train on the cache of `pipeline demo`. A pilot of each head tells what its epochs cost on one thread, and it then
gets as many as fit in the CPU seconds given, preparing the snippets included. Each trains with CORAL alone and with
the ranking and regret losses beside it. The one with less regret on the validation flats goes on to three seeds.
The outside buildings are walked four times each, and no head trains on them. Run again, it goes on where it stopped.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np

from benchmarks.timing import measured
from pipeline.models.compute.threads import thread_map, usable_cores
from pipeline.models.heads.sightline.settings import SightlineSettings
from tests.conftest import SHARED_DATA

SEEDS = (0, 1, 2)
_PLAIN = {"coral_weight": 1.0, "ranking_weight": 0.0, "regret_weight": 0.0}
LOSSES = {"coral": _PLAIN, "ranking": {name: SightlineSettings.training_defaults[name] for name in _PLAIN}}
COLUMNS = ("spearman", "regret", "top1_recall", "top5_recall")
PILOT_EPOCHS = {"vin-v1": 15, "vin-v2": 15, "sightline": 5, "sphereformer": 2}


class Study:
    def __init__(self, demo, out, metric):
        self.demo, self.out, self.metric = demo, out, metric
        (out / "done").mkdir(parents=True, exist_ok=True)

    def step(self, name, *arguments, **options):
        """The output and the CPU seconds of a command that runs in DIR, unless it has before."""
        if not (record := self.out / "done" / f"{name}.json").exists():
            cost = measured(*arguments, cwd=self.out, **options)
            record.write_text(json.dumps([cost.said, cost.cpu_seconds]))
            print(f"{name}: {cost.cpu_seconds:.0f} CPU s", file=sys.stderr, flush=True)
        return json.loads(record.read_text())

    def walk_the_outside(self):
        meshes = "--mesh", SHARED_DATA / "buildings", "--mesh", SHARED_DATA / "house"
        self.step("synth", "synth", "--out", "outside", "--scenes", 4, "--seed", 1, *meshes)
        self.step("label", "label", "--shards", "outside", "--cache", "outside-cache")
        self.step("evidence", "cache-evl", "--shards", "outside", "--cache", "outside-cache", "--evidence-only")

    def train(self, run, head, loss, epochs, seed=0):
        config = self.out / "done" / f"{run}.toml"
        config.write_text("[train]\n" + "".join(f"{name} = {value}\n" for name, value in LOSSES[loss].items()))
        options = "--head", head, "--epochs", epochs, "--seed", seed, "--metric", self.metric, "--config", config
        line = "train-from-cache", "--cache", self.demo / "cache", "--out", f"runs/{run}", "--overwrite", *options
        return self.step(run, *line, "--threads", 1, "--workers", 1, "--device", "cpu")[1]

    def epochs_for(self, head, seconds):
        self.train(f"{head}-warm", head, "ranking", 1)  # Compiling is not counted.
        few, more = (self.train(f"{head}-pilot-{n}", head, "ranking", n) for n in (1, PILOT_EPOCHS[head]))
        return max(1 + round((seconds - few) * (PILOT_EPOCHS[head] - 1) / (more - few)), 1)

    def judge(self, run, where):
        cache, split = ("outside-cache", "all") if where == "outside" else (self.demo / "cache", where)
        line = "evaluate", "--cache", cache, "--run", f"runs/{run}", "--split", split, "--device", "cpu", "--json"
        return json.loads(self.step(f"{run}-{where}", *line)[0])

    def compete(self, head, seconds):
        """Its epochs, the better losses, the CPU seconds of a run, and the three runs."""
        epochs = self.epochs_for(head, seconds)
        for loss in LOSSES:
            self.train(f"{head}-{loss}-0", head, loss, epochs)
        loss = min(LOSSES, key=lambda loss: self.judge(f"{head}-{loss}-0", "val")["regret"])
        runs = [f"{head}-{loss}-{seed}" for seed in SEEDS]
        cost = np.mean([self.train(run, head, loss, epochs, seed) for seed, run in zip(SEEDS, runs, strict=True)])
        results = {where: [self.judge(run, where) for run in runs] for where in ("test", "outside")}
        return results | {"runs": runs, "about": f"{epochs} epochs, {loss}, {cost:.0f} CPU s"}


def spread(values):
    return f"{np.mean(values):.3f}" + (f" ± {np.std(values, ddof=1):.3f}" if np.ptp(values) else "")


def print_rankings(heads, where):
    rows = {f"{name} ({head['about']})": head[where] for name, head in heads.items()}
    first = heads["sightline"][where][0]
    assert all(summary["unseen"] for summaries in rows.values() for summary in summaries)
    print(f"\n{where}: {first['snippets']} snippets\n| | {' | '.join(COLUMNS)} |")
    for name, summaries in (rows | {name: [figures] for name, figures in first["baselines"].items()}).items():
        print(f"| {name} | {' | '.join(spread([summary[x] for summary in summaries]) for x in COLUMNS)} |")


def print_buildings(heads):
    first = heads["sightline"]["outside"][0]
    print(f"\nregret\n| | {' | '.join([*heads, *first['baselines']])} |")
    for building, figures in first["by_building"].items():
        own = [np.mean([x["by_building"][building]["regret"] for x in head["outside"]]) for head in heads.values()]
        regrets = [*own, *(baseline["regret"] for baseline in figures["baselines"].values())]
        print(f"| {building} | {' | '.join(f'{regret:.3f}' for regret in regrets)} |")


def print_plan(summary):
    print(f"\n{summary['starts']} starts\n| | coverage | AUC | error | share of the oracle's reduction |")
    for name, policy in summary["policies"].items():
        figures = policy["coverage"][-1], policy["auc"], policy["error"][-1], policy["share_of_oracle_reduction"]
        print(f"| {name} | {' | '.join(format(figure['mean'], '.3f') for figure in figures)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--demo", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seconds", type=float, default=90)
    parser.add_argument("--metric", choices=["rri", "coverage"], default="rri")
    parser.add_argument("--jobs", type=int, default=usable_cores(), help="heads at once")
    options = parser.parse_args()
    study = Study(options.demo.resolve(), options.out.resolve(), options.metric)
    study.walk_the_outside()
    results = thread_map(lambda head: study.compete(head, options.seconds), list(PILOT_EPOCHS), options.jobs)
    heads = dict(zip(PILOT_EPOCHS, results, strict=True))
    for where in ("test", "outside"):
        print_rankings(heads, where)
    print_buildings(heads)
    runs = [f"runs/{head['runs'][0]}" for head in heads.values()]
    policies = ",".join(["oracle", "gain", "frontier", "coverage", "random", *runs])
    line = "plan", "--shards", study.demo / "data", "--split", "test", "--every", 2, "--policy", policies
    print_plan(json.loads(study.step("plan", *line, "--out", "plan", "--device", "cpu", "--json")[0]))


if __name__ == "__main__":
    main()
