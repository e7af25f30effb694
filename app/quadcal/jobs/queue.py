"""Keeps the table of jobs. Only the process that holds a job's lease may finish it."""

import secrets
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeAlias

from sqlalchemy import Row, delete, false, func, insert, or_, select, update
from sqlalchemy.exc import IntegrityError

from quadcal import metrics
from quadcal.caller import Progress
from quadcal.database.connection import Database
from quadcal.database.schema import JOBS
from quadcal.errors import QuadCalError
from quadcal.failures import Abandoned, ModelMismatch
from quadcal.registry.registry import Registry

JobRow: TypeAlias = Row[*tuple[Any, ...]]

LEASE_S = 8.0
ERASED_MESSAGE = "This message may have quoted texts that have been erased since, so it was erased too."

_OPEN = JOBS.c.status.in_(["queued", "running"])


def new_job_id() -> str:
    """Return a new job ID. IDs sort by creation time."""
    return f"{time.time_ns() // 1000:014x}{secrets.token_hex(5)}"


def job_age_s(job_id: str) -> float:
    return time.time() - int(job_id[:14], 16) / 1e6


def is_open(job: JobRow) -> bool:
    return job.status in ("queued", "running")


class Queue:
    """Reads and changes the table of jobs on behalf of one process."""

    def __init__(self, database: Database, registry: Registry) -> None:
        self._database, self._registry = database, registry
        self._owner = secrets.token_hex(8)

    def add(self, **values: Any) -> JobRow | None:
        """Add a job leased to this process. Return None if its idempotency key has just been taken."""
        initial = {"status": "queued", "attempts": 0, "created_at": time.time(), **vars(Progress())}
        try:
            with self._database.writing() as connection:
                return connection.execute(
                    insert(JOBS).values(values | initial | self._lease()).returning(JOBS)
                ).one()
        except IntegrityError:
            return None

    def get(self, job_id: str) -> JobRow | None:
        return next(iter(self._select(JOBS.c.id == job_id)), None)

    def with_key(self, key: str) -> JobRow | None:
        return next(iter(self._select(JOBS.c.idempotency_key == key)), None)

    def page(
        self, task_id: str | None, patterns: Sequence[str], before: str | None, limit: int
    ) -> list[JobRow]:
        """Return a page of the jobs whose tasks match a pattern, newest first."""
        likes = (JOBS.c.task_id.like(own.replace("_", "/_").replace("*", "%"), "/") for own in patterns)
        of_task = [or_(false(), *likes), *([JOBS.c.task_id == task_id] if task_id else [])]
        return self._select(*of_task, *([JOBS.c.id < before] if before else []), limit=limit)

    def open_jobs(self, task_id: str | None = None) -> list[JobRow]:
        return self._select(_OPEN, *([JOBS.c.task_id == task_id] if task_id else []))

    def count_open(self) -> int:
        with self._database.reading() as connection:
            return connection.scalar(select(func.count()).where(_OPEN)) or 0

    def start(self, job_id: str) -> JobRow | None:
        """Mark the job as running and return it, or return None if this process no longer holds it."""
        change = (
            update(JOBS).where(*self._owned(job_id)).values(status="running", attempts=JOBS.c.attempts + 1)
        )
        with self._database.writing() as connection:
            return connection.execute(change.returning(JOBS)).one_or_none()

    def renew(self, progress: Mapping[str, Progress]) -> set[str]:
        """Record progress and extend leases. Return the jobs that this process no longer holds."""
        with self._database.writing() as connection:
            return {
                job_id
                for job_id, state in sorted(progress.items())
                if not connection.execute(
                    update(JOBS).where(*self._owned(job_id)).values(vars(state) | self._lease())
                ).rowcount
            }

    def adopt(self, exclude: Collection[str]) -> JobRow | None:
        """Take over the oldest job whose lease has expired."""
        expired = _OPEN, JOBS.c.lease_until < time.time(), JOBS.c.id.not_in(exclude)
        if not self._select(*expired, limit=1):
            return None
        oldest = (
            select(JOBS.c.id).where(*expired).order_by(JOBS.c.id).limit(1).with_for_update(skip_locked=True)
        )
        change = update(JOBS).where(JOBS.c.id == oldest.scalar_subquery()).values(self._lease())
        with self._database.writing() as connection:
            return connection.execute(change.returning(JOBS)).one_or_none()

    def release(self) -> None:
        """Give up every job, for another process to take at once. An orderly stop costs no attempt."""
        owned = update(JOBS).where(_OPEN, JOBS.c.owner == self._owner)
        with self._database.writing() as connection:
            connection.execute(owned.where(JOBS.c.status == "running").values(attempts=JOBS.c.attempts - 1))
            connection.execute(owned.values(status="queued", owner=None, lease_until=0, **vars(Progress())))

    def end(
        self, job_id: str, outcome: Mapping[str, Any] | QuadCalError | None, progress: Progress | None = None
    ) -> JobRow | None:
        """End a job with the columns of its result, or with an error. Any process may cancel it with None.

        The row is locked throughout, and the store is asked first. So a job that has made a version has
        succeeded, whenever a process dies. Returns None if the job could not be ended.
        """
        conditions = (JOBS.c.id == job_id, _OPEN) if outcome is None else self._owned(job_id)
        with self._database.writing() as connection:
            if (
                job := connection.execute(select(JOBS).where(*conditions).with_for_update()).one_or_none()
            ) is None:
                return None
            if not isinstance(outcome, Mapping) and (version := self.published_version(job)):
                outcome = {"version": version}
            values = vars(progress or Progress(job.stage, job.done, job.total)) | _ending(outcome)
            job = connection.execute(update(JOBS).where(*conditions).values(values).returning(JOBS)).one()
        metrics.JOBS.labels(job.status).inc()
        return job

    def publish(self, job_id: str, add: Callable[[], int | None]) -> int | None:
        """Call `add` unless the job has a version, and return its version. The lock lets it make only one."""
        with self._database.writing() as connection:
            if (
                job := connection.execute(
                    select(JOBS).where(*self._owned(job_id)).with_for_update()
                ).one_or_none()
            ) is None:
                raise Abandoned("The job was cancelled, or another process has taken it over.")
            return self.published_version(job) or add()

    def wait_for_publishers(self, task_id: str) -> None:
        """Return once no job of the task is still in a call of `publish` that had begun before."""
        with self._database.writing() as connection:
            locking = select(JOBS.c.id).where(JOBS.c.task_id == task_id, _OPEN).order_by(JOBS.c.id)
            connection.execute(locking.with_for_update())

    def erase_messages(self, task_id: str) -> None:
        """Erase the messages of the task's failed jobs, which may quote its texts."""
        quoting = JOBS.c.task_id == task_id, JOBS.c.error_detail != ERASED_MESSAGE
        with self._database.writing() as connection:
            erased = (
                update(JOBS)
                .where(*quoting)
                .values(error_detail=ERASED_MESSAGE, error_hint="", error_params={})
            )
            connection.execute(erased)

    def published_version(self, job: JobRow) -> int | None:
        """Return the version that the job has made, according to the store."""
        return self._registry.history(job.task_id).made_by(job.id, job.after_version)

    def restore(self, job: JobRow) -> bool:
        """Add a job again if its row has gone with the database, and return whether it had."""
        keys = ("id", "task_id", "operation", "after_version", "request_id", "idempotency_key", "fingerprint")
        return self.get(job.id) is None and self.add(**{key: getattr(job, key) for key in keys}) is not None

    def prune(self, older_than_s: float) -> int:
        with self._database.writing() as connection:
            return connection.execute(
                delete(JOBS).where(JOBS.c.finished_at <= time.time() - older_than_s)
            ).rowcount

    def _select(self, *conditions: Any, limit: int | None = None) -> list[JobRow]:
        with self._database.reading() as connection:
            return list(
                connection.execute(select(JOBS).where(*conditions).order_by(JOBS.c.id.desc()).limit(limit))
            )

    def _owned(self, job_id: str) -> tuple[Any, ...]:
        return JOBS.c.id == job_id, JOBS.c.owner == self._owner, _OPEN

    def _lease(self) -> dict[str, Any]:
        return {"owner": self._owner, "lease_until": time.time() + LEASE_S}


def _ending(outcome: Mapping[str, Any] | QuadCalError | None) -> dict[str, Any]:
    values: dict[str, Any] = {"finished_at": time.time(), "owner": None}
    if outcome is None:
        return values | {"status": "cancelled"}
    if not isinstance(outcome, QuadCalError):
        return {**values, "status": "succeeded", "stage": "done", **outcome}
    if outcome.status >= 429 or isinstance(outcome, ModelMismatch):
        # The fault was not the request's, so a retry with the same key should try again.
        values["idempotency_key"] = None
    # PostgreSQL cannot store a NUL character.
    detail, hint = outcome.detail.replace("\0", " "), outcome.hint.replace("\0", " ")
    values |= {"status": "failed", "error_status": outcome.status, "error_code": outcome.code}
    return values | {"error_detail": detail, "error_hint": hint, "error_params": outcome.params}
