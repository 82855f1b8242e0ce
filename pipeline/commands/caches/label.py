import sys
from typing import Any

import click

from pipeline.commands.caches.filling import fill_cache, overwrite_option
from pipeline.commands.inputs import Inputs, input_options
from pipeline.commands.options import (
    cache_option,
    compute_options,
    coverage_distance_option,
    device_option,
    example,
    mesh_options,
    meshes_option,
)
from pipeline.config import Config, config_option
from pipeline.executors.running import Compute
from pipeline.stages.label.stage import label_stage
from pipeline.stages.observe.settings import LabelSettings

WORKER_GB = 4.0
"""What a worker needs for a mesh of ten million faces."""


@click.command(
    epilog=example(
        "pipeline label --shards ase/ --meshes ase_meshes/ --cache cache",
        "pipeline label --shards 'ase/{81022,82832}/*.tar' --cache cache --history --workers 8",
        "pipeline label --captures scannet/scans --cache cache",
    )
)
@input_options
@cache_option
@meshes_option
@click.option("--seed", type=int, help="Of the candidate views.  [default: 0]")
@click.option("--candidates", type=int, metavar="N", help="Views for each snippet.  [default: 60]")
@click.option("--camera", type=click.Choice(["pinhole", "fisheye"]), help="The candidates' lens.  [default: pinhole]")
@click.option(
    "--completeness",
    type=click.Choice(["surface", "faces"]),
    help="Weigh the mesh by area, or each face alike.  [default: surface]",
)
@coverage_distance_option
@click.option(
    "--target-box", type=float, nargs=6, metavar="X Y Z X Y Z", help="Take the error only between these corners."
)
@click.option("--target-object", metavar="ID|CATEGORY|any", help="Take the error only in this object's box.")
@click.option("--history/--no-history", default=None, help="Count the scene's earlier snippets as already seen.")
@click.option("--store-depth/--no-store-depth", default=None, help="Also store each candidate's depth map.")
@click.option(
    "--check-alignment/--no-check-alignment", default=None, help="Refuse a mesh that misses the points.  [default: on]"
)
@mesh_options
@device_option
@overwrite_option
@compute_options
@config_option("label", LabelSettings)
def command(
    inputs: Inputs,
    cache: str,
    meshes: str | None,
    device: str,
    overwrite: bool,
    compute: Compute,
    config: Config,
    **flags: Any,
) -> None:
    """Draw candidate views for each snippet, and store what each would add: its RRI and its coverage gain.

    Shards that are done are skipped. How candidates are drawn and pruned is set in the configuration file.
    """
    settings = config.settings(LabelSettings, "label", **_nested(**flags))
    if inputs.are_captures:
        settings = settings.for_captures()
    if flags["candidates"] and settings.candidates.mixture:
        settings = settings.model_copy(update={"candidates": settings.candidates.sharing(flags["candidates"])})
    if device == "cuda" and not compute.scheduler:
        from pipeline.models.oracle.devices import engine_class

        engine_class(device)  # One error now, instead of one for each shard.
    stage = label_stage(settings, meshes, device, inputs.reading)
    # A GPU works on one shard while the next is read and its mesh indexed.
    sizing = {"small": sys.maxsize, "overlap": 2} if device == "cuda" else {"small": 16}
    fill_cache(cache, stage, inputs.find(), compute, overwrite=overwrite, worker_gb=WORKER_GB, **sizing)


def _nested(
    candidates: int | None,
    camera: str | None,
    target_box: tuple[float, ...] | None,
    target_object: str | None,
    **others: Any,
) -> dict[str, Any]:
    """The flags in the shape of the settings."""
    target = {
        "box": target_box and (target_box[:3], target_box[3:]),
        "object": int(target_object) if target_object and target_object.isdecimal() else target_object,
    }
    return {"candidates": {"count": candidates}, "camera": {"model": camera}, "target": target, **others}
