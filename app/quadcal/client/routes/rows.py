"""Defines the methods for what a task gathers after launch: feedback, its pool and its logged traffic."""

from collections.abc import Iterable
from functools import partial
from typing import Any, Unpack

from ...answers import (
    FeedbackRow,
    Live,
    LoggingStatus,
)
from .. import bodies
from ..batches import in_batches
from ..bodies import Examples, Row, as_rows, json_body
from ..responses import about_version, having, nothing, page
from ..settings import (
    DriftParameters,
    FeedbackSettings,
    LabellingSettings,
    PageParameters,
    PoolSettings,
    SuggestSettings,
)
from .base import PAGE_ROWS, RouteGroup, idempotency, noted, segment, task_path


class RowRoutes(RouteGroup):
    async def feedback(
        self,
        task_id: str,
        examples: Examples,
        *,
        idempotency_key: str | None = None,
        **settings: Unpack[FeedbackSettings],
    ) -> dict[str, Any]:
        """Store true labels for the task's next refit. A logged input needs only its `id` and its label.

        Pass `sampling="random"` if the rows are a random sample of traffic. A refit measures only those.
        A call that repeats an earlier one with its `idempotency_key` stores nothing more.
        """
        path, body = task_path(task_id, "feedback"), await self._body(examples, settings)
        headers = body.pop("headers", {}) | idempotency(idempotency_key)
        return await self._call("POST", path, having(accepted=int), headers=headers, **body)

    async def feedback_status(self, task_id: str, version: int | None = None) -> dict[str, Any]:
        """Return how many rows of feedback the task has, and how many of them a version lacks."""
        return await self._get(task_path(task_id, "feedback"), about_version(), version=version)

    async def feedback_rows(self, task_id: str) -> list[FeedbackRow]:
        """Return the task's feedback, oldest first."""
        return await self._pages(task_path(task_id, "feedback/rows"), limit=PAGE_ROWS)

    async def remove_feedback(self, task_id: str, row: str, *, note: str | None = None) -> None:
        """Take back the row of feedback that has this `row`, so that no refit learns from it."""
        await self._call("DELETE", noted(task_path(task_id, f"feedback/rows/{segment(row)}"), note), nothing)

    async def clear_feedback(self, task_id: str, *, note: str | None = None) -> None:
        """Discard the task's feedback. The rows that a version was fitted on stay as its examples."""
        await self._call("DELETE", noted(task_path(task_id, "feedback"), note), nothing)

    async def add_to_pool(
        self, task_id: str, inputs: Examples, **settings: Unpack[PoolSettings]
    ) -> dict[str, Any]:
        """Keep unlabelled texts with the task, from rows or a file. Those that it has are left out."""
        post = partial(self._call, "POST", task_path(task_id, "pool"), having(accepted=int))
        if bodies.needs_form(inputs, settings):
            return await post(**await self._body(inputs, settings))
        return await in_batches(post, bodies.request_keys(settings), as_rows(inputs), None)

    async def pool(self, task_id: str, **parameters: Unpack[PageParameters]) -> dict[str, Any]:
        """Return the `size` of the task's pool, and one page of it, which `cursor` and `limit` choose."""
        return await self._get(task_path(task_id, "pool"), page(size=int), **parameters)

    async def clear_pool(self, task_id: str, *, note: str | None = None) -> None:
        """Erase the task's unlabelled texts."""
        await self._call("DELETE", noted(task_path(task_id, "pool"), note), nothing)

    async def suggest(
        self, task_id: str, inputs: Iterable[Row] | None = None, **settings: Unpack[SuggestSettings]
    ) -> list[dict[str, Any]]:
        """Return the inputs that are most worth labelling. With no `inputs`, they come from the pool."""
        body = json_body(settings if inputs is None else {"inputs": as_rows(inputs), **settings})
        answer = await self._call("POST", task_path(task_id, "suggest"), about_version(items=list), **body)
        return answer["items"]

    async def to_label(self, task_id: str, **settings: Unpack[LabellingSettings]) -> dict[str, Any]:
        """Return texts of the pool to label, as `items`. Send each label as feedback, with its `sampling`."""
        return await self._call(
            "POST", task_path(task_id, "to-label"), about_version(items=list), **json_body(settings)
        )

    async def drift(self, task_id: str, **parameters: Unpack[DriftParameters]) -> dict[str, Any]:
        """Return a comparison of the task's recent predictions with what its fit expected."""
        return await self._get(task_path(task_id, "drift"), about_version(), **parameters)

    async def set_logging(
        self, task_id: str, share: float, days: float | None = None, *, note: str | None = None
    ) -> LoggingStatus:
        """Keep that share of the task's inputs, with their IDs and answers, for `days`. 0 ends logging."""
        path, body = noted(task_path(task_id, "logging"), note), json_body({"share": share, "days": days})
        return await self._call("PUT", path, having(n_rows=int), **body)

    async def logging(self, task_id: str) -> LoggingStatus:
        """Return how much of the task's traffic is logged, and for how long."""
        return await self._get(task_path(task_id, "logging"), having(n_rows=int))

    async def live(self, task_id: str) -> Live:
        """Return the accuracy of the answers that were really given, on the logged rows with a label."""
        return await self._get(task_path(task_id, "live"), having(n_labelled=int))
