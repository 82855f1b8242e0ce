"""`pipeline export`."""

import secrets
from functools import partial

import click

from pipeline.commands.heads.options import split_options
from pipeline.commands.options import as_url, cache_option, compute_options, example, fail_for
from pipeline.config import Config, config_option
from pipeline.executors.running import Compute, run_units
from pipeline.models.learning.splits import SPLITS, SplitSettings
from pipeline.stages.export.settings import ExportSettings


@click.command(
    epilog=example(
        "pipeline export --cache cache --out shards", "pipeline train-from-cache --cache shards --head vin-v2 --out run"
    )
)
@cache_option
@click.option("--out", required=True, metavar="DIR", callback=as_url, help="Where to write: path or URL.")
@click.option("--shard-size", type=int, metavar="N", help="The most samples in one tar.  [default: 64]")
@click.option("--overwrite", is_flag=True, help="Replace an export of other settings, splits or snippets.")
@split_options
@compute_options
@config_option("export", ExportSettings)
def command(
    cache: str,
    out: str,
    shard_size: int | None,
    overwrite: bool,
    rule: SplitSettings | None,
    compute: Compute,
    config: Config,
) -> None:
    """Write joined labels and volumes as WebDataset shards, in the folders train, val and test.

    The split is that of the cache's binner unless one is given. A rerun writes only the shards that are missing.
    """
    settings = config.settings(ExportSettings, "export", shard_size=shard_size)
    from pipeline.stages.export.shards import export_shard, finish_export, prepare_export

    job = prepare_export(cache, out, settings, rule, overwrite=overwrite)
    work, shards = partial(export_shard, cache, out, secrets.token_hex()), job.manifest.shards
    small = 1000 * len(job.missing) // max(sum(len(shard.keys) for shard in job.missing), 1)
    outcomes = run_units(work, job.missing, compute, description="export", small=small, worker_gb=0.5)
    fail_for([f"{outcome.unit.name}: {outcome.error}" for outcome in outcomes if outcome.error])
    finish_export(job)

    sizes = {split: sum(len(shard.keys) for shard in shards if shard.name.startswith(split)) for split in SPLITS}
    click.echo(
        f"{out}: {', '.join(f'{count} {split}' for split, count in sizes.items())} samples; "
        f"{len(job.missing)} shards written, {len(shards) - len(job.missing)} already there"
    )
    if job.left_out:
        click.echo(f"Left out {job.left_out} labelled snippets without volumes; `pipeline cache-evl` adds them.")
