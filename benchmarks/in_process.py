"""Runs the API's own code in this process, on a store that lasts as long as a benchmark or on none."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from quadcal.api.app import create_api
from quadcal.api.direct import DirectTransport
from quadcal.calibrator import Calibrator
from quadcal.client import Client
from quadcal.database.connection import open_database
from quadcal.limits import NO_LIMITS
from quadcal.pipeline.predict import predict_rows, read_inputs
from quadcal.pipeline.specs import PredictSpec
from quadcal.schemas.predictions import as_predictions
from quadcal.schemas.responses import Prediction
from quadcal.scoring.base import Scorer
from quadcal.service.service import Service
from quadcal.settings import StoreSettings
from quadcal.store.opening import open_store
from quadcal.task.rows import RawRow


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


def predictions(
    calibrator: Calibrator, inputs: Sequence[RawRow], scorer: Scorer | None, **options: Any
) -> list[Prediction]:
    """Return what `POST /predict` would, for a calibrator that is not stored."""
    rows, spec = read_inputs(calibrator.task, inputs, "inputs"), PredictSpec(**options)
    return as_predictions(predict_rows(calibrator, rows, spec, scorer), rows, calibrator.task, spec.top_k)
