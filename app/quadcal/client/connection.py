"""Sends requests, with retries. A subclass decides whether waiting blocks the thread or only the task."""

import os
import random
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

import httpx

from ..errors import InvalidInput, QuadCalError, Unavailable
from .responses import Reader, read_response

T = TypeVar("T")
Http = TypeVar("Http", httpx.Client, httpx.AsyncClient)

# With these statuses, the server has not acted on the request. With the others, it may have.
_REFUSED_STATUSES = (408, 429)
_FAILED_STATUSES = (502, 503, 504)
_NOT_CONNECTED = (httpx.ConnectError, httpx.ConnectTimeout)
_MAX_RETRY_DELAY_S = 30


def open_http(
    http_class: type[Http], url: str | None, api_key: str | None, timeout: float | None, transport: Any
) -> Http:
    url = url or os.environ.get("QUADCAL_URL") or "http://127.0.0.1:8000"
    keys = os.environ.get("QUADCAL_API_KEY", "") if api_key is None else api_key
    key = keys.partition(",")[0].strip()
    if not re.fullmatch(r"https?://[!-~]+", url) or not re.fullmatch(r"[!-~]*", key):
        detail = "The URL must be like http://host:8000, and the key visible ASCII."
        raise InvalidInput("invalid_settings", detail)
    try:
        return http_class(
            base_url=url,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=httpx.Timeout(timeout, connect=10),
            limits=httpx.Limits(keepalive_expiry=2),
            transport=transport,
        )
    except httpx.InvalidURL as error:
        raise InvalidInput("invalid_settings", f"The URL cannot be used: {error}.") from None


class Connection(ABC):
    def __init__(self, http: httpx.Client | httpx.AsyncClient, retries: int) -> None:
        self._address = http.base_url.copy_with(username=None, password=None)
        self._timeout, self._retries = http.timeout.read, retries

    @abstractmethod
    async def send(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Send a request once."""

    @abstractmethod
    async def sleep(self, seconds: float) -> None:
        """Wait for that long."""

    @abstractmethod
    async def run(self, work: Callable[[], T]) -> T:
        """Do work that blocks, such as reading a file."""

    async def call(
        self, method: str, path: str, reader: Reader, *, repeatable: bool = True, **options: Any
    ) -> Any:
        """Send a request, with retries, and return what `reader` finds in its response.

        Unless the request is `repeatable`, it is sent again only if the server cannot have acted on it.
        """
        attempt = 0
        while True:
            try:
                return read_response(await self.send(method, path, **options), reader, self._address)
            except httpx.HTTPError as cause:
                error = self._transport_error(cause, repeatable)
                # After a timeout the server may still be at work, and another try would take as long.
                timed_out = isinstance(cause, httpx.TimeoutException)
                retry = isinstance(cause, _NOT_CONNECTED) or (repeatable and not timed_out)
            except QuadCalError as failure:
                error = failure
                retry = error.status in _REFUSED_STATUSES or (repeatable and error.status in _FAILED_STATUSES)
            delay = error.retry_after or 0.25 * 2**attempt
            if not retry or attempt >= self._retries or delay > _MAX_RETRY_DELAY_S:
                raise error
            # The jitter keeps clients that were refused together from retrying together.
            await self.sleep(delay * random.uniform(1, 1.25))
            attempt += 1

    def _transport_error(self, cause: httpx.HTTPError, repeatable: bool) -> QuadCalError:
        unsent = isinstance(cause, _NOT_CONNECTED)
        doubt = (
            "" if unsent or repeatable else " The request may have taken effect, so it was not sent again."
        )
        if isinstance(cause, httpx.TimeoutException) and not unsent:
            detail = f"{self._address} did not answer within the timeout of {self._timeout} s."
            error = Unavailable(
                "server_timeout", detail + doubt, hint="Raise the client's timeout, or send less."
            )
        else:
            detail = f"No answer came from {self._address} ({type(cause).__name__})."
            error = Unavailable("server_unreachable", detail + doubt, hint="Is quadcal serve running there?")
        error.__cause__ = cause
        return error
