"""Defines the methods that start jobs, such as fits, and that follow them."""

import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeAlias, Unpack, cast

from ...answers import (
    Calibrator,
    Erasure,
    Job,
)
from ...errors import Conflict, TimedOut
from .. import bodies, responses
from ..bodies import Body, Examples, Inputs, as_rows, form_body, json_body
from ..responses import JOB, having
from ..settings import (
    DistillSettings,
    FitSettings,
    PreviewSettings,
    RefitSettings,
)
from .base import idempotency, noted, segment, task_path
from .tasks import TaskRoutes

Watcher: TypeAlias = Callable[[Job], object]


class JobRoutes(TaskRoutes):
    async def fit(
        self,
        examples: Examples = (),
        *,
        history: Examples | None = None,
        on_progress: Watcher | None = None,
        **settings: Unpack[FitSettings],
    ) -> Calibrator:
        """Fit a calibrator on rows, a data frame or a file, wait for the job to end, and return it.

        `history` holds labelled rows that are learned from but not measured, as their labels may be wrong.
        """
        job = await self.start_fit(examples, history=history, **settings)
        return await self.wait(job["id"], on_progress=on_progress)

    async def start_fit(
        self, examples: Examples = (), *, history: Examples | None = None, **settings: Unpack[FitSettings]
    ) -> Job:
        """Start a fit and return its job without waiting."""
        path = noted("/calibrators", settings.pop("note", None))
        return await self._start_job(path, await self._training_body(examples, history, settings))

    async def dry_run(
        self, examples: Examples = (), *, history: Examples | None = None, **settings: Unpack[FitSettings]
    ) -> dict[str, Any]:
        """Validate a fit and return what it would do, without fitting or storing anything."""
        settings.pop("note", None)
        body = await self._training_body(examples, history, settings)
        return await self._call("POST", "/calibrators?dry_run=true", having(n_examples=int), **body)

    async def preview(self, file: Examples, **settings: Unpack[PreviewSettings]) -> dict[str, Any]:
        """Return how a file would be read: its columns and its first rows."""
        body = await self._body(file, settings, form_body)
        return await self._call("POST", "/files", having(columns=list, rows=list), **body)

    async def refit(
        self,
        task_id: str,
        examples: Examples | None = None,
        *,
        history: Examples | None = None,
        on_progress: Watcher | None = None,
        **settings: Unpack[RefitSettings],
    ) -> Calibrator:
        """Fit a new version from the task's stored examples and any further rows, and wait for it."""
        job = await self.start_refit(task_id, examples, history=history, **settings)
        return await self.wait(job["id"], on_progress=on_progress)

    async def start_refit(
        self,
        task_id: str,
        /,
        examples: Examples | None = None,
        *,
        history: Examples | None = None,
        **settings: Unpack[RefitSettings],
    ) -> Job:
        """Start a refit, and return its job without waiting."""
        path = noted(task_path(task_id, "refit"), settings.pop("note", None))
        return await self._start_job(path, await self._training_body(examples, history, settings))

    async def distill(
        self, task_id: str, *, on_progress: Watcher | None = None, **settings: Unpack[DistillSettings]
    ) -> Calibrator:
        """Train a student on the task's pool, wait for it, and return the version that has it."""
        job = await self.start_distill(task_id, **settings)
        return await self.wait(job["id"], on_progress=on_progress)

    async def start_distill(self, task_id: str, /, **settings: Unpack[DistillSettings]) -> Job:
        """Start to train a student, and return the job without waiting."""
        path = noted(task_path(task_id, "distill"), settings.pop("note", None))
        return await self._start_job(path, json_body(settings))

    async def erase(
        self,
        task_id: str,
        *,
        ids: Iterable[str | float] | str = (),
        texts: Inputs = (),
        note: str | None = None,
        on_progress: Watcher | None = None,
    ) -> Erasure:
        """Remove the rows with these IDs or texts from all that the task stores, and wait for that."""
        body = json_body({"ids": as_rows(ids), "texts": as_rows(texts)})
        job = await self._start_job(noted(task_path(task_id, "erase"), note), body)
        return cast(Erasure, await self.wait(job["id"], on_progress=on_progress))

    async def wait(
        self, job_id: str, *, timeout: float | None = None, on_progress: Watcher | None = None
    ) -> Calibrator:
        """Wait for a job and return its calibrator, or raise its error.

        After `timeout` seconds this raises `TimedOut`, and the job keeps running. The job of an erasure
        gives what `erase` returns.
        """
        started = time.monotonic()
        while True:
            job = await self.job(job_id)
            if on_progress:
                on_progress(job)
            if job["error"]:
                raise responses.reported_error(job["error"]["status"], job["error"])
            if job["result"]:
                return cast(Calibrator, job["result"])
            if job["version"]:
                return await self.get(job["task_id"], job["version"])
            if job["status"] == "cancelled":
                raise Conflict("job_cancelled", "The job was cancelled, or its task deleted.")
            if timeout is not None and time.monotonic() - started > timeout:
                detail = f"The job {job_id} is still {job['status']} after {timeout:g} s."
                raise TimedOut("job_not_ended", detail)
            await self._connection.sleep(min(0.05 + (time.monotonic() - started) / 20, 1))

    async def jobs(self, task_id: str | None = None) -> list[Job]:
        """Return the jobs of one task or of all, newest first."""
        return await self._pages("/jobs", task_id=task_id)

    async def job(self, job_id: str) -> Job:
        """Return a job's progress and, once it has ended, its result or its error."""
        return await self._get(f"/jobs/{segment(job_id)}", JOB)

    async def cancel(self, job_id: str) -> Job:
        """Cancel a job, so that it makes no version."""
        return await self._call("DELETE", f"/jobs/{segment(job_id)}", JOB)

    async def _training_body(
        self, examples: Examples | None, history: Examples | None, settings: Mapping[str, Any]
    ) -> Body:
        # Only files are read on another thread, since rows may come from something like a database cursor.
        work = partial(bodies.training_body, bodies.fetched(examples), bodies.fetched(history), settings)
        return await self._connection.run(work) if any(map(bodies.is_file, (examples, history))) else work()

    async def _start_job(self, path: str, body: Body) -> Job:
        # With the idempotency key, a retry joins the first job.
        headers = body.pop("headers", {}) | {"Prefer": "respond-async"} | idempotency()
        return await self._call("POST", path, JOB, headers=headers, **body)
