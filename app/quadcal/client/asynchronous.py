"""Defines `AsyncClient`, which runs the routes' methods under asyncio."""

import asyncio
from collections.abc import Callable
from typing import Any, Self

import httpx

from .connection import Connection, T, open_http
from .routes import Routes


class _AsyncConnection(Connection):
    def __init__(self, http: httpx.AsyncClient, retries: int) -> None:
        super().__init__(http, retries)
        self._http = http

    async def send(self, method: str, path: str, **options: Any) -> httpx.Response:
        return await self._http.request(method, path, **options)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def run(self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work)


class AsyncClient(Routes):
    """Calls a QuadCal server from asyncio. It has the methods of `Client`, and tasks may share it."""

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        timeout: float | None = 600,
        retries: int = 4,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        """Create a client. `url` and `api_key` default to QUADCAL_URL and QUADCAL_API_KEY."""
        self._http = open_http(httpx.AsyncClient, url, api_key, timeout, transport)
        super().__init__(_AsyncConnection(self._http, retries))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Close the connections."""
        await self._http.aclose()
