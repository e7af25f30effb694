"""Reads the labelled rows that a fitted task is to learn from, and says what they can be trusted for."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from scipy.stats import chi2

from quadcal.errors import InvalidInput, Notice, listed, quoted
from quadcal.pipeline.predict import read_inputs
from quadcal.task.column_names import plain
from quadcal.task.label_ids import former_names
from quadcal.task.precomputed import precomputed_scores
from quadcal.task.rows import Batch, RawRow, Row, as_object, fold, ignored_text_notices, require_labels
from quadcal.task.task import Task

# Rows are not taken for a random sample if one would have labels like theirs less often than this.
_IMPLAUSIBLE = 0.001


def read_labelled(
    task: Task, examples: Sequence[RawRow], purpose: str, skip_unlabelled: bool, name: str = "examples"
) -> tuple[list[Row], list[Notice]]:
    """Read rows that a fitted task is to learn from, and refuse any that it could not."""
    return checked_labelled(task, examples, read_inputs(task, examples, name), purpose, skip_unlabelled)


def checked_labelled(
    task: Task,
    examples: Sequence[RawRow],
    rows: list[Row],
    purpose: str,
    skip_unlabelled: bool,
    without_input: Collection[str] = (),
) -> tuple[list[Row], list[Notice]]:
    """Check the rows that were read from the examples. The keys in `without_input` need only a label."""
    rows, notices = require_labels(rows, purpose, skip_unlabelled)
    whole = [row for row in rows if row.key not in without_input]
    if task.prompt and (scored := [row.where for row in rows if row.log_probs is not None]):
        detail = f"This task was fitted on text, so {scored[0]} cannot be log_probs."
        raise InvalidInput("text_required", detail)
    if task.prompt is None and (scored_rows := [row for row in whole if row.log_probs or task.has_scores]):
        precomputed_scores(scored_rows, task.labels_by_key)  # A bad score is refused now, not in a later job.
    return rows, notices + ignored_text_notices(list(map(as_object, examples)), task.fields)


def with_current_names(
    task: Task, rows: Sequence[Row], others: Collection[str] = ()
) -> tuple[list[Row], list[Notice]]:
    """Give a label that has been renamed its new name, unless the old one is among `others`."""
    renamed = {
        fold(old): new for old, new in former_names(task).items() if fold(old) not in set(map(fold, others))
    }
    used = {
        name: renamed[fold(name)]
        for name in {own for row in rows for own in row.names}
        if fold(name) in renamed
    }
    if not used:
        return list(rows), []
    pairs = listed(f"{quoted(old)} as {quoted(new)}" for old, new in sorted(used.items()))
    notice = Notice(
        "labels_renamed", f"Some labels have been renamed since. Read {pairs}.", params={"names": used}
    )
    return [row.renamed(used) for row in rows], [notice]


def speaking_of(batch: Batch, task: Task, names: Collection[str]) -> Batch:
    """Return the batch of multilabel rows that speak only of the labels with these names, if any."""
    if not (batch.scope and names):
        return batch
    spoken = set(map(plain, names))
    renamed = {new for old, new in former_names(task).items() if plain(old) in spoken}
    own = [name for name in task.labels if plain(name) in spoken or name in renamed or name in batch.labels]
    return replace(batch, scope=tuple(each for name in own for each in task.label_ids[name]))


def is_like_sample(rows: Sequence[Row], sample: Sequence[Row]) -> bool:
    """Return whether the rows could have come from the same traffic as a random sample, by their labels."""
    if not (rows and sample):
        return True
    new, old = (Counter(name for row in each for name in row.names) for each in (rows, sample))
    total, size = len(rows) + len(sample), len(rows) * len(sample)
    shares = {name: count / total for name, count in (new + old).items() if count < total}
    # Each label's share is compared in the two, with a correction for small counts.
    gaps = [
        max(abs(new[name] * len(sample) - old[name] * len(rows)) - total / 2, 0) ** 2
        / (size * total * share * (1 - share))
        for name, share in shares.items()
    ]
    return not gaps or bool(chi2.sf(np.max(gaps), 1) * len(gaps) > _IMPLAUSIBLE)
