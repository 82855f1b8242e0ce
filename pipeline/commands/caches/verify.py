import click

from pipeline.cache.verify import verify
from pipeline.commands.options import cache_option, example
from pipeline.config import Config, config_option
from pipeline.terminal import track


@click.command(epilog=example("pipeline verify --cache cache", "pipeline verify --cache cache --repair"))
@cache_option
@click.option("--repair", is_flag=True, help="Delete the damaged units, so that their stage's next run redoes them.")
@config_option("verify")
def command(cache: str, repair: bool, config: Config) -> None:
    """Check every checksum in a cache or an export, and name each damaged unit.

    The exit status is 1 if damage remains.
    """
    findings = verify(cache, track, repair=repair)
    for problem in findings.damage + findings.mismatches:
        click.echo(problem)
    if findings.damage and not repair:
        raise click.ClickException(f"{cache} is damaged; run this again with --repair, then the stages")
    if findings.damage:
        click.echo(f"{cache}: cleared the damage above; run the stages again to redo what is missing")
    if findings.mismatches:
        raise click.ClickException(f"{cache} holds labels and volumes of different snippets")
    if not findings.damage:
        click.echo(f"{cache}: all {findings.units} units are intact")
