"""Runs the API's own routes in this process, on a store that lasts as long as a benchmark."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager

from quadcal.api.app import create_api
from quadcal.api.direct import DirectTransport
from quadcal.client import Client
from quadcal.database.connection import open_database
from quadcal.limits import NO_LIMITS
from quadcal.scoring.base import Scorer
from quadcal.service.service import Service
from quadcal.settings import StoreSettings
from quadcal.store.opening import open_store


@contextmanager
def in_process(scorer: Scorer | None) -> Iterator[tuple[Client, Service]]:
    with tempfile.TemporaryDirectory() as folder:
        service = Service(open_store(folder, create=True), scorer, NO_LIMITS)
        app = create_api(service, open_database(StoreSettings(store=folder)))
        app.state.jobs.runner.start(adopting=False)
        with (
            closing(app.state.jobs),
            Client("http://localhost", "", transport=DirectTransport(app)) as client,
        ):
            yield client, service
