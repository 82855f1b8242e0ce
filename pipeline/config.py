"""Settings from three places: a flag beats the --config file, which beats the default."""

import difflib
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar, get_args

import click
from pydantic import BaseModel, ValidationError

from pipeline.cache import files
from pipeline.cache.errors import DataError
from pipeline.command_table import COMMANDS, load_command
from pipeline.models.errors import InputError

S = TypeVar("S", bound=BaseModel)
F = TypeVar("F", bound=Callable[..., Any])

MAX_BYTES = 1 << 20
_COMMAND_OF = {entry.table: name for name, entry in COMMANDS.items()}
TABLES = (*_COMMAND_OF, "head", "split")
SHARED = ("cache", "shards", "captures", "meshes", "workers", "threads", "scheduler", "device")
"""Options that may stand above the first table, for every command that has them."""


def nearest(name: str, valid: Iterable[str]) -> str:
    return difflib.get_close_matches(name.lower(), list(valid), n=1, cutoff=0)[0]


@dataclass(frozen=True)
class Config:
    """A configuration file's contents; empty if none was given."""

    path: str | None = None
    tables: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, path: str) -> "Config":
        if files.stat(path)[0] > MAX_BYTES:
            raise DataError(f"{path} is too large for a configuration file (the limit is {MAX_BYTES >> 20} MB)")
        try:
            document = tomllib.loads(files.read_text(path))
        except (ValueError, RecursionError) as error:
            hint = (
                "; put Windows paths in single quotes" if "Unescaped" in str(error) or "hex value" in str(error) else ""
            )
            raise DataError(f"{path} is not valid TOML: {error}{hint}") from error
        for name, value in document.items():
            if isinstance(value, dict) and name not in TABLES:
                table = COMMANDS[name].table if name in COMMANDS else nearest(name, TABLES)
                raise InputError(f"{path}: unknown table [{name}]; did you mean [{table}]?")
            if not isinstance(value, dict) and name not in SHARED:
                raise InputError(
                    f"{path}: {name!r} stands outside any table; put it under one such as [label], "
                    f"or did you mean {nearest(name, SHARED)!r}?"
                )
        return cls(path, document)

    def settings(self, kind: type[S], table: str, /, **flags: Any) -> S:
        """The table's settings with the flags laid over them. A flag that is None was not given.

        Reach into a nested table with a dict: `camera={"width": width}`.
        """
        values = dict(self.tables.get(table, {}))
        options: Mapping[str, str] = {}
        if table in _COMMAND_OF and values.keys() - kind.model_fields.keys():
            options = _option_names(load_command(_COMMAND_OF[table]))
            values = {name: value for name, value in values.items() if name in kind.model_fields or name not in options}
        return validated(kind, overlay(values, flags), table, self.path, options)


def overlay(values: Mapping[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
    """`values` with every entry of `flags` that is not None, table by table."""
    merged = dict(values)
    for name, flag in flags.items():
        if isinstance(flag, Mapping):
            below = merged.get(name)
            flag = overlay(below if isinstance(below, Mapping) else {}, flag) or None
        if flag is not None:
            merged[name] = flag
    return merged


def validated(
    kind: type[S], values: Mapping[str, Any], table: str, path: str | None = None, options: Iterable[str] = ()
) -> S:
    """Settings from plain values, or one InputError that names every mistake."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            where = ".".join(map(str, (table, *problem["loc"])))
            if problem["type"] == "extra_forbidden":
                *above, name = map(str, problem["loc"])
                problems.append(f"unknown setting {where}; did you mean {_meant(kind, above, name, options)!r}?")
            else:
                got = "" if isinstance(problem["input"], dict) else f", not {problem['input']!r}"
                problems.append(f"{where}: {problem['msg'].removeprefix('Value error, ')}{got}")
        raise InputError((f"{path}: " if path else "") + "\n".join(problems)) from error


def _meant(kind: type[BaseModel], above: list[str], name: str, options: Iterable[str]) -> str:
    """The nearest valid name: in the same table, unless it is spelled right and belongs in another."""
    paths = [*_paths(kind), *((option,) for option in options)]
    if elsewhere := [path for path in paths if path[-1] == name]:
        return ".".join(elsewhere[0])
    parents = tuple(part for part in above if any(part in path for path in paths))
    return nearest(name, [path[-1] for path in paths if path[:-1] == parents] or [path[-1] for path in paths])


def _paths(annotation: Any, above: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel) and len(above) < 5:
        for name, info in annotation.model_fields.items():
            yield (*above, name)
            yield from _paths(info.annotation, (*above, name))
    for argument in get_args(annotation):
        yield from _paths(argument, above)


def _option_names(command: click.Command) -> dict[str, str]:
    """Each option as a file spells it (`--mesh-up` is `mesh_up`), with the name of its parameter."""
    return {
        flag[2:].replace("-", "_"): option.name
        for option in command.params
        for flag in option.opts
        if flag.startswith("--") and option.name and option.name != "config"
    }


def config_option(table: str, kind: type[BaseModel] | None = None) -> Callable[[F], F]:
    """Add --config, and pass the command a `config: Config`.

    Keys of `table` that are no field of `kind` but name one of the command's options become that option's default.
    """

    def load(ctx: click.Context, _: click.Parameter, path: str | None) -> Config:
        if path is None:
            return Config()
        config, options = Config.read(path), _option_names(ctx.command)
        fields = kind.model_fields if kind else {}
        own = config.tables.get(table, {})
        given = {name: config.tables[name] for name in SHARED if name in config.tables and name in options}
        given = {name: value for name, value in given.items() if name not in own}  # The command's own table wins.
        given |= {name: value for name, value in own.items() if name not in fields}
        many = {option.name for option in ctx.command.params if option.multiple or option.nargs != 1}
        ctx.default_map = {}
        for name, value in given.items():
            if name not in options:
                meant = _meant(kind or BaseModel, [], name, options)
                raise InputError(f"{path}: unknown setting {table}.{name}; did you mean {meant!r}?")
            # As text, a value passes the same checks as when it is typed after the flag.
            texts = [str(item) for item in (value if isinstance(value, list) else [value])]
            ctx.default_map[options[name]] = texts if options[name] in many else ",".join(texts)
        return config

    return click.option(
        "--config",
        metavar="FILE.toml",
        is_eager=True,
        callback=load,
        help=f"Read settings and options from the [{table}] table of this file. Flags override it.",
    )
