"""Runs a server whose port this process cannot reach, because it is in another network namespace."""

import subprocess
from contextlib import contextmanager, suppress


@contextmanager
def running(command, log):
    with log.open("ab") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            yield process
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(35)
            process.kill()
