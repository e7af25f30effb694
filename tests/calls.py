"""Short ways to call the service from a test."""

from functools import partial

import numpy as np

from quadcal.registry.history import History
from quadcal.registry.rows import read_log
from quadcal.schemas.requests import DistillRequest, EvaluateRequest, FitRequest, PredictRequest, RefitRequest
from quadcal.service import catalogue, student, versions
from quadcal.service import fit as fitting
from quadcal.service import predict as predicting

TEMPLATE = {"template": "Ticket: {text}\nTeam: {label}"}


def fit(service, **body):
    """Fit with QuadCal, which is quick, where it can. A method of None stands for the server's default."""
    quick = {} if body.keys() & {"kind", "descriptions"} else {"method": "quadcal"}
    request = FitRequest(**{"task_id": "t"} | quick | body)
    return publish(service, request.task_id, partial(fitting.fit, service, request.task_id, request))


def refit(service, task_id="t", **body):
    return publish(service, task_id, partial(fitting.refit, service, task_id, RefitRequest(**body)))


def distill(service, task_id="t", **body):
    return publish(service, task_id, partial(student.distill, service, task_id, DistillRequest(**body)))


def publish(service, task_id, make_files):
    files = make_files(versions.FitContext.of(service.registry.history(task_id)))
    version = versions.publish(service, task_id, files)
    versions.settle(service, task_id)
    return catalogue.describe(service, task_id, version)


def evaluate(service, examples, **body):
    return predicting.evaluate(service, "t", EvaluateRequest(examples=examples, **body))


def predict(service, inputs, **body):
    return predicting.predict(service, PredictRequest(**{"task_id": "t", "inputs": inputs} | body))


def probabilities(response):
    return np.array([list(prediction.probabilities.values()) for prediction in response.predictions])


def warnings(response):
    return {notice.code: str(notice) for notice in response.warnings}


def stored_rows(store, task_id, route):
    """The feedback or the pool, with their texts."""
    log = read_log(History(store, task_id))
    return log.rows(log.listed(route))


def copies(folder, text):
    """The number of times that the files of a store hold a text."""
    return sum(path.read_bytes().count(text.encode()) for path in folder.rglob("*") if path.is_file())
