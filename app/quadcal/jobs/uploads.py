"""Keeps a job's request in the store until it has run, so that the database holds no examples."""

import json
from contextlib import suppress
from typing import Any, TypeAlias

from quadcal.errors import Notice, Unavailable
from quadcal.jobs.queue import JobRow
from quadcal.schemas.requests import DistillRequest, FitRequest, RefitRequest
from quadcal.service.versions import FitContext
from quadcal.store.base import JOBS, Store
from quadcal.task.columns import Columns

JobRequest: TypeAlias = FitRequest | RefitRequest | DistillRequest
OPERATIONS: dict[type[JobRequest], str] = {
    FitRequest: "fit",
    RefitRequest: "refit",
    DistillRequest: "distill",
}
ERASE = "erase"


def write_upload(store: Store, task_id: str, request: dict[str, Any], context: FitContext) -> None:
    notices = [vars(notice) for notice in context.notices]
    upload = {"request": request, "choices": context.activation_count, "notices": notices}
    upload |= {"replaces": context.replaces, "flag_columns": context.flag_columns}
    upload |= {"by": context.by, "note": context.note}
    upload |= {"columns": context.columns.model_dump()} if context.columns else {}
    store.put_upload(task_id, context.job or "", json.dumps(upload).encode())


def read_content(store: Store, job: JobRow) -> bytes:
    if (content := store.read_upload(job.task_id, job.id)) is None:
        raise Unavailable("upload_lost", "The job's upload is no longer in the store.", hint="Send it again.")
    return content


def parse_upload(content: bytes, job: JobRow) -> tuple[JobRequest, FitContext, bool]:
    """Return the request, its context, and whether an erasure has changed it."""
    try:
        return *_parse(upload := json.loads(content), job), "erasures" in upload
    except (ValueError, KeyError, TypeError):
        detail = f"The job's upload, {JOBS}/{job.task_id}~{job.id}, was damaged in the store."
        raise Unavailable("upload_lost", detail, hint="Send it again.") from None


def _parse(upload: dict[str, Any], job: JobRow) -> tuple[JobRequest, FitContext]:
    notices = [Notice(**notice) for notice in upload["notices"]]
    request = next(model for model, name in OPERATIONS.items() if name == job.operation)(**upload["request"])
    columns = Columns(**upload["columns"]) if "columns" in upload else None
    others = upload.get("replaces"), upload.get("flag_columns", ()), upload.get("by"), upload.get("note")
    return request, FitContext(upload["choices"], job.id, notices, columns, *others)


def discard_upload(store: Store, job: JobRow) -> None:
    with suppress(Unavailable):  # Pruning removes it later.
        store.remove_upload(job.task_id, job.id)
