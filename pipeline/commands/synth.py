"""`pipeline synth`."""

from functools import partial
from typing import TYPE_CHECKING, Any

import click

from pipeline.commands.options import abridged, as_url, compute_options, example, fail_for, mesh_options
from pipeline.config import Config, config_option
from pipeline.executors.running import Compute, run_units
from pipeline.stages.synth.settings import SynthSettings
from pipeline.terminal import say

if TYPE_CHECKING:
    from pipeline.stages.synth.folder import Walk

_MEMORY_A_MESH_BYTE = 25


@click.command(
    epilog=example(
        "pipeline synth --out data --scenes 12 --snippets 16 --seed 0",
        "pipeline synth --out data --scenes 200 --style buildings --sensor depth",
        "pipeline synth --out walks --scenes 6 --mesh house.glb --mesh-up y",
        "pipeline synth --out walks --mesh scans --mesh 'replica/*/mesh.ply'",
    )
)
@click.option("--out", required=True, metavar="DIR", callback=as_url, help="Where to write: path or URL.")
@click.option("--scenes", type=int, metavar="N", help="Places, or with --mesh walks in each building.  [default: 6]")
@click.option("--snippets", type=int, metavar="M", help="Snippets for each scene.  [default: 8]")
@click.option("--seed", type=int, metavar="S", help="Other seeds give other scenes.  [default: 0]")
@click.option(
    "--style", type=click.Choice(["flats", "buildings"]), help="Flats, or all kinds of building.  [default: flats]"
)
@click.option(
    "--sensor", type=click.Choice(["aria", "depth"]), help="Depth is quicker, and has no images.  [default: aria]"
)
@click.option("--points-per-frame", type=int, metavar="N", help="ASE has about 12000.  [default: 2000]")
@click.option("--edge-length", type=float, metavar="METRES", help="Size of simulated triangles.  [default: 0.15]")
@click.option(
    "--mesh", multiple=True, metavar="PATH", help="Walk through these meshes: a file, folder or glob. May be repeated."
)
@mesh_options
@compute_options
@config_option("synth", SynthSettings)
def command(out: str, compute: Compute, config: Config, mesh: tuple[str, ...], **flags: Any) -> None:
    """Simulate walks through furnished buildings or your own meshes, and write them as ATEK shards with their meshes.

    A rerun writes only the scenes that are missing.
    """
    fail_for(synthesise(out, config.settings(SynthSettings, "synth", mesh=mesh or None, **flags), compute))


def synthesise(out: str, settings: SynthSettings, compute: Compute) -> list[str]:
    """Fill `out`, say what was done, and return the problems."""
    from pipeline.stages.synth.buildings import find_buildings
    from pipeline.stages.synth.folder import Walk, check_folder, missing_walks

    check_folder(out, settings)
    buildings, notes, problems = find_buildings(out, settings)
    for note in abridged(notes):
        say(note)
    places = buildings if settings.mesh else [None]
    walks = [Walk(number, place) for place in places for number in range(settings.scenes)]
    missing = missing_walks(out, settings, walks)
    failures = _write(out, settings, missing, compute) if missing else []
    click.echo(
        f"{out}: {len(missing) - len(failures)} scenes of {settings.snippets} snippets written, "
        f"{len(walks) - len(missing)} already there"
    )
    return problems + list(dict.fromkeys(failures))  # A mesh that cannot be walked fails all its walks in one way.


def _write(out: str, settings: SynthSettings, walks: "list[Walk]", compute: Compute) -> list[str]:
    """Returns a line for each walk that failed."""
    from pipeline.stages.synth.scene import synth_scene

    largest_mesh = max((walk.building.file.size for walk in walks if walk.building), default=0)
    outcomes = run_units(
        partial(synth_scene, out, settings),
        walks,
        compute,
        description="synth",
        group=lambda walk: walk.building or walk,
        small=150 // (settings.snippets + 3),
        worker_gb=0.5 + _MEMORY_A_MESH_BYTE * largest_mesh / 1e9,
    )
    said, failures = set(), []
    for outcome in outcomes:
        for note in outcome.value or []:
            if note not in said:
                said.add(note)
                say(note)
        if outcome.error:
            walk = outcome.unit
            subject = walk.building.file.url if walk.building else f"scene {walk.scene_id(settings)}"
            failures.append(outcome.error if subject in outcome.error else f"{subject}: {outcome.error}")
    return failures
