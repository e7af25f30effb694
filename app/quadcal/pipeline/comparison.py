"""Compares a version that was refitted with more labelled rows against the version that it started from."""

import numpy as np

from quadcal.calibrator import Fit
from quadcal.evaluation.sampling import row_groups, selected_rows
from quadcal.evaluation.version_comparison import ComparedRows, Comparison, Results, compare
from quadcal.pipeline.compatibility import reads_alike
from quadcal.pipeline.features import targets
from quadcal.pipeline.revision import Revision


def compare_with_earlier(old_version: int, earlier: Fit, new: Fit, revision: Revision) -> Comparison | None:
    """Compare two versions.

    Return None if the old one cannot read the new scores: on another model or prompt, or with labels that
    are not merely renamed.
    """
    old, now = earlier.calibrator, new.calibrator
    rows, blocks = new.training_set.rows, new.training_set.blocks
    y = targets(now.task, rows)
    if not (labelled := y >= 0).any() or now.answers is None or new.summary.report is None:
        return None
    same_labels = [revision.change.names[name] for name in old.task.labels] == list(now.task.labels)
    reads = set(old.method.reads())
    if not (same_labels and reads <= set(blocks) and reads_alike(old, now, reads)):
        return None
    read = {name: blocks[name] for name in reads}
    old_answers = old.probabilities(read, old.priors).argmax(axis=1)
    was_fitted = np.zeros(len(rows), dtype=bool)
    if old.answers is not None:
        answered = (row.key for row in earlier.training_set.rows if row.label in old.task.labels)
        answers = dict(zip(answered, old.answers))
        fitted_on = [position for position, row in enumerate(rows) if row.key in answers]
        old_answers[fitted_on] = [answers[rows[position].key] for position in fitted_on]
        was_fitted[fitted_on] = old.method.learns_from_rows
    elif old.method.needs == "labels":  # It was fitted without a report, so it has no fair answers.
        return None

    random = ~selected_rows(rows)
    changed = np.array([row.key in revision.changed for row in rows])
    return compare(
        old_version,
        Results((old_answers == y)[labelled], was_fitted[labelled]),
        Results(now.answers == y[labelled], np.full(len(now.answers), now.method.learns_from_rows)),
        ComparedRows(y[labelled], row_groups(rows)[labelled], random[labelled], changed[labelled]),
        now.priors,
    )
