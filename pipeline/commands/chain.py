"""For commands that run other commands."""

import shlex

import click

from pipeline.cache import files
from pipeline.cache.documents import Format, differences
from pipeline.cache.folders import OutputFolder
from pipeline.command_table import load_command
from pipeline.models.errors import InputError
from pipeline.models.settings import Settings


def run_command(name: str, *flags: str, **options: object) -> None:
    """Show it as it could be typed, and run it."""
    pairs = ((f"--{option.replace('_', '-')}", str(value)) for option, value in options.items())
    words = [*(word for pair in pairs for word in pair), *flags]
    click.secho(f"\n$ pipeline {name} {shlex.join(words)}", bold=True)
    subcommand = load_command(name)
    with subcommand.make_context(f"pipeline {name}", words) as context:
        subcommand.invoke(context)


def claim_whole_folder(out: str, command: str, record: Format, wanted: Settings) -> None:
    """Take an empty folder, or one of the same settings, so that nobody's own `cache` or `run` is ever touched."""
    if files.is_remote(out):
        raise InputError(f"{command} writes to a local folder, not to {out}")
    folder = OutputFolder(out, command, record, alone=True)
    folder.require_same(differences(folder.claim_with(wanted).model_dump(), wanted.model_dump()), command)
