"""Predicts with, or evaluates, the version that serves a request."""

from collections.abc import Iterator
from contextlib import contextmanager

from quadcal.calibrator import Calibrator
from quadcal.failures import ModelMismatch, NoEncoder
from quadcal.pipeline.evaluate import Version, evaluate_rows
from quadcal.pipeline.explain import as_similar, example_bytes, similar_examples
from quadcal.pipeline.memory import check_evaluation_memory
from quadcal.pipeline.predict import answer_bytes, predict_rows, read_inputs
from quadcal.registry.history import History, VersionInfo
from quadcal.schemas.requests import EvaluateRequest, PredictRequest
from quadcal.schemas.responses import Evaluation, Predictions, PredictResponse
from quadcal.service.service import Service


def predict(service: Service, request: PredictRequest, count: bool = True) -> PredictResponse:
    """Answer a request. With `count` off, the predictions are left out of the task's traffic."""
    history = service.registry.recent_history(request.task_id, request.version)
    info = service.registry.serving_version(history, request.version, remembered=True)
    with _advising_refit(request.task_id):
        try:
            calibrator, result = _predict_with(service, history, info, request)
        except (ModelMismatch, NoEncoder):
            # The model may have changed since the last choice, and the task may have a fit for the new one.
            rejected, info = info, service.registry.serving_version(history, request.version, strict=True)
            if info == rejected:
                raise
            calibrator, result = _predict_with(service, history, info, request)
    if count:
        service.traffic.record(
            request.task_id, info.version, list(calibrator.task.labels), result.predictions
        )
    return PredictResponse(
        task_id=request.task_id, version=info.version, method=calibrator.method.name, **dict(result)
    )


def evaluate(service: Service, task_id: str, request: EvaluateRequest) -> Evaluation:
    history = service.registry.history(task_id)

    def load(number: int | None) -> Version:
        info = service.registry.serving_version(history, number)
        calibrator = service.registry.calibrator(history, info)
        service.limits.check_scores(len(request.examples), len(calibrator.task.labels))
        # If the examples were erased, the report only lacks its comparisons with other methods.
        return Version(info.version, calibrator, history.training_set_if_kept(info.version))

    version, baseline = load(request.version), load(request.baseline) if request.baseline else None
    check_evaluation_memory(version.calibrator, version.training, len(request.examples), service.limits)
    with _advising_refit(task_id):
        findings = evaluate_rows(version, baseline, request, service.scorer)
    method = version.calibrator.method.name
    return Evaluation(task_id=task_id, version=version.number, method=method, **dict(findings))


def _predict_with(
    service: Service, history: History, info: VersionInfo, request: PredictRequest
) -> tuple[Calibrator, Predictions]:
    calibrator = service.registry.calibrator(history, info)
    rows, labels = len(request.inputs), len(calibrator.task.labels)
    service.limits.check_scores(rows, labels)
    advice = "Send fewer inputs, or ask for only the likeliest labels with top_k."
    service.limits.check_answer(size := answer_bytes(calibrator.task, request), rows * labels, advice)
    result = predict_rows(calibrator, request, service.scorer)
    if request.explain and rows:
        training, inputs = (
            history.open(info.version).training_set(),
            read_inputs(calibrator.task, request.inputs, "inputs"),
        )
        found = similar_examples(calibrator, training, inputs, request.explain, service.scorer)
        size += sum(example_bytes(row) for nearest in found for row, _ in nearest)
        service.limits.check_answer(size, 0, "Send fewer inputs, or lower explain.")
        for prediction, nearest in zip(result.predictions, found):
            prediction.similar_examples = [as_similar(*pair) for pair in nearest]
    return calibrator, result


@contextmanager
def _advising_refit(task_id: str) -> Iterator[None]:
    try:
        yield
    except ModelMismatch as error:
        advice = f"To use its stored examples, POST /calibrators/{task_id}/refit with {{}},"
        raise ModelMismatch(f"{error.detail} {advice} or run quadcal refit for every task.") from None
