"""Predicts with, or evaluates, the version that serves a request."""

from collections.abc import Iterator
from contextlib import contextmanager

from quadcal.errors import NotFound, Notice
from quadcal.failures import ModelMismatch, NoEncoder
from quadcal.pipeline.evaluate import Version, evaluate_rows
from quadcal.pipeline.explain import example_bytes, similar_examples
from quadcal.pipeline.memory import check_evaluation_memory
from quadcal.pipeline.predict import answer_bytes, predict_rows, read_inputs
from quadcal.registry.history import History, VersionInfo
from quadcal.schemas.predictions import Predicted, plain_predictions
from quadcal.schemas.requests import EvaluateRequest, PredictRequest
from quadcal.schemas.responses import Evaluation, PredictResponse, SimilarExample
from quadcal.service.capture import capture, current_log
from quadcal.service.service import Service
from quadcal.service.shadow import shadow_test
from quadcal.task.rows import ignored_text_notices


def predict(service: Service, request: PredictRequest) -> PredictResponse:
    return predicted(service, request).response()


def predicted(service: Service, request: PredictRequest) -> Predicted:
    try:
        return _predict_from(
            service, service.registry.recent_history(request.task_id, request.version), request
        )
    except NotFound:  # Another replica may have just replaced the version, and removed it.
        return _predict_from(service, service.registry.history(request.task_id), request)


def _predict_from(service: Service, history: History, request: PredictRequest) -> Predicted:
    info = service.registry.serving_version(history, request.version, remembered=True)
    with advising_refit(request.task_id):
        try:
            return _predict_with(service, history, info, request)
        except (ModelMismatch, NoEncoder):
            # The model may have changed since the last choice, and the task may have a fit for the new one.
            rejected, info = info, service.registry.serving_version(history, request.version, strict=True)
            if info == rejected and not _is_student_alone(service, history, info, request, ask_again=True):
                raise
            return _predict_with(service, history, info, request)


def evaluate(service: Service, task_id: str, request: EvaluateRequest) -> Evaluation:
    history = service.registry.history(task_id)

    def load(number: int | None) -> Version:
        info = service.registry.serving_version(history, number)
        calibrator = service.registry.calibrator(history, info)
        service.limits.check_scores(len(request.examples), len(calibrator.task.labels))
        # If the examples were erased, the report only lacks its comparisons with other methods.
        return Version(info.version, calibrator, history.training_set_if_kept(info.version))

    version, baseline = load(request.version), load(request.baseline) if request.baseline else None
    head = {"task_id": task_id, "version": version.number, "method": version.calibrator.method.name}
    with advising_refit(task_id):
        if not request.examples:
            findings, shadow = shadow_test(service, current_log(service, history), version, baseline, request)
            return Evaluation(**head, **dict(findings), shadow=shadow)
        check_evaluation_memory(version.calibrator, version.training, len(request.examples), service.limits)
        return Evaluation(**head, **dict(evaluate_rows(version, baseline, request, service.scorer)))


def _predict_with(
    service: Service, history: History, info: VersionInfo, request: PredictRequest
) -> Predicted:
    calibrator = service.registry.calibrator(history, info)
    task, count = calibrator.task, len(request.inputs)
    service.limits.check_scores(count, len(task.labels))
    advice = "Send fewer inputs, or ask for only the likeliest labels with top_k."
    service.limits.check_answer(size := answer_bytes(task, count, request), count * len(task.labels), advice)
    rows = read_inputs(task, request.inputs, "inputs")
    is_alone = info.has_student and any(row.log_probs is None for row in rows)
    is_alone = is_alone and _is_student_alone(service, history, info, request)
    spec = request.model_copy(update={"defer": False}) if is_alone else request
    answers = predict_rows(calibrator, rows, spec, service.scorer)
    if is_alone:
        detail = (
            "This server does not run the model of the full calibrator, so the student answered every text."
        )
        answers.warnings.append(Notice("student_alone", detail, "Refit the task, and distil it again."))
    predictions = plain_predictions(answers, rows, task, request.top_k)
    if request.explain and rows:
        training = history.open(info.version).training_set()
        found = similar_examples(calibrator, training, rows, request.explain, service.scorer)
        size += sum(example_bytes(row) for nearest in found for row, _ in nearest)
        service.limits.check_answer(size, 0, "Send fewer inputs, or lower explain.")
        for prediction, nearest in zip(predictions, found):
            prediction["similar_examples"] = [SimilarExample.of(*pair).model_dump() for pair in nearest]
    service.traffic.record(request.task_id, info.version, list(task.labels), answers)
    if history.logging.share:
        capture(service, history, info.version, calibrator, rows, predictions, answers.probabilities)
    head = PredictResponse(
        task_id=request.task_id,
        version=info.version,
        method=calibrator.method.name,
        predictions=[],
        warnings=answers.warnings + ignored_text_notices(request.inputs, task.fields),
        running_mean=answers.running_mean,
    )
    return Predicted(head, predictions)


def _is_student_alone(
    service: Service, history: History, info: VersionInfo, request: PredictRequest, ask_again: bool = False
) -> bool:
    """Return whether a student cannot defer here. It then answers all texts, so that none of them fails."""
    if not (info.has_student and request.defer):
        return False
    return not service.registry.can_defer(info, service.registry.calibrator(history, info), ask_again)


@contextmanager
def advising_refit(task_id: str) -> Iterator[None]:
    """Say how to refit the task, if the models turn out not to be those that it was fitted on."""
    try:
        yield
    except ModelMismatch as error:
        hint = f"To refit it on its stored examples, POST /calibrators/{task_id}/refit with {{}},"
        raise ModelMismatch(error.detail, hint=f"{hint} or run quadcal refit for every task.") from None
