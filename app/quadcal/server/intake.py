"""Reads a request's body within the limits on its size, its speed, and the total size of all bodies."""

import asyncio
import threading
from collections.abc import Callable

from anyio import CapacityLimiter
from anyio.to_thread import run_sync
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from quadcal import metrics
from quadcal.errors import Busy, InvalidInput, TimedOut, quoted
from quadcal.files.archives import decompress
from quadcal.limits import MB, Limits

# Under this key, the ASGI scope has a function for reporting how many bytes the request now holds, as after
# unzipping a file.
RESERVE_MEMORY = "quadcal.hold"
MIN_BYTES_PER_S = 8192
# A body this small is not counted, so that large uploads cannot keep predictions out.
_SMALL_BYTES = 2**16
_ENCODINGS = "identity", "gzip", "x-gzip", "deflate", "zstd"


class BodyMiddleware:
    """Reads and decompresses the whole body before the route runs, and counts the memory that it holds."""

    def __init__(self, app: ASGIApp, limits: Limits) -> None:
        self._app, self._limits = app, limits
        self._held = 0
        self._lock = threading.Lock()
        metrics.INFLIGHT_BYTES.set_function(lambda: self._held)
        self._inflating = CapacityLimiter(2)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") not in ("POST", "PUT"):
            return await self._app(scope, receive, send)
        held = 0

        def hold(size: int) -> None:
            nonlocal held
            with self._lock:
                if size <= max(held, _SMALL_BYTES):
                    return
                # Whatever the limit, one request on its own gets through.
                if self._held > held and self._held - held + size > self._limits.max_inflight_mb * MB:
                    detail = f"Large requests fill all {self._limits.max_inflight_mb} MB (--max-inflight-mb)."
                    raise Busy("too_many_uploads", detail, hint="Try again soon.")
                self._held, held = self._held + size - held, size

        async def replay() -> Message:
            return {"type": "http.request", "body": unread.pop()} if unread else await receive()

        scope[RESERVE_MEMORY] = hold
        try:
            unread = [await self._read(Headers(scope=scope), receive, hold)]
            return await self._app(scope, replay, send)
        finally:
            with self._lock:
                self._held -= held

    async def _read(self, headers: Headers, receive: Receive, hold: Callable[[int], None]) -> bytes:
        limits, encoding = self._limits, headers.get("content-encoding", "identity").strip().lower()
        if encoding not in _ENCODINGS:
            detail = f"Content-Encoding must be gzip, deflate or zstd, not {quoted(encoding)}."
            raise InvalidInput("invalid_compression", detail)
        limits.check_bytes(int(headers.get("content-length", 0)), "The body")
        body, more = bytearray(), True
        clock = asyncio.get_running_loop().time
        started = clock()
        while more:
            deadline = min(clock(), started + len(body) / MIN_BYTES_PER_S) + limits.client_timeout
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError:
                detail = f"The body came too slowly: {len(body):,} bytes in {clock() - started:.0f} s."
                raise TimedOut("body_too_slow", detail, hint="Retry, or raise --client-timeout.") from None
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            body += message.get("body", b"")
            limits.check_bytes(len(body), "The body")
            hold(len(body))
            more = message.get("more_body", False)
        if encoding == "identity":
            return bytes(body)
        content = await run_sync(decompress, bytes(body), encoding, limits, limiter=self._inflating)
        hold(len(content))
        return content
