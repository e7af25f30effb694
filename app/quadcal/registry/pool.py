"""Keeps a task's unlabelled texts in its log, in the order of arrival."""

from collections.abc import Sequence
from dataclasses import replace

from quadcal.limits import MB, Limits
from quadcal.registry import logged
from quadcal.registry.log import Log, NewRow, Record
from quadcal.registry.log_files import Run
from quadcal.task.rows import Batch, Row, in_batch


def runs(log: Log) -> list[Run]:
    """Return the texts that were sent to the pool, and then the other logged texts that have no label."""
    found = log.runs("pool")
    if more := logged.unlabelled(log):
        seen = {own.digest for run in found for own in run.entries}
        for batch, entries in more:
            new = {own.digest: own for own in entries if own.digest not in seen and own.is_text}
            seen.update(new)
            found.append(Run(batch, list(new.values())))
    return found


def pool_size(log: Log) -> int:
    return sum(len(run.entries) for run in runs(log))


def read_texts(log: Log, positions: Sequence[int], max_bytes: int) -> dict[int, Row]:
    """Return the rows at these positions. They end before `max_bytes`, but the first is always returned."""
    places = runs(log)
    entries = [entry for _, own in places for entry in own]
    batches = [batch for batch, own in places for _ in own]
    records: dict[str, tuple[int, Record]] = {}
    for position in positions:
        record = Record(batches[position], entries[position])
        if (max_bytes := max_bytes - log.size_of(record.entry.digest)) < 0 and records:
            break
        records[record.key] = position, record
    rows = log.rows([record for _, record in records.values()])
    return {(position := records[row.key][0]): replace(row, where=f"pool[{position}]") for row in rows}


def as_addition(rows: Sequence[Row], batch_id: str) -> list[NewRow]:
    texts = [Row("", row.fields, id=row.id) for row in rows]
    return list(map(NewRow.of, in_batch(texts, Batch(batch_id, "pool", listed=True))))


def with_texts(log: Log, rows: Sequence[NewRow], limits: Limits) -> Log:
    """Add the texts that the pool lacks, and note each further time that one occurs.

    Nothing is noted for an `id` that the text already has, or for a request that is only sent again.
    """
    if not rows or any(
        run.batch.id.startswith(rows[0].record.batch.id) for run in log.runs("pool", "repeat")
    ):
        return log
    pool = [entry for run in log.runs("pool") for entry in run.entries]
    repeats = [entry for run in log.runs("repeat") for entry in run.entries]
    seen = {entry.digest for entry in pool}
    named = {(entry.digest, str(entry.id)) for entry in pool + repeats if entry.id is not None}
    sent = {row.record.entry.digest for row in rows}
    is_sent_again = len(sent) > 1 and sent <= seen
    repeating = Batch(rows[0].record.batch.id + "r", "repeat", listed=True)

    fresh, again = [], []
    for row in rows:
        entry = row.record.entry
        if entry.digest not in seen:
            fresh.append(row)
        elif (entry.digest, str(entry.id)) not in named and (entry.id is not None or not is_sent_again):
            again.append(NewRow(Record(repeating, entry), row.line))
        seen.add(entry.digest)
        named.update([(entry.digest, str(entry.id))] * (entry.id is not None))
    if fresh:
        count, size = logged.held(log)
        size += sum(len(row.line) for row in fresh)
        subject = "The pool" + ", with the logged rows," * (count > len(pool))
        limits.check("max_pool_rows", count + len(fresh), subject + " would hold {} rows")
        limits.check("max_pool_mb", -(-size // MB), subject + " would take {} MB")
    return log.plus(fresh + again[: max(limits.max_pool_rows - len(repeats), 0)])
