"""Implements `quadcal export` and `quadcal import`."""

from pathlib import Path
from typing import Annotated

import typer

from quadcal.cli.connecting import RemoteSettings, connect
from quadcal.cli.options import AsJson, NoActivate, Note, TaskId, Version, file_source, flag
from quadcal.settings import ModelSettings, StoreSettings, WorkerSettings


def export_version(
    task_id: TaskId,
    output: Annotated[Path, flag("output", "The zip file to write.", "-o")],
    remote: RemoteSettings,
    storage: StoreSettings,
    version: Version = None,
    no_examples: Annotated[
        bool, flag("no-examples", "Leave out the examples, which only a refit needs.")
    ] = False,
) -> None:
    """Export one version as a zip, for another server to import."""
    with connect(remote, storage) as client:
        size = output.write_bytes(client.export_version(task_id, version, examples=not no_examples))
    print(f"Wrote {size / 2**20:,.1f} MB to {output}.")


def import_version(
    task_id: TaskId,
    file: Annotated[str, typer.Argument(help="The zip that an export gave; - for standard input.")],
    remote: RemoteSettings,
    storage: StoreSettings,
    model: ModelSettings,
    worker: WorkerSettings,
    no_activate: NoActivate = False,
    note: Note = None,
    json: AsJson = False,
) -> None:
    """Import an exported version as the task's next version."""
    from quadcal.cli import printing, reports

    with connect(remote, storage, model, worker) as client:
        info = client.import_version(task_id, file_source(file), activate=not no_activate, note=note)
    printing.show(info, json, reports.calibrator)
