from typing import TYPE_CHECKING, Any

import click

from pipeline.cache.errors import DataError
from pipeline.commands.heads.options import run_option
from pipeline.commands.options import (
    applied_transform_option,
    device_option,
    echo_json,
    example,
    fail_for,
    json_option,
    shards_option,
)
from pipeline.config import Config, config_option
from pipeline.terminal import track

if TYPE_CHECKING:
    from pipeline.stages.predict.ranking import Ranking


@click.command(epilog=example("pipeline predict --run runs/first --shards new/shards-0000.tar --top 3"))
@run_option
@shards_option
@click.option("--snippet", "keys", multiple=True, metavar="KEY", help="Only this snippet; may be repeated.")
@click.option(
    "--cameras", metavar="FILE", help="The candidates, as transforms.json.  [default: drawn as they were in training]"
)
@applied_transform_option
@click.option("--checkpoint", metavar="FILE", help="EVL's weights, if the head reads occ_pr, cent_pr or neck_feat.")
@click.option("--top", type=click.IntRange(1), metavar="K", help="List only the best K views.  [default: 5; JSON: all]")
@device_option
@json_option
@config_option("predict")
def command(
    run: str,
    shards: str,
    keys: tuple[str, ...],
    cameras: str | None,
    applied_transform: str | None,
    checkpoint: str | None,
    top: int | None,
    device: str,
    as_json: bool,
    config: Config,
) -> None:
    """Rank candidate views for each snippet, best first. No mesh and no cache is needed.

    Drawn candidates keep clear of the snippet's points, and stand only where its cameras saw that no wall is.
    """
    if applied_transform and not cameras:
        raise click.UsageError("--applied-transform says how to read --cameras, which is not given")
    from pipeline.cache.sources.registry import find_shards
    from pipeline.stages.observe.earlier import find_earlier
    from pipeline.stages.observe.reading import read_views
    from pipeline.stages.predict.observer import Observer
    from pipeline.stages.predict.ranking import rank_shard
    from pipeline.stages.predict.scorer import Scorer

    urls, views = find_shards(shards), read_views(cameras, applied_transform) if cameras else None
    scorer = Scorer.load(run, device)
    observer = Observer(scorer.record, checkpoint, device)
    if checkpoint and not observer.network:
        click.echo(f"This head reads nothing of EVL's network, so {checkpoint} is not used.", err=True)
    earlier, without_history = find_earlier(urls, {}) if observer.labels.history else ({}, {})
    results, problems = [], list(without_history.values())
    for url in track([url for url in urls if url not in without_history], "predict"):
        try:
            for outcome in rank_shard(url, scorer, observer, views, keys, earlier[url].shards if earlier else ()):
                if isinstance(outcome, DataError):
                    problems.append(str(outcome))
                else:
                    results.append(_described(outcome, top or (None if as_json else 5)))
        except DataError as error:
            problems.append(str(error))
    if as_json:
        echo_json({"snippets": results})
    else:
        for result in results:
            click.echo(_table(result))
    absent = sorted(set(keys) - {result["key"] for result in results})
    fail_for(problems or [f"{shards} has no snippet {key}" for key in absent])


def _described(ranking: "Ranking", top: int | None) -> dict[str, Any]:
    prediction = ranking.prediction
    views = [
        {
            "index": index,
            "score": prediction.scores[index],
            "expected_rri": prediction.expected_rri[index],
            "world_from_camera": ranking.views.world_from_camera[index].tolist(),
        }
        for index in prediction.order[:top].tolist()
    ]
    return {"key": ranking.key, "best": views[0]["index"], "views": views}


def _table(result: dict[str, Any]) -> str:
    lines = [result["key"], f"{'view':>6} {'score':>7} {'exp. RRI':>9}  {'position':<24} looking along"]
    for view in result["views"]:
        forward, position = (" ".join(f"{row[axis]:7.2f}" for row in view["world_from_camera"][:3]) for axis in (2, 3))
        lines.append(f"{view['index']:>6} {view['score']:7.3f} {view['expected_rri']:9.4f} {position} {forward}")
    return "\n".join(lines)
