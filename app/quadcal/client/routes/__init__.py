"""Defines a method for each route, once for both clients.

To add a route, write its method in its group and add a line for it to `Client` in `blocking.py`. A method may
await only the connection and other methods, so that it never suspends when the connection blocks.
"""

from typing import Any

from .. import responses
from ..responses import having
from .jobs import JobRoutes
from .predictions import PredictionRoutes
from .rows import RowRoutes


class Routes(JobRoutes, PredictionRoutes, RowRoutes):
    async def key(self) -> dict[str, Any]:
        """Return the `name` and `role` of this client's key, and the tasks that it may reach."""
        return await self._get("/key", having(role=str))

    async def methods(self) -> list[dict[str, Any]]:
        """Return the calibration methods, with what each needs and its options."""
        return await self._pages("/methods")

    async def health(self) -> dict[str, Any]:
        """Return the server's `status` if its process is alive."""
        return await self._get("/healthz", having(status=str))

    async def ready(self) -> dict[str, Any]:
        """Return the server's `model` if it can predict, and raise `Unavailable` if it cannot."""
        return await self._get("/readyz", having(status=str, model=dict | None))

    async def metrics(self) -> str:
        """Return the server's metrics in the Prometheus text format."""
        return await self._get("/metrics", responses.prometheus_text)
