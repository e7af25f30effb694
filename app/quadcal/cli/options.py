"""Defines shared flags. Every flag is also the environment variable QUADCAL_<FLAG>."""

import inspect
import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, BinaryIO

import typer

from quadcal.errors import InvalidInput
from quadcal.settings import setting


def flag(name: str, help: str, *short: str, **arguments: Any) -> Any:
    return typer.Option(
        f"--{name}",
        *short,
        envvar="QUADCAL_" + name.upper().replace("-", "_"),
        help=help,
        show_envvar=False,
        **arguments,
    )


def _whole_variable(
    context: typer.Context, parameter: typer.CallbackParam, values: list[str] | None
) -> list[str] | None:
    """Keep a variable in one piece, since typer would split a column's name or a label at its spaces."""
    source = context.get_parameter_source(parameter.name or "")
    return [os.environ[str(parameter.envvar)]] if source and source.name == "ENVIRONMENT" else values or None


def repeated(name: str, help: str, **arguments: Any) -> Any:
    """Return a flag that may be repeated. Its environment variable holds one value."""
    return flag(name, help + " May be repeated.", callback=_whole_variable, **arguments)


def on_command_line(context: typer.Context, *names: str) -> list[str]:
    """Return those of the parameters that were typed as flags, and not set by a variable."""
    sources = {name: context.get_parameter_source(name) for name in names}
    return [name for name, source in sources.items() if source and source.name == "COMMANDLINE"]


TaskId = Annotated[str, typer.Argument(help="The task's name.")]
File = Annotated[str, typer.Argument(help="CSV, TSV, JSON, XLSX or Parquet; - for standard input.")]
Version = Annotated[int | None, flag("version", "Default: the active one.", min=1)]
NoActivate = Annotated[bool, flag("no-activate", "Leave the active version as it is.")]
Note = Annotated[str | None, flag("note", "Why, for the task's record of changes.")]
AsJson = Annotated[bool, flag("json", "Print JSON, as the API gives it.")]
Yes = Annotated[bool, flag("yes", "Do not ask, as when not on a terminal.")]
History = Annotated[
    str | None,
    flag(
        "history", "Labelled rows to learn from but not to measure on, as some may be wrong.", metavar="FILE"
    ),
]
OutOfScope = Annotated[list[str] | None, repeated("out-of-scope", 'A label that means "none of these".')]


@dataclass(frozen=True)
class FileSettings:
    """Reading the file"""

    text_column: list[str] | None = field(
        default=None,
        metadata={
            "help": "May be repeated. Default: the task's own columns, or those that hold free text.",
            "callback": _whole_variable,
        },
    )
    sheet: str | None = setting(None, "Of a workbook that has several.")
    encoding: str | None = setting(None, "Such as cp1251. Default: detected from the file.")


@dataclass(frozen=True)
class LabelledFileSettings(FileSettings):
    """Reading the file"""

    label_column: list[str] | None = field(
        default=None,
        metadata={
            "help": "Default: label, or another usual name. Repeat it for a multilabel task's 0/1 columns.",
            "callback": _whole_variable,
        },
    )
    label_separator: str | None = setting(
        None, "What separates a multilabel task's labels in a cell. Default: detected from the file."
    )
    skip_untagged: bool | None = setting(None, "Leave out a multilabel file's rows that name no label.")


def file_source(file: str) -> Path | BinaryIO:
    return sys.stdin.buffer if file == "-" else Path(file)


def training_files(examples: str | None, history: str | None) -> dict[str, Any]:
    """Return the client's arguments for the files that a fit or a refit was given."""
    if examples == history == "-":
        raise InvalidInput("invalid_settings", "Standard input can hold the examples or --history, not both.")
    return {key: file_source(file) for key, file in (("examples", examples), ("history", history)) if file}


def read_object(name: str, value: str) -> dict[str, Any]:
    """Return the JSON object that the flag `name` holds, or that is in the file which it names."""
    problem, text = f"--{name} must be a JSON object, or a file of one", value.strip()
    try:
        found = json.loads(text if text.startswith("{") else Path(text).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InvalidInput("invalid_settings", f"{problem}: {error}.") from None
    if not isinstance(found, dict):
        raise InvalidInput("invalid_settings", f"{problem}.")
    return found


def read_config(config: str | None) -> dict[str, Any]:
    keys = read_object("config", config or "{}")
    if {"examples", "history", "self"} & set(keys):
        raise InvalidInput("invalid_settings", "--config must be a JSON object, with no examples or history.")
    return keys


def given(**values: Any) -> dict[str, Any]:
    """Return the values that are not None."""
    return {name: value for name, value in values.items() if value is not None}


def expanded(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap the command so that each field of a settings parameter becomes a flag."""
    groups: dict[str, Any] = {}
    direct, grouped = [], []
    for name, parameter in inspect.signature(command).parameters.items():
        if is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            grouped += _flags(parameter.annotation)
        else:
            direct.append(parameter.replace(kind=parameter.KEYWORD_ONLY))

    @wraps(command, assigned=("__name__", "__doc__"))
    def run(**values: Any) -> None:
        settings = {
            name: cls(**{f.name: values.pop(f.name) for f in fields(cls)}) for name, cls in groups.items()
        }
        command(**values, **settings)

    run.__signature__ = inspect.Signature(direct + grouped)  # type: ignore[attr-defined]
    return run


def _flags(settings: Any) -> list[inspect.Parameter]:
    return [
        inspect.Parameter(
            each.name,
            inspect.Parameter.KEYWORD_ONLY,
            default=each.default,
            annotation=Annotated[
                each.type,
                flag(each.name.replace("_", "-"), rich_help_panel=settings.__doc__, **each.metadata),
            ],
        )
        for each in fields(settings)
    ]
