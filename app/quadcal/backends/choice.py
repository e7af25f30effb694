"""Which scorer the settings ask for."""

from collections.abc import Callable

from quadcal.backends.local import load_scorer
from quadcal.backends.remote import RemoteScorer
from quadcal.scoring.base import Scorer
from quadcal.settings import ModelSettings, WorkerSettings


def open_scorer(
    model: ModelSettings, worker: WorkerSettings, load: Callable[[ModelSettings], Scorer] = load_scorer
) -> Scorer | None:
    if worker.worker_url:
        return RemoteScorer(worker)
    return None if model.model == "none" else load(model)
