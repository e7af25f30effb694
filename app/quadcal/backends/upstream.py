"""Calls the server at --worker-url, with its key and certificate, timeouts, retries and cancellation."""

import asyncio
import random
import re
import ssl
import threading
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import aclosing, asynccontextmanager, nullcontext, suppress
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

import httpx
from pydantic import HttpUrl, ValidationError

from quadcal import metrics
from quadcal.caller import CALLER
from quadcal.errors import InvalidInput, QuadCalError, Unavailable, UpstreamFailed
from quadcal.failures import WorkerBusy, WorkerUnreachable
from quadcal.logs import REQUEST_ID, REQUEST_ID_HEADER
from quadcal.settings import WorkerSettings

Result = TypeVar("Result")

PROBE_S = 5.0
# A streamed answer that is silent for this long comes from a server that is frozen or gone.
_SILENCE_S = 60.0
_RETRY_DELAYS_S = (0.1, 0.5)
# A rate limit takes longer to pass than a dropped connection.
_RATE_LIMIT_DELAYS_S = (0.5, 1.0, 2.0, 4.0, 8.0)
_MAX_RETRY_DELAY_S = 10
_BUSY_STATUSES = (408, 409, 503)
# The largest real answer, a whole vocabulary's scores for a full query, takes about half of this.
MAX_ANSWER_BYTES = 2**30


class Upstream:
    """Sends HTTP requests to a model server, from a private event loop.

    `run` may be called from any thread. The coroutines must be passed to it.
    """

    def __init__(
        self,
        settings: WorkerSettings,
        health_path: str,
        final_error: Callable[[httpx.Response], QuadCalError | None],
        concurrency: int | None = None,
    ) -> None:
        """Start the loop. `final_error` returns the error for a response that must not be retried."""
        self._health_path, self._final_error = health_path, final_error
        self._timeout_s = settings.worker_timeout
        self._client = httpx.AsyncClient(
            base_url=_base_url(settings.worker_url),
            headers=_authorization(settings.worker_token),
            verify=_ssl_context(settings.worker_ca),
            # Idle connections are dropped before uvicorn's five seconds, so none closes under a request.
            limits=httpx.Limits(keepalive_expiry=2),
            timeout=httpx.Timeout(None, connect=PROBE_S),
            trust_env=False,
        )
        self._semaphore = asyncio.Semaphore(concurrency) if concurrency else nullcontext()
        self._probe: asyncio.Task[bool] | None = None
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="upstream", daemon=True)
        self._thread.start()

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._client.aclose(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def run(self, work: Coroutine[Any, Any, Result]) -> Result:
        """Run a coroutine on the loop and return its result.

        If the caller leaves, the coroutine is cancelled. That closes its connections, so the server drops the
        work.
        """
        caller = CALLER.get()
        call: Future[Any] = asyncio.run_coroutine_threadsafe(work, self._loop)
        wait([call, caller.cancelled], return_when=FIRST_COMPLETED)
        call.cancel()
        caller.check_waiting()
        return call.result()

    async def get(self, path: str) -> httpx.Response:
        """Send a GET request with a short timeout. Use it for routes that a live server answers at once."""
        return await self._send(self._client.build_request("GET", path), PROBE_S)

    async def post(self, path: str, content: str, headers: Mapping[str, str] | None = None) -> httpx.Response:
        async with self._semaphore:
            return await self._send(self._post_request(path, content, headers), self._timeout_s)

    @asynccontextmanager
    async def stream(self, path: str, content: str) -> AsyncIterator[AsyncIterator[bytes]]:
        """Send a POST request, and yield its answer's chunks. It is not retried once the answer has begun."""
        request = self._post_request(path, content, {"Accept-Encoding": "identity"})
        response = await self._send(request, self._timeout_s, stream=True)

        async def chunks() -> AsyncGenerator[bytes]:
            raw = response.aiter_raw()
            while chunk := await asyncio.wait_for(anext(raw, b""), _SILENCE_S):
                yield chunk

        try:
            async with aclosing(chunks()) as opened:
                yield opened
        except (httpx.HTTPError, TimeoutError) as cause:
            raise _connection_error(cause) from None
        finally:
            await response.aclose()

    def _post_request(self, path: str, content: str, headers: Mapping[str, str] | None) -> httpx.Request:
        headers = {"Content-Type": "application/json", **(headers or {})}
        return self._client.build_request("POST", path, content=content, headers=headers)

    async def _send(self, request: httpx.Request, timeout_s: float, stream: bool = False) -> httpx.Response:
        if request_id := REQUEST_ID.get():
            request.headers[REQUEST_ID_HEADER] = request_id
        failure_delays, rate_limit_delays = iter(_RETRY_DELAYS_S), iter(_RATE_LIMIT_DELAYS_S)
        while True:
            delays = failure_delays
            try:
                response = await self._send_while_alive(request, timeout_s, stream)
                if stream and not response.is_success:
                    response = await asyncio.wait_for(_read_within_limit(response), _SILENCE_S)
            except (httpx.HTTPError, TimeoutError) as cause:
                error: QuadCalError = _connection_error(cause)
            else:
                if response.is_success:
                    return response
                if final := self._final_error(response):
                    raise final
                error = _status_error(response)
                if response.status_code == 429:
                    delays = rate_limit_delays
            delay, asked = next(delays, None), error.retry_after or 0
            if isinstance(error, UpstreamFailed) or delay is None or asked > _MAX_RETRY_DELAY_S:
                raise error
            metrics.RETRIES.inc()
            # The jitter keeps calls that were refused together from retrying together.
            await asyncio.sleep(max(delay, asked) * random.uniform(1, 1.25))

    async def _send_while_alive(
        self, request: httpx.Request, timeout_s: float, stream: bool
    ) -> httpx.Response:
        """Send a request, and probe the server while waiting.

        Model work can take minutes, so only a probe can tell a frozen server from a busy one.
        """
        deadline = time.monotonic() + timeout_s

        async def send() -> httpx.Response:
            response = await self._client.send(request, stream=True)
            return response if stream else await _read_within_limit(response)

        sending = asyncio.ensure_future(send())
        try:
            while not (await asyncio.wait([sending], timeout=min(PROBE_S, deadline - time.monotonic())))[0]:
                if time.monotonic() >= deadline and request.method == "POST":
                    detail = f"The worker took over {timeout_s:g} s for one call."
                    raise Unavailable("worker_timeout", detail, hint="Raise --worker-timeout.")
                if time.monotonic() >= deadline or not await self._is_alive(sending):
                    raise WorkerUnreachable("The worker has stopped answering.", hint="Check its log.")
            return sending.result()
        finally:
            sending.cancel()

    async def _is_alive(self, sending: asyncio.Future[Any]) -> bool:
        async def probe() -> bool:
            try:
                await self._client.get(self._health_path, timeout=2 * PROBE_S)
            except httpx.HTTPError as error:
                # A server that is draining refuses new connections, but still answers those it has.
                return not isinstance(error, httpx.TimeoutException)
            return True

        # All waiting calls share one probe.
        if self._probe is None or self._probe.done():
            self._probe = asyncio.ensure_future(probe())
        shared = self._probe
        await asyncio.wait([shared, sending], return_when=asyncio.FIRST_COMPLETED)
        return sending.done() or shared.result()


async def _read_within_limit(response: httpx.Response) -> httpx.Response:
    """Return a streamed response with its whole body, which is measured after it is decompressed."""
    chunks, size = [], 0
    async with aclosing(response):
        async for chunk in response.aiter_bytes():
            if (size := size + len(chunk)) > MAX_ANSWER_BYTES:
                detail = f"The server at --worker-url sent an answer of over {MAX_ANSWER_BYTES >> 20} MB."
                raise UpstreamFailed("worker_failed", detail, hint="Check its address and its log.")
            chunks.append(chunk)
    headers = [pair for pair in response.headers.raw if pair[0].lower() != b"content-encoding"]
    return httpx.Response(
        response.status_code, headers=headers, content=b"".join(chunks), request=response.request
    )


def retry_after(response: httpx.Response) -> float | None:
    """Return the seconds that the response asks its client to wait, or None if it does not say."""
    # OpenAI and Azure send this finer header, sometimes alone.
    if re.fullmatch(r"\d{1,9}(\.\d+)?", milliseconds := response.headers.get("retry-after-ms", "")):
        return float(milliseconds) / 1000
    value = response.headers.get("Retry-After", "")
    if re.fullmatch(r"\d{1,6}(\.\d+)?", value):
        return float(value)
    with suppress(ValueError, OverflowError):
        return max(parsedate_to_datetime(value).timestamp() - time.time(), 0)
    return None


def _status_error(response: httpx.Response) -> QuadCalError:
    """Return the error for a failed response. Its body is left out, as it may repeat a key."""
    status = response.status_code
    if status == 429:
        detail = "The server at --worker-url limits the rate of calls (429)."
        return WorkerBusy(detail, retry_after(response), hint="Lower --worker-concurrency.")
    if status in _BUSY_STATUSES:
        detail = f"The server at --worker-url is busy or starting: it answered {status}."
        return WorkerBusy(detail, retry_after(response))
    if status in (401, 403):
        detail = f"The server at --worker-url refused access ({status})."
        return UpstreamFailed("worker_refused", detail, hint="Check --worker-token on both sides.")
    detail, hint = f"The server at --worker-url answered {status}.", "Check its address and its log."
    if status >= 500:
        return Unavailable("worker_failed", detail, hint=hint)
    return UpstreamFailed("worker_failed", detail, hint=hint)


def _connection_error(cause: Exception) -> QuadCalError:
    if isinstance(cause, httpx.DecodingError):
        detail = "The server at --worker-url sent a body that cannot be decompressed."
        return UpstreamFailed("worker_failed", detail, hint="Check any proxy.")
    if "CERTIFICATE_VERIFY_FAILED" in str(cause):
        detail = "The server at --worker-url has an unknown certificate."
        return UpstreamFailed("worker_untrusted", detail, hint="Give its authority with --worker-ca.")
    detail = f"The scoring worker did not answer ({type(cause).__name__})."
    return WorkerUnreachable(detail, hint="Check that it is running.")


def _base_url(url: str | None) -> str:
    try:
        return str(HttpUrl(url or ""))
    except ValidationError:
        detail = "--worker-url must be an address such as http://host:8001."
        raise InvalidInput("invalid_settings", detail) from None


def _authorization(tokens: str | None) -> dict[str, str]:
    """Return the Authorization header. A worker may accept several tokens, and the first is sent."""
    token = (tokens or "").partition(",")[0].strip()
    if tokens and not re.fullmatch(r"[!-~]+", token):
        raise InvalidInput("invalid_settings", "--worker-token must be visible ASCII with no spaces.")
    return {"Authorization": f"Bearer {token}"} if token else {}


def _ssl_context(path: str | None) -> ssl.SSLContext | bool:
    try:
        return ssl.create_default_context(cafile=path) if path else True
    except OSError as error:
        raise InvalidInput("invalid_settings", f"--worker-ca must be a PEM file: {error}.") from None
