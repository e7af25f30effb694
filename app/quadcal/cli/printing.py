"""Prints responses as tables or JSON. Users' text can neither style nor control the terminal."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

Parts = Iterable[str | Table]

_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MAX_TEXT_CHARS = 400


def plain(text: object) -> str:
    """Return the text with its control characters escaped."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], str(text))


def show(answer: Any, as_json: bool, parts: Callable[[Any], Parts]) -> None:
    if as_json:
        print(json.dumps(answer, indent=2))
        return
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 200  # a pipe should get each row on one line
    for part in parts(answer):
        console.print(Text(plain(part)) if isinstance(part, str) else part, soft_wrap=isinstance(part, str))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    built = Table(box=box.SIMPLE_HEAD)
    for name in header:
        built.add_column(Text(plain(name)), overflow="fold")
    for row in rows:
        built.add_row(*(Text(plain(cell)) for cell in row))
    return built


def texts(fields: Mapping[str, str]) -> str:
    """Return the start of a row's fields, for one cell of a table."""
    text = " ".join(" | ".join(fields.values()).split())
    return text if len(text) <= _MAX_TEXT_CHARS else text[:_MAX_TEXT_CHARS] + "…"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def share(estimate: Any) -> str:
    """Format an estimate as a percentage with its interval."""
    return "{value:.0%} ({low:.0%} to {high:.0%})".format(**estimate) if estimate else "-"


def labels(answer: str | Sequence[str] | None) -> str:
    """Format a label, or a multilabel task's list of them, which may be empty or hold commas."""
    return (
        answer
        if isinstance(answer, str)
        else "-"
        if answer is None
        else json.dumps(answer, ensure_ascii=False)
    )


def message(notice: Mapping[str, Any]) -> str:
    """Return what a warning in a response says is wrong, followed by its advice."""
    return f"{notice['detail']} {notice.get('hint', '')}".rstrip()


def warnings(answer: Any) -> Iterator[str]:
    return (f"Warning: {message(notice)}" for notice in answer["warnings"])
