"""The errors that our own code catches by class. Callers see them as the public classes in `errors`."""

from collections.abc import Mapping
from typing import Any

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


def rebuild_error(status: int, code: str, detail: str) -> QuadCalError:
    """Return the exception that a worker's error response stands for."""
    return _BY_CODE[code](detail) if code in _BY_CODE else error_of(status, code, detail)
