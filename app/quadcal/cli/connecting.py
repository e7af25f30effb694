"""Opens a client of a server, or of the same routes run in this process on a store."""

import logging
import re
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from quadcal.cli.startup import import_methods
from quadcal.settings import DEFAULT_MODEL, ModelSettings, StoreSettings, WorkerSettings, setting

if TYPE_CHECKING:
    from quadcal.client import Client


@dataclass(frozen=True)
class RemoteSettings:
    """A server"""

    url: str | None = setting(None, "Work on this server, and not on --store.")
    api_key: str | None = setting(None, "Its key.", secret=True)


def command_line(words: list[str], remote: RemoteSettings, storage: StoreSettings) -> str:
    """Return a `quadcal` command that works on the same server or store. Secrets are left out."""
    flags = {"url": remote.url} if remote.url else {"store": storage.store}
    for name, value in flags.items():
        if value and value != StoreSettings.store:
            words = [*words, f"--{name}", re.sub(r"(?<=://)[^/]*@", "", value)]
    return shlex.join(["quadcal", *words])


@contextmanager
def connect(
    remote: RemoteSettings,
    storage: StoreSettings,
    model: ModelSettings | None = None,
    worker: WorkerSettings | None = None,
    task: tuple[str, int | None] | None = None,
    run_jobs: bool = False,
) -> Iterator["Client"]:
    """Yield a client. The model of a `task`, given with its version, replaces the default model.

    On a store, the client can fit if it has a model and no `task`, and refit with `run_jobs`.
    """
    from quadcal.client import Client

    if remote.url:
        with Client(remote.url, remote.api_key or "", timeout=None) as client:
            yield client
        return

    import_methods()
    from quadcal.api.app import create_api
    from quadcal.api.direct import DirectTransport
    from quadcal.backends.local import LazyScorer
    from quadcal.backends.registry import model_settings_for, open_scorer
    from quadcal.database.connection import open_database
    from quadcal.limits import NO_LIMITS
    from quadcal.service.catalogue import describe
    from quadcal.service.service import Service
    from quadcal.store.opening import open_store

    logging.getLogger("quadcal").setLevel(logging.ERROR)  # the command reports a failure itself
    fitting = model is not None and task is None
    store = open_store(storage.store, create=fitting)
    if model and task and model.model == DEFAULT_MODEL:
        recorded = model_settings_for(describe(Service(store, None), *task).model_dump())
        model = replace(
            model, **{k: v for k, v in recorded.items() if getattr(model, k) == getattr(ModelSettings, k)}
        )
    scorer = open_scorer(model, worker, LazyScorer) if model and worker else None
    app = create_api(Service(store, scorer, NO_LIMITS), open_database(storage))
    with ExitStack() as stack:
        stack.callback(app.state.jobs.close)
        if task:
            app.state.live.start()
            stack.callback(app.state.live.stop, expiring=True)
        if fitting or run_jobs:
            app.state.jobs.runner.start(adopting=False)
        yield stack.enter_context(Client("http://localhost", "", retries=0, transport=DirectTransport(app)))
