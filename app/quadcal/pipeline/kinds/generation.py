"""Implements open answers, where the first token is calibrated and the rest is decoded greedily."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from sklearn.base import clone

from quadcal.calibrator import Calibrator
from quadcal.methods import ContextualCalibration
from quadcal.methods.base import Method
from quadcal.pipeline.answers import Answers
from quadcal.pipeline.kinds.base import FitPlan, KindResult, TaskKind
from quadcal.pipeline.model import ModelClient, call_with_retries, chunks
from quadcal.pipeline.specs import PredictSpec
from quadcal.scoring.base import CompletionQuery, NextTokenQuery, NextTokens
from quadcal.task.prompt import Fields
from quadcal.task.rows import Row
from quadcal.task.task import Task


class Generation(TaskKind):
    name = "generation"
    default_method = "cc"
    supports = frozenset({"demonstrations", "max_tokens"})

    def fit(self, plan: FitPlan) -> KindResult:
        task, method, model = plan.task, plan.method, plan.model
        if calibration := _token_calibration(method):
            _, placeholders = method.reference_inputs(task.text_prompt, [])
            ranked = _next_tokens(task, placeholders, None, model)
            by_token = np.take_along_axis(ranked.log_probs, ranked.tokens.argsort(), axis=1)
            method = clone(calibration).fit_vocabulary(by_token)
        else:
            # A prompt that the model cannot take should fail now, not at the first prediction.
            _next_tokens(task, [dict.fromkeys(task.fields, "")], 1, model)
        return self._with_report(method, plan)

    def predict(
        self, calibrator: Calibrator, rows: list[Row], spec: PredictSpec, model: ModelClient
    ) -> Answers:
        """Return answers whose two columns are the calibrated text and the model's own."""
        task, calibration = calibrator.task, _token_calibration(calibrator.method)
        texts: list[tuple[str, str]] = []
        truncated: list[bool] = []
        for _, inputs in chunks([row.fields for row in rows]):
            ranked = _next_tokens(task, inputs, calibration.candidates if calibration else 1, model)
            likeliest = ranked.tokens[:, 0]
            chosen = calibration.first_tokens(ranked.tokens, ranked.log_probs) if calibration else likeliest
            starts = [
                [best, top] if spec.raw and best != top else [best]
                for best, top in zip(chosen.tolist(), likeliest.tolist())
            ]
            query = CompletionQuery(
                prompt=task.text_prompt, inputs=list(inputs), first_tokens=starts, max_tokens=task.max_tokens
            )
            completions = call_with_retries(model.scorer.complete, query)
            model.check_model(completions.model)
            texts += [(own[0], own[-1]) for own in completions.texts]
            truncated += ranked.truncated.tolist()
        answers = Answers.of(texts, np.tile([1.0, 0.0], (len(rows), 1)), np.array(truncated))
        if spec.raw or not calibration:
            answers.raw = 1 - answers.probabilities
        return answers


KIND = Generation()


def _token_calibration(method: Method) -> ContextualCalibration | None:
    return cast(ContextualCalibration, method) if "first_tokens" in method.supports else None


def _next_tokens(task: Task, inputs: Sequence[Fields], top: int | None, model: ModelClient) -> NextTokens:
    query = NextTokenQuery(
        prompt=task.text_prompt, inputs=list(map(dict, inputs)), top=top, max_tokens=task.max_tokens
    )
    ranked = call_with_retries(model.scorer.next_tokens, query)
    model.check_model(ranked.model)
    return ranked
