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
)
from pipeline.config import Config, config_option
from pipeline.executors.running import Compute, run_units
from pipeline.models.learning.splits import SplitSettings
from pipeline.stages.observe.settings import LabelSettings
from pipeline.stages.plan.settings import PlanSettings
from pipeline.stages.volumes.settings import EvlSettings
from pipeline.stages.wording import counted, extent, intervals_note
from pipeline.terminal import TERMINAL, aligned, say

if TYPE_CHECKING:
    from pipeline.stages.plan.job import PlanJob
    from pipeline.stages.plan.summary import PlanSummary

COLUMNS = {
    "error": "error (m²)",
    "relative_error": "of the start's",
    "share_of_oracle_reduction": "of oracle's reduction",
    "error_over_coverage": "of coverage's error",
}


@click.command(
    epilog=example(
        "pipeline plan --shards data --policy oracle,coverage,random --policy runs/first --split test --out plan",
        "pipeline plan --shards data --policy runs/first --steps 4 --store-states cache --out plan-states",
    )
)
@input_options
@meshes_option
@click.option(
    "--policy",
    "policies",
    multiple=True,
    required=True,
    metavar="NAME|RUN",
    help="oracle, coverage, random or a run's folder. Repeat it, or separate by commas.",
)
@click.option("--out", required=True, metavar="DIR", callback=as_url, help="For plan.json, plan.png and the poses.")
@click.option("--steps", type=int, metavar="K", help="Views to take.  [default: 5]")
@click.option(
    "--split",
    type=click.Choice(["train", "val", "test", "all"]),
    help="Only these scenes, by the runs' own split.  [default: all]",
)
@click.option("--every", type=int, metavar="N", help="Start from every Nth snippet of a shard.  [default: 1]")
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
    """Choose a view, add what it sees, and repeat; report each policy's reconstruction error against views taken.

    All policies start from the same snippets. Candidates, camera and oracle are those of the [label] table.
    """
    from pipeline.stages.plan.job import prepare_job

    def given(*names: str) -> dict[str, Any]:
        return {name: options[name] for name in names}

    shards, checkpoint = inputs.find(), options["checkpoint"]
    label = config.settings(LabelSettings, "label", **given("seed", "mesh_up", "mesh_scale", "keep_stray"))
    job = prepare_job(
        options["out"],
        [name for text in options["policies"] for name in ([text] if files.exists(text) else text.split(",")) if name],
        config.settings(PlanSettings, "plan", **given("steps", "split", "every")),
        label.for_captures() if inputs.are_captures else label,
        shards=shards,
        reading=inputs.reading,
        split=config.settings(SplitSettings, "split"),
        store=options["store_states"],
        evl=config.settings(EvlSettings, "evl", checkpoint=checkpoint) if checkpoint else None,
        feedback=TERMINAL,
        **given("meshes", "device"),
    )
    summary, problems = compare_policies(job, shards, compute, options["overwrite"])
    if options["as_json"]:
        echo_json(summary)
    else:
        click.echo(f"{format_summary(summary)}\nResults, plot and poses: {job.out}")
    fail_for(problems)


def compare_policies(
    job: "PlanJob", shards: Sequence[str], compute: Compute, overwrite: bool = False
) -> tuple["PlanSummary", list[str]]:
    """Run the job and write its results. Returns their summary, and what could not be done."""
    from pipeline.cache.store.writer import note_done
    from pipeline.stages.plan.comparison import Comparison
    from pipeline.stages.plan.shard import plan_shard

    comparison, failures, rejections, notes = Comparison(job, shards, overwrite), [], set(), set()
    small = sys.maxsize if job.device == "cuda" or job.evl else 4 * job.plan.every
    work = partial(plan_shard, job)
    for outcome in run_units(
        work, shards, compute, description="plan", group=files.parent, small=small, worker_gb=WORKER_GB
    ):
        if outcome.value is None:
            failures.append(str(outcome.error))
            continue
        comparison.add(outcome.value)
        for part in outcome.value.values():
            rejections |= {f"{outcome.unit}: snippet {key}: {reason}" for key, reason in part.rejected.items()}
            notes |= {*part.left_out.values(), *part.notes}
    for note in abridged(sorted(notes)):
        say(note)
    if job.store:
        note_done(job.store, "rollout")
    problems = sorted([*failures, *rejections])
    if not comparison.has_rollouts:
        fail_for(problems or [f"no scene of these shards is in the {job.plan.split} split"])
    try:
        summary = comparison.write(complete=not failures)
    except DataError as error:
        raise DataError("\n".join(abridged([str(error), *problems]))) from error
    if comparison.lost_policies:
        say(f"The comparison that was replaced also had {', '.join(comparison.lost_policies)}.")
    return summary, problems


def format_summary(summary: "PlanSummary") -> str:
    """Each policy's figures after the last step."""

    def cell(figure: Any) -> str:
        figure = figure[-1] if isinstance(figure, list) else figure
        if not figure:
            return "n/a"
        return f"{figure['mean']:.3f}" + (" [{:.3f}, {:.3f}]".format(*figure["interval"]) if figure["interval"] else "")

    first = next(iter(summary["policies"].values()))
    columns = [name for name in COLUMNS if name in first]
    rows = [["", *(COLUMNS[name] for name in columns)]]
    rows += [[name, *(cell(policy.get(column)) for column in columns)] for name, policy in summary["policies"].items()]
    counts = summary["scenes"], summary["buildings"]
    lines = [
        f"After {counted(len(first['error']) - 1, 'view')}, from {counted(summary['starts'], 'snippet')} of "
        f"{extent(*counts)} with a mean error of {first['error'][0]['mean']:.3f} m²",
        aligned(rows),
        intervals_note(*counts),
    ]
    if summary["unshared_starts"]:
        lines.append(f"Left out: {counted(summary['unshared_starts'], 'start')} that not every policy has.")
    for name, run in summary["runs"].items():
        if name.endswith(f"@{run['digest'][:8]}"):
            lines.append(f"{name} is {run['run']} with the weights that it had when it ran.")
        if run["training_scenes"]:
            lines.append(f"{name} trained in the buildings of {len(run['training_scenes'])} of these scenes.")
    return "\n".join(lines)
