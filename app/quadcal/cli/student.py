"""Implements `quadcal distill` and `quadcal onnx`."""

from pathlib import Path
from typing import Annotated

from quadcal.cli.connecting import RemoteSettings, connect
from quadcal.cli.options import AsJson, NoActivate, Note, TaskId, Version, flag, given
from quadcal.cli.tasks import show_fit
from quadcal.settings import ModelSettings, StoreSettings, WorkerSettings


def distill(
    task_id: TaskId,
    remote: RemoteSettings,
    storage: StoreSettings,
    model: ModelSettings,
    worker: WorkerSettings,
    max_disagreement: Annotated[
        float | None, flag("max-disagreement", "Differ from the full calibrator on at most this share.")
    ] = None,
    texts: Annotated[int | None, flag("texts", "Use at most this many texts of the pool.")] = None,
    version: Version = None,
    no_activate: NoActivate = False,
    note: Note = None,
    json: AsJson = False,
) -> None:
    """Add a version with a student: a small, fast model that learns from the task's pool."""
    settings = given(
        max_disagreement=max_disagreement, limit=texts, version=version, activate=not no_activate, note=note
    )
    with connect(remote, storage, model, worker, (task_id, version), run_jobs=True) as client:
        show_fit(client, client.start_distill(task_id, **settings)["id"], json)


def onnx(
    task_id: TaskId,
    output: Annotated[Path, flag("output", "The zip file to write.", "-o")],
    remote: RemoteSettings,
    storage: StoreSettings,
    version: Version = None,
) -> None:
    """Export a version's student, to run with only ONNX Runtime and the tokenizers library."""
    with connect(remote, storage) as client:
        size = output.write_bytes(client.export_onnx(task_id, version))
    print(f"Wrote {size / 2**20:,.1f} MB to {output}.")
