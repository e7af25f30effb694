"""Other people's servers, for the tests that need a real one. `make tools` installs them in .tools."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.servers import until

ROOT = Path(__file__).parents[1]


def program(name):
    """Its path. Without it the test is skipped, except in CI."""
    places = [
        str(Path(os.environ.get("TEST_TOOLS", ROOT / ".tools"), "bin")),
        os.environ.get("PATH", ""),
        "/usr/sbin",
    ]
    if (path := shutil.which(name, path=os.pathsep.join(places))) is None:
        (pytest.fail if os.environ.get("REQUIRE_TEST_TOOLS") else pytest.skip)(
            f"{name} is not installed: see make tools"
        )
    return path


def listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
        return True
    return False


@contextmanager
def started(command, port, log, seconds=90, stop_seconds=3, **keys):
    """The process, once it listens on that loopback port. With None for the port, nothing is waited for."""
    with (
        log.open("ab") as output,
        subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **keys) as process,
    ):
        try:
            until(lambda: process.poll() is not None or port is None or listening(port), seconds)
            assert process.poll() is None, log.read_text()[-3000:]
            yield process
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(stop_seconds)
            process.kill()
