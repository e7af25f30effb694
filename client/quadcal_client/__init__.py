"""Calls a QuadCal server, with httpx alone.

The build adds the modules `client`, `errors` and `answers` from the `quadcal` package.
"""

from importlib import metadata

from . import answers, errors
from .client import AsyncClient, Client
from .errors import QuadCalError

__all__ = ["AsyncClient", "Client", "QuadCalError", "answers", "errors"]
__version__ = metadata.version("quadcal-client")
