"""Keeps a share of a task's predictions in its log, finds their true labels, and lets the others expire.

The setting is the name of an empty file in the task's folder, so that a prediction learns it from the listing
which it has anyway. In `capture-4-2_0.1_30.0`, the task began after version 4 was deleted, and this is its
second setting.
"""

import re
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from quadcal.limits import MB, Limits
from quadcal.registry.handouts import count_draws, without_lost_texts
from quadcal.registry.log import Log, NewRow, Record
from quadcal.registry.log_files import Run
from quadcal.store.base import Listing, Store
from quadcal.task.rows import time_of
from quadcal.task.values import id_text

DEFAULT_DAYS = 30.0

_MARKER = re.compile(r"capture-([0-9]+)-([0-9]+)_([0-9.e-]+)_([0-9.e-]+)")


class Logging(NamedTuple):
    number: int = 0  # This counts the task's settings, so it is 0 if logging has never been set.
    share: float = 0.0
    days: float = DEFAULT_DAYS

    def oldest(self, slack: float = 0) -> float:
        """Return the time, in microseconds, before which a row without a label has expired."""
        return (time.time() - 86400 * self.days * (1 + slack)) * 1e6


class Given(NamedTuple):
    """Holds the answer that a logged input got, under the names that its version had for the labels."""

    answer: str | list[str]
    confidence: float
    abstained: bool
    decision: str | list[str] | None  # The request asked for this in place of the likeliest answer.
    has_text: bool

    @classmethod
    def of(cls, record: Record) -> "Given":
        return cls._make(record.entry.given or ())


def read_setting(listing: Listing) -> Logging:
    markers = filter(None, map(_MARKER.fullmatch, listing.stamps))
    own = (each for each in markers if int(each[1]) == listing.deleted())
    return max((Logging(int(each[2]), float(each[3]), float(each[4])) for each in own), default=Logging())


def write_setting(store: Store, task_id: str, listing: Listing, share: float, days: float) -> None:
    name = f"capture-{listing.deleted()}-{read_setting(listing).number + 1}_{abs(share)!r}_{days!r}"
    store.folder(task_id, name).put("", b"")
    for earlier in filter(_MARKER.fullmatch, listing.stamps):
        store.folder(task_id, earlier).erase()


def truths(log: Log) -> list[tuple[Record, Record]]:
    """Pair each logged row whose label can be measured on with the latest feedback about it, oldest first.

    That is a row whose ID got a label, or as many rows with a text as there were random draws of it.
    """
    runs = log.runs("feedback") if log.runs("logged") else []
    if not (feedback := [Record(batch, own) for batch, entries in runs for own in entries]):
        return []
    by_text = {own.entry.content: own for own in feedback}
    by_id = {_identity(own): own for own in feedback if own.entry.id is not None}
    counted = {_identity(own) for own in feedback if own.entry.is_truth or own.entry.sampling == "random"}
    rows = log.listed("logged", contents=by_text)
    found = {
        own.key: by_id[key] for own in rows if own.entry.id is not None and (key := _identity(own)) in counted
    }
    draws = count_draws(log) - Counter(own.entry.content for own in rows if own.key in found)
    for own in rows if draws else ():
        if draws[content := own.entry.content] > 0 and own.key not in found:
            found[own.key], draws[content] = by_text[content], draws[content] - 1
    return [(own, found[own.key]) for own in rows if own.key in found]


def unlabelled(log: Log) -> list[Run]:
    runs, labelled = log.runs("logged"), {(own.batch.id, own.entry.position) for own, _ in truths(log)}
    batches = {batch for batch, _ in labelled}
    return [
        Run(run.batch, [own for own in run.entries if (run.batch.id, own.position) not in labelled])
        if run.batch.id in batches
        else run
        for run in runs
    ]


def with_ids(log: Log, ids: Iterable[object]) -> dict[str, list[Record]]:
    """Return the logged rows that have these IDs, oldest first, by `id_text`."""
    wanted, found = set(map(id_text, ids)), dict[str, list[Record]]()
    for batch, entries in log.runs("logged") if wanted else ():
        for own in entries:
            if own.id is not None and (text := id_text(own.id)) in wanted:
                found.setdefault(text, []).append(Record(batch, own))
    return {text: sorted(own, key=lambda each: each.batch.id) for text, own in found.items()}


def room(log: Log, limits: Limits, wanted: tuple[int, int] = (1, 1)) -> tuple[int, int]:
    """Return how many more rows and bytes the pool's limits allow, or any amounts that cover `wanted`."""
    rows, size, parts = limits.max_pool_rows, limits.max_pool_mb * MB, log.state.parts
    least = rows - sum(own.n_rows for own in parts), size - sum(own.n_bytes for own in parts)
    if least[0] >= wanted[0] and least[1] >= wanted[1]:
        return least
    held_rows, held_size = held(log)
    return rows - held_rows, size - held_size


def held(log: Log) -> tuple[int, int]:
    """Return the rows and the bytes that count against the pool's limits."""
    digests = [own.digest for run in [*log.runs("pool"), *unlabelled(log)] for own in run.entries]
    return len(digests), sum(map(log.size_of, set(digests)))


def is_full(log: Log, limits: Limits) -> bool:
    return min(room(log, limits)) <= 0


def with_logged(log: Log, rows: Sequence[NewRow], limits: Limits) -> Log:
    """Add as many of the rows as there is room for, unless an erasure has come since they were predicted."""
    batches = {row.record.batch.id for row in rows}
    if late := {own for own in batches if time_of(own) <= log.state.erased_at}:
        rows = [row for row in rows if row.record.batch.id not in late]
    count, size = room(log, limits, (len(rows), sum(len(row.line) for row in rows)))
    return log.plus([row for row in rows[: max(count, 0)] if (size := size - len(row.line)) >= 0])


def refusing_earlier(log: Log, at: int) -> Log:
    """Keep out the rows that servers still hold in memory, since they may have what is being erased."""
    return replace(log, state=replace(log.state, erased_at=max(at, log.state.erased_at)))


def has_expired(log: Log, oldest: float) -> bool:
    old = any(run.batch.at < oldest for run in log.runs("logged"))
    return old and any(run.entries and run.batch.at < oldest for run in unlabelled(log))


def without_unlabelled(log: Log, before: float) -> Log:
    """Remove the logged rows from before that time that have no label."""
    gone = {
        Record(batch, own).key for batch, entries in unlabelled(log) if batch.at < before for own in entries
    }
    return without_lost_texts(log.without(lambda record: record.key in gone))


def _identity(record: Record) -> tuple[str, str] | None:
    return None if record.entry.id is None else (id_text(record.entry.id), record.entry.content)
