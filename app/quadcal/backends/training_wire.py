"""Serializes a training for a worker, and the worker's streamed answer.

The answer is lines of JSON. Any number of them report progress, and the last is a failure or a result. A
result is followed by the bytes of the student's two files.
"""

import time
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt, TypeAdapter

from quadcal.caller import CALLER, Progress
from quadcal.errors import InvalidInput, Unavailable
from quadcal.failures import Failure
from quadcal.limits import DEFAULT_LIMITS, MB
from quadcal.scoring.base import ModelIdentity
from quadcal.scoring.training import (
    MAX_LABELS,
    MAX_ROWS,
    MAX_STUDENT_BYTES,
    Start,
    TrainedStudent,
    TrainingQuery,
)
from quadcal.student.tokens import MAX_FIELD_CHARS

# Only this many of a row's probabilities are sent. The other labels share what is left equally or,
# if they are independent, have their mean over the rows that left them out.
_SENT_LABELS = 32
_MAX_BODY_BYTES = DEFAULT_LIMITS.max_body_mb * MB
_MAX_LINE_BYTES = 2**16


class TrainingRequest(BaseModel):
    """Holds a `TrainingQuery` in a form that fits in one body."""

    texts: list[list[str]] = Field(max_length=MAX_ROWS)
    n_labels: int = Field(ge=2, le=MAX_LABELS)
    targets: list[dict[NonNegativeInt, float]] = Field(max_length=MAX_ROWS)
    weights: list[float] = Field(max_length=MAX_ROWS)
    multilingual: bool
    seed: int
    independent_rest: list[float] | None = Field(default=None, max_length=MAX_LABELS)
    start: Start | None = None

    @classmethod
    def of(cls, query: TrainingQuery, max_chars: int) -> Self:
        likeliest, rest = [np.argsort(row)[-_SENT_LABELS:].copy() for row in query.targets], None
        if query.independent:
            unsent = np.ones(query.targets.shape, bool)
            np.put_along_axis(unsent, np.array(likeliest), False, axis=1)
            rest = (query.targets.sum(axis=0, where=unsent) / np.maximum(unsent.sum(axis=0), 1)).tolist()
        return cls(
            texts=[[text[:max_chars] for text in row] for row in query.texts],
            n_labels=query.targets.shape[1],
            targets=[
                dict(zip(top.tolist(), row[top].tolist())) for row, top in zip(query.targets, likeliest)
            ],
            weights=query.weights.tolist(),
            multilingual=query.multilingual,
            seed=query.seed,
            independent_rest=rest,
            start=query.start,
        )

    def query(self) -> TrainingQuery:
        if any(label >= self.n_labels for given in self.targets for label in given):
            raise InvalidInput("invalid_request", "targets has a label that is not below n_labels.")
        if (rest := self.independent_rest) is not None and len(rest) != self.n_labels:
            raise InvalidInput("invalid_request", "independent_rest must have a value for each label.")
        CALLER.get().reserve_memory(8 * len(self.targets) * self.n_labels)
        targets = np.empty((len(self.targets), self.n_labels))
        for row, given in zip(targets, self.targets):
            row[:] = rest or max(1 - sum(given.values()), 0) / max(self.n_labels - len(given), 1)
            row[list(given)] = list(given.values())
        return TrainingQuery(
            self.texts, targets, np.array(self.weights), self.multilingual, self.seed, bool(rest), self.start
        )


def request_body(query: TrainingQuery) -> str:
    """Return the request as JSON. The longest texts are cut further until a worker would take it."""
    max_chars = MAX_FIELD_CHARS
    if query.start and len(query.start.onnx) > _MAX_BODY_BYTES // 2:
        query = replace(query, start=None)
    while len((body := TrainingRequest.of(query, max_chars).model_dump_json()).encode()) > _MAX_BODY_BYTES:
        CALLER.get().check_waiting()
        max_chars = max_chars * 2 // 3
    return body


class ProgressLine(BaseModel):
    done: int = Field(ge=0, lt=2**31)
    total: int = Field(ge=0, lt=2**31)


class ResultLine(BaseModel):
    model: ModelIdentity
    onnx_bytes: NonNegativeInt
    tokenizer_bytes: NonNegativeInt


_LINE: TypeAdapter[ProgressLine | Failure | ResultLine] = TypeAdapter(
    Annotated[ProgressLine | Failure | ResultLine, Field(union_mode="left_to_right")]
)


async def read_answer(
    chunks: AsyncIterator[bytes], progress: Progress, timeout_s: float
) -> TrainedStudent | Failure:
    """Read an answer, and record its progress. Raise `ValueError` if it is malformed, or `EOFError` if short.

    A training may take any time, as long as its progress never stands still for `timeout_s`.
    """
    buffer, result, moved = bytearray(), None, time.monotonic()
    async for chunk in chunks:
        buffer += chunk
        while result is None and (end := buffer.find(b"\n", 0, _MAX_LINE_BYTES) + 1):
            line = _LINE.validate_json(buffer[:end], strict=True)
            del buffer[:end]
            if isinstance(line, Failure):
                return line
            if isinstance(line, ResultLine):
                result = line
            elif line.done > line.total:
                raise ValueError("More is done than there is to do.")
            else:
                moved = time.monotonic() if line.done > progress.done else moved
                progress.done, progress.total = line.done, line.total
        allowed = result.onnx_bytes + result.tokenizer_bytes if result else _MAX_LINE_BYTES
        if not len(buffer) <= allowed <= MAX_STUDENT_BYTES:
            raise ValueError("The answer is too long.")
        if time.monotonic() > moved + timeout_s:
            detail = f"The worker's training made no progress for {timeout_s:g} s."
            raise Unavailable("worker_timeout", detail, hint="Raise --worker-timeout.")
    if result is None or len(buffer) < allowed:
        raise EOFError
    files = memoryview(buffer)
    return TrainedStudent(result.model, bytes(files[: result.onnx_bytes]), bytes(files[result.onnx_bytes :]))
