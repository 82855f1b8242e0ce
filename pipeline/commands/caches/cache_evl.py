import sys
from dataclasses import replace
from typing import Any

import click

from pipeline.cache import files
from pipeline.commands.caches.filling import fill_cache, overwrite_option
from pipeline.commands.inputs import Inputs, input_options
from pipeline.commands.options import cache_option, compute_options, device_option, example
from pipeline.config import Config, config_option
from pipeline.executors.running import Compute
from pipeline.models.compute.threads import usable_cores
from pipeline.stages.volumes.settings import EXTRA_FIELDS, EvlSettings
from pipeline.stages.volumes.stage import evl_stage

NETWORK_THREADS = 8


@click.command(
    epilog=example(
        "pipeline cache-evl --shards ase/ --cache cache --checkpoint model_lite.pth",
        "pipeline cache-evl --shards ase/ --cache cache --evidence-only",
    )
)
@input_options
@cache_option
@click.option("--checkpoint", metavar="FILE", help="EVL's weights: model_lite.pth or model_release.pth.")
@click.option("--evidence-only", is_flag=True, default=None, help="Store only the volumes that need no weights.")
@click.option("--fields", multiple=True, metavar="A,B", help=f"Also store any of: {', '.join(EXTRA_FIELDS)}.")
@click.option("--precision", type=click.Choice(["float32", "bf16"]), help="Of the network.  [default: float32]")
@click.option(
    "--backbone", type=click.Choice(["builtin", "efm3d"]), help="Whose code runs the network.  [default: builtin]"
)
@device_option
@overwrite_option
@compute_options
@config_option("evl", EvlSettings)
def command(
    inputs: Inputs, cache: str, device: str, overwrite: bool, compute: Compute, config: Config, **flags: Any
) -> None:
    """Store EVL's volumes for each snippet: the evidence and, with a checkpoint, the network's predictions.

    Shards that are done are skipped. Adding the network or a field to a cache keeps its labels.
    """
    flags["fields"] = flags["fields"] or None
    if flags["checkpoint"] and flags["evidence_only"] is None:
        flags["evidence_only"] = False
    elif flags["evidence_only"]:
        config = Config()  # The flag overrides all that the file says about the network.
    settings = config.settings(EvlSettings, "evl", **flags)
    if settings.checkpoint:
        settings = settings.model_copy(update={"checkpoint": files.absolute(settings.checkpoint)})
    if inputs.are_captures and not settings.evidence_only:
        raise click.UsageError(
            "EVL's network takes only the images of ATEK shards; for --captures pass --evidence-only"
        )
    urls = inputs.find()
    stage = evl_stage(settings, cache, urls, device, inputs.reading)
    sizing: dict[str, Any] = {"small": 32}
    if settings.checkpoint and _has_gpu(device):
        sizing = {"small": sys.maxsize, "overlap": 3}  # One copy of the network, fed while others read and write.
    elif settings.checkpoint:
        sizing = {"small": 1, "worker_gb": 2.0}
        if compute == Compute() and len(urls) > 1:
            compute = replace(compute, threads=usable_cores() // max(1, usable_cores() // NETWORK_THREADS))
    fill_cache(cache, stage, urls, compute, overwrite=overwrite, **sizing)


def _has_gpu(device: str) -> bool:
    import torch

    return device != "cpu" and torch.cuda.is_available()
