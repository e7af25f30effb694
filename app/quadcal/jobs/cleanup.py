"""Removes what deleted tasks and ended jobs have left in the store and the database."""

from contextlib import suppress

from sqlalchemy import delete, select, union

from quadcal.database.connection import Database
from quadcal.database.schema import JOBS, TRAFFIC
from quadcal.errors import QuadCalError
from quadcal.jobs.queue import ERASED_MESSAGE, Queue, is_open, job_age_s
from quadcal.registry.history import History
from quadcal.registry.rows import expire, tidy
from quadcal.store.base import Store

_DAY_S = 86400
# An upload is written just before its job. One that has had no job for this long never will.
_ORPHANED_AFTER_S = 600


def clean_up(store: Store, database: Database, queue: Queue, retention_days: float) -> int:
    """Finish interrupted deletes, remove expired rows and orphaned uploads, and count the jobs forgotten."""
    deleted = {task_id for task_id in store.task_ids() if store.finish_delete(task_id)}
    for task_id in set(store.task_ids()) - deleted:
        with suppress(QuadCalError):
            log = expire(history := History(store, task_id), history.log())
            if not log.state.absorbed.issubset(history.versions):
                tidy(history)  # The removal of a version was interrupted.
    with database.reading() as connection:
        quoting = select(JOBS.c.task_id).where(JOBS.c.error_detail != ERASED_MESSAGE)
        recorded = set(connection.scalars(union(select(TRAFFIC.c.task_id), quoting)))
    for task_id in deleted & recorded:
        erase_records(store, database, queue, task_id)
    for task_id, job_id in store.uploads():
        job = queue.get(job_id)
        with suppress(ValueError):  # The file's name is not a job's ID.
            if not is_open(job) if job else job_age_s(job_id) > _ORPHANED_AFTER_S:
                store.remove_upload(task_id, job_id)
    return queue.prune(retention_days * _DAY_S)


def erase_records(store: Store, database: Database, queue: Queue, task_id: str) -> None:
    """Erase a deleted task's traffic counts, and its jobs' error messages, which may quote its texts."""
    counted = TRAFFIC.c.task_id == task_id, TRAFFIC.c.version <= store.listing(task_id).deleted()
    with database.writing() as connection:
        connection.execute(delete(TRAFFIC).where(*counted))
    queue.erase_messages(task_id)
