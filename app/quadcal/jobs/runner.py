"""Runs this process's jobs in threads, renews their leases, and adopts the jobs of dead processes."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, field
from functools import partial
from queue import SimpleQueue
from typing import Any

from quadcal import metrics
from quadcal.actor import ACTOR, Actor
from quadcal.caller import CALLER, Caller
from quadcal.errors import QuadCalError, Unavailable, internal_error
from quadcal.failures import Abandoned
from quadcal.jobs.erasing import erase
from quadcal.jobs.queue import JobRow, Queue
from quadcal.jobs.uploads import ERASE, JobRequest, discard_upload, parse_upload, read_content
from quadcal.logs import REQUEST_ID, fields
from quadcal.pipeline.kinds.base import FitPlan
from quadcal.schemas.requests import DistillRequest, FitRequest, RefitRequest
from quadcal.service.fit import fit, refit
from quadcal.service.service import Service
from quadcal.service.student import distill
from quadcal.service.tasks import remove_earlier_drafts
from quadcal.service.versions import FitContext, publish, settle

logger = logging.getLogger(__name__)

MAX_RUNNING = 4
RETRY_TIMEOUT_S = 120.0
_MAX_ATTEMPTS = 5
_TICK_S = 0.5
_CLEAN_UP_INTERVAL_S = 3600


@dataclass
class Run:
    """Tracks one job that this process holds."""

    job: JobRow
    plan: FitPlan | None = None
    caller: Caller = field(default_factory=lambda: Caller(bulk=True, retry_timeout_s=RETRY_TIMEOUT_S))
    ended: Future[None] = field(default_factory=Future)
    error: QuadCalError | None = None  # It stays here until the database has recorded it.

    def abandon(self) -> None:
        with suppress(InvalidStateError):
            self.caller.cancelled.set_result(None)


class Runner:
    """Runs a few jobs at a time, and renews the leases of all that this process holds."""

    def __init__(self, service: Service, queue: Queue, clean_up: Callable[[], object]) -> None:
        self.runs: dict[str, Run] = {}
        self.stop_at: float | None = None
        self._service, self._queue, self._clean_up = service, queue, clean_up
        self._waiting: SimpleQueue[Run | None] = SimpleQueue()
        self._adopting = False
        self._stopped = threading.Event()
        self._lease_thread = threading.Thread(target=self._maintain, name="leases", daemon=True)

    def start(self, adopting: bool = True) -> None:
        """Start the threads. With `adopting` off, other processes' jobs are left alone."""
        self._adopting = adopting
        metrics.QUEUE.labels("jobs").set_function(lambda: len(self.runs))
        self._lease_thread.start()
        if adopting:
            threading.Thread(target=self._keep_clean, name="cleanup", daemon=True).start()
        # The threads are daemons, so that a long computation cannot delay the exit.
        for _ in range(MAX_RUNNING):
            threading.Thread(target=self._run_jobs, name="job", daemon=True).start()

    def enqueue(self, job: JobRow, plan: FitPlan | None = None) -> None:
        """Queue a job that this process holds, with the plan that was made when it was accepted.

        A job that has to wait drops its plan and makes it again later, so that waiting costs no memory.
        """
        self.runs[job.id] = run = Run(job, plan if len(self.runs) < MAX_RUNNING else None)
        run.ended.set_running_or_notify_cancel()  # A waiter that gives up must not cancel it.
        if job.operation == ERASE:  # It may wait for an earlier one, and must not wait for fits.
            threading.Thread(
                target=Context().run, args=(self._run_job, run), name="erase", daemon=True
            ).start()
        else:
            self._waiting.put(run)

    def stop(self) -> None:
        """Keep working until `stop_at`, then release the unfinished jobs."""
        wait([run.ended for run in list(self.runs.values())], max((self.stop_at or 0) - time.monotonic(), 0))
        self._stopped.set()
        for _ in range(MAX_RUNNING):
            self._waiting.put(None)
        if self._lease_thread.is_alive():
            self._lease_thread.join(_TICK_S * 10)
        if unfinished := list(self.runs.values()):
            with suppress(Unavailable):  # Their leases will expire.
                self._queue.release()
            for run in unfinished:
                run.abandon()

    def _run_jobs(self) -> None:
        while (run := self._waiting.get()) and not self._stopped.is_set():
            Context().run(self._run_job, run)

    def _run_job(self, run: Run) -> None:
        CALLER.set(run.caller)
        REQUEST_ID.set(run.job.request_id)
        try:
            self._attempt(run)
        except Abandoned:
            pass  # The job was cancelled, or another process resumes it and needs its upload.
        except QuadCalError as error:
            run.error = error.with_traceback(None)
        except Exception:
            logger.exception("A job hit a fault", extra=fields(job=run.job.id))
            run.error = internal_error()
        if run.error:
            discard_upload(self._service.store, run.job)
        self._finish(run)
        run.ended.set_result(None)

    def _attempt(self, run: Run) -> None:
        plan, run.plan = run.plan, None
        self._queue.restore(run.job)
        if (job := self._queue.start(run.job.id)) is None:
            return
        run.caller.progress.stage = "fitting"
        if job.attempts > _MAX_ATTEMPTS:
            detail = f"The server died {_MAX_ATTEMPTS} times during this job."
            hint = "If it ran out of memory, use estimate_size or give it more. Then send it again."
            raise Unavailable("interrupted", detail, hint=hint)
        if job.operation == ERASE:
            outcome: dict[str, Any] = {"result": erase(self._service, self._queue, job).model_dump()}
            self._queue.restore(job)
            self._queue.erase_messages(job.task_id)
        else:
            outcome = {"version": self._make_version(job, plan)}
        if ended := self._queue.end(job.id, outcome, run.caller.progress):
            _log(ended)
            discard_upload(self._service.store, job)

    def _make_version(self, job: JobRow, plan: FitPlan | None) -> int:
        """Publish the job's version, unless an earlier attempt has, and do what follows from it."""
        store = self._service.store

        def add(content: bytes, files: dict[str, bytes]) -> int | None:
            # An erasure changes the upload. So does a delete that could not cancel the job in the database.
            return publish(self._service, job.task_id, files) if read_content(store, job) == content else None

        while True:
            request, context, is_edited = parse_upload(content := read_content(store, job), job)
            if version := self._queue.published_version(job):
                break
            files = self._fit(job, request, context, None if is_edited else plan)
            self._queue.restore(job)
            if version := self._queue.publish(job.id, partial(add, content, files)):
                break
        # The job stays open for these steps, so that they are repeated if the process dies.
        settle(self._service, job.task_id)
        if isinstance(request, RefitRequest) and request.draft:
            ACTOR.set(Actor(context.by))
            remove_earlier_drafts(self._service, job.task_id)
        return version

    def _fit(
        self, job: JobRow, request: JobRequest, context: FitContext, plan: FitPlan | None
    ) -> dict[str, bytes]:
        if isinstance(request, FitRequest):
            return fit(self._service, job.task_id, request, context, plan)
        if isinstance(request, DistillRequest):
            return distill(self._service, job.task_id, request, context)
        return refit(self._service, job.task_id, request, context)

    def _finish(self, run: Run) -> None:
        with suppress(Unavailable):
            if run.error:
                self._queue.restore(run.job)  # The database may have been replaced while the job ran.
                if ended := self._queue.end(run.job.id, run.error, run.caller.progress):
                    _log(ended)
            self.runs.pop(run.job.id, None)

    def _maintain(self) -> None:
        failing = False
        while True:
            try:
                self._tick()
                failing = False
            except Exception as error:
                if not failing:
                    cause = error.detail if isinstance(error, Unavailable) else type(error).__name__
                    logger.warning("Jobs cannot run; predictions go on", extra=fields(cause=cause))
                failing = True
            if self._stopped.wait(_TICK_S):
                return

    def _keep_clean(self) -> None:
        """Clean up at the start and then hourly. On a large store that takes longer than a lease lasts."""
        while not self._stopped.is_set():
            with suppress(QuadCalError):  # The next round tries again.
                self._clean_up()
            self._stopped.wait(_CLEAN_UP_INTERVAL_S)

    def _tick(self) -> None:
        if runs := dict(self.runs):
            for lost in self._queue.renew({job_id: run.caller.progress for job_id, run in runs.items()}):
                if runs[lost].ended.done() or not self._queue.restore(runs[lost].job):
                    runs[lost].abandon()
        for run in runs.values():
            if run.ended.done():
                self._finish(run)
        while (
            self._adopting
            and self.stop_at is None
            and sum(run.job.operation != ERASE for run in list(self.runs.values())) < MAX_RUNNING
            and (job := self._queue.adopt(list(self.runs)))
        ):
            logger.info(
                "Resuming a job", extra=fields(job=job.id, task=job.task_id, request_id=job.request_id)
            )
            self.enqueue(job)


def _log(job: JobRow) -> None:
    extra = fields(job=job.id, task=job.task_id, status=job.status, version=job.version, code=job.error_code)
    logger.info("A job ended", extra=extra)
