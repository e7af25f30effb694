"""Implements `quadcal suggest`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from quadcal.cli.connecting import RemoteSettings, connect
from quadcal.cli.options import AsJson, FileSettings, TaskId, Version, flag, given
from quadcal.cli.predict import open_input, read_options
from quadcal.settings import ModelSettings, StoreSettings, WorkerSettings

if TYPE_CHECKING:
    from quadcal.cli.printing import Parts


def suggest(
    task_id: TaskId,
    reading: FileSettings,
    remote: RemoteSettings,
    storage: StoreSettings,
    model: ModelSettings,
    worker: WorkerSettings,
    file: Annotated[
        str | None, typer.Argument(help="The texts to choose from; - for standard input. Default: the pool.")
    ] = None,
    count: Annotated[int | None, flag("count", "Suggest this many texts. Default: 20.", min=1)] = None,
    limit: Annotated[
        int | None, flag("limit", "Score this many texts of the pool. Default: 1,000.", min=1)
    ] = None,
    cursor: Annotated[
        int | None, flag("cursor", "Score the pool from this position on. Default: a random sample.", min=0)
    ] = None,
    version: Version = None,
    json: AsJson = False,
) -> None:
    """Suggest which unlabelled texts to label next."""
    from quadcal.cli import printing
    from quadcal.cli.progress import progress_bar
    from quadcal.files.reader import open_table

    inputs, notices = None, []
    with connect(remote, storage, model, worker, (task_id, version)) as client:
        if file:
            with open_input(file) as source:
                table = open_table(source, read_options(reading, client.interface(task_id, version), file))
                inputs, notices = table.examples(), table.notices()
        settings = given(count=count, limit=limit, cursor=cursor, version=version)
        with progress_bar("Scoring"):
            items = client.suggest(task_id, inputs, **settings)
    printing.show(items, json, _suggestions)
    for notice in notices:
        typer.echo(f"Warning: {printing.plain(notice)}", err=True)


def _suggestions(items: Any) -> "Parts":
    from quadcal.cli import printing

    rows = [
        [
            own["index"],
            f"{own['margin']:.3f}",
            printing.labels(own["prediction"].get("labels", own["prediction"]["label"])),
            printing.texts(own["input"]),
        ]
        for own in items
    ]
    header = ["index", "margin", "prediction", "text"]
    return [printing.table(header, rows) if rows else "None of those texts needs a label."]
