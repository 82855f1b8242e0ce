"""`pipeline plan`."""

import sys
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from pipeline.cache import files
from pipeline.cache.errors import DataError
from pipeline.commands.caches.label import WORKER_GB
from pipeline.commands.inputs import Inputs, input_options
from pipeline.commands.options import (
    abridged,
    as_url,
    compute_options,
    device_option,
    echo_json,
    example,
    fail_for,
    json_option,
    mesh_options,
    meshes_option,
    metric_option,
    require_typed,
)
from pipeline.commands.planning.table import format_summary
from pipeline.config import Config, config_option
from pipeline.executors.running import Compute, run_units
from pipeline.models.learning.splits import SplitSettings
from pipeline.stages.observe.settings import LabelSettings
from pipeline.stages.plan.settings import PlanSettings
from pipeline.stages.runs.shipped import SHIPPED
from pipeline.stages.volumes.settings import EvlSettings
from pipeline.stages.wording import apart_from_skips
from pipeline.terminal import TERMINAL, say

if TYPE_CHECKING:
    from pipeline.stages.plan.job import PlanJob
    from pipeline.stages.plan.summary import PlanSummary


@click.command(
    epilog=example(
        "pipeline plan --shards data --policy oracle,gain,frontier --policy runs/first --split test --out plan",
        "pipeline plan --mesh house.ply --policy shipped,frontier,my_net:score --steps 50 --out plan",
        "pipeline plan --shards data --policy runs/first --steps 4 --store-states cache --out plan-states",
    )
)
@input_options
@meshes_option
@click.option("--mesh", multiple=True, metavar="PATH", help="Or start from depth views of a mesh, or a folder of them.")
@click.option("--starts", type=int, metavar="N", help="With --mesh: starts in each.  [default: 4]")
@click.option(
    "--policy",
    "policies",
    multiple=True,
    default=[SHIPPED],
    show_default=True,
    metavar="NAME|RUN|MODULE:NAME",
    help="shipped, oracle, gain, frontier, coverage, random, a run or your scorer. Repeat it, or use commas.",
)
@click.option("--out", required=True, metavar="DIR", callback=as_url, help="For plan.json, plan.png and the poses.")
@click.option("--steps", type=int, metavar="K", help="Views to take.  [default: 5]")
@click.option(
    "--split",
    type=click.Choice(["train", "val", "test", "all"]),
    help="Only these scenes, by the runs' own split.  [default: all]",
)
@click.option("--every", type=int, metavar="N", help="Start from every Nth snippet of a shard.  [default: 1]")
@metric_option
@click.option("--prune", type=click.Choice(["mesh", "known"]), help="What candidates keep clear of.  [default: mesh]")
@click.option("--max-climb", type=float, metavar="METRES", help="From the starting height; may be inf.  [default: 0.5]")
@click.option("--all-round/--ahead", default=None, help="Where candidates stand.  [default: ahead; --mesh: all round]")
@click.option("--seed", type=int, help="Of the candidate views and of random choice.  [default: 0]")
@mesh_options
@click.option("--store-states", metavar="CACHE", callback=as_url, help="Add each state reached, labelled, to a cache.")
@click.option("--checkpoint", metavar="FILE", callback=as_url, help="EVL's weights, for heads that read its volumes.")
@click.option("--overwrite", is_flag=True, help="Replace another comparison in --out, once the new one stands.")
@device_option
@json_option
@compute_options
@config_option("plan", PlanSettings)
def command(inputs: Inputs, compute: Compute, config: Config, **options: Any) -> None:
    """Choose a view, add what it sees, and repeat; report each policy's coverage and error against views taken.

    All policies start from the same snippets. Candidates, camera and oracle are those of the [label] table.
    """
    from pipeline.stages.plan.comparison import stored_metric
    from pipeline.stages.plan.job import prepare_job
    from pipeline.stages.plan.policies import is_code

    def given(*names: str) -> dict[str, Any]:
        return {name: options[name] for name in names}

    names = [
        name for text in options["policies"] for name in ([text] if files.exists(text) else text.split(",")) if name
    ]
    for code in filter(is_code, names):
        require_typed("policies", code)
    flags = given("steps", "split", "every", "starts", "metric", "prune", "max_climb", "all_round")
    settings, checkpoint = config.settings(PlanSettings, "plan", **flags), options["checkpoint"]
    if options["mesh"]:
        shards, settings = _meshes(options["mesh"]), settings.with_mesh_defaults()
    elif options["starts"]:
        raise click.UsageError("--starts is for --mesh; of shards and captures, --every chooses the starts.")
    else:
        shards, settings = inputs.find(), settings.model_copy(update={"starts": None})
    label = config.settings(LabelSettings, "label", **given("seed", "mesh_up", "mesh_scale", "keep_stray"))
    job = prepare_job(
        options["out"],
        names,
        settings,
        label.for_captures() if inputs.are_captures else label,
        shards=shards,
        reading=inputs.reading,
        split=config.settings(SplitSettings, "split"),
        store=options["store_states"],
        evl=config.settings(EvlSettings, "evl", checkpoint=checkpoint) if checkpoint else None,
        metric=stored_metric(options["out"]),
        feedback=TERMINAL,
        **given("meshes", "device"),
    )
    summary, problems = compare_policies(job, shards, compute, options["overwrite"])
    if options["as_json"]:
        echo_json(summary)
    else:
        click.echo(f"{format_summary(summary)}\nResults, plot and poses: {job.out}")
    fail_for(problems)


def _meshes(patterns: Sequence[str]) -> list[str]:
    from pipeline.cache.meshes.names import building_of_mesh
    from pipeline.cache.sources.buildings import find_meshes

    by_name: dict[str, str] = {}
    for url in sorted({url for pattern in patterns for url in find_meshes(pattern)}):
        if (first := by_name.setdefault(name := building_of_mesh(url), url)) != url:
            raise DataError(f"{first} and {url} would both be the building {name}; name one of them, or rename one")
    return list(by_name.values())


def compare_policies(
    job: "PlanJob", shards: Sequence[str], compute: Compute, overwrite: bool = False
) -> tuple["PlanSummary", list[str]]:
    """Run the job and write its results. Returns their summary, and what could not be done."""
    from pipeline.cache.store.writer import note_done
    from pipeline.stages.plan.comparison import Comparison
    from pipeline.stages.plan.shard import plan_shard

    comparison, failures, rejections, notes = Comparison(job, shards, overwrite), [], set(), set()
    small = sys.maxsize if job.device == "cuda" or job.evl else 1 if job.plan.starts else 4 * job.plan.every
    work = partial(plan_shard, job)
    for outcome in run_units(
        work,
        shards,
        compute,
        description="plan",
        group=None if job.plan.starts else files.parent,
        small=small,
        worker_gb=WORKER_GB,
    ):
        if outcome.value is None:
            failures.append(str(outcome.error))
            continue
        comparison.add(outcome.unit, outcome.value)
        for part in outcome.value.values():
            rejections |= {f"{outcome.unit}: snippet {key}: {reason}" for key, reason in part.rejected.items()}
            notes |= {*part.left_out.values(), *part.notes}
    problems, skips = apart_from_skips(sorted([*failures, *rejections]), comparison.has_rollouts)
    for note in abridged(sorted(notes)) + skips:
        say(note)
    if job.store:
        note_done(job.store, "rollout")
    if not comparison.has_rollouts:
        fail_for(problems or [f"no scene of these inputs is in the {job.plan.split} split"])
    try:
        summary = comparison.write(complete=not failures)
    except DataError as error:
        raise DataError("\n".join(abridged([str(error), *problems]))) from error
    if comparison.lost_policies:
        say(f"The comparison that was replaced also had {', '.join(comparison.lost_policies)}.")
    return summary, problems
