"""Variants of a head's or the training's settings, each trained over several seeds on one cache, and compared."""

import json
import re
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from cache import files
from models.binner import BinnerSettings
from models.errors import InputError
from models.heads.registry import HeadSettings
from models.metrics import RANKING_METRICS
from models.splits import SplitSettings
from stages.checkpoints import resume_point
from stages.evaluate import evaluate, split_keys
from stages.feedback import SILENT, Feedback
from stages.fit_binner import Location
from stages.train import fit, run_folder, with_defaults
from stages.train_data import load_training_data
from stages.train_settings import TrainSettings

ABLATION_VERSION = 1
RESULTS, TABLE, PLOT = "results.json", "table.md", "plot.png"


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
) -> dict[str, Any]:
    """Write a run for each variant and seed, then results.json (also returned), table.md and plot.png.

    Runs that are already there are resumed, so a second call does only what is missing.
    """
    out, rows = run_folder(out_dir), []
    _refuse_others(out)
    for variant in variants:
        settings = with_defaults(variant.head, variant.train.model_dump(exclude_unset=True))
        folder = f"{re.sub(r'[^A-Za-z0-9_]+', '-', variant.name)[:80]}-{files.digest_json(variant.name)[:6]}"
        data = load_training_data(cache_dir, variant.head, settings, out, variant.binner, split, feedback)
        split_keys(data.cache, data.settings, data.binner.provenance.split, judge_on)  # refuse before any training
        runs, budget = [], (settings.epochs, settings.patience)
        with closing(data.examples):
            for seed in seeds:
                run = out / folder / f"seed-{seed}"
                feedback.say(f"{variant.name}, seed {seed}")
                last = resume_point(run)
                if last and (last.record.train.epochs, last.record.train.patience) != budget:
                    raise InputError(f"{run} was started with other epochs or patience; choose another --out")
                fit(data, run, settings.model_copy(update={"seed": seed}), last, feedback)
                summary = evaluate(cache_dir, run, judge_on, device=settings.device).summary
                runs.append({"seed": seed, "run": str(run), **summary})
        rows.append({"name": variant.name, **_over_seeds(runs), "runs": runs})
    first = rows[0]["runs"][0]
    baselines = [{"name": name, **_over_seeds([metrics])} for name, metrics in first["baselines"].items()]
    results = {"version": ABLATION_VERSION, "split": judge_on, "unseen": first["unseen"], "seeds": list(seeds)}
    results |= {"variants": rows, "baselines": baselines}
    files.write_bytes(str(out / RESULTS), json.dumps(results, indent=1).encode())
    files.write_bytes(str(out / TABLE), markdown_table(results).encode())
    _plot(results, out / PLOT)
    return results


def _refuse_others(out: Path) -> None:
    """An earlier ablation's files may be replaced. Its results are written first, so they vouch for the others."""
    with suppress(ValueError, TypeError):
        if {"version", "variants", "baselines"} <= set(json.loads(files.read_if_there(str(out / RESULTS)) or b"")):
            return
    for name in (RESULTS, TABLE, PLOT):
        if (out / name).exists():
            raise InputError(f"{out / name} is not from `pipeline ablate`, so it stays; choose another --out")


def _over_seeds(runs: Sequence[dict[str, Any]]) -> dict[str, Any]:
    values = {name: [run[name] for run in runs if run[name] is not None] for name in RANKING_METRICS}
    means = {name: float(np.mean(x)) if x else None for name, x in values.items()}
    return means | {"std": {name: float(np.std(x, ddof=1)) if len(x) > 1 else None for name, x in values.items()}}


def markdown_table(results: dict[str, Any]) -> str:
    def cell(row: dict[str, Any], name: str) -> str:
        mean, std = row[name], row["std"][name]
        return "n/a" if mean is None else f"{mean:.3f}" + ("" if std is None else f" ± {std:.3f}")

    header = ["variant", *RANKING_METRICS]
    rows = [
        [f"`{row['name']}`", *(cell(row, name) for name in RANKING_METRICS)]
        for row in [*results["variants"], *results["baselines"]]
    ]
    table = "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])
    return f"{table}\nSplit `{results['split']}`; mean ± standard deviation over seeds {results['seeds']}.\n"


def _plot(results: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    rows = [*results["variants"], *results["baselines"]]
    figure = Figure((8 + 0.08 * max(len(row["name"]) for row in rows), 1.2 + 0.35 * len(rows)), layout="constrained")
    titles = {"spearman": "Spearman within snippets (higher is better)", "regret": "Regret (lower is better)"}
    for axes, (name, title) in zip(figure.subplots(1, 2, sharey=True), titles.items(), strict=True):
        for place, row in enumerate(rows):
            axes.barh(-place, row[name] or 0, color="tab:blue" if "runs" in row else "silver")
            seeds = [run[name] or 0 for run in row.get("runs", [])]
            axes.plot(seeds, [-place] * len(seeds), "k.")
        axes.set_yticks(-np.arange(len(rows)), [row["name"] for row in rows], parse_math=False)
        axes.set_title(title, fontsize=10)
    with files.writing(str(path)) as file:
        figure.savefig(file, format="png", dpi=120)
