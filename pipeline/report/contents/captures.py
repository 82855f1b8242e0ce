"""The page of captures: their points, and where a head would look next."""

from collections.abc import Sequence
from typing import Any

from pipeline.cache.errors import DataError
from pipeline.cache.sources.captures.told import Reading
from pipeline.report.contents.packing import packed_view
from pipeline.report.snippets import spread, view_sample
from pipeline.stages.feedback import Feedback
from pipeline.stages.predict.around import rank_captures
from pipeline.stages.predict.observer import Observer
from pipeline.stages.predict.ranking import Ranking
from pipeline.stages.predict.scorer import Scorer
from pipeline.stages.wording import counted

MAX_POINTS = 40_000


def capture_contents(
    urls: Sequence[str], reading: Reading, run: str | None, most: int, feedback: Feedback
) -> dict[str, Any]:
    """Of up to `most` of the captures. One that cannot be read is noted."""
    scorer, chosen = Scorer.load(run), [urls[n] for n in spread(len(urls), most)]
    shown, notes = [], []
    for outcome in rank_captures(chosen, reading, scorer, Observer(scorer.record), None, feedback):
        if isinstance(outcome, DataError):
            notes.append(str(outcome))
        else:
            shown.append(_packed(outcome))
    if not shown:
        raise DataError("\n".join(notes))
    head = "the shipped head" if scorer.checkpoint.is_shipped else f"the head of {run}"
    about = f"Where {head} would look next in {counted(len(shown), 'capture')}"
    about += f" of {len(urls):,}" * (len(shown) < len(urls))
    return {"about": about, "notes": notes, "metric": scorer.record.metric, "snippets": shown}


def _packed(ranking: Ranking) -> dict[str, Any]:
    prediction, state = ranking.prediction, ranking.state
    sample = state.sample | {"world_from_camera": ranking.poses}
    values = {"scores": prediction.scores, "expected": prediction.expected_gain}
    view = view_sample(ranking.key, sample, values, "scores", most_points=MAX_POINTS)
    own = ranking.views.world_from_camera[view.numbers]
    facts = f"{counted(len(state.points), 'point')}; {counted(len(view.numbers), 'candidate')} round the walk's end"
    packed = packed_view(view, view.key, facts)
    return packed | {"places": own[:, :3, 3].tolist(), "directions": own[:, :3, 2].tolist()}
