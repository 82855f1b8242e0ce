"""Faults: whatever happens to a run or a file, the result is right or the error is clear.

    python -m benchmarks.faults [--kills 200] [--full-disks 40] [--on-dask 3] [--mutations 1000]

Kills, in turn on synth, label, cache-evl, fit-binner and export: SIGKILL after a random share of the stage's
undisturbed duration or, since writing takes little of that, just before a random one of its file operations. A kill
that comes too late is drawn again. A full disk is imitated from a random file operation on, either by ENOSPC on
every new file or by a limit on file size, under which the kernel cuts a write short. A killed worker, a killed command
and Ctrl-C (SIGINT to the process group, as a terminal sends it) each hit a real `pipeline label --workers 2`, and
must leave no process. After each fault the cache must be readable and verify, and a rerun must give the undisturbed
run's arrays and files. Mutations are judged in mutations.py. Shards are tiny, so that faults are many. The
exit status is 1 if any trial went wrong.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")  # Thread pools do not survive a fork.

import argparse
import gc
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

import psutil

from benchmarks.faults import forks
from benchmarks.faults.mutations import Mutations
from pipeline.models.compute.streams import random_stream
from tests.support.caches import QUICK_LABELS, contents, pipeline, start, wait_for
from tests.support.shards import write_scene

ON_DASK = {
    "killed workers": (signal.SIGKILL, "worker", 0),
    "killed commands": (signal.SIGKILL, "command", -signal.SIGKILL),
    "Ctrl-C": (signal.SIGINT, "group", 130),
}


class Job:
    """A command that fills `out`, which first is a copy of `before`, and what it leaves there undisturbed."""

    def __init__(self, name, folder, arguments, before=None):
        self.name, self.out, self.before = name, folder / name, before
        self.arguments = [self.out if argument == "OUT" else argument for argument in arguments]
        self.reset()
        pipeline(*self.arguments)  # In this process, so that forks find everything loaded.
        self.right = self.result()
        self.reset()
        ending = forks.forked(self.arguments, fault=partial(forks.count_changes, self.out))
        self.seconds, self.changes = ending.seconds, ending.output.count("\0")

    def reset(self):
        shutil.rmtree(self.out, ignore_errors=True)
        if self.before:
            shutil.copytree(self.before, self.out)

    def result(self):
        """The arrays of a cache, and the bytes of every finished file but records and indexes, which hold times."""
        found = contents(self.out) if (self.out / "zarr.json").exists() else {}
        for path in self.out.rglob("[!.]*"):
            if path.is_file():
                timed = path.match("*-*-*/zarr.json") or path.match("index/*.json")
                found[path.relative_to(self.out)] = None if timed else path.read_bytes()
        return found

    def recover(self):
        if (self.out / "zarr.json").exists():
            assert contents(self.out).items() <= self.right.items(), "the fault left wrong arrays"
            pipeline("verify", "--cache", self.out)
        rerun = forks.forked(self.arguments)
        assert rerun.status == 0, rerun
        result = self.result()
        assert result == self.right, (
            f"these differ: {[k for k in result | self.right if result.get(k) != self.right.get(k)]}"
        )
        return self.name


def label_job(name, folder, scenes, shards):
    (folder / "quick.toml").write_text(QUICK_LABELS)
    for scene in range(scenes):
        write_scene(folder / f"{name}-data", str(scene), shards=shards)
    arguments = ["label", "--shards", folder / f"{name}-data", "--cache", "OUT", "--config", folder / "quick.toml"]
    return Job(name, folder, [*arguments, "--workers", 1])


def stage_jobs(folder):
    label, one, both = label_job("label", folder, 3, 2), ["--workers", 1], folder / "both"
    evl = ["cache-evl", "--shards", folder / "label-data", "--cache", "OUT", "--evidence-only", *one]
    volumes = Job("cache-evl", folder, evl, shutil.copytree(label.out, folder / "labels"))
    shutil.copytree(volumes.out, both)
    synth = ["synth", "--out", "OUT", "--scenes", 2, "--snippets", 1, "--points-per-frame", 50, "--edge-length", 2]
    return [
        label,
        volumes,
        Job("export", folder, ["export", "--cache", both, "--out", "OUT", "--shard-size", 2, *one]),
        Job("fit-binner", folder, ["fit-binner", "--cache", "OUT", "--classes", 3], both),
        Job("synth", folder, [*synth, *one]),
    ]


def kill(job, rng):
    while True:
        job.reset()
        if rng.random() < 0.5:
            ending = forks.forked(job.arguments, kill_after=rng.uniform(0, job.seconds))
        else:
            ending = forks.forked(job.arguments, fault=partial(forks.die_at_change, job.out, moment(job, rng)))
        if ending.status == -signal.SIGKILL:
            return job.recover()


def full_disk(job, rng):
    while True:
        job.reset()
        fault = partial(forks.fill_disk_at_change, job.out, moment(job, rng))
        if rng.random() < 0.5:
            fault = partial(forks.cut_writes_at_change, job.out, moment(job, rng), int(rng.integers(1, 400)))
        if (ending := forks.forked(job.arguments, fault=fault)).status:
            assert ending.is_clear_error and "cannot write" in ending.output, ending
            return job.recover()


def moment(job, rng):
    return int(rng.integers(1, job.changes + 1))


def disturb_cluster(sent, to, status, job, rng):
    """Send a signal `to` the command, a worker or the whole group, after which the command must end with `status`."""
    job.reset()
    run, units = start(*job.arguments[:-1], 2), partial(job.out.glob, "label/*/zarr.json")
    try:
        enough = rng.integers(1, 6)
        wait_for(lambda: len(list(units())) >= enough or run.poll() is not None)
        family = psutil.Process(run.pid).children(recursive=True)
        workers = [child.pid for child in family if "spawn_main" in " ".join(child.cmdline())]
        os.kill({"command": run.pid, "worker": rng.choice(workers), "group": -run.pid}[to], sent)
        done_then = len(list(units()))
        output = run.communicate(timeout=120)[0]  # It ends only when no process holds the output open.
    finally:
        run.kill()
    assert run.returncode == status and "Traceback" not in output, (run.returncode, output)
    wait_for(lambda: not any(map(is_alive, family)), 5)
    assert status or job.result() == job.right, "the run did not make up for its worker"
    job.recover()
    assert done_then < len(list(units())), "the fault came too late"
    return job.name


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def report(title, count, trials, seed):
    """Run `count` of the trials in turn, print the tally, and return how many went wrong."""
    if not count:
        return 0
    tally, wrong, began = Counter(), 0, time.perf_counter()
    gc.freeze()
    for number in range(count):
        try:
            tally[trials[number % len(trials)](random_stream(seed, title, number))] += 1
        except Exception as error:
            wrong += 1
            print(f"  WRONG: {title} {number}: {type(error).__name__}: {error}", flush=True)
    kinds = ", ".join(f"{times} {kind}" for kind, times in sorted(tally.items()))
    print(f"{title}: {count - wrong} of {count} right ({kinds}) in {time.perf_counter() - began:.0f} s", flush=True)
    return wrong


def run(folder, options):
    wrong = 0
    if options.kills or options.full_disks:
        jobs = stage_jobs(folder)
        wrong += report("kills", options.kills, [partial(kill, job) for job in jobs], options.seed)
        wrong += report("full disks", options.full_disks, [partial(full_disk, job) for job in jobs], options.seed)
    if options.on_dask:
        job = label_job("label on Dask", folder, 4, 10)
        for title, how in ON_DASK.items():
            wrong += report(title, options.on_dask, [partial(disturb_cluster, *how, job)], options.seed)
    if options.mutations:
        mutations = Mutations(folder)
        for kind in ("shard", "mesh", "settings", "cache_file"):
            title = f"mutations of a {kind.replace('_', ' ')}".replace("a settings", "settings")
            wrong += report(title, options.mutations // 4, [getattr(mutations, kind)], options.seed)
    return wrong


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    full = {"kills": 200, "full-disks": 40, "on-dask": 3, "mutations": 1000}
    for name, count in full.items():
        parser.add_argument(f"--{name}", type=int, metavar="N", help=f"{count} if no count at all is given")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    # A shell starts background jobs with SIGINT ignored, and the commands that get Ctrl-C would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    counts = {name.replace("-", "_"): count for name, count in full.items()}
    chosen = any(getattr(options, name) is not None for name in counts)
    vars(options).update({name: getattr(options, name) or 0 for name in counts} if chosen else counts)
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(run(Path(scratch), options) > 0)
