"""Puts two versions' answers in the same labels, and compares a refit with the version it started from."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import TypeAlias

import numpy as np

from quadcal.arrays import Bools, Ints
from quadcal.calibrator import Fit
from quadcal.errors import Notice, listed, quoted
from quadcal.evaluation.comparison import Comparison, Given, Marks, compare_refit
from quadcal.evaluation.sampling import labelled_rows
from quadcal.pipeline.compatibility import reads_alike
from quadcal.pipeline.features import column_blocks
from quadcal.pipeline.kinds.classification.measure import as_sample
from quadcal.pipeline.revision import Revision
from quadcal.task.label_ids import map_label
from quadcal.task.near_copies import linked_groups
from quadcal.task.task import Task

# This maps a version's labels to those of a comparison. None marks a label that has no counterpart.
Names: TypeAlias = Mapping[str, str | None]


def shared_labels(old: Task, new: Task) -> tuple[Names, Names, list[Notice]]:
    """Return the names of each version's labels among those that both can express, and warnings.

    Labels that either version merges count as one, which is named after the new version's.
    """
    places = {name: place for place, name in enumerate(new.labels)}
    forward = {name: map_label(name, old, new) for name in old.labels}
    backward = {name: map_label(name, new, old) for name in new.labels}
    links = []
    for place, name in enumerate(old.labels, len(places)):
        partners = [own for own in places if own == forward[name] or backward[own] == name]
        links += [(place, places[own]) for own in partners or places.keys() & {name}]
    groups = linked_groups(links, len(places) + len(old.labels)).tolist()
    members: dict[int, list[str]] = {}
    for name, group in zip(places, groups):
        members.setdefault(group, []).append(name)
    shared = [" or ".join(members[group]).strip() if group in members else None for group in groups]
    before = dict(zip(old.labels, shared[len(places) :]))
    details = []
    if merged := [" and ".join(map(quoted, own)) for own in members.values() if len(own) > 1]:
        details.append(f"The baseline does not tell {listed(merged)} apart, so neither does the comparison.")
    if (unmatched := [name for name in before if before[name] is None]) and new.kind != "multilabel":
        details.append(
            f"No label of this version stands for the baseline's {listed(map(quoted, unmatched))}. Such "
            "answers count as mistakes, which may make the baseline look worse than it is."
        )
    return before, dict(zip(places, shared)), [Notice("baseline_labels_differ", own) for own in details]


def translated(answers: Sequence[Given], names: Names) -> list[Given]:
    """Return the answers under other names. A list of labels loses those that have no counterpart."""
    return [
        names.get(answer) or answer
        if isinstance(answer, str)
        else list(dict.fromkeys(filter(None, map(names.get, answer))))
        for answer in answers
    ]


def compare_with_earlier(old_version: int, earlier: Fit, new: Fit, revision: Revision) -> Comparison | None:
    """Compare two versions on the labelled rows that the old one can answer fairly, if any is random."""
    now, training = new.calibrator, new.checked
    if now.answers is None or new.summary.report is None:
        return None
    old_answers = _earlier_answers(earlier, new, revision.change.names)
    labelled = labelled_rows(now.task, training.rows)
    compared = labelled & [row.key in old_answers for row in training.rows]
    if not (rows := list(compress(training.rows, compared))):
        return None
    truths: list[Given] = [row.label or "" if row.labels is None else list(row.labels) for row in rows]
    before, was_fitted = zip(*(old_answers[row.key] for row in rows))
    # The name of a dropped label may have passed to another, so such an answer gets a name that none has.
    names = {
        name: own or ("\n" if now.space.exclusive else None) for name, own in revision.change.names.items()
    }
    return compare_refit(
        old_version,
        Marks.of(translated(before, names), truths, np.array(was_fitted)),
        Marks.of(_named(now.answers[compared[labelled]], now.task), truths, now.method.learns_from_rows),
        as_sample(now.task, rows, {}, training.groups[compared]),
        np.array([row.key in revision.changed for row in rows]),
        now.priors,
    )


def _earlier_answers(earlier: Fit, new: Fit, names: Names) -> dict[str, tuple[Given, bool]]:
    """Return the old version's answer under each row's key, and whether a fold's fit gave it.

    It answers its own examples out of fold, and other rows only if it can read their new features.
    """
    old, rows, blocks = earlier.calibrator, new.checked.rows, new.checked.blocks
    examples = earlier.training_set.rows
    if old.answers is None and old.method.needs == "labels" and labelled_rows(old.task, examples).any():
        return {}  # It has no fair answers to its examples.
    found, reads = {}, set(old.method.reads())
    blocks = blocks | column_blocks(old.task, rows)
    same_columns = [names[name] for name in old.task.labels] == list(new.calibrator.task.labels)
    if same_columns and reads <= set(blocks) and reads_alike(old, new.calibrator, reads):
        answers = old.space.answers(old.probabilities({name: blocks[name] for name in reads}, old.priors))
        found = {row.key: (answer, False) for row, answer in zip(rows, _named(answers, old.task))}
        for row in examples[len(earlier.checked.rows) :]:  # It has learned these, and never held them out.
            found.pop(row.key, None)
    if old.answers is not None:
        own = compress(earlier.checked.rows, labelled_rows(old.task, earlier.checked.rows))
        folded = old.method.learns_from_rows
        found |= {row.key: (answer, folded) for row, answer in zip(own, _named(old.answers, old.task))}
    return found


def _named(answers: Ints | Bools, task: Task) -> list[Given]:
    labels = list(task.labels)
    return [labels[own] if answers.ndim == 1 else list(compress(labels, own)) for own in answers.tolist()]
