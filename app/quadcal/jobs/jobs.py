"""Accepts, shows and cancels jobs. An upload waits in the store, so the database holds no examples."""

import hashlib
import json
import re
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from quadcal.actor import ACTOR
from quadcal.database.connection import Database
from quadcal.errors import Conflict, InvalidInput, NotFound, Notice, Unavailable, quoted
from quadcal.failures import QueueFull
from quadcal.jobs.cleanup import clean_up, erase_records
from quadcal.jobs.erasing import write_erasure
from quadcal.jobs.queue import JobRow, Queue, new_job_id
from quadcal.jobs.runner import Runner
from quadcal.jobs.uploads import ERASE, OPERATIONS, JobRequest, discard_upload, write_upload
from quadcal.jobs.view import Job, JobList
from quadcal.logs import REQUEST_ID
from quadcal.pipeline.kinds import KINDS
from quadcal.pipeline.kinds.base import FitPlan
from quadcal.pipeline.plan import plan_fit, refit_method
from quadcal.pipeline.revision import changes_labels
from quadcal.registry.history import History
from quadcal.schemas.requests import DistillRequest, EraseRequest, RefitRequest
from quadcal.schemas.responses import Erasure
from quadcal.service import catalogue, tasks
from quadcal.service.erase import read_request
from quadcal.service.fit import check_revision
from quadcal.service.pool import require_room
from quadcal.service.service import Service
from quadcal.service.student import check_distillable
from quadcal.service.versions import FitContext
from quadcal.task.columns import Columns
from quadcal.task.features import with_plain_numbers
from quadcal.task.rows import RawRow, as_object, field_names, is_reserved, stripped
from quadcal.task.task import TASK_ID_PATTERN, Task


@dataclass(frozen=True)
class Submission:
    """Describes a job that a caller has asked for."""

    request: JobRequest | EraseRequest
    task_id: str | None
    key: str | None = None  # This is the Idempotency-Key header.
    waits_for_model: bool = False  # If true, the job is accepted while the model is unreachable.
    notices: Sequence[Notice] = ()
    columns: Columns | None = None
    flag_columns: Sequence[str] = ()


class Jobs:
    """Gives the routes their operations on jobs."""

    def __init__(self, service: Service, database: Database, retention_days: float = 7) -> None:
        self._service, self._store = service, service.store
        self._database = database
        self._queue = Queue(database, service.registry)
        self._retention_days = retention_days
        self.runner = Runner(service, self._queue, self.clean_up)

    def close(self) -> None:
        self.runner.stop()
        self._database.close()

    def submit(self, submission: Submission) -> str:
        """Store a job durably and return its ID. Bad input is refused here, not in the job."""
        task_id, keys = submission.task_id or _new_task_id(), _digests(submission)
        ACTOR.get().require_own_name(task_id)
        if keys and (earlier := self._earlier_job_id(**keys)):
            return earlier
        if (count := self._queue.count_open()) >= self._service.limits.max_queue:
            raise QueueFull(
                f"{count} fits are under way, which is the limit (--max-queue).", hint="Try again soon."
            )
        job_id, history = new_job_id(), self._service.registry.history(task_id)
        if isinstance(request := submission.request, EraseRequest):
            if not self._queue.open_jobs(task_id):
                history.require()
            operation, plan, erased = ERASE, None, read_request(self._service, task_id, request)
            write_erasure(self._store, job_id, erased, Erasure(task_id=task_id), set(), request.texts)
        else:
            operation, plan = OPERATIONS[type(request)], self._store_fit(request, submission, history, job_id)
        job = None
        try:
            job = self._queue.add(
                id=job_id,
                task_id=task_id,
                operation=operation,
                after_version=history.listing.highest(),
                request_id=REQUEST_ID.get(),
                **keys,
            )
        finally:
            if job is None:
                self._store.remove_upload(task_id, job_id)
        if job is None:
            return self.submit(submission)
        self.runner.enqueue(job, plan)
        return job_id

    def get(self, job_id: str) -> Job:
        run = self.runner.runs.get(job_id)
        if (row := self._visible(job_id)) is None:
            if run and not run.ended.done():
                self._queue.restore(run.job)
            row = self._row(job_id)
        unrecorded = run.error if run and run.ended.done() else None
        # The database may have failed just after the version was published.
        if unrecorded and (version := self._queue.published_version(row)):
            job = Job.of(row).model_copy(update={"status": "succeeded", "version": version})
        else:
            job = Job.of(row, unrecorded)
        if job.version:
            with suppress(NotFound, Conflict):
                job.result = catalogue.describe(self._service, job.task_id, job.version)
        return job

    def page(self, task_id: str | None, cursor: str | None, limit: int) -> JobList:
        rows = self._queue.page(task_id, ACTOR.get().tasks, cursor, limit + 1)
        return JobList(
            items=list(map(Job.of, rows[:limit])), next=rows[limit - 1].id if rows[limit:] else None
        )

    def cancel(self, job_id: str) -> Job:
        self._cancel(self._row(job_id))
        if (job := self.get(job_id)).status != "cancelled":
            raise Conflict("job_ended", f"The job has already {job.status}, so it cannot be cancelled.")
        return job

    def delete_task(self, task_id: str) -> None:
        """Cancel the task's jobs and delete it. If the database is down, its records are erased later."""
        jobs = self._cancel_all(task_id)
        try:
            tasks.delete(self._service, task_id)
        except NotFound:
            if not jobs:
                raise
        finally:
            with suppress(Unavailable):
                erase_records(self._store, self._database, self._queue, task_id)

    def delete_version(self, task_id: str, version: int) -> None:
        """Remove a version. Removing the last one deletes the task, with its jobs and its records."""
        if tasks.check_removable(self._service, task_id, version).versions == [version]:
            self._cancel_all(task_id)
        tasks.delete_version(self._service, task_id, version)
        if not self._store.versions(task_id):
            with suppress(Unavailable):
                erase_records(self._store, self._database, self._queue, task_id)

    def clean_up(self) -> int:
        """Remove what deleted tasks and old jobs have left, and return how many jobs were forgotten."""
        return clean_up(self._store, self._database, self._queue, self._retention_days)

    def _store_fit(
        self, request: JobRequest, submission: Submission, history: History, job_id: str
    ) -> FitPlan | None:
        """Check and store a request for a version, and return its plan if it is a new fit."""
        stored, plan = self._check(request, submission)
        if plan and plan.for_pool:
            require_room(self._service, history.task_id, plan.for_pool)
        # A job that is planned again is told its fields, so the warning that they were guessed is kept.
        guessed = [each for each in plan.notices if each.code == "fields_guessed"] if plan else []
        context = replace(
            FitContext.of(history),
            job=job_id,
            notices=[*submission.notices, *guessed],
            columns=submission.columns,
            flag_columns=submission.flag_columns,
        )
        write_upload(self._store, history.task_id, stored, context)
        return plan

    def _check(self, request: JobRequest, submission: Submission) -> tuple[dict[str, Any], FitPlan | None]:
        """Refuse a bad request. Return it in the form that is stored, with its plan if it is a new fit."""
        service, plan = self._service, None
        if isinstance(request, RefitRequest):
            history = service.registry.history(submission.task_id or "")
            old = service.registry.serving_version(history, request.version, strict=True)
            refit_method(history.open(old.version).summary(), request)
            needs_model = bool(request.changes_nothing and old.model)
            stored = request.model_dump(exclude_unset=True, exclude={"examples", "history"}) | {
                "version": old.version
            }
            if changes_labels(request) or request.pool:
                task = check_revision(service, history, old.version, request, submission.flag_columns)
                stored["examples"] = _stripped_examples(task, request.examples or [])
                stored["history"] = _stripped_examples(task, request.history)
        elif isinstance(request, DistillRequest):
            version = check_distillable(service, submission.task_id or "", request)
            needs_model, stored = True, request.model_dump() | {"version": version}
        else:
            plan = plan_fit(request, service.scorer, service.limits)
            prompt = plan.task.prompt
            needs_model, fields = prompt is not None, prompt.template_fields if prompt else []
            features = plan.task.feature_fields
            stored = request.model_dump(exclude_unset=True, exclude={"examples", "history"})
            examples = list(map(as_object, KINDS[request.kind].as_examples(request.examples, "examples")))
            stored["examples"] = [stripped(row, fields + features) for row in examples]
            history_rows = KINDS[request.kind].as_examples(request.history, "history")
            stored["history"] = [stripped(as_object(row), fields + features) for row in history_rows]
            guessed = request.prompt.template is None and fields not in ([], ["text"])
            if guessed and set(fields) != set(field_names([*examples, *history_rows])):
                # The stored rows lack their unused values, so the same fields could not be guessed again.
                stored.setdefault("prompt", {})["slots"] = fields
            if prompt or features:
                stored["features"] = features
            if features and request.prompt.template is None:
                stored.setdefault("prompt", {})["slots"] = fields
            if demonstrations := request.prompt.demonstrations:
                stored["prompt"]["demonstrations"] = [
                    stripped(row, fields + features) for row in demonstrations
                ]
        if needs_model and service.scorer and not submission.waits_for_model:
            service.scorer.identity()
        return stored, plan

    def _cancel_all(self, task_id: str) -> list[JobRow]:
        jobs = []
        with suppress(Unavailable):
            jobs = self._queue.open_jobs(task_id)
            for job in jobs:
                self._cancel(job)
        return jobs

    def _cancel(self, job: JobRow) -> None:
        if self._queue.end(job.id, None):
            if run := self.runner.runs.get(job.id):
                run.abandon()
            discard_upload(self._store, job)

    def _earlier_job_id(self, idempotency_key: str, fingerprint: str) -> str | None:
        if (job := self._queue.with_key(idempotency_key)) and job.fingerprint != fingerprint:
            detail = "This Idempotency-Key came before with another request."
            raise InvalidInput("idempotency_key_reused", detail, hint="Use a new key for each request.")
        return job.id if job else None

    def _visible(self, job_id: str) -> JobRow | None:
        job = self._queue.get(job_id)
        return job if job and ACTOR.get().reaches(job.task_id) else None

    def _row(self, job_id: str) -> JobRow:
        if (job := self._visible(job_id)) is None:
            raise NotFound(
                "unknown_job",
                f"There is no job {quoted(job_id)}.",
                hint="GET /jobs lists those that are kept.",
            )
        return job


def _new_task_id() -> str:
    """Make up an ID, which matches the caller's patterns if one of them leaves room for that."""
    actor, unique = ACTOR.get(), secrets.token_hex(6)
    names = [f"task-{unique}", *(own.replace("*", unique) for own in actor.tasks if "*" in own)]
    return next((own for own in names if actor.reaches(own) and re.fullmatch(TASK_ID_PATTERN, own)), names[0])


def _stripped_examples(task: Task, examples: Sequence[RawRow]) -> list[dict[str, Any]]:
    """Return a refit's examples under the task's own field names, with nothing that it does not read."""
    rows = [task.columns.apply(as_object(row)) for row in examples] if task.columns else examples
    rows = [with_plain_numbers(as_object(row), task.features) for row in rows]
    read = {"text", *task.fields}
    return [
        {key: value for key, value in stripped(row, task.fields).items() if key in read or is_reserved(key)}
        for row in map(as_object, KINDS[task.kind].as_examples(rows, "examples"))
    ]


def _digests(submission: Submission) -> dict[str, str]:
    if submission.key is None:
        return {}
    body = submission.request.model_dump()
    if isinstance(submission.request, RefitRequest):
        # In a refit, an empty value clears a setting that leaving the key out would keep.
        given = submission.request.model_fields_set
        body |= {key: "cleared" for key in ("options", "priors") if key in given and not body[key]}
    request = json.dumps([type(submission.request).__name__, submission.task_id, body], sort_keys=True)
    texts = {"idempotency_key": ACTOR.get().own(submission.key), "fingerprint": request}
    return {name: hashlib.sha256(text.encode()).hexdigest() for name, text in texts.items()}
