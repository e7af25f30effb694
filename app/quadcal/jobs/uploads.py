"""Keeps a job's request in the store until it has run, so that the database holds no examples."""

import json
from contextlib import suppress
from typing import Any, TypeAlias

from quadcal.errors import Notice, Unavailable
from quadcal.jobs.queue import JobRow
from quadcal.schemas.requests import DistillRequest, FitRequest, RefitRequest
from quadcal.service.fit import FitContext
from quadcal.store.base import JOBS, Store
from quadcal.task.columns import Columns

JobRequest: TypeAlias = FitRequest | RefitRequest | DistillRequest
OPERATIONS: dict[type[JobRequest], str] = {
    FitRequest: "fit",
    RefitRequest: "refit",
    DistillRequest: "distill",
}


def write_upload(store: Store, task_id: str, request: dict[str, Any], context: FitContext) -> None:
    notices = [vars(notice) for notice in context.notices]
    upload = {"request": request, "choices": context.activation_count, "notices": notices}
    upload |= {"columns": context.columns.model_dump()} if context.columns else {}
    store.put_upload(task_id, context.job or "", json.dumps(upload).encode())


def read_upload(store: Store, job: JobRow) -> tuple[JobRequest, FitContext]:
    if (content := store.read_upload(job.task_id, job.id)) is None:
        raise _lost()
    try:
        return _parse(json.loads(content), job)
    except (ValueError, KeyError, TypeError):
        detail = f"The job's upload, {JOBS}/{job.task_id}~{job.id}, was damaged in the store. Send it again."
        raise Unavailable("upload_lost", detail) from None


def _parse(upload: dict[str, Any], job: JobRow) -> tuple[JobRequest, FitContext]:
    notices = [Notice(**notice) for notice in upload["notices"]]
    request = next(model for model, name in OPERATIONS.items() if name == job.operation)(**upload["request"])
    columns = Columns(**upload["columns"]) if "columns" in upload else None
    return request, FitContext(upload["choices"], job.id, notices, columns)


def require_upload(store: Store, job: JobRow) -> None:
    if (job.task_id, job.id) not in store.uploads():
        raise _lost()


def _lost() -> Unavailable:
    return Unavailable("upload_lost", "The job's upload is no longer in the store. Send it again.")


def discard_upload(store: Store, job: JobRow) -> None:
    with suppress(Unavailable):  # Pruning removes it later.
        store.remove_upload(job.task_id, job.id)
