"""Defines the errors that our own code catches by class, and the form in which an error leaves a process.

Callers see these errors as the public classes in `errors`.
"""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, Field

from quadcal.errors import Busy, Conflict, InvalidInput, QuadCalError, Unavailable, UpstreamFailed, error_of


class FixedCodeError(QuadCalError):
    """An error whose class determines its code."""

    def __init__(
        self,
        detail: str,
        retry_after: float | None = None,
        *,
        hint: str = "",
        params: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(self.code, detail, retry_after, hint=hint, params=params)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.detail, self.retry_after), vars(self)


class Transient(FixedCodeError):
    """The scorer cannot take the call now, but the same call may succeed soon."""


class WorkerUnreachable(Transient, Unavailable):
    code = "worker_unreachable"


class WorkerBusy(Transient, Unavailable):
    code = "worker_busy"


class ModelLoading(Transient, Unavailable):
    code = "model_loading"


class DeviceFailed(Transient, Unavailable):
    """The model can no longer run in its process. The call may succeed once that has restarted."""

    code = "device_failed"


class QueueFull(Transient, Busy):
    code = "queue_full"


class Abandoned(FixedCodeError, Unavailable):
    """The client has hung up, or the job was cancelled or taken over."""

    code = "abandoned"


class ModelMismatch(FixedCodeError, Conflict):
    code = "model_mismatch"


class NoModel(FixedCodeError, InvalidInput):
    code = "no_model"


class NoEncoder(FixedCodeError, InvalidInput):
    code = "no_encoder"


class EncoderNotLoaded(FixedCodeError, Unavailable):
    code = "encoder_not_loaded"


class PromptTooLong(FixedCodeError, InvalidInput):
    code = "prompt_too_long"


class RequestRefused(FixedCodeError, UpstreamFailed):
    code = "request_refused"
    # These are the server's own words. They may repeat a key or a user's text, so they are never shown.
    reason = ""


class NoLogProbs(FixedCodeError, UpstreamFailed):
    code = "no_log_probs"


_BY_CODE = {
    error.code: error
    for error in (*FixedCodeError.__subclasses__(), *Transient.__subclasses__())
    if error is not Transient
}


class Failure(BaseModel):
    """Describes an error in a response, in a failed job, or in a worker's answer."""

    status: int = Field(description="The HTTP status, or the one that a job's request would have got.")
    code: str = Field(pattern=r"^[a-z][a-z0-9_]{0,63}$", description="A stable name for the cause.")
    detail: str = Field(description="What is wrong.")
    hint: str = Field(description="What to do about it through the API. It may be empty.")
    params: dict[str, Any] = Field(description="The values that a program may need. They depend on the code.")

    @classmethod
    def of(cls, error: QuadCalError) -> Self:
        return cls(
            status=error.status, code=error.code, detail=error.detail, hint=error.hint, params=error.params
        )

    def error(self) -> QuadCalError:
        """Return the exception that this stands for."""
        if self.code in _BY_CODE:
            return _BY_CODE[self.code](self.detail, hint=self.hint, params=self.params)
        return error_of(self.status, self.code, self.detail, self.hint, self.params)
