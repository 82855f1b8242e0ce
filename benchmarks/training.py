"""Training speed of each head, and the share of the time spent waiting for data.

    python -m benchmarks.training --cache CACHE --cache EXPORT [--head vin-v2] [--device cuda]
    python -m benchmarks.training --with-network CACHE

Each head runs `train` with its own defaults on each cache, a Zarr store or a WebDataset export, until its default
epochs are done or `--seconds` have passed (two epochs at least). A rate is training snippets over the time of the
training passes, waiting included. The first epoch also reads every snippet and computes its features, so it is shown
apart. `waiting` is the time that the loop is blocked on the next batch over the time of the epochs, validation
included. `end to end` counts everything after the imports: opening the cache, validation, checkpoints and logs.
One untimed step of each head comes first, so that compiling and loading kernels is not charged to the first cache.

`--with-network` trains VIN v2 on a copy of a cache that has noise as `occ_pr` and `cent_pr`, and on its export, with
`feature_memory_gb` a quarter of the copy's size. What the values are changes no step's time, and noise packs worst.
"""

import argparse
import json
import shutil
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from time import perf_counter

import numpy as np

from benchmarks.timing import measured
from pipeline import open_cache
from pipeline.cache.records import UnitResult
from pipeline.cache.store.drop import drop
from pipeline.cache.store.writer import write_samples
from pipeline.models.heads.registry import HEADS, settings_class
from pipeline.models.heads.vin.settings import EVIDENCE
from pipeline.stages.feedback import Feedback
from pipeline.stages.runs.history import HISTORY
from pipeline.stages.runs.settings import TrainSettings
from pipeline.stages.train.run import train
from pipeline.stages.volumes.network import round_for_storage


class Stop(Exception):
    pass


def stopping(when) -> Feedback:
    """Ends a run at the first step after which `when()` holds."""

    def advance(steps=1, note=""):
        if steps and when():
            raise Stop

    @contextmanager
    def progress(description, total):
        yield advance if description == "train" else lambda *_: None

    return Feedback(progress=progress)


def measure(cache: str, head: str, settings: TrainSettings, seconds: float) -> dict:
    with tempfile.TemporaryDirectory() as run:
        history, start = Path(run, HISTORY.file), perf_counter()
        stamps = {}

        def overdue() -> bool:
            """Only just after an epoch, so that no time is spent on one that does not count."""
            if not history.exists() or (stamp := history.stat().st_mtime_ns) in stamps:
                return False
            stamps[stamp] = perf_counter() - start
            return len(stamps) >= 3 and stamps[stamp] > seconds  # The first history has no epoch.

        with suppress(Stop):
            train(cache, run, settings_class(head)(), settings, feedback=stopping(overdue))
        wall, epochs = perf_counter() - start, json.loads(history.read_text())["epochs"]

    def ratio(above: str, below: str, part: list) -> float:
        return sum(epoch[above] for epoch in part) / sum(epoch[below] for epoch in part)

    parts = {"all": epochs, "first": epochs[:1], "later": epochs[1:]}
    return {
        "epochs": len(epochs),
        "snippets": epochs[0]["snippets"],
        "end_to_end": len(epochs) * epochs[0]["snippets"] / wall,
        "rate": {name: ratio("snippets", "train_seconds", part) for name, part in parts.items()},
        "waiting": {name: ratio("waiting_seconds", "seconds", part) for name, part in parts.items()},
    }


def with_network(cache: str, folder: Path) -> tuple[list[str], float]:
    """The copy and its export, and the copy's size in GB."""
    source, copy, rng = open_cache(cache), str(folder / "cache"), np.random.default_rng(0)
    shutil.copytree(cache, copy)
    drop(copy, stages=["evl", "rollout"])
    for scene, keys in open_cache(copy).labelled_scenes().items():
        result = UnitResult()
        for key in keys:
            volumes = {name: source[key][name] for name in EVIDENCE}
            for name in ("occ_pr", "cent_pr"):
                volumes[name] = round_for_storage(name, rng.random(volumes["counts"].shape, np.float32))
            result.add(key, scene, volumes)
        write_samples(copy, result, stage="evl", settings=source.settings("evl"))
    measured("export", "--cache", copy, "--out", folder / "export")
    return [copy, str(folder / "export")], sum(path.stat().st_size for path in Path(copy).rglob("*")) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--cache", action="append")
    source.add_argument("--with-network", metavar="CACHE")
    parser.add_argument("--head", action="append", choices=list(HEADS))
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--seconds", type=float, default=15, help="for each head and cache")
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    given = {name: getattr(options, name) for name in ("device", "batch_size", "threads", "workers")}
    settings = TrainSettings(**{name: value for name, value in given.items() if value is not None})
    with tempfile.TemporaryDirectory() as scratch:
        if options.with_network:
            (options.cache, size), options.head = with_network(options.with_network, Path(scratch)), ["vin-v2"]
            settings = settings.model_copy(update={"feature_memory_gb": size / 4})
            print(f"the cache has {size:.2f} GB")
        print_table(options, settings)


def print_table(options, settings: TrainSettings) -> None:
    print(
        "| head | cache | epochs x snippets | snippets/s (first epoch, later) | end to end | waiting (first, later) |"
    )
    print("|---|---|---|---|---|---|")
    for head in options.head or HEADS:
        with tempfile.TemporaryDirectory() as run, suppress(Stop):
            train(options.cache[0], run, settings_class(head)(), settings, feedback=stopping(lambda: True))
        for cache in options.cache:
            result = measure(cache, head, settings, options.seconds)
            rate = "{all:.0f} ({first:.0f}, {later:.0f})".format(**result["rate"])
            waiting = "{all:.1%} ({first:.0%}, {later:.1%})".format(**result["waiting"])
            size = f"{result['epochs']} x {result['snippets']}"
            print(
                f"| {head} | {Path(cache).name} | {size} | {rate} | {result['end_to_end']:.0f} | {waiting} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
