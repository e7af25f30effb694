"""Implements `quadcal prune`, which works on the store while servers are using it."""

from contextlib import closing
from typing import Annotated

import typer

from quadcal.actor import set_note
from quadcal.cli.options import Note, flag
from quadcal.errors import QuadCalError
from quadcal.settings import StoreSettings

TaskIds = Annotated[list[str] | None, typer.Argument(help="Default: every task.", show_default=False)]


def prune(
    storage: StoreSettings,
    keep: Annotated[
        int, flag("keep", "How many of each task's latest versions stay, besides the active one.", min=1)
    ],
    tasks: TaskIds = None,
    keep_jobs_days: Annotated[
        float, flag("keep-jobs-days", "Forget jobs that ended this long ago.", min=0)
    ] = 7,
    note: Note = None,
) -> None:
    """Remove old versions and finished jobs."""
    from quadcal.database.connection import open_database
    from quadcal.jobs.jobs import Jobs
    from quadcal.service.service import Service
    from quadcal.service.tasks import prune as prune_versions
    from quadcal.store.opening import open_store, stored_tasks

    set_note(note)
    database = open_database(storage)
    service = Service(open_store(storage.store, create=False), None)
    for task_id in stored_tasks(service.store, tasks):
        try:
            removed = prune_versions(service, task_id, keep)
            print(
                f"{task_id}: removed {'versions ' + ', '.join(map(str, removed)) if removed else 'nothing'}"
            )
        except QuadCalError as error:
            print(f"{task_id}: left as it is. {error}")
    with closing(Jobs(service, database, keep_jobs_days)) as jobs:
        print(f"Forgot {jobs.clean_up()} finished jobs.")
