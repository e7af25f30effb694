"""Implements `quadcal feedback`."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from quadcal.cli.connecting import RemoteSettings, command_line, connect
from quadcal.cli.options import (
    AsJson,
    LabelledFileSettings,
    Note,
    TaskId,
    file_source,
    flag,
    given,
    on_command_line,
)
from quadcal.errors import InvalidInput
from quadcal.settings import StoreSettings

if TYPE_CHECKING:
    from quadcal.cli.printing import Parts

Removed = Annotated[
    list[str] | None, flag("remove", "Take back a row that --list names. May be repeated.", metavar="ROW")
]


def feedback(
    context: typer.Context,
    task_id: TaskId,
    reading: LabelledFileSettings,
    remote: RemoteSettings,
    storage: StoreSettings,
    file: Annotated[
        str | None,
        typer.Argument(
            help="Inputs, or the IDs of logged ones, with their true labels; - for standard input."
        ),
    ] = None,
    sampling: Annotated[
        str | None,
        flag(
            "sampling", "random if the rows are a random sample of traffic, or selected if they were picked."
        ),
    ] = None,
    version: Annotated[
        int | None,
        flag("version", "The version whose label names the file uses. Default: the active one.", min=1),
    ] = None,
    list: Annotated[bool, flag("list", "List the rows of feedback, oldest first.")] = False,
    remove: Removed = None,
    clear: Annotated[bool, flag("clear", "Discard all of the task's feedback.")] = False,
    note: Note = None,
    json: AsJson = False,
) -> None:
    """Send corrected labels for a task. With no file, show how much feedback is waiting."""
    from quadcal.cli import printing

    if file and (clear or remove or on_command_line(context, "list")):
        other = "--clear" if clear else "--remove" if remove else "--list"
        raise InvalidInput("invalid_settings", f"Give a file or {other}, not both.")
    if clear and remove:
        raise InvalidInput("invalid_settings", "Give --clear or --remove, not both.")
    refit = "To learn from them, run: " + command_line(["refit", task_id, "--feedback"], remote, storage)
    with connect(remote, storage) as client:
        if clear:
            client.clear_feedback(task_id, note=note)
        for row in dict.fromkeys(remove or ()):
            client.remove_feedback(task_id, row, note=note)
        if file:
            settings = given(sampling=sampling, version=version, **vars(reading))
            receipt = client.feedback(task_id, file_source(file), **settings)
            printing.show(receipt, json, partial(_receipt, refit))
        elif list:
            printing.show(client.feedback_rows(task_id), json, _rows)
        else:
            printing.show(client.feedback_status(task_id, version), json, partial(_status, refit))


def _receipt(refit: str, answer: Any) -> "Parts":
    from quadcal.cli import printing

    return [
        "Stored {accepted} rows of feedback for {task_id}.".format(**answer),
        *printing.warnings(answer),
        *[refit] * bool(answer["accepted"]),
    ]


def _status(refit: str, answer: Any) -> "Parts":
    yield "{task_id} has {received} rows of feedback, of which version {version} lacks {pending}.".format(
        **answer
    )
    if answer["pending"]:
        yield refit


def _rows(items: Any) -> "Parts":
    from quadcal.cli import printing

    disagree = any("earlier_labels" in own for own in items)
    rows = [
        [
            own["row"],
            own["received_at"][:10],
            own["sampling"],
            printing.labels(own.get("labels", own["label"])),
            printing.labels(own.get("current_labels", own["current_label"])),
            *[printing.labels(own.get("earlier_labels"))] * disagree,
            printing.texts(own["fields"]),
        ]
        for own in items
    ]
    if not rows:
        return ["There is no feedback."]
    header = ["row", "received", "sampling", "sent as", "counts as", *["earlier said"] * disagree, "text"]
    table = printing.table(header, rows)
    table.columns[0].no_wrap = True  # A row's name must stay whole, to be copied into --remove.
    return [table]
