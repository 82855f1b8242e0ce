"""The page of a cache, and perhaps of a run on it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pipeline.cache import files
from pipeline.cache.errors import DataError
from pipeline.cache.opening import open_cache
from pipeline.cache.store.reader import Cache
from pipeline.models.learning.gains import GAINS, Metric
from pipeline.report.contents import overview
from pipeline.report.contents.packing import packed_view, short_name
from pipeline.report.snippets import SnippetView, spread, view_snippets
from pipeline.stages.binner.stored import stored_metric, stored_split
from pipeline.stages.feedback import SILENT, Feedback
from pipeline.stages.wording import counted


def cache_contents(
    cache_dir: str,
    run: str | None = None,
    *,
    split: str | None = None,
    snippets: int = 18,
    keys: Sequence[str] = (),
    meshes: str | None = None,
    feedback: Feedback = SILENT,
) -> dict[str, Any]:
    """Show `keys` and about `snippets` more of the `split`; with a run, a third of them are the worst misses."""
    cache, notes = open_cache(cache_dir), list[str]()
    scenes = cache.labelled_scenes()
    labelled = [key for members in scenes.values() for key in members]
    if unknown := sorted(set(keys) - set(labelled)):
        raise DataError(f"{cache.url} has no labelled snippet {unknown[0]!r}; its keys look like {labelled[0]!r}")
    about = f"{counted(len(labelled), 'labelled snippet')} of {counted(len(scenes), 'scene')} in {cache.url}"
    data: dict[str, Any] = {"about": about + (f"; run {run}" if run else ""), "notes": notes}
    binner, scores, missed, metric = None, {}, [], stored_metric(cache)
    if run:
        # Imported here because a report without a run needs no torch.
        from pipeline.stages.judge.evaluate import entrant_of, judge, judge_again
        from pipeline.stages.runs.checkpoints import LAST, read_checkpoint

        entrant = entrant_of(cache, run, None, "auto")
        evaluation = judge(entrant, split or "test", replace(feedback, say=notes.append))
        scores, metric = evaluation.scores, entrant.metric
        others = [judge_again(entrant, evaluation, other) for other in _metrics(cache, [*scores]) if other != metric]
        last = files.join(run, LAST)
        record = read_checkpoint(last if files.is_folder(run) and files.exists(last) else run).record
        misses = overview.worst_misses(cache, scores, GAINS[metric].array, -(-snippets // 3))
        binner, missed = record.binner, [miss["key"] for miss in misses]
        data["results"] = overview.results([x.summary for x in (evaluation, *others)], misses)
        data["history"] = overview.curves(record.epochs, evaluation.summary["epoch"])
    data |= {"bins": overview.bins(cache, labelled, binner), "metric": metric}

    rest = [key for key in scores or _of_split(cache, scenes, split or "all") if key not in missed]
    shown = list(dict.fromkeys([*keys, *(rest[n] for n in spread(len(rest), snippets - len(missed))), *missed]))
    packed = {}
    with feedback.progress("report", len(shown)) as advance:
        for view in view_snippets(cache, shown, scores, notes, meshes, metric):
            name = short_name(view.key, cache.scene(view.key), cache.building(view.key))
            packed[view.key] = packed_view(view, name, _facts(cache, view, has_run=bool(run)))
            advance()
    return data | {"snippets": [packed[key] for key in shown]}


def _metrics(cache: Cache, keys: list[str]) -> list[Metric]:
    """Those that all the snippets have."""
    return [metric for metric, gain in GAINS.items() if set(cache.keys_with(gain.array)).issuperset(keys)]


def _facts(cache: Cache, view: SnippetView, has_run: bool) -> str:
    facts = [view.key, f"{counted(len(view.numbers), 'candidate')} shown"]
    if (building := cache.building(view.key)) != cache.scene(view.key):
        facts.insert(1, f"in {building}")
    if has_run and "scores" not in view.values:
        facts.append("not among those judged, so without a prediction")
    return "; ".join(facts)


def _of_split(cache: Cache, scenes: dict[str, list[str]], split: str) -> list[str]:
    rule, buildings = stored_split(cache), cache.buildings()
    keys = [key for scene in scenes if split in ("all", rule.of(scene, buildings[scene])) for key in scenes[scene]]
    if not keys:
        raise DataError(f"{cache.url} has no {split} scene; choose another --split")
    return keys
