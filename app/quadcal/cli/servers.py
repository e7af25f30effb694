"""Implements `quadcal serve` and `quadcal worker`."""

import re
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from quadcal import logs
from quadcal.cli.options import flag
from quadcal.cli.startup import collect_as_server, import_methods
from quadcal.errors import InvalidInput
from quadcal.limits import Limits
from quadcal.settings import ModelSettings, ServerSettings, StoreSettings, WorkerSettings

if TYPE_CHECKING:
    from quadcal.server.running import Server

Port = Annotated[int, flag("port", "The port to listen on.", min=0, max=65535)]


def serve(
    server: ServerSettings,
    storage: StoreSettings,
    model: ModelSettings,
    worker: WorkerSettings,
    limits: Limits,
    port: Port = 8000,
    api_key: Annotated[str | None, flag("api-key", "Keys for every route, with commas.")] = None,
    predict_key: Annotated[str | None, flag("predict-key", "Keys that may only predict.")] = None,
    keys_file: Annotated[
        Path | None, flag("keys-file", "A JSON list of keys, each with a name, a role and its tasks.")
    ] = None,
    root_path: Annotated[str, flag("root-path", "The prefix that a gateway strips, such as /ml.")] = "",
    keep_jobs_days: Annotated[
        float, flag("keep-jobs-days", "Jobs are forgotten this long after they end.", min=0)
    ] = 7,
) -> None:
    """Run the API. Without --worker-url it loads the model itself."""
    import_methods()
    from quadcal.api.app import create_api
    from quadcal.backends.local import BackgroundScorer
    from quadcal.backends.registry import open_scorer
    from quadcal.database.connection import open_database
    from quadcal.server.access import Access
    from quadcal.server.running import Server, warn_if_open
    from quadcal.service.service import Service
    from quadcal.store.opening import open_store

    if not re.fullmatch(r"(/[A-Za-z0-9._~-]+)*", root_path := root_path.rstrip("/")):
        raise InvalidInput("invalid_settings", f"--root-path must be a path such as /ml, not {root_path!r}.")
    logs.configure(server.log_format)
    access = Access.from_settings(server, api_key, predict_key, keys_file)
    database = open_database(storage)
    service = Service(open_store(storage.store), open_scorer(model, worker, BackgroundScorer), limits)
    app = create_api(service, database, access, keep_jobs_days)
    warn_if_open(access, server.host, "QUADCAL_API_KEY")
    running = Server(app, server, port, limits, root_path)
    running.on_signal = lambda: setattr(
        app.state.jobs.runner, "stop_at", time.monotonic() + server.drain_seconds
    )
    _run(running, service.scorer)


def worker(
    server: ServerSettings,
    model: ModelSettings,
    limits: Limits,
    port: Port = 8001,
    worker_token: Annotated[
        str | None, flag("worker-token", "Tokens that the API may send, with commas.")
    ] = None,
) -> None:
    """Run the scoring worker alone: the only process that needs torch or a GPU."""
    from quadcal.backends.local import BackgroundScorer
    from quadcal.server.access import Access
    from quadcal.server.running import Server, warn_if_open
    from quadcal.worker.app import create_worker

    logs.configure(server.log_format)
    access, scorer = Access.from_settings(server, worker_token), BackgroundScorer(model)
    warn_if_open(access, server.host, "QUADCAL_WORKER_TOKEN")
    _run(Server(create_worker(scorer, limits, access), server, port, limits), scorer)


def _run(server: "Server", scorer: object) -> None:
    from quadcal.backends.local import BackgroundScorer

    collect_as_server()
    loading = scorer if isinstance(scorer, BackgroundScorer) else None
    if loading:
        loading.start(on_failure=server.stop)
    server.run()
    if loading and loading.failure:
        raise loading.failure
