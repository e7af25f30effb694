"""Tells a batch that failed from a device that has, and remembers the second for the health checks."""

import logging
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch

from quadcal.backends.torch.devices import first_line, is_out_of_memory
from quadcal.errors import Unavailable
from quadcal.failures import Abandoned, DeviceFailed
from quadcal.scoring.scheduler import Pausable, finish

logger = logging.getLogger(__name__)

Batch = TypeVar("Batch")
Result = TypeVar("Result")


class DeviceGuard:
    """Runs the model's work in inference mode, and watches it for failures.

    After most CUDA errors, every later call in the process fails too. Their messages do not say which kind
    they are, so after any failure the guard runs `self_test`, a small pass that worked at start-up.
    """

    def __init__(self, self_test: Callable[[], Pausable[object]]) -> None:
        self.failed = threading.Event()
        self._self_test = self_test
        self._detail = ""
        self._steps: dict[object, Callable[[Any], Pausable[Any]]] = {}

    def check(self) -> None:
        """Raise `DeviceFailed` if the model can no longer run in this process."""
        if self.failed.is_set():
            raise DeviceFailed(self._detail)

    def watching(self, step: Callable[[Batch], Pausable[Result]]) -> Callable[[Batch], Pausable[Result]]:
        """Return the step under guard. It is the same object each time, so that its calls share batches."""
        return self._steps.setdefault(step, partial(self._run, step))

    @torch.inference_mode()
    def _run(self, step: Callable[[Batch], Pausable[Result]], batch: Batch) -> Pausable[Result]:
        self.check()
        try:
            return (yield from step(batch))
        except Abandoned:
            raise
        except Exception as error:
            if not is_out_of_memory(error):
                self._test_device()
                self.check()
                raise
        # This is raised outside the handler, whose traceback holds on to the failed batch's memory.
        detail = "The model ran out of memory on one input."
        raise Unavailable("out_of_memory", detail, hint="Shorten it, or lower --max-context-tokens.")

    def _test_device(self) -> None:
        try:
            finish(self._self_test())
        except Abandoned:
            raise
        except Exception as error:
            if is_out_of_memory(error):
                return
            cause = first_line(error)  # The self-test has no user's text that this could quote.
            self._detail = f"The model can no longer run in this process, which must restart: {cause}."
            logger.error("%s", self._detail)
            self.failed.set()
