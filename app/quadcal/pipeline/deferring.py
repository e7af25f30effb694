"""Predicts with a student, which leaves the inputs that it cuts or is unsure of to the full calibrator."""

from collections.abc import Callable, Sequence

import numpy as np

from quadcal.arrays import Floats, Ints
from quadcal.errors import Notice
from quadcal.pipeline.kinds.base import Answers
from quadcal.schemas.requests import PredictRequest
from quadcal.schemas.responses import Prediction, Predictions
from quadcal.student.student import Student
from quadcal.task.rows import Row
from quadcal.task.task import Task


def student_texts(task: Task, rows: Sequence[Row]) -> list[list[str]]:
    """Return each row's fields as the student reads them. A row that came as log_probs has empty ones."""
    names, normalised = task.fields, task.text_prompt.normalised
    return [[fields.get(name, "") for name in names] for fields in (normalised(row.fields) for row in rows)]


def predict_with_student(
    student: Student,
    task: Task,
    rows: list[Row],
    request: PredictRequest,
    priors: Floats | None,
    ask_model: Callable[[Ints], Answers],
) -> Answers:
    """Return the combined answers. `ask_model` gives the full calibrator's for the rows at some positions."""
    output, labels = student.network.run(student_texts(task, rows)), list(task.labels)
    probabilities, unsure = student.decide(np.exp(output.log_probs), priors)
    # A row that came as log_probs has no text, so it is always deferred.
    deferred = (unsure | output.truncated) & request.defer | [row.log_probs is not None for row in rows]
    predictions = [
        Prediction.of(labels, row, request.top_k, truncated=truncated, answered_by="student")
        for row, truncated in zip(probabilities, output.truncated.tolist())
    ]
    answers = Answers(Predictions(predictions=predictions), probabilities, np.ones(len(rows)))
    if len(asked := np.flatnonzero(deferred | request.raw)):
        full = ask_model(asked)
        answers.result.warnings = full.result.warnings
        for index, answer, row, chance in zip(asked, full.result.predictions, *full[1:]):
            if deferred[index]:
                answers.result.predictions[index], probabilities[index], answers.in_scope[index] = (
                    answer,
                    row,
                    chance,
                )
            else:
                answers.result.predictions[index].raw = answer.raw
    if request.guarantees and (count := np.count_nonzero(output.truncated & ~deferred)):
        detail = (
            f"The student cut {count} of these texts, and {request.guarantees[0]} does not hold for those."
        )
        answers.result.warnings.append(Notice("truncated", f"{detail} Let it defer them."))
    # One detector judges all of the texts that it read whole, whoever answers, so that its rate of false
    # alarms holds. The others keep the full calibrator's judgement if that answered.
    if student.novelty:
        judged = student.novelty.judge(output.features, np.exp(output.log_probs))
        answers.add_novelty(judged, ~(output.truncated & deferred) & [row.log_probs is None for row in rows])
    return answers
