"""Runs a training within one streamed response, so that it needs no state and ends with its connection."""

import asyncio
import logging
from collections.abc import AsyncIterator
from dataclasses import replace

from fastapi.responses import StreamingResponse
from pydantic import BaseModel
from starlette.types import Receive, Scope, Send

from quadcal.backends.training_wire import ProgressLine, ResultLine, TrainingRequest
from quadcal.caller import CALLER, Caller
from quadcal.errors import QuadCalError, internal_error
from quadcal.failures import Failure
from quadcal.limits import MB
from quadcal.scoring.base import Scorer
from quadcal.scoring.training import TrainedStudent
from quadcal.scoring.wire import MEDIA_TYPE
from quadcal.server.executor import BoundedExecutor
from quadcal.server.intake import RESERVE_MEMORY

logger = logging.getLogger(__name__)

# Progress is sent this often even when it stands still, which keeps proxies from closing the connection.
_REPORT_S = 0.25


class TrainingResponse(StreamingResponse):
    """Trains while it is being sent. Its status is always 200, so a failure is reported in its body."""

    def __init__(self, scorer: Scorer, request: TrainingRequest, executor: BoundedExecutor) -> None:
        # The header asks nginx to pass each line on at once.
        super().__init__(self._content(), headers={"X-Accel-Buffering": "no"}, media_type=MEDIA_TYPE)
        self._scorer, self._request, self._executor = scorer, request, executor
        self._caller = Caller(bulk=True)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope = scope
        self._training = asyncio.create_task(self._outcome())
        try:
            await super().__call__(scope, receive, send)
        finally:
            scope["quadcal.hung_up"] = not self._training.done()
            self._caller.cancelled.set_result(None)

    async def _outcome(self) -> TrainedStudent | QuadCalError:
        def train() -> TrainedStudent:
            CALLER.set(replace(self._caller, reserve_memory=self._scope[RESERVE_MEMORY]))
            return self._scorer.train(self._request.query())

        try:
            return await self._executor.run(train)
        except QuadCalError as error:
            return error
        except Exception:
            logger.exception("A training hit a fault")
            return internal_error()

    async def _content(self) -> AsyncIterator[bytes]:
        progress = self._caller.progress
        while not self._training.done():
            await asyncio.wait([self._training], timeout=_REPORT_S)
            yield _line(ProgressLine(done=progress.done, total=progress.total))
        if isinstance(outcome := self._training.result(), QuadCalError):
            self._scope["quadcal.code"] = outcome.code
            yield _line(Failure.of(outcome))
            return
        onnx, tokenizer = outcome.onnx, outcome.tokenizer
        yield _line(ResultLine(model=outcome.model, onnx_bytes=len(onnx), tokenizer_bytes=len(tokenizer)))
        for file in (onnx, tokenizer):
            for start in range(0, len(file), MB):
                yield file[start : start + MB]


def _line(content: BaseModel) -> bytes:
    return content.model_dump_json().encode() + b"\n"
