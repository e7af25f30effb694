"""Keeps a task's rows in one log: examples, feedback, pool and logged inputs. Each input is stored once."""

import json
import random
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple, Self

from quadcal.errors import Busy, Conflict, InvalidInput, NotFound, Unavailable
from quadcal.registry import log_files
from quadcal.registry.log_files import Entry, Part, Run, State
from quadcal.store.base import Folder, Listing, Store, in_parallel
from quadcal.task.rows import Batch, Row, digest_of, place_of

_ATTEMPTS = 20
# Racing is safe but wasteful, so the threads of one process take turns.
_LOCKS = [threading.RLock() for _ in range(32)]


class Record(NamedTuple):
    """Holds all of a row but its input."""

    batch: Batch
    entry: Entry

    @property
    def key(self) -> str:
        return f"{self.batch.id}-{self.entry.position}"

    def without_input(self) -> Row:
        return _row(self, b'{"fields": {}}')


class NewRow(NamedTuple):
    """Holds a row that is ready for the log, so that a change which has to be repeated need not encode it."""

    record: Record
    line: bytes

    @classmethod
    def of(cls, row: Row) -> Self:
        assert row.batch
        line, is_example = row.input_line, row.batch.route in ("fit", "refit", "history")
        entry = Entry(
            *(place_of(row.key)[1], digest_of(line), row.content_digest, row.id, row.sampling, row.answer),
            *(row.where if is_example else None, row.group, row.said_at),
        )
        return cls(Record(row.batch, entry), line)


@dataclass(frozen=True)
class Log:
    """Holds a task's log at one moment. A method that changes it returns a new one, for `change` to store."""

    folder: Folder
    state: State

    @classmethod
    def read(cls, folder: Folder) -> Self:
        return cls(folder, log_files.read_state(folder))

    def runs(self, *routes: str) -> list[Run]:
        """Return the rows that came by these routes, or by any, in the order that they were added."""
        runs = (run for part in self.state.parts for run in part.runs)
        return [run for run in runs if not routes or run.batch.route in routes]

    def listed(self, *routes: str, contents: Collection[str] | None = None) -> list[Record]:
        """Return the rows of these routes that are on their lists, or only those with these contents."""
        runs = (run for run in self.runs(*routes) if run.batch.listed)
        return [
            Record(batch, own)
            for batch, entries in runs
            for own in entries
            if contents is None or own.content in contents
        ]

    def records(self, keys: Collection[str]) -> dict[str, Record]:
        """Return the rows that have these IDs, as far as they are still there."""
        batches, wanted = {key.partition("-")[0] for key in keys}, set(keys)
        found = (
            Record(batch, own) for batch, entries in self.runs() if batch.id in batches for own in entries
        )
        return {key: record for record in found if (key := record.key) in wanted}

    def size_of(self, digest: str | None) -> int:
        return self._homes[digest].sizes[digest] if digest and digest in self._homes else 0

    def holding(self, digests: Iterable[str]) -> set[str]:
        """Return those of the inputs that the log has."""
        wanted = set(digests)
        return set().union(*(wanted & part.sizes.keys() for part in self.state.parts))

    def rows(self, records: Sequence[Record]) -> list[Row]:
        """Return these rows with their inputs. Any that have just been erased are left out."""
        lines = self._lines({own.entry.digest for own in records if own.entry.digest})
        return [_row(own, line) for own in records if (line := lines.get(own.entry.digest or ""))]

    def check_inputs(self) -> None:
        """Raise `Conflict` if a file of inputs is damaged."""
        for part in self.state.parts:
            log_files.read_inputs(self.folder, part)

    def plus(self, rows: Sequence[NewRow]) -> Self:
        """Add those of the rows whose IDs the log lacks."""
        present = self.records([row.record.key for row in rows])
        if not (rows := [row for row in rows if row.record.key not in present] if present else rows):
            return self
        stored = self.holding(row.record.entry.digest or "" for row in rows)
        return replace(self, state=replace(self.state, parts=[*self.state.parts, *_new_parts(rows, stored)]))

    def revised(self, revise: Callable[[Run], Run]) -> Self:
        """Change or remove rows, and remove the inputs that no row has any longer."""
        parts = [replace(part, runs=list(map(revise, part.runs))) for part in self.state.parts]
        entries = (entry for part in parts for run in part.runs for entry in run.entries)
        used = {entry.digest for entry in entries}
        for index, (old, new) in enumerate(zip(self.state.parts, parts)):
            sizes = {digest: size for digest, size in old.sizes.items() if digest in used}
            if len(sizes) < len(old.sizes) or list(old.runs) != new.runs:
                lines = log_files.read_inputs(self.folder, old) if sizes else {}
                runs = [run for run in new.runs if run.entries]
                parts[index] = Part(runs, sizes, {digest: lines[digest] for digest in sizes})
        if parts == list(self.state.parts):
            return self
        return replace(self, state=replace(self.state, parts=parts)).next_generation()

    def without(self, is_removed: Callable[[Record], bool]) -> Self:
        return self.revised(
            lambda run: Run(run.batch, [own for own in run.entries if not is_removed(Record(run.batch, own))])
        )

    def next_generation(self) -> Self:
        """Tell other writers that something is gone, and allow the files that they left to be erased."""
        return replace(self, state=replace(self.state, generation=self.state.generation + 1))

    def with_absorbed(self, versions: Iterable[int]) -> Self:
        return replace(self, state=replace(self.state, absorbed=frozenset(versions)))

    @cached_property
    def _homes(self) -> dict[str, Part]:
        return {digest: part for part in self.state.parts for digest in part.sizes}

    def _lines(self, digests: set[str]) -> dict[str, bytes]:
        def read(part: Part) -> dict[str, bytes]:
            lines = log_files.read_inputs(self.folder, part)
            return {digest: lines[digest] for digest in digests & lines.keys()}

        parts = [part for part in self.state.parts if not part.sizes.keys().isdisjoint(digests)]
        try:
            return {digest: line for lines in in_parallel(read, parts) for digest, line in lines.items()}
        except Conflict:
            if (latest := Log.read(self.folder)).state.number == self.state.number:
                raise
            return latest._lines(digests)  # A later change has replaced the part.


def change(
    store: Store, task_id: str, listing: Listing, edit: Callable[[Log], Log], without: str | None = None
) -> Log:
    """Store what `edit` makes of the latest log, wholly or not at all, and return the log that results.

    It is repeated if another writer comes first, so it must change nothing in a log that already has its
    change. The damaged file whose ID is `without` is discarded.
    """
    folder, written = store.rows_folder(task_id, listing), dict[str, Part]()
    gone = NotFound("unknown_task", f"The task {task_id!r} has just been deleted.")
    if not listing.numbers():
        raise gone
    try:
        with _LOCKS[hash(task_id) % len(_LOCKS)]:
            for count in range(_ATTEMPTS):
                if state := _attempt(Log(folder, log_files.read_state(folder, without)), edit, written):
                    log_files.erase_unused(folder, state, written.values())
                    return Log(folder, state)
                time.sleep(random.uniform(0, 0.02 * count))
        raise Busy("rows_busy", "Other requests kept changing this task's rows.", hint="Try again soon.")
    except (Busy, InvalidInput):
        with suppress(Conflict, Unavailable):
            log_files.erase_unused(folder, log_files.read_state(folder), written.values())
        raise
    finally:
        if store.listing(task_id).deleted() != listing.deleted():
            folder.erase()
            raise gone


def _attempt(log: Log, edit: Callable[[Log], Log], written: dict[str, Part]) -> State | None:
    try:
        if (edited := edit(log).state) == log.state:
            return edited
    except Conflict:
        if log_files.latest_number(log.folder) == log.state.number:
            raise
        return None  # Another change has erased a part.
    stored = log_files.write_state(log.folder, replace(edited, number=log.state.number + 1), written)
    return stored if stored and log_files.latest_number(log.folder) == stored.number else None


def _new_parts(rows: Sequence[NewRow], stored: set[str]) -> Iterator[Part]:
    """Split rows into parts, each with the inputs that are not `stored` before it."""

    def part(records: Sequence[Record], lines: Mapping[str, bytes]) -> Part:
        batches = groupby(records, lambda record: record.batch.id)
        runs = [Run(own[0].batch, [each.entry for each in own]) for own in (list(own) for _, own in batches)]
        return Part(runs, {digest: len(line) for digest, line in lines.items()}, lines)

    records, lines, size = list[Record](), dict[str, bytes](), 0
    for record, line in rows:
        if records and (len(records) == log_files.PART_ROWS or size + len(line) > log_files.PART_BYTES):
            yield part(records, lines)
            records, lines, size = [], {}, 0
        records.append(record)
        if (digest := record.entry.digest) and digest not in stored:
            stored.add(digest)
            lines[digest], size = line, size + len(line)
    yield part(records, lines)


def _row(record: Record, line: bytes) -> Row:
    batch, entry = record
    is_single = entry.answer is None or isinstance(entry.answer, str)
    return Row(
        entry.where or f"{batch.route} {batch.id}[{entry.position}]",
        **json.loads(line),
        label=entry.answer if isinstance(entry.answer, str) else None,
        labels=None if is_single else tuple(entry.answer or ()),
        id=entry.id,
        group=entry.group,
        sampling=entry.sampling,
        key=record.key,
        batch=batch,
        said_at=entry.said_at,
        stored_as=entry.digest,
    )
