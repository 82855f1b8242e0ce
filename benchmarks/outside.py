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
    return json.loads(study.step(f"judge-{name}", "evaluate", *flags, "--device", "cpu", "--json")[0])


def print_regrets(summaries):
    """By building and for all: each head's regret, then each baseline's."""
    first = next(iter(summaries.values()))
    print(f"\n{first['snippets']} snippets\n| | {' | '.join([*summaries, *first['baselines']])} |")
    rows = {name: [x["by_building"][name] for x in summaries.values()] for name in first["by_building"]}
    rows = rows if len(rows) <= len(BUILDINGS) else {}
    for name, row in (rows | {"all": list(summaries.values())}).items():
        entrants = [*row, *row[0]["baselines"].values()]
        print(f"| {name} | {' | '.join(format(x['regret'], '.3f') for x in entrants)} |")
    print(f"| Spearman | {' | '.join(format(x['spearman'] or 0, '.3f') for x in entrants)} |", flush=True)


def walks(study):
    study.walk_the_outside()
    print_regrets({"shipped": judge(study, "shipped", "--cache", "outside-cache", "--split", "all")})


def simulate(study):
    flags = "--style", "buildings", "--scenes", 600, "--edge-length", 0.3
    study.step("buildings", "synth", "--out", "buildings", *flags)


def train(study, cache, head):
    run = f"runs/{cache}-{head}"
    flags = "--cache", cache, "--head", head, "--out", run, "--resume"
    print(f"{head} trained in {study.step(f'{cache}-{head}', 'train-from-cache', *flags)[1]:.0f} CPU s")
    return run


def rri(study):
    study.walk_the_outside()
    simulate(study)
    study.step("label-rri", "label", "--shards", "buildings", "--cache", "rri", statuses=SOME_REFUSED)
    runs = {DEFAULT_HEAD: train(study, "rri", DEFAULT_HEAD)}
    for cache, split in (("rri", "test"), ("outside-cache", "all")):
        where = "--cache", cache, "--split", split
        print_regrets({head: judge(study, f"{head}-{cache}", "--run", run, *where) for head, run in runs.items()})


def target(study):
    study.walk_the_outside()
    simulate(study)
    (study.out / "target.toml").write_text(TARGET)
    for name, shards in {"buildings": "buildings/{7000000..7000239}", "outside": "outside"}.items():
        labels = "--shards", shards, "--cache", f"target-{name}", "--config", "target.toml"
        study.step(f"label-target-{name}", "label", *labels, statuses=SOME_REFUSED)
    run = train(study, "target-buildings", HEAD_FOR_TARGETS)
    for cache, split in (("target-buildings", "test"), ("target-outside", "all")):
        print_regrets({HEAD_FOR_TARGETS: judge(study, cache, "--run", run, "--cache", cache, "--split", split)})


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
