import sys
from typing import Any

import click
from stages.label_settings import LabelSettings

from cache.atek import find_shards
from pipeline.caching import fill_cache, overwrite_option
from pipeline.config import Config, config_option
from pipeline.options import cache_option, compute_options, device_option, example, meshes_option, shards_option
from pipeline.running import Compute
from stages.units_stages import label_stage

WORKER_GB = 4.0
"""What a worker needs for the largest of ASE's meshes."""


@click.command(
    epilog=example(
        "pipeline label --shards ase/ --meshes ase_meshes/ --cache cache",
        "pipeline label --shards 'ase/{81022,82832}/*.tar' --cache cache --history --workers 8",
    )
)
@shards_option
@cache_option
@meshes_option
@click.option("--seed", type=int, help="Of the candidate views.  [default: 0]")
@click.option(
    "--completeness",
    type=click.Choice(["surface", "faces"]),
    help="Weigh the mesh by area, or each face alike.  [default: surface]",
)
@click.option("--history/--no-history", default=None, help="Count the scene's earlier snippets as already seen.")
@click.option("--store-depth/--no-store-depth", default=None, help="Also store each candidate's depth map.")
@click.option("--mesh-up", type=click.Choice(["z", "y"]), help="The meshes' up axis.  [default: z]")
@click.option("--mesh-scale", type=float, metavar="METRES", help="Metres in one unit of the meshes.  [default: 1]")
@device_option
@overwrite_option
@compute_options
@config_option("label", LabelSettings)
def command(
    shards: str,
    cache: str,
    meshes: str | None,
    device: str,
    overwrite: bool,
    compute: Compute,
    config: Config,
    **flags: Any,
) -> None:
    """Sample candidate views for each snippet, and store how much each would improve the reconstruction (RRI).

    Shards that are done are skipped. Candidates, camera and target are set in the configuration file.
    """
    stage = label_stage(config.settings(LabelSettings, "label", **flags), meshes, device)
    small = sys.maxsize if device == "cuda" else 16
    fill_cache(cache, stage, find_shards(shards), compute, overwrite=overwrite, small=small, worker_gb=WORKER_GB)
