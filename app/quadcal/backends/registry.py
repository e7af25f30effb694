"""Chooses the scorer that the settings ask for."""

from collections.abc import Callable, Mapping
from typing import Any

from quadcal.backends.external.llamacpp import LlamaCppScorer
from quadcal.backends.external.openai import OpenAiScorer
from quadcal.backends.external.vllm import VllmScorer
from quadcal.backends.local import load_scorer
from quadcal.backends.remote import RemoteScorer
from quadcal.errors import InvalidInput
from quadcal.scoring.base import ModelIdentity, Scorer
from quadcal.settings import DEFAULT_HELPERS, HELPER_SETTINGS, ModelSettings, WorkerSettings

EXTERNAL: dict[str, Callable[[WorkerSettings, ModelSettings], Scorer]] = {
    backend.name: backend for backend in (VllmScorer, LlamaCppScorer, OpenAiScorer)
}


def model_settings_for(calibrator: Mapping[str, Any]) -> dict[str, Any]:
    """Return the model flags that a calibrator, in the API's format, was fitted with.

    The result is empty if it has no model, or was fitted on an external server.
    """
    if not (model := calibrator["model"]) or model.get("backend"):
        return {}
    settings = {"model": model["name"], **{name: model[name] for name in ("revision", "profile")}}
    if not ModelIdentity.model_validate(model).is_exact:
        settings["dtype"] = model["dtype"]
    helpers = {key: calibrator[key]["name"] for key in HELPER_SETTINGS.values() if calibrator.get(key)}
    return settings | ({} if set(helpers.values()) <= set(DEFAULT_HELPERS.values()) else helpers)


def open_scorer(
    model: ModelSettings, worker: WorkerSettings, load: Callable[[ModelSettings], Scorer] = load_scorer
) -> Scorer | None:
    """Return the configured scorer, or None for `--model none`. `load` creates an in-process scorer."""
    if worker.backend not in ("torch", *EXTERNAL):
        detail = f"--backend must be torch, {', '.join(EXTERNAL)}, not {worker.backend!r}."
        raise InvalidInput("invalid_settings", detail)
    if worker.backend in EXTERNAL:
        return EXTERNAL[worker.backend](worker, model)
    if worker.worker_url:
        return RemoteScorer(worker)
    return None if model.model == "none" else load(model)
