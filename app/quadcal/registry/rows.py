"""Moves each version's rows into its task's log, and removes the rows that nothing needs any longer.

A version arrives with its rows in files of its own, so that one write publishes all of it. They are erased
only after the log has them, and any later use of the log finishes a move that was interrupted.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from quadcal.errors import Busy, Conflict, NotFound, Unavailable
from quadcal.limits import NO_LIMITS
from quadcal.pipeline.table import Chunk, FeatureTable
from quadcal.registry import features, logged
from quadcal.registry.contents import FEATURES, INDEX, ROWS
from quadcal.registry.history import History
from quadcal.registry.log import Log, NewRow, Record, change
from quadcal.registry.migrations.rows import OldFolders, VersionLabels
from quadcal.registry.pool import as_addition, with_texts
from quadcal.store.base import MANIFEST
from quadcal.task.rows import Row


def read_log(history: History) -> Log:
    """Return the task's log, once it has every version's rows. A store that is read-only may lack some."""
    log, old = history.log(), OldFolders(history.store, history.task_id, history.listing)
    if old.exist():
        return change_log(history)
    if history.versions and not log.state.absorbed.issuperset(history.versions):
        with suppress(Unavailable):
            log = change_log(history)
    with suppress(Unavailable, Busy):  # The hourly clean-up is exact. This spares most requests the work.
        log = expire(history, log, slack=0.01)
    return log


def expire(history: History, log: Log, slack: float = 0) -> Log:
    """Remove the logged rows that have expired, if one is older than its limit by the share `slack`."""
    if history.logging.number and logged.has_expired(log, history.logging.oldest(slack)):
        return tidy(history, lambda log: logged.without_unlabelled(log, history.logging.oldest()))
    return log


def change_log(
    history: History, edit: Callable[[Log], Log] = lambda log: log, without: str | None = None
) -> Log:
    """Store what `edit` makes of the task's log, as `log.change` does, after moving any rows into it."""
    store, task_id = history.store, history.task_id
    old, moved = OldFolders(store, task_id, history.listing, without), set[int]()

    def whole_edit(log: Log) -> Log:
        # The versions are listed after the log is read, so that the log has no version that this lacks.
        now = history.refreshed()
        if old.exist():
            labels, ever = _labels_of_versions(now), now.listing.highest() - now.listing.deleted()
            log = log.plus(list(map(NewRow.of, old.feedback(labels, len(labels) == ever))))
            log = with_texts(log, as_addition(*old.pool()), NO_LIMITS)
        for version in sorted(set(now.versions) - log.state.absorbed):
            with suppress(NotFound, _Damaged):
                log = _absorb(now, version, log)
                moved.add(version)
        return edit(log)

    log = change(store, task_id, history.listing, whole_edit, without)
    old.erase()
    _erase_own_files(history, moved & log.state.absorbed)
    return log


def tidy(history: History, edit: Callable[[Log], Log] = lambda log: log) -> Log:
    """Make an edit that removes something. Then remove the rows and features that nothing needs."""
    folder, keys = history.log().folder, set[str]()

    def without_unused(log: Log) -> Log:
        log, now, used = edit(log), history.refreshed(), set[str]()
        keys.clear()
        for version in log.state.absorbed.intersection(now.versions):
            try:
                used.update((index := now.open(version).index()).rows)
                keys.update(index.features.values())
            except NotFound:
                continue
            except Conflict as error:
                if error.code != "no_examples":
                    keys.add(_UNKNOWN)  # The version may be restored, and then it needs its rows.
        if _UNKNOWN not in keys:
            log = log.without(lambda record: not (record.batch.listed or record.key in used))
        return log.with_absorbed(log.state.absorbed.intersection(now.versions)).next_generation()

    while True:
        # A file that is written after this listing may belong to a version that the log does not know yet.
        names = features.file_names(folder)
        log = change_log(history, without_unused)
        digests = {entry.digest for run in log.runs() for entry in run.entries}
        features.keep_only(folder, names, None if _UNKNOWN in keys else keys, digests)
        _erase_own_files(history, log.state.absorbed)
        # Another writer may have removed a row whose features were being copied here.
        if digests - {None} <= history.log().holding(filter(None, digests)):
            return log


def discard_damaged(history: History, file_id: str) -> bool:
    """Give up the rows of the file with that ID, if it is damaged. Return whether it was."""
    try:
        read_log(history).check_inputs()
    except Conflict as error:
        if error.params.get("id") != file_id:
            raise

        def without_lost_inputs(log: Log) -> Log:
            held = log.holding(own.digest or "" for run in log.runs() for own in run.entries)
            return log.without(
                lambda record: bool(record.entry.digest) and record.entry.digest not in held
            ).next_generation()

        change_log(history, without_lost_inputs, file_id)
        return True
    return False


def save_features(history: History, table: FeatureTable) -> None:
    """Store what the table has computed for the task's own rows, unless the store fails."""
    chunks, table.unsaved = table.unsaved, []
    with suppress(Unavailable, NotFound):
        log = history.log()
        held = log.holding(digest for chunk in chunks for digest in chunk.digests)
        if held:
            features.save(log.folder, [_only(chunk, held) for chunk in chunks])
            if history.refreshed().listing.deleted() != history.listing.deleted():
                log.folder.erase()
            elif history.log().holding(held) != held:
                tidy(history)


_UNKNOWN = ""


class _Damaged(Exception):
    """Raised for a version whose rows cannot be read. They stay where they are."""


def _absorb(history: History, version: int, log: Log) -> Log:
    try:
        contents, blocks = (stored := history.open(version)).from_own_files()
        if INDEX not in stored.manifest["sha256"]:
            folder = history.store.folder(history.task_id, version)
            folder.put(INDEX, contents.index.model_dump_json().encode())
            if folder.read(MANIFEST) is None:
                folder.erase()
    except Conflict as error:
        if error.code != "no_examples":
            raise _Damaged from error
        return _marked(log, version)
    keys, digests = contents.index.features, [row.digest for row in contents.examples()]
    features.save(log.folder, [Chunk(digests[: len(own)], {keys[name]: own}) for name, own in blocks.items()])
    # A row of feedback or of the pool that the log lacks was removed while the version was being fitted.
    rows = [row for row in contents.dataset.rows if not (row.batch and row.batch.listed)]
    log = log.plus(list(map(NewRow.of, _dated(rows, log))))
    return _marked(with_texts(log, list(map(NewRow.of, contents.pool)), NO_LIMITS), version)


def _marked(log: Log, version: int) -> Log:
    return log.with_absorbed({*log.state.absorbed, version})


def _dated(rows: Sequence[Row], log: Log) -> Iterable[Row]:
    """Backdate each example that was uploaded before with that label, so that it overrules no feedback."""

    def statement(record: Record) -> tuple[str, frozenset[str]]:
        answer, labels = record.entry.answer, record.batch.labels
        names = [answer] if isinstance(answer, str) else answer or ()
        return record.entry.content, frozenset(own for name in names for own in labels.get(name, ()))

    corrected = {entry.content for run in log.runs("feedback") for entry in run.entries}
    uploads = (Record(batch, own) for batch, entries in log.runs("fit") for own in entries)
    times = {
        statement(own): own.batch.at if own.entry.said_at is None else own.entry.said_at
        for own in uploads
        if own.entry.content in corrected
    }
    for row in rows:
        is_upload = times and row.batch and row.batch.route == "fit" and row.said_at is None
        yield replace(row, said_at=times.get(statement(NewRow.of(row).record))) if is_upload else row


def _erase_own_files(history: History, versions: Iterable[int]) -> None:
    for folder in (history.store.folder(history.task_id, version) for version in versions):
        for name in {ROWS, FEATURES}.intersection(folder.names()):
            folder.erase(name)


def _labels_of_versions(history: History) -> list[VersionLabels]:
    found = []
    for version in history.versions:
        with suppress(Conflict, NotFound):
            task = (stored := history.open(version)).calibrator(with_student=False).task
            labels = set(task.labels).union(*(task.label_ids[name] for name in task.labels))
            found.append(VersionLabels(stored.summary().created_at.timestamp(), labels, task.out_of_scope))
    return found


def _only(chunk: Chunk, digests: set[str]) -> Chunk:
    kept = [index for index, digest in enumerate(chunk.digests) if digest in digests]
    return Chunk(
        [chunk.digests[index] for index in kept], {key: own[kept] for key, own in chunk.values.items()}
    )
