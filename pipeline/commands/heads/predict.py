from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from pipeline.cache import files
from pipeline.cache.errors import DataError
from pipeline.commands.heads.options import run_option
from pipeline.commands.inputs import Inputs, input_options
from pipeline.commands.options import (
    as_url,
    device_option,
    echo_json,
    example,
    fail_for,
    json_option,
)
from pipeline.config import Config, config_option
from pipeline.models.learning.gains import GAINS, Metric
from pipeline.stages.wording import apart_from_skips
from pipeline.terminal import TERMINAL, say

if TYPE_CHECKING:
    from pipeline.stages.predict.ranking import Ranking


@click.command(
    epilog=example(
        "pipeline predict --captures mps_office_vrs --out next",
        "pipeline predict --run run --shards new/shards-0000.tar --top 3",
    )
)
@run_option
@input_options
@click.option("--out", metavar="DIR", callback=as_url, help="Write the views as transforms.json, and views.png.")
@click.option("--snippet", "keys", multiple=True, metavar="KEY", help="Only this snippet; may be repeated.")
@click.option(
    "--cameras", metavar="FILE", help="The candidates, as transforms.json.  [default: drawn as they were in training]"
)
@click.option("--checkpoint", metavar="FILE", help="EVL's weights, if the head reads occ_pr, cent_pr or neck_feat.")
@click.option(
    "--top", type=click.IntRange(1), metavar="K", help="Only the best K views.  [default: 5; files and JSON: all]"
)
@device_option
@json_option
@config_option("predict")
def command(
    run: str | None,
    inputs: Inputs,
    out: str | None,
    keys: tuple[str, ...],
    cameras: str | None,
    checkpoint: str | None,
    top: int | None,
    device: str,
    as_json: bool,
    config: Config,
) -> None:
    """Rank candidate views, best first: ahead of each snippet, or all round a capture's end. No mesh is needed.

    Drawn candidates keep clear of the points, and stand only where the cameras saw that no wall is.
    """
    reading = inputs.reading
    if reading.applied_transform and not (cameras or inputs.are_captures):
        raise click.UsageError("--applied-transform says how to read --cameras, which is not given")
    if keys and inputs.are_captures:
        raise click.UsageError("--snippet is for --shards; a capture is used whole")
    from pipeline.stages.observe.reading import read_views
    from pipeline.stages.predict.around import rank_captures
    from pipeline.stages.predict.observer import Observer
    from pipeline.stages.predict.ranking import rank_shards
    from pipeline.stages.predict.scorer import Scorer

    if inputs.are_captures:  # With no mesh there is no other world to mean.
        reading = replace(reading, applied_transform=reading.applied_transform or "keep")
    urls, views = inputs.find(), read_views(cameras, reading.applied_transform) if cameras else None
    scorer = Scorer.load(run, device)
    observer = Observer(scorer.record, checkpoint, device)
    if checkpoint and not observer.network:
        say(f"This head reads nothing of EVL's network, so {checkpoint} is not used.")
    if inputs.are_captures:
        outcomes = rank_captures(urls, reading, scorer, observer, views, TERMINAL)
    else:
        outcomes = rank_shards(urls, keys, scorer, observer, views, TERMINAL)

    results, problems = [], []
    is_one = len(urls if inputs.are_captures else keys) == 1
    for outcome in outcomes:
        if isinstance(outcome, DataError):
            problems.append(str(outcome))
            continue
        if out:
            from pipeline.report.suggestions import write_suggestions

            write_suggestions(out if is_one else files.join(out, outcome.key), outcome, top)
        results.append(_described(outcome, top or (None if as_json else 5)))
    if as_json:
        echo_json({"snippets": results})
    else:
        for result in results:
            click.echo(_table(result, scorer.record.metric))
    if out and results:
        say(f"Views and picture: {out}")
    problems, skips = apart_from_skips(problems, bool(results) and not keys)
    for note in skips:
        say(note)
    absent = sorted(set(keys) - {result["key"] for result in results})
    fail_for(problems or [f"{inputs.pattern} has no snippet {key}" for key in absent])


def _described(ranking: "Ranking", top: int | None) -> dict[str, Any]:
    prediction = ranking.prediction
    views = [
        {**prediction.described(index), "world_from_camera": ranking.views.world_from_camera[index].tolist()}
        for index in prediction.order[:top].tolist()
    ]
    return {"key": ranking.key, "best": views[0]["index"], "views": views}


def _table(result: dict[str, Any], metric: Metric) -> str:
    title, expected = "exp. RRI" if metric == "rri" else "exp. m²", f"expected_{GAINS[metric].array}"
    lines = [result["key"], f"{'view':>6} {'score':>7} {title:>9}  {'position':<24} looking along"]
    for view in result["views"]:
        forward, position = (" ".join(f"{row[axis]:7.2f}" for row in view["world_from_camera"][:3]) for axis in (2, 3))
        lines.append(f"{view['index']:>6} {view['score']:7.3f} {view[expected]:9.4f} {position} {forward}")
    return "\n".join(lines)
