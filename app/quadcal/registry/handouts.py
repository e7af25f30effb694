"""Records in a task's log which texts of the pool were drawn at random, and which are being labelled.

Texts are drawn from every occurrence in the pool, whether or not they have a label. One that has is not shown
again, but its draw is recorded and makes it a random row. So the sample stays random, whatever was chosen for
labelling before.
"""

import random
import time
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from quadcal.registry.log import Log, NewRow, Record
from quadcal.registry.log_files import Entry, Run
from quadcal.task.rows import Batch, Row, Sampling

RESERVED_S = 600
# Reservations that have ended are removed once there are this many.
_ENDED = 500


def with_draws(log: Log, labelled: Collection[str], count: int, batch_id: str) -> Log:
    """Draw until `count` texts need a label, and reserve those. `labelled` has the others' contents."""
    if not count or contents_of(log, batch_id):
        return log
    labelled = {*labelled, *(record.entry.content for record in log.listed("feedback"))}
    earlier = [entry for run in log.runs("draw") for entry in run.entries]
    asked, reserved = {entry.content for entry in earlier if entry.sampling == "random"}, _reserved(log)
    # An occurrence is drawn only once, except that one which nobody has answered can be shown again.
    used = Counter(own.content for own in earlier if own.content in labelled or own.sampling == "selected")
    urn = Counter(
        entry.content
        for run in log.runs("pool", "repeat", "logged")
        for entry in run.entries
        if entry.is_text
    )
    urn.subtract(used - Counter(used.keys() - asked - labelled))
    left = list(urn.elements())
    shown, taken, silent = dict[str, None](), dict[str, None](), list[str]()
    for index in np.random.default_rng(random.getrandbits(64)).permutation(len(left)):
        if len(shown) == count:
            break
        if (content := left[index]) in labelled or content in shown or content in taken:
            silent.append(content)
        elif content in reserved:
            taken[content] = None
            silent += [content] * (content not in asked)
        else:
            shown[content] = None
    draws = _rows(
        Batch(batch_id + "d", "draw", listed=True),
        [own for own in shown if own not in asked and not used[own]],
        "random",
    )
    draws += _rows(Batch(batch_id + "s", "draw", listed=True), silent, "selected")
    return _reserving(log.plus(draws), [*shown, *taken][:count], batch_id)


def count_draws(log: Log) -> Counter[str]:
    """Return how often each text of the pool was drawn at random, by its content.

    A draw that needed no person, because the text had a label or was already being labelled, is `selected`.
    Those count only in proportion to the others that got a label, or abandoned draws would favour them.
    """
    draws = [entry for run in log.runs("draw") for entry in run.entries]
    labelled = {entry.content for run in log.runs("feedback") for entry in run.entries} if draws else set()
    shown, silent = (
        [own.content for own in draws if own.sampling == kind] for kind in ("random", "selected")
    )
    answered = sum(own in labelled for own in shown) / len(shown) if shown else 1
    return Counter(shown + silent[: round(answered * len(silent))])


def without_lost_texts(log: Log) -> Log:
    """Forget the texts that no row has any longer. Their draws stay, blank, for `count_draws`."""
    left = {entry.content for run in log.runs() for entry in run.entries if entry.digest}

    def revise(run: Run) -> Run:
        if run.batch.route == "draw":
            return Run(
                run.batch, [own if own.content in left else own._replace(content="") for own in run.entries]
            )
        return Run(run.batch, [own for own in run.entries if own.content in left])

    return log.revised(revise)


def with_choice(log: Log, rows: Sequence[Row], count: int, batch_id: str) -> Log:
    """Reserve the first `count` of these rows that nobody has labelled."""
    if contents_of(log, batch_id):
        return log
    labelled = {record.entry.content for record in log.listed("feedback")}
    rows = least_reserved(log, [row for row in rows if row.content_digest not in labelled], [], count)
    return _reserving(log, [row.content_digest for row in rows[:count]], batch_id)


def least_reserved(log: Log, rows: Sequence[Row], own: Sequence[Row], count: int) -> list[Row]:
    """Leave out the caller's `own` texts, and those of others unless fewer than `count` would be left."""
    reserved, excluded = _reserved(log), {row.content for row in own}
    rows = [row for row in rows if row.content not in excluded]
    free = [row for row in rows if row.content_digest not in reserved]
    return free + [row for row in rows if row.content_digest in reserved][: max(count - len(free), 0)]


def contents_of(log: Log, batch_id: str) -> set[str]:
    return {entry.content for run in log.runs("handout") if run.batch.id == batch_id for entry in run.entries}


def rows_of(log: Log, batch_id: str) -> list[Row]:
    """Return the rows of the pool that were reserved under this ID."""
    contents = contents_of(log, batch_id)
    runs = log.runs("pool", "logged") if contents else []
    found = {
        own.content: Record(batch, own)
        for batch, entries in runs
        for own in entries
        if own.content in contents
    }
    return log.rows(list(found.values()))


def _reserved(log: Log) -> set[str]:
    return {
        entry.content for run in log.runs("handout") if not _has_ended(run.batch) for entry in run.entries
    }


def _has_ended(batch: Batch) -> bool:
    return batch.route == "handout" and time.time() - batch.at / 1e6 > RESERVED_S


def _reserving(log: Log, contents: Sequence[str], batch_id: str) -> Log:
    if sum(len(run.entries) for run in log.runs("handout") if _has_ended(run.batch)) >= _ENDED:
        log = log.without(lambda record: _has_ended(record.batch))
    return log.plus(_rows(Batch(batch_id, "handout", listed=True), contents, "selected"))


def _rows(batch: Batch, contents: Iterable[str], sampling: Sampling) -> list[NewRow]:
    entries = (Entry(index, None, content, sampling=sampling) for index, content in enumerate(contents))
    return [NewRow(Record(batch, entry), b"") for entry in entries]
