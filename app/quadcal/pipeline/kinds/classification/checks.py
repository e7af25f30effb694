"""Checks a classification task's examples and their scores, and writes the warnings about them."""

from collections.abc import Sequence

import numpy as np

from quadcal.arrays import Ints
from quadcal.errors import InvalidInput, Notice, listed, quoted
from quadcal.evaluation.priors import read_priors
from quadcal.methods import Auto
from quadcal.methods.base import Method
from quadcal.methods.blocks import SCORES, feature_widths
from quadcal.pipeline.example_notices import example_notices
from quadcal.pipeline.features import Features
from quadcal.pipeline.kinds.base import FitPlan
from quadcal.pipeline.memory import check_fit_memory
from quadcal.pipeline.selection import TEXTS_SCORED
from quadcal.pipeline.specs import FitSpec
from quadcal.task.labels import Labels, declared_labels, found_labels, match_labels, out_of_scope_names
from quadcal.task.rows import Row, field_names, fold, missing_label
from quadcal.task.task import Task

_LOW_LABEL_MASS = 0.01
_TEXTS_OF_EACH = 10
_MIN_TAGGED_ROWS = 4


def resolve_labels(request: FitSpec, rows: list[Row]) -> tuple[Labels, list[Row], list[Notice]]:
    described = [Row("descriptions", {}, name) for name in request.descriptions or ()]
    labels = found_labels([*rows, *described]) if request.labels is None else declared_labels(request.labels)
    is_declared = request.labels is not None or request.descriptions
    if request.kind == "multilabel" and not is_declared and len(labels) > 1:
        _require_every_label(Auto.name, rows, " To learn from those too, declare labels.")
    outside = out_of_scope_names(request.out_of_scope)
    marks = set(map(fold, outside))
    labels = {name: words for name, words in labels.items() if fold(name) not in marks}
    _check_label_count(labels, request)
    rows, notices = match_labels(rows, [*labels, *outside])
    return labels, rows, notices + _undescribed_notices(request, labels, rows)


def _undescribed_notices(request: FitSpec, labels: Labels, rows: list[Row]) -> list[Notice]:
    """Warn if the examples seem to follow another scheme than the descriptions do."""
    described = set(map(fold, request.descriptions or ()))
    seen = {name for row in rows for name in row.names}
    added = [name for name in labels if fold(name) not in described]
    unseen = [name for name in labels if name not in seen]
    if request.labels is not None or not (added and unseen):
        return []
    detail = (
        f"The examples add the labels {listed(map(quoted, added))}, and none has the described "
        f"{listed(map(quoted, unseen))}."
    )
    hint = "If a column was mistaken for the labels, remove it, or set labelled to false."
    return [Notice("labels_added", detail, hint, {"labels": added})]


def check_plan(plan: FitPlan) -> list[Notice]:
    _check_examples(
        plan.task, plan.method, [row for row in plan.rows if row.label not in plan.task.out_of_scope]
    )
    check_fit_memory(plan.method, plan.rows, len(plan.task.labels), feature_widths(plan.known), plan.limits)
    if plan.priors:
        read_priors(plan.priors, list(plan.task.labels), np.ones(len(plan.task.labels)))
    notices = example_notices(plan.task, plan.rows, _learns_only_from_labels(plan.method, plan.rows))
    if unused := set(plan.task.out_of_scope) - {row.label for row in plan.rows}:
        detail = f"No example has the out-of-scope label {listed(map(quoted, sorted(unused)))}."
        notices.append(
            Notice("no_out_of_scope_rows", detail, "Check its spelling, or send some as feedback.")
        )
    return notices


def _learns_only_from_labels(method: Method, rows: Sequence[Row]) -> bool:
    has_others = method.uses_some_labels and (not rows or any(row.answer is None for row in rows))
    return method.needs == "labels" and not has_others


def _check_label_count(labels: Labels, request: FitSpec) -> None:
    if len(labels) >= 2:
        return
    found, hint = "none", "Send labelled examples, or declare labels."
    if labels:
        found, hint = f"only {quoted(next(iter(labels)))}", ""
    elif request.kind == "multilabel":
        hint = 'Give each example a list, as in "labels": ["a", "b"], or declare labels.'
    elif request.examples and request.labels is None:
        keys = listed(map(quoted, field_names(request.examples))) or "no fields"
        found = f"none: the examples have {keys}, but no label"
        hint = (
            "Name a file's column with label_column, which is column_2 or the like if its first line is no "
            "header."
        )
    detail = f"A classifier needs two labels or more, but there is {found}."
    raise InvalidInput("too_few_labels", detail, hint=hint)


def _check_examples(task: Task, method: Method, rows: Sequence[Row]) -> None:
    if task.features and method.name != Auto.name:
        raise InvalidInput("invalid_method", f"{method.name} cannot read features.", hint="Use auto.")
    if not task.has_scores and len({row.label for row in rows} - {None}) < 2:
        detail = "With no text to read, a fit needs examples of two labels or more."
        raise InvalidInput("too_few_examples", detail, hint="Label a random sample of about 100 rows.")
    if method.needs_reference_scores and task.prompt is None:
        detail = f"{method.name} has the model score inputs of its own, so it cannot work on log_probs."
        raise InvalidInput("invalid_method", detail, hint="Try bc.")
    if len(rows) < (needed := method.min_rows(len(task.labels))):
        detail = f"{method.name} needs {needed} or more examples besides demonstrations, but has {len(rows)}."
        raise InvalidInput("too_few_examples", detail)
    if not _learns_only_from_labels(method, rows) or isinstance(method, Auto):
        return
    if task.descriptions is None:  # Otherwise auto fitted the task, and its unlabelled texts stay with it.
        _require_every_label(method.name, rows)
    if not method.exclusive:
        if len({row.content for row in rows}) < _MIN_TAGGED_ROWS or not any(row.labels for row in rows):
            detail = f"A multilabel task needs {_MIN_TAGGED_ROWS} or more distinct examples, some of which"
            raise InvalidInput("too_few_examples", f"{detail} have a label.")
        return
    used = {row.label for row in rows}
    if unused := [name for name in task.labels if name not in used]:
        detail = f"No example, demonstrations aside, has the label {listed(map(quoted, unused))}."
        raise InvalidInput("label_without_examples", detail, hint="Add some, remove the label, or use auto.")


def _require_every_label(method: str, rows: Sequence[Row], advice: str = "") -> None:
    if unlabelled := sorted((row.where for row in rows if row.answer is None), key=lambda w: (len(w), w)):
        detail = f"{method} needs a label on every example, but there is none on {listed(unlabelled)}."
        if any(row.labels is not None for row in rows):
            advice += " Give an empty list where no label applies."
        raise missing_label(detail, len(unlabelled) < len(rows), advice)


def guessing_notices(task: Task, y: Ints) -> list[Notice]:
    """Say what a fit with no labels cannot know."""
    if (y >= 0).any():
        return []
    detail = (
        "No example has a label, so there is no accuracy to report, no guarantee can be given, and the "
        "probabilities are not calibrated."
    )
    hint = 'Label a random sample, send it as feedback with "sampling": "random", and refit.'
    notices = [Notice("no_labels", detail, hint)]
    if len(y) < (wanted := min(_TEXTS_OF_EACH * len(task.labels), TEXTS_SCORED)):
        detail = f"There are only {len(y)} texts, and auto needs about {wanted} to learn the model's bias."
        notices.append(Notice("few_texts", detail, "Fit again with more, which need no labels."))
    return notices


def score_notices(task: Task, rows: Sequence[Row], features: Features) -> list[Notice]:
    if not task.has_scores:
        return []
    scores = features.blocks[SCORES]
    if features.unscored.all() and task.prompt is None:
        detail = f"No key of any log_probs is a label or a label's word: {listed(map(quoted, task.labels))}."
        raise InvalidInput("invalid_scores", detail, hint="Map each label to its key in labels.")
    notices = features.unmatched_notices()
    if features.censored.any():
        missed = zip(task.labels, features.censored.sum(axis=0))
        counts = listed(f"{quoted(name)} in {count}" for name, count in missed if count)
        if task.prompt:
            lack = f"the backend gave no exact score for {counts}; its first token's"
            hint = "Use words of one token, spelled as the model would answer."
        else:
            lack, hint = f"log_probs lack {counts}; its first token's score", ""
        notices.append(Notice("censored", f"Of {len(rows)} rows, {lack}, or a low one, stood in.", hint))
    if task.prompt is None and ((scores >= 0) & (scores <= 1)).all():
        notices.append(
            Notice("not_logarithms", "log_probs all lie between 0 and 1.", "Send their logarithms.")
        )
    if task.prompt and task.scoring in ("sum", "first_token"):
        mass = float(np.median(np.exp(scores).sum(axis=1)))
        if mass < _LOW_LABEL_MASS:
            detail = (
                f"The model gives the labels only {100 * mass:.2g}% of its probability on a typical example."
            )
            hint = "Check the template, add demonstrations, or use commoner words for the labels."
            notices.append(Notice("low_label_probability", detail, hint))
    return notices
