"""Implements `quadcal fit`, `list`, `show`, `activate` and `delete`."""

import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from quadcal.cli.catalogue import open_catalogue
from quadcal.cli.connecting import RemoteSettings, connect
from quadcal.cli.options import (
    AsJson,
    History,
    LabelledFileSettings,
    NoActivate,
    Note,
    OutOfScope,
    TaskId,
    Version,
    Yes,
    flag,
    given,
    read_config,
    repeated,
    training_files,
)
from quadcal.errors import InvalidInput, QuadCalError
from quadcal.settings import ModelSettings, StoreSettings, WorkerSettings

if TYPE_CHECKING:
    from quadcal.client import Client


def fit(
    reading: LabelledFileSettings,
    remote: RemoteSettings,
    storage: StoreSettings,
    model: ModelSettings,
    worker: WorkerSettings,
    file: Annotated[
        str | None,
        typer.Argument(
            help="CSV, TSV, JSON, XLSX or Parquet; - for standard input. Optional with --history.",
            show_default=False,
        ),
    ] = None,
    history: History = None,
    task_id: Annotated[str | None, flag("task-id", "Its name. An existing task gets a new version.")] = None,
    kind: Annotated[
        str | None, flag("kind", "classification by default; multilabel if a row may have several labels.")
    ] = None,
    method: Annotated[
        str | None, flag("method", "auto by default; quadcal only calibrates the model's own scores.")
    ] = None,
    label: Annotated[
        list[str] | None,
        repeated(
            "label", "A label and what it means. The file then needs no labels.", metavar="NAME[=DESCRIPTION]"
        ),
    ] = None,
    feature_column: Annotated[
        list[str] | None, repeated("feature-column", "A column of numbers or categories to learn from.")
    ] = None,
    no_text: Annotated[bool, flag("no-text", "Read only the feature columns, and no text.")] = False,
    out_of_scope: OutOfScope = None,
    config: Annotated[
        str | None, flag("config", "Other keys of POST /calibrators: JSON, or a file of it.")
    ] = None,
    no_activate: NoActivate = False,
    dry_run: Annotated[bool, flag("dry-run", "Show what was read and the prompt, and fit nothing.")] = False,
    note: Note = None,
    json: AsJson = False,
) -> None:
    """Fit a calibrator on a file of examples, and say how good it is."""
    from quadcal.cli import printing, reports

    if not (files := training_files(file, history)):
        raise InvalidInput("invalid_settings", "Give a file of examples, --history, or both.")
    settings = read_config(config) | given(
        task_id=task_id, kind=kind, method=method, out_of_scope=out_of_scope, note=note, **vars(reading)
    )
    if no_text and not (feature_column or settings.get("features")):
        raise InvalidInput("invalid_settings", "--no-text needs --feature-column.")
    settings |= given(feature_column=feature_column, prompt={"slots": []} if no_text else None)
    if label:
        described = {name.strip(): text for name, _, text in (each.partition("=") for each in label)}
        settings = {"labels": list(described)} | settings | {"descriptions": described}
    settings |= {"activate": False} if no_activate else {}
    with connect(remote, storage, model, worker) as client:
        if dry_run:
            printing.show(client.dry_run(**files, **settings), json, reports.dry_run)
        else:
            show_fit(client, client.start_fit(**files, **settings)["id"], json)


def list_tasks(remote: RemoteSettings, storage: StoreSettings, json: AsJson = False) -> None:
    """List the tasks."""
    from quadcal.cli import printing, reports

    with open_catalogue(remote, storage) as client:
        printing.show(client.calibrators(), json, reports.overview)


def show(
    task_id: TaskId,
    remote: RemoteSettings,
    storage: StoreSettings,
    version: Version = None,
    json: AsJson = False,
) -> None:
    """Show a task's report and its versions."""
    from quadcal.cli import printing, reports

    with open_catalogue(remote, storage) as client:
        printing.show(client.get(task_id, version), json, reports.calibrator)
        if not json and len(versions := client.versions(task_id)) > 1:
            printing.show(versions, json, reports.versions)


def activate(
    task_id: TaskId,
    version: Annotated[int, typer.Argument(min=1)],
    remote: RemoteSettings,
    storage: StoreSettings,
    expected: Annotated[
        int | None, flag("expected", "Change nothing unless this version is the active one.", min=1)
    ] = None,
    note: Note = None,
    json: AsJson = False,
) -> None:
    """Promote a version, or roll back to one."""
    from quadcal.cli import printing, reports

    with connect(remote, storage) as client:
        printing.show(
            client.activate(task_id, version, expected=expected, note=note), json, reports.activated
        )


def delete(
    task_id: TaskId,
    remote: RemoteSettings,
    storage: StoreSettings,
    yes: Yes = False,
    note: Note = None,
    json: AsJson = False,
) -> None:
    """Delete a task, with every version and all of its texts."""
    from quadcal.cli import printing

    if not yes and sys.stdin.isatty():
        typer.confirm(f"Delete {task_id!r} and all of its versions?", abort=True, err=True)
    with connect(remote, storage) as client:
        client.delete(task_id, note=note)
    printing.show({"deleted": task_id}, json, lambda _: [f"Deleted {task_id}."])


def show_fit(client: "Client", job_id: str, as_json: bool) -> None:
    """Follow a job and print its result."""
    from quadcal.cli import printing, reports
    from quadcal.cli.progress import progress_bar

    try:
        with progress_bar("Fitting") as bar:
            info = client.wait(job_id, on_progress=bar.follow)
    except KeyboardInterrupt:
        with suppress(QuadCalError):
            client.cancel(job_id)
        raise
    printing.show(info, as_json, reports.calibrator)
