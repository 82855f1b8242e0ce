"""A cache of 50,000 snippets: status, reruns with nothing to do, the start of training, memory and files.

    python -m benchmarks.scale [--snippets 50000] [--keep DIR]

One small snippet is labelled and given its volumes for real. Its arrays are then stored under all the keys, eight to
a shard and six shards to a scene, by the code that commits every unit. The shards and meshes are small stand-ins,
which changes nothing here: a rerun opens no input whose size and times are as recorded. Each command runs as a new
process, start-up included, with the files in the page cache, first on a tenth of the cache and then on all of it.
Training is timed to the end of its first step.
"""

import argparse
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.timing import PIPELINE, measured
from pipeline.cache.opening import open_cache
from pipeline.cache.records import UnitResult
from pipeline.cache.sources.atek import layout
from pipeline.cache.sources.base import mesh_name
from pipeline.stages.label.stage import label_stage
from pipeline.stages.observe.settings import LabelSettings
from pipeline.stages.units.run import StageRun
from pipeline.stages.units.task import Task
from pipeline.stages.volumes.settings import EvlSettings
from pipeline.stages.volumes.stage import evl_stage
from tests.support.shards import write_scene

SHARDS_A_SCENE = 6
FIRST_STEP = """
import contextlib, sys
from pipeline.models.heads.registry import settings_class
from pipeline.stages.feedback import Feedback
from pipeline.stages.train.run import train

def progress(description, total):
    return contextlib.nullcontext(lambda steps=1, note="": description == "train" and steps and sys.exit())

train(*sys.argv[1:], settings_class("vin-v2")(), overwrite=True, feedback=Feedback(progress=progress))
"""


def fill(folder, snippets):
    """Grow `folder`/cache to this many snippets."""
    cache, shards = str(folder / "cache"), []
    for number in range(snippets // layout.SHARD_SNIPPETS):
        scene, shard = map(str, divmod(number, SHARDS_A_SCENE))
        path = folder / "shards" / scene / layout.shard_name(int(shard))
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"shard {shard} of scene {scene}")
            if shard == "0":
                (path.parent / mesh_name(scene)).write_text(f"mesh of scene {scene}")
        shards.append(str(path))
    (real,) = write_scene(folder / "real", snippets=1, frames=20, points=100)
    for stage in (
        label_stage(LabelSettings(), None, "cpu"),
        evl_stage(EvlSettings(evidence_only=True), cache, [], "cpu"),
    ):
        made = stage.compute(Task(str(real)), lambda scene: str(real.parent / mesh_name(scene)), 1)
        run = StageRun(cache, replace(stage, compute=partial(copies, made, stage.name == "label")), shards)
        for task in run.tasks:
            run.note(task, run.work(task, 1), None)
        assert not run.finish().problems


def copies(made, uses_mesh, task, mesh_of, threads):
    result, shard = UnitResult(seconds=dict(made.seconds)), Path(task.shard)
    scene, first = shard.parent.name, int(shard.stem[-4:]) * layout.SHARD_SNIPPETS
    if uses_mesh:
        mesh_of(scene)
    for number in range(first, first + layout.SHARD_SNIPPETS):
        result.add(layout.snippet_key(scene, number), scene, *made.samples.values())
    return result


def measure(folder):
    cache = ["--cache", folder / "cache"]
    both = ["--shards", folder / "shards", *cache]
    commands = {
        "status": ["status", *cache],
        "label, nothing to do": ["label", *both],
        "cache-evl, nothing to do": ["cache-evl", *both, "--evidence-only"],
        "fit-binner": ["fit-binner", *cache],
        "training, to the first step": [folder / "cache", folder / "run"],
        "verify": ["verify", *cache],
    }
    count, entries = len(open_cache(folder / "cache")), list((folder / "cache").rglob("*"))
    plain = sum(entry.is_file() for entry in entries)
    print(f"{count:,} snippets: {plain / count:.2f} files and {(len(entries) - plain) / count:.2f} folders each")
    for name, arguments in commands.items():
        cost = measured(*arguments, program=FIRST_STEP if "training" in name else PIPELINE)
        assert "nothing" not in name or " 0 shards computed" in cost.said, cost.said
        print(f"  {name:<28} {cost.seconds:5.1f} s {cost.megabytes:6.0f} MB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--snippets", type=int, default=50_000)
    parser.add_argument("--keep", type=Path, help="build the cache here, or measure the one that is here")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).absolute()
        for snippets in [options.snippets // 10] * (not (folder / "cache").exists()) + [options.snippets]:
            fill(folder, snippets)
            measure(folder)
