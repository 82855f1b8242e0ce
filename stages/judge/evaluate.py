"""Judging a trained head, or any scorer, on a cache and beside the baselines."""

import math
import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.cache.errors import DataError
from pipeline.cache.files import Location
from pipeline.cache.opening import open_cache
from pipeline.cache.store.reader import Cache
from pipeline.models.compute.threads import prefetched
from pipeline.models.errors import InputError
from pipeline.models.learning.gains import GAINS, Metric
from pipeline.models.learning.metrics import independent, mean_metrics, ranking_metrics, spearman, summarise
from pipeline.stages.feedback import SILENT, Feedback
from pipeline.stages.judge.baselines import baseline_scores, pose_baseline_of
from pipeline.stages.judge.entrant import Entrant, OwnEntrant, Rematch
from pipeline.stages.judge.run import RunEntrant
from pipeline.stages.observe.reading import naming
from pipeline.stages.predict.own_code import OwnScorer
from pipeline.stages.predict.scorer import Scorer
from pipeline.stages.runs.checkpoints import read_checkpoint
from pipeline.stages.runs.inputs import split_keys
from pipeline.stages.wording import listing


@dataclass(frozen=True)
class Evaluation:
    """`summary` is plain JSON. `scores` has each snippet's (N,) scores, NaN for a candidate without a finite label."""

    summary: dict[str, Any]
    scores: dict[str, np.ndarray]


def evaluate(
    cache: Location | Cache,
    scorer: Location | Callable[..., Any] | None = None,
    split: str = "test",
    *,
    metric: Metric | None = None,
    device: str = "auto",
) -> dict[str, Any]:
    """What `pipeline evaluate --json` prints, for a run, a `Scorer`, or any callable from a sample to (N,) scores.

    By default it is the shipped head.
    """
    return judge(entrant_of(open_cache(cache), scorer, metric, device), split).summary


def entrant_of(
    cache: Cache, scorer: Location | Callable[..., Any] | None, metric: Metric | None, device: str
) -> Entrant:
    if metric not in (None, *GAINS):
        raise InputError(f"the metric is {' or '.join(GAINS)}, not {metric!r}")
    if scorer is None or isinstance(scorer, str | os.PathLike | Scorer):
        checkpoint = scorer.checkpoint if isinstance(scorer, Scorer) else read_checkpoint(scorer)
        return RunEntrant(cache, checkpoint, metric, device)
    return OwnEntrant(cache, scorer if isinstance(scorer, OwnScorer) else OwnScorer(scorer), metric)


def judge(entrant: Entrant, split: str, feedback: Feedback = SILENT) -> Evaluation:
    """`split` is train, val, test or all. The cache need not be the one that a run trained on."""
    cache, label = entrant.cache, GAINS[entrant.metric].array
    labelled, buildings = cache.labelled_scenes(label), cache.buildings()
    keys = split_keys(cache, entrant.usable_keys(feedback), entrant.rule, split)
    training = [
        key for scene in labelled if entrant.rule.of(scene, buildings[scene]) == "train" for key in labelled[scene]
    ]
    pose_baseline = entrant.pose_baseline or pose_baseline_of(cache, training, label)

    def baselines(key: str) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        with naming(f"{cache.url}: snippet {key}"):
            if not np.isfinite(gains := (sample := cache[key])[label]).any():
                raise InputError("it has no finite label")
            return gains, baseline_scores(sample, entrant.metric, pose_baseline)

    rows, scores, pooled = defaultdict[str, list[list[float]]](list), {}, []
    with feedback.progress("evaluate", len(keys)) as advance:
        for key, own, (gains, others) in zip(keys, entrant.scores(keys), prefetched(baselines, keys, 2), strict=True):
            finite = np.isfinite(gains)
            if np.isnan(own).any():
                raise DataError(f"{cache.url}: snippet {key} gives scores that are not finite")
            for name, values in {"head": own, **others}.items():
                rows[name].append(ranking_metrics(values[finite], gains[finite]))
            pooled.append(np.stack([own[finite], gains[finite]]))
            scores[key] = np.where(finite, own, np.nan)
            advance()
    scenes = [cache.scene(key) for key in keys]
    places = [buildings[scene] for scene in scenes]
    results = {name: summarise(np.array(values), independent(scenes, places)) for name, values in rows.items()}
    overall = spearman(*np.concatenate(pooled, axis=1))
    summary = {
        "head": entrant.name,
        "metric": entrant.metric,
        "split": split,
        "scenes": len(set(scenes)),
        "buildings": len(set(places)),
        "snippets": len(keys),
        "constant_snippets": sum(math.isnan(row[0]) for row in rows["head"]),
        "building_names": sorted(set(places)),
        **_independence(entrant, set(scenes), feedback),
        **results.pop("head"),
        "baselines": results,
        "by_building": _by_building(rows, places),
        "pooled_spearman": None if math.isnan(overall) else overall,
        **entrant.own_figures(),
    }
    return Evaluation(summary, scores)


def judge_again(entrant: Entrant, first: Evaluation, metric: Metric) -> Evaluation:
    """The same snippets and scores, by another metric."""
    return judge(Rematch(entrant, first.scores, metric), first.summary["split"])


def _by_building(rows: dict[str, list[list[float]]], buildings: list[str]) -> dict[str, Any]:
    """The means in each building, as the summary has them for all."""
    members = defaultdict[str, list[int]](list)
    for number, building in enumerate(buildings):
        members[building].append(number)
    tables, found = {name: np.array(values) for name, values in rows.items()}, {}
    for building, numbers in sorted(members.items()):
        means = {name: mean_metrics(table[numbers]) for name, table in tables.items()}
        found[building] = {"snippets": len(numbers), **means.pop("head"), "baselines": means}
    return found


def _independence(entrant: Entrant, scenes: set[str], feedback: Feedback) -> dict[str, Any]:
    met, buildings = entrant.met(scenes, feedback), entrant.cache.buildings()
    trained, selected = (listing(sorted({buildings[scene] for scene in some})) for some in met[:2])
    if trained:
        feedback.say(f"Not all scenes are unseen: the head trained in the buildings of {trained}.")
    if selected:
        feedback.say(f"The best epoch was chosen in the buildings of {selected}, which flatters it a little.")
    return {"unseen": not (trained or selected), **met._asdict()}
