"""Runs the scorer in this process. torch is imported only when the model is loaded."""

import threading
import time
from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from quadcal.errors import InvalidInput
from quadcal.failures import ModelLoading
from quadcal.scoring.base import Scorer
from quadcal.settings import ModelSettings

if TYPE_CHECKING:
    from quadcal.backends.torch.engine import TorchScorer

# After the device fails, the probes and the callers are told why for this long before the process exits.
_EXIT_DELAY_S = 3


def require_torch() -> None:
    if find_spec("torch") is None:
        detail = "torch is not installed here."
        raise InvalidInput("no_torch", detail, hint="Pass --worker-url, or --model none.")


def load_scorer(settings: ModelSettings) -> "TorchScorer":
    require_torch()
    from quadcal.backends.torch.engine import TorchScorer

    return TorchScorer.load(settings)


class LazyScorer:
    """Loads the model when it is first needed."""

    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings
        self._scorer: TorchScorer | None = None
        self._lock = threading.Lock()

    def __getattr__(self, name: str) -> Callable[..., Any]:
        """Return one of the methods of `Scorer`. The model is needed only once that is called."""
        if name not in vars(Scorer):
            raise AttributeError(name)
        return lambda *query: getattr(self._loaded(), name)(*query)

    def _loaded(self) -> "TorchScorer":
        with self._lock:
            self._scorer = self._scorer or load_scorer(self._settings)
            return self._scorer


class BackgroundScorer(LazyScorer):
    """Loads the model on a thread, so that health checks are answered during a long download."""

    failure: Exception | None = None

    def start(self, on_failure: Callable[[], None]) -> None:
        """Begin to load. `on_failure` is called if the model cannot load, or if its device fails later."""

        def work() -> None:
            try:
                self._scorer = load_scorer(self._settings)
                # Docker restarts a container that exits, but not one that only fails its health check.
                self._scorer.wait_for_failure()
                time.sleep(_EXIT_DELAY_S)
                self._scorer.check_alive()
            except Exception as error:
                self.failure = error
                on_failure()

        threading.Thread(target=work, name="load-model", daemon=True).start()

    def check_alive(self) -> None:
        if self._scorer:
            self._scorer.check_alive()

    def _loaded(self) -> "TorchScorer":
        if self._scorer is None:
            raise ModelLoading("The model is still loading.", hint="/readyz answers 200 once it has loaded.")
        return self._scorer
