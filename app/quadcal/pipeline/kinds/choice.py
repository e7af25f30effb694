"""Implements multiple choice, where each input brings its own options."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.base import clone

from quadcal.arrays import Floats
from quadcal.calibrator import Calibrator
from quadcal.errors import InvalidInput, Notice, listed, quoted
from quadcal.methods.base import Method
from quadcal.methods.registry import METHODS
from quadcal.pipeline.answers import Answers
from quadcal.pipeline.kinds.base import FitPlan, KindResult, TaskKind, is_right
from quadcal.pipeline.model import ModelClient
from quadcal.pipeline.specs import PredictSpec
from quadcal.task.rows import Row
from quadcal.task.task import Task


class Choice(TaskKind):
    name = "choice"
    default_method = "none"
    supports = frozenset({"demonstrations", "scoring", "probabilities"})

    def make_method(self, name: str | None, options: Mapping[str, Any], seed: int) -> Method:
        # The premise describes the task, so it may stay in the request while methods are compared.
        method = METHODS.get(name or self.default_method)
        if method and "domain_premise" not in method.options_model().model_fields:
            options = {key: value for key, value in options.items() if key != "domain_premise"}
        return super().make_method(name, options, seed)

    def check(self, plan: FitPlan) -> list[Notice]:
        for row in plan.rows:
            choices = _distinct_choices(row)
            if row.label is not None and not any(is_right(row, choice) for choice in choices):
                detail = f"{row.where}: the label {quoted(row.label)} is not among"
                raise InvalidInput("unknown_label", f"{detail} {listed(map(quoted, choices))}.")
        return []

    def choices(self, row: Row) -> list[str]:
        return _distinct_choices(row)

    def fit(self, plan: FitPlan) -> KindResult:
        # A prompt that the model cannot take should fail now, not at the first prediction.
        empty = Row("prompt", dict.fromkeys(plan.task.fields, ""), choices=["a"])
        _answer(plan.task, plan.method, [empty], plan.model)
        return self._with_report(plan.method, plan)

    def predict(
        self, calibrator: Calibrator, rows: list[Row], spec: PredictSpec, model: ModelClient
    ) -> Answers:
        return _answer(calibrator.task, calibrator.method, rows, model)


KIND = Choice()


def premise_scores(task: Task, method: Method, rows: Sequence[Row], model: ModelClient) -> Floats:
    """Score each row's distinct choices after its domain premise alone."""
    prompt, [default] = method.reference_inputs(task.text_prompt, [])
    premises = [
        default if r.domain_premise is None else dict.fromkeys(default, r.domain_premise) for r in rows
    ]
    return model.score(premises, prompt, [_distinct_choices(row) for row in rows]).log_probs


def _answer(task: Task, method: Method, rows: Sequence[Row], model: ModelClient) -> Answers:
    all_choices = [_distinct_choices(row) for row in rows]
    scored = model.score([row.fields for row in rows], choices=all_choices)
    scores = scored.log_probs
    premises = premise_scores(task, method, rows, model) if method.needs_reference_scores else scores
    answers = Answers.of(all_choices, np.zeros(scores.shape), scored.truncated)
    answers.raw = softmax(scores, axis=1)
    for index, choices in enumerate(all_choices):
        cell = slice(index, index + 1), slice(len(choices))
        # The options differ from row to row, so the method is fitted on each row.
        answers.probabilities[cell] = clone(method).fit(premises[cell]).predict_proba(scores[cell])
    return answers


def _distinct_choices(row: Row) -> list[str]:
    if not row.choices or not all(choice.strip() for choice in row.choices):
        detail = f"{row.where} must have choices: a list of options, none of them empty."
        raise InvalidInput("invalid_choices", detail)
    return list(dict.fromkeys(row.choices))
