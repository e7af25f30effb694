"""Estimates how common each label is in a batch."""

import numpy as np

from quadcal.calibrator import Calibrator
from quadcal.errors import InvalidInput, Notice
from quadcal.pipeline.estimating import Estimator, Sample, out_of_fold, positions_by, tallied
from quadcal.pipeline.evaluate import check_slice_count, slice_values
from quadcal.pipeline.features import target_matrix
from quadcal.pipeline.labelled import with_current_names
from quadcal.pipeline.predict import predict_rows, read_inputs
from quadcal.pipeline.specs import PredictSpec
from quadcal.registry.history import History
from quadcal.schemas.requests import EstimateRequest
from quadcal.schemas.responses import Estimates
from quadcal.service import tasks
from quadcal.service.predict import advising_refit
from quadcal.service.service import Service
from quadcal.task.labels import match_labels
from quadcal.task.rows import require_labels


def estimate(service: Service, task_id: str, request: EstimateRequest) -> Estimates:
    history, version, calibrator = tasks.load(service, task_id, request.version, needs="estimate")
    task, estimator = calibrator.task, Estimator(calibrator)
    if request.examples and request.same_traffic:
        raise InvalidInput("invalid_request", "Give examples or same_traffic, not both.")
    service.limits.check_scores(len(request.inputs) + len(request.examples), len(task.labels))
    rows = read_inputs(task, request.inputs, "inputs")
    # An earlier part of the batch has shown that the key exists.
    given = (
        [{request.by: None} | row for row in request.inputs]
        if request.by and request.tally
        else request.inputs
    )
    slices = slice_values(request.by, given, [task]) or [""] * len(rows)
    check_slice_count(request.by, len({*slices, *request.tally}))
    if not (rows or any(own[:1] > [0] for own in request.tally.values())):
        raise InvalidInput("invalid_request", "The batch has no rows.", hint="Give inputs.")
    with advising_refit(task_id):
        sample, notices = _sample(service, history, version, calibrator, request)
        sample = estimator.own_sample() if request.same_traffic else sample
        answers = predict_rows(calibrator, rows, PredictSpec(), service.scorer)
    tally = tallied(request.tally, answers, slices)
    whole = estimator.estimate(np.sum(list(tally.values()), axis=0), sample)
    found = Estimates(task_id=task_id, version=version, warnings=[], tally=tally, **dict(whole))
    if request.by:
        places = positions_by(slice_values(request.by, request.examples, [task]) or [])
        found.slices = {
            name: estimator.estimate(
                np.array(own), sample and sample.take(places.get(name, [])), is_slice=True
            )
            for name, own in sorted(tally.items(), key=lambda each: -each[1][0])
        }
    found.warnings = list(dict.fromkeys([*notices, *answers.warnings, *estimator.warnings]))
    return found


def _sample(
    service: Service, history: History, version: int, calibrator: Calibrator, request: EstimateRequest
) -> tuple[Sample | None, list[Notice]]:
    if not request.examples:
        return None, []
    task = calibrator.task
    rows, _ = require_labels(read_inputs(task, request.examples, "examples"), "An estimate")
    rows, renamed = with_current_names(task, rows)
    rows, merged = match_labels(rows, task.example_labels)
    own = predict_rows(calibrator, rows, PredictSpec(), service.scorer).probabilities
    predicted = out_of_fold(calibrator, history.examples_if_kept(version)[1], rows, own)
    return Sample(target_matrix(task, rows), predicted), renamed + merged
