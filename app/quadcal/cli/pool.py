"""Implements `quadcal pool`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from quadcal.cli.connecting import RemoteSettings, connect
from quadcal.cli.options import AsJson, FileSettings, Note, TaskId, Version, file_source, flag, given
from quadcal.errors import InvalidInput
from quadcal.settings import StoreSettings

if TYPE_CHECKING:
    from quadcal.cli.printing import Parts


def pool(
    task_id: TaskId,
    reading: FileSettings,
    remote: RemoteSettings,
    storage: StoreSettings,
    file: Annotated[
        str | None, typer.Argument(help="A table, JSON, or a text on each line; - for standard input.")
    ] = None,
    clear: Annotated[bool, flag("clear", "Erase all of the task's unlabelled texts.")] = False,
    cursor: Annotated[int, flag("cursor", "List the texts from this position on.", min=0)] = 0,
    limit: Annotated[int, flag("limit", "List this many texts.", min=1, max=1000)] = 10,
    version: Version = None,
    note: Note = None,
    json: AsJson = False,
) -> None:
    """Add unlabelled texts to a task's pool. With no file, count and list them."""
    from quadcal.cli import printing

    if clear and file:
        raise InvalidInput("invalid_settings", "Give a file or --clear, not both.")
    with connect(remote, storage) as client:
        if clear:
            client.clear_pool(task_id, note=note)
        if file:
            settings = given(version=version, **vars(reading))
            printing.show(client.add_to_pool(task_id, file_source(file), **settings), json, _receipt)
        else:
            printing.show(client.pool(task_id, cursor=cursor, limit=limit), json, _page)


def _receipt(answer: Any) -> "Parts":
    from quadcal.cli import printing

    yield "Added {accepted:,} texts, and left out {duplicates:,} duplicates.".format(**answer)
    yield _size(answer)
    yield from printing.warnings(answer)


def _page(answer: Any) -> "Parts":
    from quadcal.cli import printing

    yield _size(answer)
    if items := answer["items"]:
        yield printing.table(
            ["index", "text"], [[own["index"], printing.texts(own["fields"])] for own in items]
        )
    if answer["next"]:
        yield f"To list more, add --cursor {answer['next']}."


def _size(answer: Any) -> str:
    return "The pool of {task_id} holds {size:,} texts.".format(**answer)
