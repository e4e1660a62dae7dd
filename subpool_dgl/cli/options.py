"""Flags, made from the settings' declarations, and `--help` in groups."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any
lazy import tomllib

import typer
from typer.core import TyperCommand

from ..declaration import Declaration, get_declarations
from ..errors import InputError

OptionalStrings = list[str] | None

# A flag's type is that of the first of these to stand in the setting's annotation, else text.
_TYPES = {
    "tuple[str, str]": tuple[str, str],
    **dict.fromkeys(("tuple", "Mapping"), list[str]),
    **{flag_type.__name__: flag_type for flag_type in (bool, int, float)},
}


class GroupedCommand(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list] = {}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                title = getattr(parameter, "rich_help_panel", None)
                groups.setdefault(title or f"{parameter.param_type_name}s", []).append(record)
        for title, records in groups.items():
            with formatter.section(title.capitalize()):
                formatter.write_dl(records)


def create_option(
    help: str, *names: str, metavar: str | None = None, group: str | None = None
) -> Any:
    return typer.Option(
        *names, help=help, metavar=metavar, show_default=False, rich_help_panel=group
    )


RankBy = Annotated[
    str | None,
    create_option(
        "Sort the predictions by this class's probability, highest first.", metavar="CLASS"
    ),
]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A file from --save.")]
Graph = Annotated[
    str,
    typer.Argument(
        metavar="GRAPH",
        help="A folder of tables, FOLDER@START..END, a graph's file or a dataset's name.",
    ),
]
Output = Annotated[
    Path, create_option("The table to write: CSV, or Parquet by its ending.", metavar="FILE")
]


def add_setting_flags[Command: Callable[..., None]](
    settings: type, is_included: Callable[[str, Declaration], bool] = lambda *_: True
) -> Callable[[Command], Command]:
    """Gives a command a flag for each of these settings. It gets them as keywords."""

    def decorator(command: Any) -> Any:
        declared_parameters = inspect.signature(command).parameters.values()
        parameters = [p for p in declared_parameters if p.kind != p.VAR_KEYWORD]
        for field in fields(settings):
            declared = get_declarations(settings)[field.name]
            if declared.help and is_included(field.name, declared):
                flag_type: Any = next(
                    (t for text, t in _TYPES.items() if text in str(field.type)), str
                )
                default_text = (
                    f" Default: {field.default}." if field.default not in (None, ()) else ""
                )
                text = declared.help + {bool: "", list[str]: " Repeatable."}.get(
                    flag_type, default_text
                )
                name = declared.flag or f"--{field.name.replace('_', '-')}"
                option = create_option(text, name, metavar=declared.metavar, group=declared.stage)
                parameters.append(
                    inspect.Parameter(
                        field.name,
                        inspect.Parameter.KEYWORD_ONLY,
                        default=None,
                        annotation=Annotated[flag_type | None, option],
                    )
                )
        command.__signature__ = inspect.Signature(parameters)
        command.__annotations__ = {p.name: p.annotation for p in parameters}
        return command

    return decorator


def select_given_flags(flags: Mapping[str, Any], settings: type) -> dict[str, Any]:
    """The flags that were given, among those named like a field of the dataclass `settings`."""
    values = {field.name: flags.get(field.name) for field in fields(settings)}
    return {name: value for name, value in values.items() if value not in (None, [], (), {})}


def parse_assignments(name: str, texts: OptionalStrings) -> dict[str, Any]:
    """Each NAME=VALUE, with the value read as TOML, or else as the text that it is."""
    values = {}
    for text in texts or ():
        key, equals, value = (part.strip() for part in text.partition("="))
        if not equals:
            raise InputError(f"{name} takes NAME=VALUE, not {text!r}")
        try:
            values[key.replace("-", "_")] = tomllib.loads(f"value = {value}")["value"]
        except tomllib.TOMLDecodeError:
            values[key.replace("-", "_")] = value
    return values
