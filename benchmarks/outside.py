"""Heads that know only simulated buildings, in other people's.

    python -m benchmarks.outside --out DIR [walks] [rri] [target] [known] [steps]

walks: the shipped head on four simulated semidense walks through each outside building, by coverage.
rri: the default head, trained for RRI on 600 simulated buildings with its default settings, on the same walks.
target: the same for scout on 240 of them, with the nearest object that a snippet sees as its target.
known: 50 views in each building, among candidates that are drawn without the mesh.
steps: the CPU time of `Planner` at the 20th view and at the 200th.
Run again, it goes on where it stopped.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np

from benchmarks.explore import BUILDINGS, race
from benchmarks.views import Study
from pipeline.models.heads.registry import DEFAULT_HEAD, HEAD_FOR_TARGETS

TARGET = '[label.target]\nobject = "any"\nmargin = 0.1\n'
SOME_REFUSED = (0, 1)
"""Among thousands of snippets, one or two leave no room for a candidate."""


def judge(study, name, *flags):
    """Prints the head's regret and each baseline's, for all and, in the outside buildings, for each."""
    summary = json.loads(study.step(f"judge-{name}", "evaluate", *flags, "--device", "cpu", "--json")[0])
    print(f"\n{summary['snippets']} snippets\n| | {' | '.join([summary['head'], *summary['baselines']])} |")
    rows = summary["by_building"] if len(summary["by_building"]) <= len(BUILDINGS) else {}
    for title, row in (rows | {"all": summary}).items():
        print(f"| {title} | {' | '.join(format(x['regret'], '.3f') for x in (row, *row['baselines'].values()))} |")
    entrants = summary, *summary["baselines"].values()
    print(f"| Spearman | {' | '.join(format(x['spearman'] or 0, '.3f') for x in entrants)} |", flush=True)


def walks(study):
    study.walk_the_outside()
    judge(study, "shipped", "--cache", "outside-cache", "--split", "all")


def simulate(study):
    flags = "--style", "buildings", "--scenes", 600, "--edge-length", 0.3
    study.step("buildings", "synth", "--out", "buildings", *flags)


def train_and_judge(study, head, cache, outside):
    run = f"runs/{cache}-{head}"
    flags = "--cache", cache, "--head", head, "--out", run, "--resume"
    print(f"{head} trained in {study.step(f'{cache}-{head}', 'train-from-cache', *flags)[1]:.0f} CPU s")
    for judged, split in ((cache, "test"), (outside, "all")):
        judge(study, f"{head}-{judged}", "--run", run, "--cache", judged, "--split", split)


def rri(study):
    study.walk_the_outside()
    simulate(study)
    study.step("label-rri", "label", "--shards", "buildings", "--cache", "rri", statuses=SOME_REFUSED)
    train_and_judge(study, DEFAULT_HEAD, "rri", "outside-cache")


def target(study):
    study.walk_the_outside()
    simulate(study)
    (study.out / "target.toml").write_text(TARGET)
    for name, shards in {"buildings": "buildings/{7000000..7000239}", "outside": "outside"}.items():
        labels = "--shards", shards, "--cache", f"target-{name}", "--config", "target.toml"
        study.step(f"label-target-{name}", "label", *labels, statuses=SOME_REFUSED)
    train_and_judge(study, HEAD_FOR_TARGETS, "target-buildings", "target-outside")


def known(study):
    meshes = [word for path in BUILDINGS for word in ("--mesh", path)]
    flags = "--policy", "shipped,frontier", "--prune", "known", "--steps", 50, "--seed", 1, "--out", "known", "--json"
    for name, policy in json.loads(study.step("known", "plan", *meshes, *flags)[0])["policies"].items():
        print(f"{name}: AUC {policy['auc']['mean']:.3f}; {policy['collisions']['mean']:.2%} of the steps collide")


def steps(study):
    """The map is at its largest late in the largest buildings, and rays end sooner in a place that is known."""
    for path in BUILDINGS:
        building, rng, own, seconds = race.Building(path), np.random.default_rng(0), race.Own(None, 0), []
        pose = building.any_pose(rng)
        for _ in range(210):
            depth, poses, began = building.render(pose), building.candidates(rng, pose), time.process_time()
            own.add_view(pose, depth)
            pose = poses[own.score(poses).argmax()]
            seconds.append(time.process_time() - began)
        early, late = (1e3 * np.median(seconds[view - 10 : view + 10]) for view in (20, 200))
        print(f"{path.stem}: {early:.1f} ms about the 20th view, {late:.1f} ms about the 200th", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (walks, rri, target, known, steps)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    for name in options.parts or parts:
        parts[name](Study(None, options.out.resolve(), None))
