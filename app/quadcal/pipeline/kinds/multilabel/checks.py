"""Checks a multilabel task's examples, and writes the warnings about them."""

from collections import Counter

from quadcal.errors import InvalidInput, Notice, listed, quoted
from quadcal.methods.blocks import feature_widths
from quadcal.pipeline.example_notices import example_notices
from quadcal.pipeline.kinds.base import FitPlan, request_labels
from quadcal.pipeline.memory import check_fit_memory
from quadcal.pipeline.specs import FitSpec
from quadcal.task.labels import Labels, match_labels
from quadcal.task.rows import Row

_MIN_ROWS = 4


def resolve_labels(request: FitSpec, rows: list[Row]) -> tuple[Labels, list[Row], list[Notice]]:
    labels = request_labels(request, rows)
    if len(labels) < 2:
        found = f"only {quoted(next(iter(labels)))}" if labels else "none"
        detail = f"A multilabel task needs two labels or more, but there is {found}."
        raise InvalidInput(
            "too_few_labels", f'{detail} Give each example a list, as in "labels": ["a", "b"].'
        )
    return labels, *match_labels(rows, labels)


def check_plan(plan: FitPlan) -> list[Notice]:
    task, rows = plan.task, plan.rows
    if unlabelled := sorted((row.where for row in rows if row.labels is None), key=lambda w: (len(w), w)):
        detail = f"Every example needs a list of labels, but there is none on {listed(unlabelled)}."
        advice = 'Give an empty list where no label applies, or leave them out with "skip_unlabelled": true.'
        raise InvalidInput("missing_label", f"{detail} {advice}")
    if len({row.content for row in rows}) < _MIN_ROWS or not any(row.labels for row in rows):
        detail = f"A multilabel task needs {_MIN_ROWS} or more distinct examples, some of which have a label."
        raise InvalidInput("too_few_examples", detail)
    check_fit_memory(plan.method, rows, len(task.labels), feature_widths(plan.known), plan.limits)
    notices = example_notices(task, rows, learns_labels=True)
    if Counter(len(row.labels or ()) for row in rows).keys() == {1}:
        detail = (
            "Every example has exactly one label. If every input does too, the default kind suits it better."
        )
        notices.append(Notice("single_labels", detail))
    return notices
