"""Checks a classification task's examples and their scores, and writes the warnings about them."""

from collections.abc import Sequence

import numpy as np

from quadcal.errors import InvalidInput, Notice, listed, quoted
from quadcal.evaluation.priors import read_priors
from quadcal.methods.base import Method
from quadcal.methods.blocks import SCORES, feature_widths
from quadcal.pipeline.example_notices import example_notices
from quadcal.pipeline.features import Features
from quadcal.pipeline.kinds.base import FitPlan, truncation_notices
from quadcal.pipeline.memory import check_fit_memory
from quadcal.schemas.requests import FitRequest
from quadcal.task.labels import Labels, declared_labels, found_labels, match_labels, out_of_scope_names
from quadcal.task.rows import Row, field_names, fold, missing_label_advice
from quadcal.task.task import Task

_LOW_LABEL_MASS = 0.01


def resolve_labels(request: FitRequest, rows: list[Row]) -> tuple[Labels, list[Row], list[Notice]]:
    labels = found_labels(rows) if request.labels is None else declared_labels(request.labels)
    outside = out_of_scope_names(request.out_of_scope)
    marks = set(map(fold, outside))
    labels = {name: words for name, words in labels.items() if fold(name) not in marks}
    _check_label_count(labels, request)
    return labels, *match_labels(rows, [*labels, *outside])


def check_plan(plan: FitPlan) -> list[Notice]:
    _check_examples(
        plan.task, plan.method, [row for row in plan.rows if row.label not in plan.task.out_of_scope]
    )
    check_fit_memory(plan.method, plan.rows, len(plan.task.labels), feature_widths(plan.known), plan.limits)
    if plan.priors:
        read_priors(plan.priors, list(plan.task.labels), np.ones(len(plan.task.labels)))
    notices = example_notices(plan.task, plan.rows, plan.method.needs == "labels")
    if unused := set(plan.task.out_of_scope) - {row.label for row in plan.rows}:
        detail = f"No example has the out-of-scope label {listed(map(quoted, sorted(unused)))}."
        notices.append(
            Notice("no_out_of_scope_rows", detail + " Check its spelling, or send some as feedback.")
        )
    return notices


def _check_label_count(labels: Labels, request: FitRequest) -> None:
    if len(labels) >= 2:
        return
    if labels:
        found = f"only {quoted(next(iter(labels)))}"
    elif request.examples and request.labels is None:
        keys = listed(map(quoted, field_names(request.examples))) or "no fields"
        found = (
            f"none: the examples have {keys}, but no label. Name a file's column with label_column, which "
            "is column_2 or the like if its first line is no header"
        )
    else:
        found = "none. Send labelled examples, or declare labels"
    raise InvalidInput("too_few_labels", f"A classifier needs two labels or more, but there is {found}.")


def _check_examples(task: Task, method: Method, rows: Sequence[Row]) -> None:
    if method.needs_reference_scores and task.prompt is None:
        detail = (
            f"{method.name} has the model score inputs of its own, so it cannot work on log_probs. Try bc."
        )
        raise InvalidInput("invalid_method", detail)
    if len(rows) < (needed := method.min_rows(len(task.labels))):
        detail = f"{method.name} needs {needed} or more examples besides demonstrations, but has {len(rows)}."
        raise InvalidInput("too_few_examples", detail)
    if method.needs != "labels":
        return
    if unlabelled := sorted((row.where for row in rows if row.label is None), key=lambda w: (len(w), w)):
        detail = f"{method.name} needs a label on every example, but there is none on {listed(unlabelled)}."
        raise InvalidInput("missing_label", f"{detail} {missing_label_advice(len(unlabelled) < len(rows))}")
    used = {row.label for row in rows}
    if unused := [name for name in task.labels if name not in used]:
        detail = f"No example, demonstrations aside, has the label {listed(map(quoted, unused))}."
        raise InvalidInput("label_without_examples", detail + " Add some, or remove the label.")


def score_notices(task: Task, rows: Sequence[Row], features: Features) -> list[Notice]:
    scores = features.blocks[SCORES]
    if features.unscored.all() and task.prompt is None:
        detail = f"No key of any log_probs is a label or a label's word: {listed(map(quoted, task.labels))}."
        raise InvalidInput("invalid_scores", detail + " Map each label to its key in labels.")
    notices = truncation_notices(rows, features.truncated) + features.unmatched_notices()
    if features.censored.any():
        missed = zip(task.labels, features.censored.sum(axis=0))
        counts = listed(f"{quoted(name)} in {count}" for name, count in missed if count)
        detail = (
            f"Of {len(rows)} rows, log_probs lack {counts}; its first token's score, or the lowest, stood in."
        )
        if task.prompt:
            detail = (
                f"Of {len(rows)} rows, the backend gave no exact score for {counts}; its first token's, "
                "or the lowest listed, stood in. Use words of one token, spelled as the model would answer."
            )
        notices.append(Notice("censored", detail))
    if task.prompt is None and ((scores >= 0) & (scores <= 1)).all():
        notices.append(Notice("not_logarithms", "log_probs all lie between 0 and 1. Send their logarithms."))
    if task.prompt and task.scoring in ("sum", "first_token"):
        mass = float(np.median(np.exp(scores).sum(axis=1)))
        if mass < _LOW_LABEL_MASS:
            detail = (
                f"The model gives the labels only {100 * mass:.2g}% of its probability on a typical example. "
                "Check the template, add demonstrations, or use commoner words for the labels."
            )
            notices.append(Notice("low_label_probability", detail))
    return notices
