"""Runs an application until a signal arrives, and then drains it."""

import logging
import math
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from types import FrameType

import uvicorn
from fastapi import FastAPI

from quadcal.limits import Limits
from quadcal.server.access import Access
from quadcal.server.connections import bounded_protocol
from quadcal.settings import ServerSettings

logger = logging.getLogger(__name__)


class Server(uvicorn.Server):
    """Runs uvicorn with QuadCal's connection limits and shutdown behaviour."""

    def __init__(
        self, app: FastAPI, settings: ServerSettings, port: int, limits: Limits, root_path: str = ""
    ) -> None:
        config = uvicorn.Config(
            app,
            settings.host,
            port,
            http=bounded_protocol(limits),
            ws="none",
            root_path=root_path,
            log_config=None,
            access_log=False,
            server_header=False,
            # A request that waits for a job is answered when the drain ends, which takes a moment more.
            timeout_graceful_shutdown=math.ceil(settings.drain_seconds) + 2,
        )
        super().__init__(config)
        self.on_signal: Callable[[], None] = lambda: None
        _allow_open_files(limits.max_connections + 1024)

    def stop(self) -> None:
        self.should_exit = True

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Begin to shut down. Unlike uvicorn, do not raise the signal again, so a clean stop exits with 0."""
        if self.should_exit:
            self.force_exit = sig == signal.SIGINT
        else:
            self.on_signal()
            self.stop()


def warn_if_open(access: Access, host: str, variable: str) -> None:
    """Log a warning if the server listens beyond loopback with no key."""
    if access.exposed and not access.keys:
        logger.warning(
            "EXPOSED WITH NO KEY: anyone who can reach %s can use every route of this server. Set %s.",
            host,
            variable,
        )


def _allow_open_files(count: int) -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            if 0 <= soft < count:
                resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))
