"""Estimates how common each label is in a batch."""

from collections.abc import Sequence

import numpy as np

from quadcal.calibrator import Calibrator
from quadcal.errors import InvalidInput, Notice, listed, quoted
from quadcal.pipeline.estimating import Estimator, Sample, in_scope, out_of_fold, positions_by, tallied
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
from quadcal.summary import Summary
from quadcal.task.features import TOKENS
from quadcal.task.labels import match_labels
from quadcal.task.rows import Row, require_labels

_TELLING_ROWS = 30


def estimate(service: Service, task_id: str, request: EstimateRequest) -> Estimates:
    history, version, calibrator = tasks.load(service, task_id, request.version, needs="estimate")
    task, summary = calibrator.task, history.manifest(version).summary()
    estimator = Estimator(calibrator, all(own.code != "measures_history" for own in summary.warnings))
    if request.examples and request.same_traffic:
        raise InvalidInput("invalid_request", "Give examples or same_traffic, not both.")
    service.limits.check_scores(len(request.inputs) + len(request.examples), len(task.labels))
    # The earlier parts of the batch have shown that these keys exist.
    keys = dict.fromkeys(filter(None, [request.by, *task.feature_fields]) if request.tally else ())
    rows = read_inputs(task, given := [keys | row for row in request.inputs], "inputs")
    _check_features(summary, rows)
    slices = slice_values(request.by, given, [task]) or [""] * len(rows)
    check_slice_count(request.by, len({*slices, *request.tally}))
    if not (rows or any(own[:1] > [0] for own in request.tally.values())):
        raise InvalidInput("invalid_request", "The batch has no rows.", hint="Give inputs.")
    with advising_refit(task_id):
        sample, notices = _sample(service, history, version, calibrator, request)
        sample = estimator.own_sample() if request.same_traffic else sample
        answers = predict_rows(calibrator, rows, PredictSpec(), service.scorer)
    tally = tallied(request.tally, answers.judged.atypical, in_scope(calibrator, answers), slices)
    whole = estimator.estimate(np.sum(list(tally.values()), axis=0), sample)
    found = Estimates(task_id=task_id, version=version, warnings=[], tally=tally, **dict(whole))
    if request.by:
        places = positions_by(slice_values(request.by, request.examples, [task]) or [])
        columns = task.columns.names if task.columns else {}
        may_shift = not any(request.by in (name, columns.get(name)) for name in task.feature_fields)
        found.slices = {
            name: estimator.estimate(
                np.array(own), sample and sample.of_slice(places.get(name, [])), may_shift
            )
            for name, own in sorted(tally.items(), key=lambda each: -each[1][0])
        }
    found.warnings = list(dict.fromkeys([*notices, *answers.warnings, *estimator.warnings]))
    return found


def _check_features(summary: Summary, rows: Sequence[Row]) -> None:
    """Refuse a batch that lacks a feature throughout, if nearly every example had it."""
    usual = [
        own.name for own in summary.features if 5 * own.n_missing < summary.n_examples and own.name != TOKENS
    ]
    if len(rows) >= _TELLING_ROWS and (
        lacking := [own for own in usual if not any(row.fields.get(own) for row in rows)]
    ):
        detail = f"None of these {len(rows):,} rows has a value for {listed(map(quoted, lacking))}."
        raise InvalidInput("missing_column", detail, hint="Check its name, or fit a task without it.")


def _sample(
    service: Service, history: History, version: int, calibrator: Calibrator, request: EstimateRequest
) -> tuple[Sample | None, list[Notice]]:
    if not request.examples:
        return None, []
    task = calibrator.task
    rows, _ = require_labels(read_inputs(task, request.examples, "examples"), "An estimate")
    rows, renamed = with_current_names(task, rows)
    rows, merged = match_labels(rows, task.example_labels)
    own = in_scope(calibrator, predict_rows(calibrator, rows, PredictSpec(), service.scorer))
    predicted = out_of_fold(calibrator, history.examples_if_kept(version)[1], rows, own)
    return Sample(target_matrix(task, rows), predicted), renamed + merged
