"""Defines the routes that make a version or erase texts. Each is a job, for which the request waits."""

import asyncio
import re
import time
from typing import Annotated, Any

from anyio.to_thread import run_sync
from fastapi import APIRouter, Body, Header, Query, Request, Response

from quadcal.api import examples
from quadcal.api.bodies import BodyRoute, as_json
from quadcal.api.form_files import read_upload
from quadcal.api.forms import part_names, read_form, upload_form
from quadcal.api.parameters import RECORDED, IdempotencyKey, TaskId
from quadcal.api.uploads import file_columns, file_info
from quadcal.errors import Unavailable
from quadcal.jobs.jobs import Jobs, Submission
from quadcal.jobs.uploads import JobRequest
from quadcal.jobs.view import Job
from quadcal.pipeline.dry_run import DryRun, dry_run
from quadcal.schemas.requests import DistillRequest, EraseRequest, FitRequest, RefitRequest
from quadcal.schemas.responses import Erasure, FilePreview
from quadcal.schemas.versions import CalibratorInfo
from quadcal.server.executor import BoundedExecutor
from quadcal.service.service import Service
from quadcal.task.values import scalar_to_text

Prefer = Annotated[
    str | None,
    Header(description="`respond-async` answers 202 with a job at once, and `wait=N` after N seconds."),
]

_ACCEPTED: dict[int | str, Any] = {202: {"model": Job, "description": "The job continues at `Location`."}}
_FEATURE_COLUMN = "A column of numbers or categories. Repeat it to name several."
_LABELLED = "If false, no column is read as the label. Default: true."
_POLL_S = 0.25


def fit_routes(service: Service, jobs: Jobs) -> APIRouter:
    routes = APIRouter(tags=["Calibrators"], route_class=BodyRoute)
    checks = BoundedExecutor("uploads", service.limits.max_queue, threads=4)

    @routes.post(
        "/calibrators",
        status_code=201,
        dependencies=RECORDED,
        response_model=CalibratorInfo,
        responses={200: {"model": DryRun, "description": "The answer to `dry_run`."}, **_ACCEPTED},
        openapi_extra=upload_form(
            has_history=True,
            labelled=_LABELLED,
            feature_column=_FEATURE_COLUMN,
            task_id="It is generated if left out.",
            kind="The kind of task, such as multilabel. Default: classification.",
            method="See GET /methods.",
            out_of_scope='A label that means "none of these". Repeat it to name several.',
        ),
    )
    async def fit(
        body: Annotated[FitRequest, Body(openapi_examples=examples.FIT)],
        request: Request,
        is_dry_run: Annotated[
            bool, Query(alias="dry_run", description="Show what was read, and fit nothing.")
        ] = False,
        prefer: Prefer = None,
        idempotency_key: IdempotencyKey = None,
    ) -> Response:
        """Fit and store a calibrator. Fitting a task again adds a version, which predictions then use."""
        if not is_dry_run:
            return await submit(body, body.task_id, idempotency_key, request)
        result = await checks.run(dry_run, body, service.scorer, service.limits)
        result.file, result.warnings[:0] = file_info(request)
        return as_json(result, 200)

    @routes.post(
        "/calibrators/{task_id}/refit",
        status_code=201,
        dependencies=RECORDED,
        response_model=CalibratorInfo,
        responses=_ACCEPTED,
        openapi_extra=upload_form(has_history=True, method="The default is the version's own."),
    )
    async def refit(
        task_id: TaskId,
        body: Annotated[RefitRequest, Body(openapi_examples=examples.REFIT)],
        request: Request,
        prefer: Prefer = None,
        idempotency_key: IdempotencyKey = None,
    ) -> Response:
        """Add a version from the stored examples: with other labels, more rows, another method or model."""
        return await submit(body, task_id, idempotency_key, request)

    @routes.post(
        "/calibrators/{task_id}/distill",
        status_code=201,
        dependencies=RECORDED,
        response_model=CalibratorInfo,
        responses=_ACCEPTED,
    )
    async def distill(
        task_id: TaskId,
        body: Annotated[DistillRequest, Body(openapi_examples=examples.DISTILL)],
        request: Request,
        prefer: Prefer = None,
        idempotency_key: IdempotencyKey = None,
    ) -> Response:
        """Add a version with a student: a small, fast model that learns from the task's pool."""
        return await submit(body, task_id, idempotency_key, request)

    @routes.post(
        "/calibrators/{task_id}/erase", dependencies=RECORDED, response_model=Erasure, responses=_ACCEPTED
    )
    async def erase(
        task_id: TaskId,
        body: Annotated[EraseRequest, Body(openapi_examples=examples.ERASE)],
        request: Request,
        prefer: Prefer = None,
        idempotency_key: IdempotencyKey = None,
    ) -> Response:
        """Remove some inputs from all that the task stores. A version whose prompt shows one is replaced."""
        return await submit(body, task_id, idempotency_key, request)

    preview_form = upload_form(
        kind="The kind of task. Default: classification.", labelled=_LABELLED, feature_column=_FEATURE_COLUMN
    )

    @routes.post("/files", openapi_extra=preview_form)
    async def preview(request: Request) -> FilePreview:
        """Show how a file would be read: its columns and first rows. Nothing is stored."""
        parts = await read_form(request, part_names(preview_form), service.limits)
        _, table, _ = await request.app.state.parsing.run(read_upload, request, parts, watch=request)
        rows = [
            {name: str(scalar_to_text(record.get(name)) or "")[:500] for name in table.info.columns[:100]}
            for record in table.sample[:5]
        ]
        return FilePreview(**dict(table.info), rows=rows, warnings=table.notices())

    async def submit(
        body: JobRequest | EraseRequest, task_id: str | None, key: str | None, request: Request
    ) -> Response:
        wait_s = _preferred_wait(",".join(request.headers.getlist("prefer")))
        file, notices = file_info(request)
        layout = file_columns(request), file.flag_columns if file else ()
        submission = Submission(body, task_id, key, wait_s is not None, notices, *layout)
        job = await _wait_for_job(jobs, await checks.run(jobs.submit, submission), wait_s)
        root = request.scope["root_path"]
        if wait_s == 0 or not job.ended:
            return as_json(
                job, 202, {"Location": f"{root}/jobs/{job.id}", "Preference-Applied": "respond-async"}
            )
        if isinstance(info := job.outcome(), Erasure):
            return as_json(info, 200)
        suffix = "" if info.active else f"/versions/{info.version}"
        return as_json(info, 201, {"Location": f"{root}/calibrators/{info.task_id}{suffix}"})

    return routes


def _preferred_wait(prefer: str) -> float | None:
    """Return the seconds to wait, from a Prefer header (RFC 7240). None means until the job ends."""
    if found := re.search(r'(?:^|,)\s*wait\s*=\s*"?([0-9]{1,9})\b', prefer, re.IGNORECASE):
        return float(found[1])
    return 0 if re.search(r"(?:^|,)\s*respond-async\b", prefer, re.IGNORECASE) else None


async def _wait_for_job(jobs: Jobs, job_id: str, wait_s: float | None) -> Job:
    deadline = time.monotonic() + (float("inf") if wait_s is None else wait_s)
    run = jobs.runner.runs.get(job_id)
    ended = asyncio.wrap_future(run.ended) if run else None
    while True:
        # A job of this process signals when it has finished. Any other job has to be polled.
        if ended and not ended.done() and wait_s != 0:
            await asyncio.wait([ended], timeout=min(4 * _POLL_S, deadline - time.monotonic()))
        job = await run_sync(jobs.get, job_id)
        if job.ended or time.monotonic() >= deadline:
            return job
        if jobs.runner.stop_at is not None and time.monotonic() >= jobs.runner.stop_at:
            if wait_s is not None:
                return job
            detail = "This server is stopping. The job will resume."
            raise Unavailable(
                "shutting_down", detail, hint=f"Follow it at /jobs/{job_id}.", params={"job": job_id}
            )
        if ended is None or ended.done():
            await asyncio.sleep(_POLL_S)
