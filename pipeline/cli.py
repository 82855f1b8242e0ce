"""The `pipeline` command, and how errors end it."""

import atexit
import gc
import os
from typing import Any

import click

from pipeline.cache.errors import DataError
from pipeline.command_table import COMMANDS, load_command
from pipeline.models.errors import InputError


def _refuse_repeats(ctx: click.Context, args: list[str]) -> None:
    """Of two numbers or choices the later one wins, as usual. But who names two files or scenes means both."""
    *_, given = ctx.command.make_parser(ctx).parse_args(list(args))
    for option in given:
        if option.type is click.STRING and not option.multiple and given.count(option) > 1:
            ctx.fail(f"{option.opts[0]} is given more than once, and takes one value.")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS:
            return load_command(cmd_name)
        if ctx.resilient_parsing:
            return None
        from pipeline.config import nearest  # It brings pydantic, which --help can do without.

        ctx.fail(f"No such command {cmd_name!r}. Did you mean {nearest(cmd_name, COMMANDS)!r}?")

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            _refuse_repeats(click.Context(command, ctx, name), rest)
        return name, command, rest

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, entry.summary) for name, entry in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (DataError, InputError, OSError) as error:
            raise click.ClickException(str(error)) from error
        except MemoryError as error:
            raise click.ClickException(f"out of memory: {error}") from error
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="pipeline")
def main() -> None:
    """Learn to choose the next best view: label candidates, cache scene volumes, train and judge a scorer.

    \b
    Example:
      pipeline demo --out demo
    """
    # By default torch's threads spin for milliseconds after each operation, on cores that our own threads need.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    atexit.register(gc.freeze)  # Or Python would search all of Numba and torch for cycles on its way out.
