"""`pipeline drop`."""

import click

from pipeline.cache.store.groups import STAGES
from pipeline.commands.options import cache_option, example
from pipeline.config import Config, config_option
from pipeline.stages.wording import counted


@click.command(
    epilog=example("pipeline drop --cache cache --scene 81022", "pipeline drop --cache cache --stage rollout")
)
@cache_option
@click.option("--scene", "scenes", multiple=True, metavar="A,B", help="The scenes to delete; may be repeated.")
@click.option(
    "--stage",
    "stages",
    multiple=True,
    type=click.Choice(STAGES),
    help="Only these; without --scene, all that they hold.",
)
@config_option("drop")
def command(cache: str, scenes: tuple[str, ...], stages: tuple[str, ...], config: Config) -> None:
    """Delete scenes, or one stage's results, from a cache. Rollout states go with their scene's labels.

    Shards and meshes stay, and running a stage on them brings the scenes back.
    """
    if not scenes and not stages:
        raise click.UsageError("name what to delete with --scene, --stage or both")
    from pipeline.cache.store.drop import drop

    lost = drop(cache, [name.strip() for text in scenes for name in text.split(",")], stages)
    parts = [f"{counted(lost[name], 'sample')} from {name}" for name in STAGES if lost.get(name)]
    click.echo(f"{cache}: dropped {', '.join(parts) or 'no sample'}")
