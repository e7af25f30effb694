import argparse
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress

from benchmarks import gpu_check

# This leaves time to stop the servers within ten minutes.
_TIME_LIMIT_S = 570


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check", description=gpu_check.__doc__)
    parser.add_argument("--device", default="cuda", help="cuda, or cuda:N")
    parser.add_argument("--random-weights", default="1b", choices=["135m", "1b", "8b"])
    parser.add_argument("--no-time-limit", action="store_true", help="for a slow GPU or a large model")
    flags = parser.parse_args()
    if flags.no_time_limit:
        os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
        from benchmarks.gpu_check.parts import run

        sys.exit(run(flags.device, flags.random_weights))
    # A GPU that hangs cannot be interrupted, so the work runs in processes that can be killed as a group.
    command = [sys.executable, "-u", "-m", gpu_check.__name__, *sys.argv[1:], "--no-time-limit"]
    with (
        tempfile.TemporaryDirectory() as scratch,
        subprocess.Popen(command, env=os.environ | {"TMPDIR": scratch}, process_group=0) as process,
    ):
        try:
            sys.exit(process.wait(_TIME_LIMIT_S))
        except subprocess.TimeoutExpired:
            sys.exit("Error: The time ran out. Pass --random-weights 135m, or --no-time-limit.")
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


if __name__ == "__main__":
    main()
