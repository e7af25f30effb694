"""Defines a method for each route, once for both clients.

To add a route, write its method here and add a line for it to `Client` in `blocking.py`. A method may await
only the connection and other methods, so that it never suspends when the connection blocks.
"""

import re
import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import islice
from typing import Any, TypeAlias, Unpack, cast
from urllib.parse import quote

from ..answers import Calibrator, Erasure, Evaluation, FeedbackRow, Job, Predictions, Scores, TaskInterface
from ..errors import Conflict, InvalidInput, TimedOut, quoted
from . import bodies, responses
from .batches import in_batches
from .bodies import Body, Examples, File, Inputs, Row, as_rows, examples_body, form_body, json_body
from .connection import Connection
from .frames import is_frame, predictions_frame, require_pandas
from .responses import JOB, Reader, about_version, having, nothing, page
from .settings import (
    DistillSettings,
    DriftParameters,
    EstimateSettings,
    EvaluateSettings,
    FeedbackSettings,
    FitSettings,
    LabellingSettings,
    Labels,
    PageParameters,
    PoolSettings,
    PredictSettings,
    PreviewSettings,
    RefitSettings,
    ScoreSettings,
    SuggestSettings,
)

Watcher: TypeAlias = Callable[[Job], object]

_TALLIED_ROWS = 2000
_PAGE_ROWS = 1000


class Routes:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._call = connection.call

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
        return await self._start_job("/calibrators", await self._training_body(examples, history, settings))

    async def dry_run(
        self, examples: Examples = (), *, history: Examples | None = None, **settings: Unpack[FitSettings]
    ) -> dict[str, Any]:
        """Validate a fit and return what it would do, without fitting or storing anything."""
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
        path = _task_path(task_id, "refit")
        return await self._start_job(path, await self._training_body(examples, history, settings))

    async def distill(
        self, task_id: str, *, on_progress: Watcher | None = None, **settings: Unpack[DistillSettings]
    ) -> Calibrator:
        """Train a student on the task's pool, wait for it, and return the version that has it."""
        job = await self.start_distill(task_id, **settings)
        return await self.wait(job["id"], on_progress=on_progress)

    async def start_distill(self, task_id: str, /, **settings: Unpack[DistillSettings]) -> Job:
        """Start to train a student, and return the job without waiting."""
        return await self._start_job(_task_path(task_id, "distill"), json_body(settings))

    async def export_onnx(self, task_id: str, version: int | None = None) -> bytes:
        """Return a zip of a version's student, which runs with only ONNX Runtime and tokenizers."""
        return await self._get(_task_path(task_id, "onnx"), responses.zip_file, version=version)

    async def export_version(
        self, task_id: str, version: int | None = None, *, examples: bool = True
    ) -> bytes:
        """Return one version as a zip that another server can import. A refit there needs the `examples`."""
        return await self._get(
            _task_path(task_id, "export"), responses.zip_file, version=version, examples=examples
        )

    async def import_version(self, task_id: str, file: File | bytes, *, activate: bool = True) -> Calibrator:
        """Store an exported version, given as its bytes or its file, as the task's next version."""
        path = _task_path(task_id, "import")
        content = file if isinstance(file, bytes) else await self._connection.run(partial(bodies.read, file))
        body = {"files": {"file": ("upload", content)}, "params": {"activate": activate}}
        # A second copy would become another version.
        return await self._call("POST", path, about_version(), repeatable=False, **body)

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
        return await self._get(f"/jobs/{_segment(job_id)}", JOB)

    async def cancel(self, job_id: str) -> Job:
        """Cancel a job, so that it makes no version."""
        return await self._call("DELETE", f"/jobs/{_segment(job_id)}", JOB)

    async def predict(
        self,
        task_id: str,
        inputs: Inputs,
        *,
        batch_rows: int | None = None,
        **settings: Unpack[PredictSettings],
    ) -> Predictions:
        """Return a prediction for each input. Many are sent in batches, which one version answers."""
        post = partial(self._call, "POST", "/predict", about_version(predictions=list))
        return await in_batches(post, {"task_id": task_id, **settings}, as_rows(inputs), batch_rows)

    async def predict_frame(
        self,
        task_id: str,
        inputs: Inputs,
        *,
        batch_rows: int | None = None,
        **settings: Unpack[PredictSettings],
    ) -> Any:
        """Return the predictions as a pandas data frame, under the index of a frame or a series of inputs.

        The frame's `attrs` hold the rest of the answer, such as `version` and `warnings`.
        """
        require_pandas()
        answer = await self.predict(task_id, inputs, batch_rows=batch_rows, **settings)
        return predictions_frame(answer, inputs)

    async def classify(
        self, task_id: str, inputs: Inputs, top_k: int | None = None
    ) -> list[list[dict[str, Any]]]:
        """Return each input's labels and scores in Hugging Face's format, from a single request."""
        body = json_body({"inputs": as_rows(inputs), "parameters": {"top_k": top_k}})
        return await self._call("POST", f"/models/{_segment(task_id)}", responses.lists, **body)

    async def score(
        self,
        labels: Labels,
        inputs: Inputs,
        *,
        batch_rows: int | None = None,
        **settings: Unpack[ScoreSettings],
    ) -> Scores:
        """Return the model's own log-probability of each label, with no calibrator."""
        post = partial(self._call, "POST", "/score", having(labels=list, log_probs=list))
        return await in_batches(post, {"labels": labels, **settings}, as_rows(inputs), batch_rows)

    async def evaluate(
        self, task_id: str, examples: Examples, **settings: Unpack[EvaluateSettings]
    ) -> Evaluation:
        """Return a report of how the task's calibrator performs on labelled examples."""
        body = await self._body(examples, settings)
        return await self._call("POST", _task_path(task_id, "evaluate"), about_version(), **body)

    async def estimate(
        self,
        task_id: str,
        inputs: Examples,
        examples: Examples | None = None,
        **settings: Unpack[EstimateSettings],
    ) -> dict[str, Any]:
        """Return each label's true share of the inputs, with a 95% interval.

        `examples` are labelled rows that were drawn from the inputs at random. Rows are sent in batches.
        """
        post = partial(self._call, "POST", _task_path(task_id, "estimate"), about_version(shares=dict))
        if bodies.is_file(inputs) or is_frame(inputs):
            return await post(**bodies.batch_form(inputs, examples, settings))
        rows, keys = iter(cast(Iterable[Row], inputs)), bodies.request_keys(settings)
        held = list(islice(rows, 1))
        tallying: dict[str, Any] = {key: keys[key] for key in ("by", "version", "tally") if key in keys}
        # Only the last row goes with the examples, so that they are predicted once.
        while more := list(islice(rows, _TALLIED_ROWS)):
            earlier = await in_batches(post, tallying, [*held, *more[:-1]], _TALLIED_ROWS)
            held, tallying = more[-1:], tallying | {key: earlier[key] for key in ("version", "tally")}
        if examples is not None and bodies.needs_form(examples, settings):
            return await post(**bodies.batch_form(held, examples, keys | tallying))
        return await post(
            **json_body(keys | tallying | {"inputs": held, "examples": as_rows(examples or [])})
        )

    async def feedback(
        self,
        task_id: str,
        examples: Examples,
        *,
        idempotency_key: str | None = None,
        **settings: Unpack[FeedbackSettings],
    ) -> dict[str, Any]:
        """Store corrected labels for the task's next refit.

        Pass `sampling="random"` if the rows are a random sample of traffic. Only such rows are measured.
        A call that repeats an earlier one with its `idempotency_key` stores nothing more.
        """
        path, body = _task_path(task_id, "feedback"), await self._body(examples, settings)
        headers = body.pop("headers", {}) | _idempotency(idempotency_key)
        return await self._call("POST", path, having(accepted=int), headers=headers, **body)

    async def feedback_status(self, task_id: str, version: int | None = None) -> dict[str, Any]:
        """Return how many rows of feedback the task has, and how many of them a version lacks."""
        return await self._get(_task_path(task_id, "feedback"), about_version(), version=version)

    async def feedback_rows(self, task_id: str) -> list[FeedbackRow]:
        """Return the task's feedback, oldest first."""
        return await self._pages(_task_path(task_id, "feedback/rows"), limit=_PAGE_ROWS)

    async def remove_feedback(self, task_id: str, row: str) -> None:
        """Take back the row of feedback that has this `row`, so that no refit learns from it."""
        await self._call("DELETE", _task_path(task_id, f"feedback/rows/{_segment(row)}"), nothing)

    async def clear_feedback(self, task_id: str) -> None:
        """Discard the task's feedback. The rows that a version was fitted on stay as its examples."""
        await self._call("DELETE", _task_path(task_id, "feedback"), nothing)

    async def add_to_pool(
        self, task_id: str, inputs: Examples, **settings: Unpack[PoolSettings]
    ) -> dict[str, Any]:
        """Keep unlabelled texts with the task, from rows or a file. Those that it has are left out."""
        post = partial(self._call, "POST", _task_path(task_id, "pool"), having(accepted=int))
        if bodies.needs_form(inputs, settings):
            return await post(**await self._body(inputs, settings))
        return await in_batches(post, bodies.request_keys(settings), as_rows(inputs), None)

    async def pool(self, task_id: str, **parameters: Unpack[PageParameters]) -> dict[str, Any]:
        """Return the `size` of the task's pool, and one page of it, which `cursor` and `limit` choose."""
        return await self._get(_task_path(task_id, "pool"), page(size=int), **parameters)

    async def clear_pool(self, task_id: str) -> None:
        """Erase the task's unlabelled texts."""
        await self._call("DELETE", _task_path(task_id, "pool"), nothing)

    async def suggest(
        self, task_id: str, inputs: Iterable[Row] | None = None, **settings: Unpack[SuggestSettings]
    ) -> list[dict[str, Any]]:
        """Return the inputs that are most worth labelling. With no `inputs`, they come from the pool."""
        body = json_body(settings if inputs is None else {"inputs": as_rows(inputs), **settings})
        answer = await self._call("POST", _task_path(task_id, "suggest"), about_version(items=list), **body)
        return answer["items"]

    async def to_label(self, task_id: str, **settings: Unpack[LabellingSettings]) -> dict[str, Any]:
        """Return texts of the pool to label, as `items`. Send each label as feedback, with its `sampling`."""
        return await self._call(
            "POST", _task_path(task_id, "to-label"), about_version(items=list), **json_body(settings)
        )

    async def ask(
        self, state: str | Mapping[str, Any] | list[Any], questions: Mapping[str, Mapping[str, Any]]
    ) -> dict[str, Any]:
        """Answer typed questions about one state, and return each answer under its question's name."""
        body = json_body({"state": state, "questions": questions})
        return (await self._call("POST", "/v1/systemone", having(answers=dict), **body))["answers"]

    async def question_models(self) -> list[dict[str, str]]:
        """Return the models that the typed-question format lists."""
        return (await self._get("/v1/models", having(models=list)))["models"]

    async def drift(self, task_id: str, **parameters: Unpack[DriftParameters]) -> dict[str, Any]:
        """Return a comparison of the task's recent predictions with what its fit expected."""
        return await self._get(_task_path(task_id, "drift"), about_version(), **parameters)

    async def examples(
        self, task_id: str, version: int | None = None, *, flat: bool = False, rows: Iterable[str] = ()
    ) -> list[dict[str, Any]]:
        """Return the rows that a version was fitted on, or only the `rows` that its report names.

        With `flat`, they have the shape that `fit` takes, and include the demonstrations but no history.
        """
        # Every page comes from one version, even if another is activated meanwhile.
        version = (await self.interface(task_id))["version"] if version is None else version
        path, limit = _task_path(task_id, "examples"), None if flat else _PAGE_ROWS
        return await self._pages(path, version=version, flat=flat, row=as_rows(rows), limit=limit)

    async def plane(self, task_id: str, version: int | None = None) -> dict[str, Any]:
        """Return a version's classes and their boundary, for a plot."""
        return await self._get(_task_path(task_id, "plane"), having(points=list), version=version)

    async def calibrators(self) -> list[Calibrator]:
        """Return the active version of each task, or its latest if none is active."""
        return await self._pages("/calibrators")

    async def get(self, task_id: str, version: int | None = None) -> Calibrator:
        """Return one version of a task's calibrator, by default the active one."""
        path = _task_path(task_id, "" if version is None else f"versions/{version:d}")
        return await self._get(path, about_version())

    async def interface(self, task_id: str, version: int | None = None) -> TaskInterface:
        """Return a version's labels, fields and columns. Unlike `get`, it works with a predict key."""
        return await self._get(f"/models/{_segment(task_id)}", about_version(), version=version)

    async def versions(self, task_id: str) -> list[Calibrator]:
        """Return the task's versions, oldest first."""
        return await self._pages(_task_path(task_id, "versions"))

    async def activate(self, task_id: str, version: int, *, expected: int | None = None) -> Calibrator:
        """Make a version the one that serves predictions.

        With `expected`, this raises `active_changed` if another version than that one is active.
        """
        body = json_body({"version": version} | ({} if expected is None else {"expected": expected}))
        try:
            return await self._call("PUT", _task_path(task_id, "active"), about_version(), **body)
        except Conflict as error:
            # A retry meets this error if the first attempt succeeded and its answer was lost.
            if error.code != "active_changed" or error.params["active"] != version:
                raise
        return await self.get(task_id, version)

    async def erase(
        self,
        task_id: str,
        *,
        ids: Iterable[str | float] | str = (),
        texts: Inputs = (),
        on_progress: Watcher | None = None,
    ) -> Erasure:
        """Remove the rows with these IDs or texts from all that the task stores, and wait for that."""
        body = json_body({"ids": as_rows(ids), "texts": as_rows(texts)})
        job = await self._start_job(_task_path(task_id, "erase"), body)
        return cast(Erasure, await self.wait(job["id"], on_progress=on_progress))

    async def delete(self, task_id: str) -> None:
        """Delete a task, with every version and all of its texts."""
        await self._call("DELETE", _task_path(task_id), nothing)

    async def delete_version(self, task_id: str, version: int) -> None:
        """Delete one version, unless it is active."""
        await self._call("DELETE", _task_path(task_id, f"versions/{version:d}"), nothing)

    async def prune(self, task_id: str, keep: int) -> list[int]:
        """Delete all but the latest `keep` versions and the active one, and return the deleted numbers."""
        path = _task_path(task_id, "versions")
        return (await self._call("DELETE", path, having(removed=list), params={"keep": keep}))["removed"]

    async def methods(self) -> list[dict[str, Any]]:
        """Return the calibration methods, with what each needs and its options."""
        return await self._pages("/methods")

    async def health(self) -> dict[str, Any]:
        """Return the server's `status` if its process is alive."""
        return await self._get("/healthz", having(status=str))

    async def ready(self) -> dict[str, Any]:
        """Return the server's `model` if it can predict, and raise `Unavailable` if it cannot."""
        return await self._get("/readyz", having(status=str, model=dict | None))

    async def metrics(self) -> str:
        """Return the server's metrics in the Prometheus text format."""
        return await self._get("/metrics", responses.prometheus_text)

    async def _get(self, path: str, reader: Reader, /, **parameters: Any) -> Any:
        given = {name: value for name, value in parameters.items() if value is not None}
        return await self._call("GET", path, reader, params=given)

    async def _pages(self, path: str, **parameters: Any) -> list[Any]:
        items, cursor = [], None
        while True:
            answer = await self._get(path, page(), cursor=cursor, **parameters)
            items += answer["items"]
            if (cursor := answer["next"]) is None:
                return items

    async def _body(
        self,
        examples: Examples,
        settings: Mapping[str, Any],
        build: Callable[[Examples, Mapping[str, Any]], Body] = examples_body,
    ) -> Body:
        # Rows stay on the caller's thread, since they may come from something like a database cursor.
        work = partial(build, examples, settings)
        return await self._connection.run(work) if bodies.is_file(examples) else work()

    async def _training_body(
        self, examples: Examples | None, history: Examples | None, settings: Mapping[str, Any]
    ) -> Body:
        # Only files are read on another thread, since rows may come from something like a database cursor.
        work = partial(bodies.training_body, bodies.fetched(examples), bodies.fetched(history), settings)
        return await self._connection.run(work) if any(map(bodies.is_file, (examples, history))) else work()

    async def _start_job(self, path: str, body: Body) -> Job:
        # With the idempotency key, a retry joins the first job.
        headers = body.pop("headers", {}) | {"Prefer": "respond-async"} | _idempotency()
        return await self._call("POST", path, JOB, headers=headers, **body)


def _idempotency(key: str | None = None) -> dict[str, str]:
    if key is not None and not (isinstance(key, str) and re.fullmatch(r"[!-~]+", key)):
        raise InvalidInput("invalid_request", "idempotency_key must be visible ASCII, with no spaces.")
    return {"Idempotency-Key": key or uuid.uuid4().hex}


def _segment(name: str) -> str:
    if not isinstance(name, str) or not name.strip("."):
        raise InvalidInput("invalid_request", f"{quoted(name)} is not the name of a task, a job or a row.")
    return quote(name, safe="", errors="replace")


def _task_path(task_id: str, suffix: str = "") -> str:
    return f"/calibrators/{_segment(task_id)}/{suffix}".rstrip("/")
