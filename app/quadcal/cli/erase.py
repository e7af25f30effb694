"""Implements `quadcal erase`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from quadcal.cli.connecting import RemoteSettings, connect
from quadcal.cli.options import AsJson, Note, TaskId, Yes, file_source, flag, on_command_line, repeated
from quadcal.errors import InvalidInput, quoted
from quadcal.settings import ModelSettings, StoreSettings, WorkerSettings

if TYPE_CHECKING:
    from quadcal.answers import Erasure
    from quadcal.cli.printing import Parts


def erase(
    context: typer.Context,
    task_id: TaskId,
    remote: RemoteSettings,
    storage: StoreSettings,
    model: ModelSettings,
    worker: WorkerSettings,
    id: Annotated[list[str] | None, repeated("id", "The id that a row was sent with.")] = None,
    text: Annotated[list[str] | None, repeated("text", "A whole text, in any case and spacing.")] = None,
    ids_file: Annotated[
        str | None, flag("ids-file", "An ID on each line; - for standard input.", metavar="FILE")
    ] = None,
    texts_file: Annotated[
        str | None, flag("texts-file", "A text on each line; - for standard input.", metavar="FILE")
    ] = None,
    yes: Yes = False,
    note: Note = None,
    json: AsJson = False,
) -> None:
    """Remove some texts from everything that a task stores. This cannot be undone."""
    from quadcal.cli import printing
    from quadcal.cli.progress import progress_bar

    def named(name: str, values: list[str] | None, file: str | None) -> list[str]:
        # A variable that was set for another command, such as QUADCAL_TEXT, must not erase anything.
        typed = (values or []) if on_command_line(context, name) else []
        return typed + (_lines(file) if file and on_command_line(context, f"{name}s_file") else [])

    if ids_file == texts_file == "-":
        raise InvalidInput("invalid_settings", "Only one of the two files can be standard input.")
    ids, texts = named("id", id, ids_file), named("text", text, texts_file)
    if not (ids or texts):
        hint = "Give --id, --text, --ids-file or --texts-file."
        raise InvalidInput("invalid_settings", "Nothing is named to be erased.", hint=hint)
    if not yes and sys.stdin.isatty():
        what = [printing.counted(len(own), noun) for own, noun in ((ids, "ID"), (texts, "text")) if own]
        question = f"Erase {' and '.join(what)} from {task_id!r}, with any version whose prompt shows one?"
        typer.confirm(question, abort=True, err=True)
    with connect(remote, storage) as client:
        # A refit may be needed, on the model of this version. The task need not have an active one.
        serving = max(client.versions(task_id), key=lambda own: (own["active"], own["version"]), default=None)
    task = task_id, serving["version"] if serving else None
    with connect(remote, storage, model, worker, task, run_jobs=True) as client, progress_bar("Erasing"):
        erasure = client.erase(task_id, ids=ids, texts=texts, note=note)
    printing.show(erasure, json, _erased)


def _lines(file: str) -> list[str]:
    from quadcal.client.bodies import read
    from quadcal.files.decoding import split_lines

    try:
        content = read(file_source(file)).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidInput("invalid_file", f"{quoted(file, 200)} is not UTF-8.") from None
    return [line.strip() for line in split_lines([content]) if line.strip()]


def _erased(erasure: "Erasure") -> "Parts":
    from quadcal.cli.printing import counted

    if erasure["rows"] or erasure["removed_versions"]:
        yield f"Erased {counted(erasure['rows'], 'row')} from {erasure['task_id']}."
    else:
        yield f"{erasure['task_id']} has no row with such an ID or text, so nothing was erased."
    if erasure["rows"] and erasure["unknown_ids"]:
        yield f"No row had {erasure['unknown_ids']} of the IDs. Erase those rows by their texts."
    for version in erasure["removed_versions"]:
        yield f"Version {version} showed an erased text in its prompt, and was deleted."
    if erasure["version"]:
        yield f"Version {erasure['version']} was fitted without it, as a replacement."
