"""`pipeline synth`."""

from functools import partial
from typing import Any

import click

from pipeline.cache import files
from pipeline.commands.options import as_url, compute_options, example, fail_for, mesh_options
from pipeline.config import Config, config_option
from pipeline.executors.running import Compute, run_units
from pipeline.stages.synth.settings import SynthSettings
from pipeline.terminal import say


@click.command(
    epilog=example(
        "pipeline synth --out data --scenes 12 --snippets 16 --seed 0",
        "pipeline synth --out walks --scenes 6 --mesh house.glb --mesh-up y",
    )
)
@click.option("--out", required=True, metavar="DIR", callback=as_url, help="Where to write: path or URL.")
@click.option("--scenes", type=int, metavar="N", help="Flats, or with --mesh separate walks.  [default: 6]")
@click.option("--snippets", type=int, metavar="M", help="Snippets for each scene.  [default: 8]")
@click.option("--seed", type=int, metavar="S", help="Other seeds give other scenes.  [default: 0]")
@click.option("--points-per-frame", type=int, metavar="N", help="ASE has about 12000.  [default: 2000]")
@click.option("--edge-length", type=float, metavar="METRES", help="Size of the flats' triangles.  [default: 0.15]")
@click.option("--mesh", metavar="FILE", help="Walk through this PLY, OBJ, STL or GLB instead of random flats.")
@mesh_options
@compute_options
@config_option("synth", SynthSettings)
def command(out: str, compute: Compute, config: Config, **flags: Any) -> None:
    """Simulate walks through furnished flats, and write them as ATEK shards with their meshes.

    A rerun writes only the scenes that are missing.
    """
    fail_for(synthesise(out, config.settings(SynthSettings, "synth", **flags), compute))


def synthesise(out: str, settings: SynthSettings, compute: Compute) -> list[str]:
    """Fill `out`, say what was done, and return the problems."""
    from pipeline.stages.synth.folder import missing_scenes, scene_id

    if settings.mesh:
        settings = settings.model_copy(update={"mesh": files.absolute(settings.mesh)})
        from pipeline.stages.synth.scene import check_mesh

        for note in check_mesh(settings):  # First, since a mesh that cannot be walked must not claim the folder.
            say(note)
    missing, problems = missing_scenes(out, settings), []
    if missing:
        from pipeline.stages.synth.scene import synth_scene

        small = 150 // (settings.snippets + 3)
        outcomes = run_units(
            partial(synth_scene, out, settings), missing, compute, description="synth", small=small, worker_gb=0.5
        )
        problems = [f"scene {scene_id(settings, done.unit)}: {done.error}" for done in outcomes if done.error]
    click.echo(
        f"{out}: {len(missing) - len(problems)} scenes of {settings.snippets} snippets written, "
        f"{settings.scenes - len(missing)} already there"
    )
    return problems
