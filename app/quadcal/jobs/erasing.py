"""Runs an erasure as a job, so that another process finishes one that is interrupted."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from quadcal.actor import ACTOR, Actor
from quadcal.caller import CALLER
from quadcal.errors import QuadCalError
from quadcal.jobs.queue import JobRow, Queue
from quadcal.jobs.uploads import ERASE, read_content
from quadcal.registry import events
from quadcal.schemas.responses import Erasure
from quadcal.service.capture import settle_logged
from quadcal.service.erase import find_rows, forget_removed, remove_rows, replace_if_needed, showing
from quadcal.service.service import Service
from quadcal.store.base import Store
from quadcal.task.erased import Erased
from quadcal.task.rows import RawRow, Row, as_object, is_reserved, read_rows

_WAIT_S = 0.2


def write_erasure(
    store: Store, job_id: str, erased: Erased, result: Erasure, counted: set[str], texts: Sequence[RawRow]
) -> None:
    """Store what is to be erased, and what has been so far. `counted` has the IDs that `result` counts.

    `texts` has those of the request's texts that no row has, though a version may have their vectors.
    """
    upload: dict[str, Any] = {
        "erased": {key: sorted(own) for key, own in vars(erased).items()},
        "texts": texts,
    }
    upload |= {"result": result.model_dump(), "counted": sorted(counted)}
    upload |= {"by": ACTOR.get().name, "note": ACTOR.get().note}
    store.put_upload(result.task_id, job_id, json.dumps(upload).encode())


def erase(service: Service, queue: Queue, job: JobRow) -> Erasure:
    """Erase until a whole pass finds nothing, since other jobs may publish a version meanwhile."""
    store, task_id = service.store, job.task_id
    while any(own.operation == ERASE and own.id < job.id for own in queue.open_jobs(task_id)):
        CALLER.get().check_waiting()
        time.sleep(_WAIT_S)
    upload = json.loads(read_content(store, job))
    ACTOR.set(Actor(upload.get("by"), note=upload.get("note")))  # A job has a context of its own.
    erased = Erased(**{key: frozenset(own) for key, own in upload["erased"].items()})
    result, counted, texts = Erasure(**upload["result"]), set(upload["counted"]), upload["texts"]
    settle_logged(service, service.registry.history(task_id))
    while True:
        history = service.registry.history(task_id)
        lists = (rows for _, _, own in _uploads(store, task_id) for _, rows in _row_lists(own))
        waiting = [row for rows in lists for row in rows if erased(row)]
        erased, rows = find_rows(history, erased.with_copies_of(waiting))
        result.unknown_ids = len(erased.ids - (counted := counted | erased.ids_among([*waiting, *rows])))
        doomed, found = showing(history, erased), {row.content for row in rows}
        texts = [own for own in texts if _as_row(own).content not in found]
        if version := replace_if_needed(service, history, doomed, erased):
            result.version = version
            write_erasure(store, job.id, erased, result, counted, texts)
            continue
        result.rows += len({row.key for row in rows} - counted)
        result.removed_versions = sorted({*result.removed_versions, *doomed})
        write_erasure(store, job.id, erased, result, counted := counted | {row.key for row in rows}, texts)
        for version in doomed:
            store.remove(task_id, version)
        if history.versions:
            remove_rows(service, service.registry.history(task_id), rows, erased)
        result.rows += _edit_uploads(store, task_id, erased, restart=bool(rows or doomed or job.attempts > 1))
        # From here on, a job either has published its version or will see that its upload has changed.
        queue.wait_for_publishers(task_id)
        if not (rows or doomed) and set(store.versions(task_id)) <= set(history.versions):
            forget_removed(service, history, texts)
            write_erasure(store, job.id, erased, result, counted, [])
            store.erase_unfinished(task_id)
            details = result.model_dump(include={"rows", "removed_versions"})
            events.record(store, task_id, "erase", event_id=job.id[:20], **details)
            return result


def _edit_uploads(store: Store, task_id: str, erased: Erased, restart: bool) -> int:
    """Remove the rows from the uploads of open jobs, and return how many there were.

    A job starts again if its upload has changed. With `restart` every job does, as it may have read the rows.
    """
    total = 0
    for job_id, content, upload in _uploads(store, task_id):
        removed = 0
        for given, rows in _row_lists(upload):
            removed += sum(found := list(map(erased, rows)))
            given[:] = [own for own, is_erased in zip(given, found) if not is_erased]
        if removed or restart:
            upload["erasures"] = upload.get("erasures", 0) + 1
            if not store.swap_upload(task_id, job_id, content, json.dumps(upload).encode()):
                return total + _edit_uploads(store, task_id, erased, restart)
        total += removed
    return total


def _uploads(store: Store, task_id: str) -> Iterator[tuple[str, bytes, dict[str, Any]]]:
    for job_id in (job_id for owner, job_id in store.uploads() if owner == task_id):
        try:
            upload = json.loads(content := store.read_upload(task_id, job_id) or b"{}")
        except ValueError:
            store.remove_upload(task_id, job_id)  # It is damaged, so its job can only fail.
            continue
        if "request" in upload:
            yield job_id, content, upload


def _row_lists(upload: dict[str, Any]) -> Iterator[tuple[list[Any], list[Row]]]:
    """Yield each list of rows in an upload, as it was sent and as it is read."""
    request = upload["request"]
    for given in (
        request.get("examples") or [],
        request.get("history") or [],
        (request.get("prompt") or {}).get("demonstrations") or [],
    ):
        yield given, list(map(_as_row, given))


def _as_row(given: Any) -> Row:
    row = as_object(given)
    fields = [key for key, value in row.items() if value and isinstance(value, str) and not is_reserved(key)]
    with suppress(QuadCalError):
        return read_rows([{**row, "label": None}], fields, "examples")[0]
    return Row("", {})
