"""Real servers on loopback, inside the test's process so that it can hold their model back."""

import threading
import time
from contextlib import contextmanager

import httpx

from quadcal.api.app import create_api
from quadcal.caller import CALLER
from quadcal.cli.launch import free_port
from quadcal.database.connection import open_database
from quadcal.limits import DEFAULT_LIMITS
from quadcal.server.access import OPEN
from quadcal.server.running import Server
from quadcal.service.service import Service
from quadcal.settings import ServerSettings, StoreSettings
from quadcal.store.folder import FolderStore

ASYNC = {"Prefer": "respond-async"}


class Holding:
    """Keeps back any query with the text `hold`, and notes who sent it."""

    def __init__(self, scorer):
        self.scorer, self.callers, self.release = scorer, [], threading.Event()

    def __getattr__(self, name):
        return getattr(self.scorer, name)

    def score(self, query):
        if {"text": "hold"} in query.inputs:
            self.callers.append(CALLER.get())
            self.release.wait(60)
        return self.scorer.score(query)


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def said(problem):
    """The detail and the hint of an error or a warning in JSON. For an exception or a Notice, use `str`."""
    return f"{problem['detail']} {problem['hint']}".rstrip()


def problem(response, status):
    found = response.status_code, response.headers["Content-Type"]
    assert found == (status, "application/problem+json"), response.text[:500]
    body = response.json()
    assert body["status"] == status
    return f"{body['code']}: {said(body)}"


def ended(client, accepted):
    """The job of a 202, once it is over."""
    assert accepted.status_code == 202, accepted.text
    path = "/jobs/" + accepted.json()["id"]
    return until(lambda: (job := client.get(path).json())["status"] not in ("queued", "running") and job)


@contextmanager
def serving(app, limits=DEFAULT_LIMITS, **config):
    server = Server(app, ServerSettings(drain_seconds=0), free_port(), limits)
    vars(server.config).update(config)
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        until(lambda: server.started)
        yield f"http://127.0.0.1:{server.config.port}"
    finally:
        server.stop()
        thread.join()


@contextmanager
def running_api(folder, scorer=None, limits=DEFAULT_LIMITS, access=OPEN):
    """A client of it, with the server's own `jobs` attached."""
    service = Service(FolderStore(folder), scorer, limits)
    app = create_api(service, open_database(StoreSettings(str(folder))), access)
    with (
        serving(app, limits) as url,
        httpx.Client(base_url=url, timeout=60, trust_env=False) as client,
    ):
        client.jobs = app.state.jobs
        yield client
