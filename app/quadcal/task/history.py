"""Handles history: labelled rows that are learned from, but whose labels may be wrong."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from quadcal.task.rows import Batch, Row, Sampling

# A report needs this many labelled rows that were drawn at random.
MIN_RANDOM_ROWS = 10


def history_batch(request: Batch | None = None) -> Batch:
    """Return the batch of a request's history, or one that marks such rows until the request has an ID."""
    return Batch(request.id + "1" if request else "0" * 20, "history")


def with_history(trusted: Sequence[Row], history: Sequence[Row], keys: Mapping[str, Hashable]) -> list[Row]:
    """Add the history's rows for the inputs that have no trusted label. `keys` says which are the same.

    They are measured only while too few trusted rows can be.
    """
    labelled = [row for row in trusted if row.answer is not None]
    known = {keys.get(row.key) for row in labelled}
    is_measured = len({keys.get(row.key) for row in labelled if row.sampling == "random"}) < MIN_RANDOM_ROWS
    sampling: Sampling = "random" if is_measured else "selected"
    return [*trusted, *(replace(row, sampling=sampling) for row in history if keys[row.key] not in known)]
