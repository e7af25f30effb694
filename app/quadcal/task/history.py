"""Handles history: labelled rows that are learned from, but whose labels may be wrong."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace

from quadcal.task.rows import Batch, Row

# A report needs this many labelled rows that were drawn at random.
MIN_RANDOM_ROWS = 10


def history_batch(request: Batch | None = None) -> Batch:
    """Return the batch of a request's history, or one that marks such rows until the request has an ID."""
    return Batch(request.id + "1" if request else "0" * 20, "history")


def with_history(
    trusted: Sequence[Row],
    history: Sequence[Row],
    keys: Mapping[str, Hashable],
    out_of_scope: Collection[str],
) -> list[Row]:
    """Add the history's rows for the inputs that have no trusted label. `keys` says which are the same.

    Its random rows are measured only while too few trusted rows can be.
    """
    known = {keys.get(row.key): row for row in trusted if row.answer is not None}
    drawn = {keys.get(row.key): row for row in trusted if row.answer is not None and row.sampling == "random"}
    if sum(row.label not in out_of_scope for row in drawn.values()) >= MIN_RANDOM_ROWS:
        new = [replace(row, sampling="selected") for row in history if keys[row.key] not in known]
        return [*trusted, *new]
    # A row that someone chose to check keeps its place in the sample, or only the easy ones would be left.
    rest, replaced = [], set()
    for row in history:
        if (own := known.get(keys[row.key])) is None:
            rest.append(row)
        elif row.sampling == "random":
            rest += [replace(row, label=own.label, labels=own.labels)] * (keys[row.key] in replaced)
            replaced.add(keys[row.key])
    promoted = {known[key].key for key in replaced - drawn.keys()}
    return [*(replace(row, sampling="random") if row.key in promoted else row for row in trusted), *rest]
