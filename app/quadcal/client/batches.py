"""Sends a request's `inputs` in batches, and joins the answers into the one that the caller expects."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from ..errors import InvalidInput, QuadCalError, quoted
from .bodies import json_body

BATCH_ROWS = 1000

_MAX_BATCH_BYTES = 4 * 2**20
# One input can be over these limits, however few come with it.
_LIMITS_OF_A_ROW = ("max_text_chars", "max_labels")
# These warnings count rows, so each is true of its own batch only.
_COUNTING = ("blank_rows", "small_batch", "text_ignored", "unmatched_tokens")
# Each batch passes these keys of its answer on to the next request.
_CARRIED = ("version", "running_mean", "tally")
# These keys of the answers are added up. Each of the others is taken from the last answer.
_SUMMED = ("predictions", "log_probs", "truncated", "censored", "accepted", "duplicates")


async def in_batches(
    post: Callable[..., Awaitable[Any]], keys: Mapping[str, Any], rows: Sequence[Any], batch_rows: int | None
) -> Any:
    """Post the rows with the other `keys`, in order. A batch that the server finds too large is halved."""
    if batch_rows is not None and not (isinstance(batch_rows, int) and batch_rows > 0):
        raise InvalidInput("invalid_request", f"batch_rows must be 1 or more, not {quoted(batch_rows)}.")
    # Under these means, a prediction depends on the other inputs of its request.
    mean = keys.get("batch_mean")
    if mean == "request":
        return await post(**json_body({**keys, "inputs": rows}))
    most_rows = batch_rows or (len(rows) if mean == "running" else BATCH_ROWS)
    answers: dict[range, Any] = {}
    start, size = 0, most_rows
    while start < len(rows) or not answers:
        batch = range(start, min(start + size, len(rows)))
        body = json_body({**keys, "inputs": rows[start : batch.stop]})
        if len(batch) > 1 and len(body["content"]) > _MAX_BATCH_BYTES and mean != "running":
            size = len(batch) // 2
            continue
        # With this, the positions in the server's messages count from the caller's first input.
        body["headers"] = {**body["headers"], "First-Input": str(start)}
        try:
            answers[batch] = answer = await post(**body)
        except QuadCalError as error:
            if len(batch) > 1 and _is_too_large(error):
                most_rows = size = (len(batch) + 1) // 2
                continue
            raise
        keys = {**keys, **{key: answer[key] for key in _CARRIED if key in answer}}
        start, size = batch.stop, min(2 * size, most_rows)
    return _joined(answers) if len(answers) > 1 else answer


def _is_too_large(error: QuadCalError) -> bool:
    """Return whether fewer rows might be accepted, which is not so if one row is over a limit."""
    is_over_limit = error.code == "over_limit" and error.params.get("setting") not in _LIMITS_OF_A_ROW
    return error.status == 413 or is_over_limit


def _joined(answers: Mapping[range, Any]) -> Any:
    joined: dict[str, Any] = {}
    warnings: dict[tuple[str, str], Any] = {}
    for batch, answer in answers.items():
        for key, value in answer.items():
            if key in _SUMMED and key in joined:
                joined[key] += value
            else:
                joined[key] = value
        for notice in answer.get("warnings", ()):
            where = f"In inputs[{batch.start}:{batch.stop}]: " if notice["code"] in _COUNTING else ""
            detail = where + notice["detail"]
            warnings[notice["code"], detail] = notice | {"detail": detail}
    if warnings:
        joined["warnings"] = list(warnings.values())
    return joined
