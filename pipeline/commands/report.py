"""`pipeline report`."""

import click

from pipeline.commands.options import as_folder, as_url, cache_option, example
from pipeline.config import Config, config_option
from pipeline.terminal import TERMINAL


@click.command(epilog=example("pipeline report --cache cache --run run --out report.html"))
@cache_option
@click.option("--run", metavar="RUN", callback=as_url, help="A trained run: adds predictions, curves and misses.")
@click.option("--out", required=True, metavar="FILE.html", callback=as_url, help="The page to write.")
@click.option(
    "--split",
    type=click.Choice(["train", "val", "test", "all"]),
    help="The scenes that are shown, and that the run is judged on.  [default: test with a run, else all]",
)
@click.option("--snippets", type=click.IntRange(1, 200), default=18, show_default=True, help="How many to show.")
@click.option("--key", "keys", multiple=True, metavar="KEY", help="Show this snippet too. May be repeated.")
@click.option("--meshes", metavar="DIR", callback=as_folder, help="Where the meshes are, if they have moved.")
@click.option("--picture", metavar="FILE.png", callback=as_url, help="Also draw one snippet: the first --key, if any.")
@config_option("report")
def command(
    cache: str,
    run: str | None,
    out: str,
    split: str | None,
    snippets: int,
    keys: tuple[str, ...],
    meshes: str | None,
    picture: str | None,
    config: Config,
) -> None:
    """Write one HTML page, which works offline, to browse a cache and a run."""
    if picture and not picture.lower().endswith(".png"):
        raise click.BadParameter("the picture is a PNG, so its name must end in .png", param_hint="--picture")
    from pipeline.report.page import write_report

    write_report(cache, out, run, split=split, snippets=snippets, keys=keys, meshes=meshes, feedback=TERMINAL)
    click.echo(f"Wrote {out}")
    if picture:
        from pipeline.report.picture import save_picture

        save_picture(cache, picture, keys[0] if keys else None, meshes)
        click.echo(f"Wrote {picture}")
