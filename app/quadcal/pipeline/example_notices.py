"""Writes the warnings about the examples of a task that has fixed labels."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from quadcal.errors import Notice, listed, quoted
from quadcal.evaluation.crossval import Sample
from quadcal.methods.base import Method
from quadcal.task.copies import copy_keys
from quadcal.task.history import MIN_RANDOM_ROWS
from quadcal.task.labels import joined_label, loose_spelling
from quadcal.task.rows import Row
from quadcal.task.task import Task

_FEW_EXAMPLES = 10


def example_notices(task: Task, rows: Sequence[Row], learns_labels: bool) -> list[Notice]:
    notices = []
    by_input = defaultdict(list)
    for row, key in zip(rows, copy_keys(rows)):
        by_input[row.key if key is None else key].append(row)
    distinct = ({name for row in same for name in row.names} for same in by_input.values())
    counts = Counter(name for names in distinct for name in names)
    rare = [f"{quoted(name)} ({counts[name]})" for name in task.labels if counts[name] < _FEW_EXAMPLES]
    if rare and learns_labels:
        detail = f"These labels have fewer than {_FEW_EXAMPLES} distinct examples: {listed(rare)}."
        notices.append(Notice("few_examples", detail + " Expect them to be learned poorly.", "Add more."))
    spellings = defaultdict(list)
    for name in task.labels:
        spellings[loose_spelling(name)].append(name)
    if similar := [" and ".join(map(quoted, same)) for same in spellings.values() if len(same) > 1]:
        notices.append(
            Notice("similar_labels", f"These are separate labels: {listed(similar)}.", "Fix any typo.")
        )
    if task.kind == "classification" and (joined := joined_label(task.labels)):
        detail = f"{quoted(joined)} is one label, although each of its parts is a label too."
        notices.append(Notice("joined_labels", detail, "If a row may have several, use kind multilabel."))
    if {len(row.labels) for row in rows if row.labels is not None} == {1} and learns_labels:
        detail = "Every example has exactly one label."
        notices.append(
            Notice("single_labels", detail, "If every input does too, the default kind suits it better.")
        )
    if repeats := len(rows) - len(by_input):
        detail = f"{repeats} examples repeat another. Each stays in one fold with its copies in the report."
        notices.append(Notice("duplicate_examples", detail))
    if clashes := [same for same in by_input.values() if len({row.answer for row in same} - {None}) > 1]:
        places = listed((" = ".join(row.where for row in same[:3]) for same in clashes), 5)
        notices.append(Notice("conflicting_labels", f"The same input has different labels: {places}."))
    if empty := [row.where for row in rows if row.fields and not "".join(row.fields.values()).strip()]:
        notices.append(Notice("empty_examples", f"These examples have no text: {listed(empty)}."))
    return notices


def too_few_random_rows(sample: Sample, method: Method) -> bool:
    """Return whether the fit rests on selected rows or a guess, with too few random labels for a report."""
    rests_on_others = not sample.measured.all() if method.uses_some_labels else not sample.random.all()
    return rests_on_others and len(np.unique(sample.groups[sample.measured])) < MIN_RANDOM_ROWS


def sampling_notices(sample: Sample, method: Method, unmeasured: Sequence[str]) -> list[Notice]:
    """Warn if the random rows cannot measure what was learned. None of them has an `unmeasured` label."""
    if too_few_random_rows(sample, method):
        detail = (
            f"Only {np.count_nonzero(sample.measured)} labelled rows were drawn at random, and a report "
            f"needs {MIN_RANDOM_ROWS} distinct ones. Selected rows are fitted on, but cannot measure a fit."
        )
    elif unmeasured:
        detail = (
            f"No random row has the label {listed(map(quoted, unmeasured))}, so the report "
            "and the guarantees say nothing about such inputs."
        )
    else:
        return []
    advice = 'Label a random sample of traffic, and send it as feedback with "sampling": "random".'
    return [Notice("few_random_rows", detail, advice, {"labels": list(unmeasured)})]


def history_notices(rows: Sequence[Row]) -> list[Notice]:
    if not any(row.is_history and row.sampling == "random" for row in rows):
        return []
    detail = (
        "Too few examples are trusted, so the report and the guarantees measure agreement with the history's "
        "labels, which may be wrong."
    )
    hint = "To measure accuracy, label a random sample on the labelling screen or with to-label, and refit."
    return [Notice("measures_history", detail, hint)]
