"""`pipeline report`."""

from typing import Any

import click

from pipeline.commands.inputs import reading_of, world_options
from pipeline.commands.options import as_folder, as_url, example, was_typed
from pipeline.config import Config, config_option
from pipeline.terminal import TERMINAL, say

_TAKES = {
    "cache": ("run", "split", "keys", "meshes", "picture"),
    "plan": ("keys", "meshes"),
    "captures": ("run", "up", "scale"),
}
"""What a page may be of, and the options that only some of those take."""


@click.command(
    epilog=example(
        "pipeline report --cache cache --run run --out report.html",
        "pipeline report --plan plan --out plan.html",
        "pipeline report --captures mps_office_vrs --out next.html",
    )
)
@click.option("--cache", metavar="DIR", callback=as_url, help="Show this cache: path or URL.")
@click.option("--plan", metavar="DIR", callback=as_url, help="Or the comparison that `plan` wrote here.")
@click.option("--captures", metavar="PATH", help="Or where to look next in a capture, or in a folder of them.")
@click.option("--run", metavar="RUN", help="A trained run, or `shipped`, which is the default for --captures.")
@click.option("--out", required=True, metavar="FILE.html", callback=as_url, help="The page to write.")
@click.option(
    "--split",
    type=click.Choice(["train", "val", "test", "all"]),
    help="The scenes that are shown, and that the run is judged on.  [default: test with a run, else all]",
)
@click.option("--snippets", type=click.IntRange(1, 200), help="How many to show.  [default: 18; starts or captures: 6]")
@click.option("--key", "keys", multiple=True, metavar="KEY", help="Show this snippet or start too. May be repeated.")
@click.option("--meshes", metavar="DIR", callback=as_folder, help="Where the meshes are, if they have moved.")
@click.option("--picture", metavar="FILE.png", callback=as_url, help="Also draw one snippet: the first --key, if any.")
@world_options
@config_option("report")
def command(out: str, config: Config, **options: Any) -> None:
    """Write one HTML page, which works offline, to browse a cache and a run, a plan, or captures."""
    subject, picture = _subject(options), options["picture"]
    if picture and not picture.lower().endswith(".png"):
        raise click.BadParameter("the picture is a PNG, so its name must end in .png", param_hint="--picture")
    from pipeline.report.page import write_page

    for note in write_page(out, lambda: _contents(subject, options)):
        say(note)
    click.echo(f"Wrote {out}")
    if picture and subject == "cache":
        from pipeline.report.picture import save_picture

        save_picture(options["cache"], picture, next(iter(options["keys"]), None), options["meshes"])
        click.echo(f"Wrote {picture}")


def _subject(options: dict[str, Any]) -> str:
    """One that is typed wins over those of a configuration file, where the cache comes first."""
    given = [name for name in _TAKES if options[name] is not None]
    subjects = list(filter(was_typed, given)) or given[:1]
    if len(subjects) != 1:
        raise click.UsageError("Give one of --cache, --plan and --captures.")
    (subject,) = subjects
    for option in click.get_current_context().command.params:
        takers = [f"--{name}" for name, taken in _TAKES.items() if option.name in taken]
        if takers and f"--{subject}" not in takers and was_typed(str(option.name)):
            raise click.UsageError(f"{option.opts[0]} is for {' and '.join(takers)}, not for --{subject}.")
    return subject


def _contents(subject: str, options: dict[str, Any]) -> dict[str, Any]:
    where, run, keys, meshes, count = (options[name] for name in (subject, "run", "keys", "meshes", "snippets"))
    if subject == "plan":
        from pipeline.report.contents.plan import plan_contents

        return plan_contents(where, count or 6, keys, meshes, TERMINAL)
    if subject == "captures":
        from pipeline.cache.sources.registry import find_captures
        from pipeline.report.contents.captures import capture_contents

        reading = reading_of(options["up"], options["scale"], "keep")
        return capture_contents(find_captures(where), reading, run, count or 6, TERMINAL)
    from pipeline.report.contents.cache import cache_contents

    shown = {"split": options["split"], "snippets": count or 18, "keys": keys}
    return cache_contents(where, run, **shown, meshes=meshes, feedback=TERMINAL)
