"""Flags. Every flag is also the environment variable QUADCAL_<FLAG>."""

import inspect
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import wraps
from typing import Annotated, Any

import typer


def flag(name: str, help: str, **arguments: Any) -> Any:
    return typer.Option(
        f"--{name}", envvar="QUADCAL_" + name.upper().replace("-", "_"), help=help, **arguments
    )


def expanded(command: Callable[..., None]) -> Callable[..., None]:
    """The command with a flag for each field of any parameter that is a class of settings."""
    groups: dict[str, Any] = {}
    own, grouped = [], []
    for name, parameter in inspect.signature(command).parameters.items():
        if is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            grouped += _flags(parameter.annotation)
        else:
            own.append(parameter.replace(kind=parameter.KEYWORD_ONLY))

    @wraps(command, assigned=("__name__", "__doc__"))
    def run(**values: Any) -> None:
        settings = {
            name: kind(**{f.name: values.pop(f.name) for f in fields(kind)}) for name, kind in groups.items()
        }
        command(**values, **settings)

    run.__signature__ = inspect.Signature(own + grouped)  # type: ignore[attr-defined]
    return run


def _flags(settings: Any) -> list[inspect.Parameter]:
    return [
        inspect.Parameter(
            field.name,
            inspect.Parameter.KEYWORD_ONLY,
            default=field.default,
            annotation=Annotated[
                field.type,
                flag(field.name.replace("_", "-"), rich_help_panel=settings.__doc__, **field.metadata),
            ],
        )
        for field in fields(settings)
    ]
