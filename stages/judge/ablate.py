"""Variants of a head's or the training's settings, each trained over several seeds on one cache, and compared."""

import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from pipeline.cache import files
from pipeline.cache.documents import Described, Format
from pipeline.cache.files import Location
from pipeline.cache.folders import OutputFolder
from pipeline.models.errors import InputError
from pipeline.models.heads.settings import HeadSettings
from pipeline.models.learning.binner import BinnerSettings
from pipeline.models.learning.metrics import RANKING_METRICS
from pipeline.models.learning.splits import SplitSettings
from pipeline.stages.feedback import SILENT, Feedback
from pipeline.stages.judge.evaluate import evaluate
from pipeline.stages.runs.checkpoints import resume_point
from pipeline.stages.runs.inputs import split_keys, usable_keys
from pipeline.stages.runs.settings import TrainSettings
from pipeline.stages.train.data import load_training_data
from pipeline.stages.train.run import fit, run_folder, with_defaults

TABLE, PLOT = "table.md", "plot.png"


class Ablation(BaseModel):
    """A row has a `name`, each ranking metric's mean over the seeds, their `std`, and for a variant its `runs`."""

    version: int = 1
    metric: str = "rri"
    split: str
    unseen: bool
    seeds: list[int]
    variants: list[Described]
    baselines: list[Described]


RESULTS = Format(Ablation, "results.json", "choose another --out", optional_checksum=True)


@dataclass(frozen=True)
class Variant:
    name: str
    head: HeadSettings
    train: TrainSettings = field(default_factory=TrainSettings)
    binner: BinnerSettings | None = None


def ablate(
    cache_dir: Location,
    out_dir: Location,
    variants: Sequence[Variant],
    seeds: Sequence[int] = (0, 1, 2),
    judge_on: str = "val",
    split: SplitSettings | None = None,
    feedback: Feedback = SILENT,
) -> Ablation:
    """Write a run for each variant and seed, then results.json (also returned), table.md and plot.png.

    Runs that are already there are resumed, so a second call does only what is missing.
    """
    out, rows = run_folder(out_dir), list[Described]()
    OutputFolder(str(out), "ablate", RESULTS, beside=(TABLE, PLOT)).claim()
    for variant in variants:
        settings = with_defaults(variant.head, variant.train.model_dump(exclude_unset=True))
        folder = f"{re.sub(r'[^A-Za-z0-9_]+', '-', variant.name)[:80]}-{files.digest_json(variant.name)[:6]}"
        data = load_training_data(cache_dir, variant.head, settings, out, variant.binner, split, feedback)
        usable = usable_keys(data.cache, data.settings, SILENT)
        split_keys(data.cache, usable, data.binner.provenance.split, judge_on)  # refuse before any training
        runs, budget = [], (settings.epochs, settings.patience)
        with closing(data.examples):
            for seed in seeds:
                run = out / folder / f"seed-{seed}"
                feedback.say(f"{variant.name}, seed {seed}")
                last = resume_point(run)
                if last and (last.record.train.epochs, last.record.train.patience) != budget:
                    raise InputError(f"{run} was started with other epochs or patience; choose another --out")
                fit(data, run, settings.model_copy(update={"seed": seed}), last, feedback)
                summary = evaluate(cache_dir, run, judge_on, device=settings.device)
                runs.append({"seed": seed, "run": str(run), **summary})
        rows.append({"name": variant.name, **_over_seeds(runs), "runs": runs})
    first = rows[0]["runs"][0]
    baselines = [{"name": name, **_over_seeds([metrics])} for name, metrics in first["baselines"].items()]
    results = Ablation(
        metric=first["metric"],
        split=judge_on,
        unseen=first["unseen"],
        seeds=list(seeds),
        variants=rows,
        baselines=baselines,
    )
    RESULTS.write(out, results)
    files.write_bytes(str(out / TABLE), markdown_table(results).encode())
    _plot(results, out / PLOT)
    return results


def _over_seeds(runs: Sequence[Described]) -> Described:
    values = {name: [run[name] for run in runs if run[name] is not None] for name in RANKING_METRICS}
    means = {name: float(np.mean(x)) if x else None for name, x in values.items()}
    return means | {"std": {name: float(np.std(x, ddof=1)) if len(x) > 1 else None for name, x in values.items()}}


def markdown_table(results: Ablation) -> str:
    def cell(row: Described, name: str) -> str:
        mean, std = row[name], row["std"][name]
        return "n/a" if mean is None else f"{mean:.3f}" + ("" if std is None else f" ± {std:.3f}")

    header = ["variant", *RANKING_METRICS]
    rows = [
        [f"`{row['name']}`", *(cell(row, name) for name in RANKING_METRICS)]
        for row in [*results.variants, *results.baselines]
    ]
    table = "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])
    note = f"Metric `{results.metric}`, split `{results.split}`; mean ± standard deviation over seeds {results.seeds}."
    return f"{table}\n{' '.join(filter(None, [note, _seen_note(results)]))}\n"


def _seen_note(results: Ablation) -> str:
    return "The heads trained in the same building." if results.variants[0]["runs"][0]["training_scenes"] else ""


def _plot(results: Ablation, path: Path) -> None:
    from matplotlib.figure import Figure

    rows = [*results.variants, *results.baselines]
    figure = Figure((8 + 0.08 * max(len(row["name"]) for row in rows), 1.2 + 0.35 * len(rows)), layout="constrained")
    titles = {"spearman": "Spearman within snippets (higher is better)", "regret": "Regret (lower is better)"}
    for axes, (name, title) in zip(figure.subplots(1, 2, sharey=True), titles.items(), strict=True):
        for place, row in enumerate(rows):
            axes.barh(-place, row[name] or 0, color="tab:blue" if "runs" in row else "silver")
            seeds = [run[name] or 0 for run in row.get("runs", [])]
            axes.plot(seeds, [-place] * len(seeds), "k.")
        axes.set_yticks(-np.arange(len(rows)), [row["name"] for row in rows], parse_math=False)
        axes.set_title(title, fontsize=10)
    figure.suptitle(_seen_note(results), fontsize=10)
    with files.writing(str(path)) as file:
        figure.savefig(file, format="png", dpi=120)
