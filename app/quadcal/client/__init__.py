"""Provides the clients of the HTTP API. They need only httpx, and raise only `errors.QuadCalError`.

This package, `errors` and `answers` are also installed as `quadcal_client`. They therefore import one
another by relative names, and import nothing else of QuadCal.
"""

from .asynchronous import AsyncClient
from .blocking import Client
from .bodies import Examples, Row
from .routes.jobs import Watcher

__all__ = ["AsyncClient", "Client", "Examples", "Row", "Watcher"]
