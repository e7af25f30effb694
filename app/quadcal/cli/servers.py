"""`quadcal serve` and `quadcal worker`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from quadcal.cli import options
from quadcal.cli.options import flag
from quadcal.errors import InvalidInput
from quadcal.settings import DEFAULT_MAX_QUEUE, ModelSettings

if TYPE_CHECKING:
    from fastapi import FastAPI

    from quadcal.backends.local import BackgroundScorer


def serve(
    context: typer.Context,
    host: options.Host = "127.0.0.1",
    port: options.Port = 8000,
    store: Annotated[str, flag("store", "The folder that keeps the calibrators.")] = "models_store",
    model: Annotated[
        str,
        flag("model", "A causal language model's hub name or folder, or none for precomputed scores only."),
    ] = ModelSettings.model,
    worker_url: Annotated[
        str | None, flag("worker-url", "Score on this worker, and load no model here.")
    ] = None,
    revision: options.Revision = None,
    device: options.Device = ModelSettings.device,
    dtype: options.Dtype = ModelSettings.dtype,
    profile: options.SpeedProfile = ModelSettings.profile,
    max_batch_tokens: options.MaxBatchTokens = None,
    prefix_cache_mb: options.PrefixCacheMb = None,
    max_context_tokens: options.MaxContextTokens = ModelSettings.max_context_tokens,
    encoder: options.Encoder = ModelSettings.encoder,
    max_queue: options.MaxQueue = DEFAULT_MAX_QUEUE,
) -> None:
    """Run the API. Without --worker-url it loads the model itself."""
    from quadcal.api.app import create_api
    from quadcal.backends.local import BackgroundScorer
    from quadcal.backends.remote import RemoteScorer
    from quadcal.service.service import Service
    from quadcal.store.folder import FolderStore

    if "://" in store:
        raise InvalidInput("invalid_settings", f"--store must be a folder, not the URL {store!r}.")
    folder = FolderStore(Path(store))
    if worker_url or model == "none":
        _run(
            create_api(Service(folder, RemoteScorer(worker_url) if worker_url else None), max_queue),
            host,
            port,
        )
    else:
        scorer = BackgroundScorer(options.model_settings(context))
        _run(create_api(Service(folder, scorer), max_queue), host, port, scorer)


def worker(
    context: typer.Context,
    host: options.Host = "127.0.0.1",
    port: options.Port = 8001,
    model: options.Model = ModelSettings.model,
    revision: options.Revision = None,
    device: options.Device = ModelSettings.device,
    dtype: options.Dtype = ModelSettings.dtype,
    profile: options.SpeedProfile = ModelSettings.profile,
    max_batch_tokens: options.MaxBatchTokens = None,
    prefix_cache_mb: options.PrefixCacheMb = None,
    max_context_tokens: options.MaxContextTokens = ModelSettings.max_context_tokens,
    encoder: options.Encoder = ModelSettings.encoder,
    max_queue: options.MaxQueue = DEFAULT_MAX_QUEUE,
) -> None:
    """Run the scoring worker alone: the only process that needs torch or a GPU."""
    from quadcal.backends.local import BackgroundScorer
    from quadcal.worker.app import create_worker

    scorer = BackgroundScorer(options.model_settings(context))
    _run(create_worker(scorer, max_queue), host, port, scorer)


def _run(app: "FastAPI", host: str, port: int, loading: "BackgroundScorer | None" = None) -> None:
    import uvicorn

    logging.basicConfig(format="%(levelname)s:     %(message)s")
    logging.getLogger("quadcal").setLevel(logging.INFO)
    server = uvicorn.Server(uvicorn.Config(app, host, port))
    if loading:
        loading.start(on_failure=lambda: setattr(server, "should_exit", True))
    server.run()
    if loading and loading.failure:
        raise loading.failure
