"""Removes some inputs from a task's log, its features and its versions. Every step can be repeated."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from quadcal.calibrator import Calibrator
from quadcal.errors import Conflict, InvalidInput, NotFound, QuadCalError
from quadcal.methods.blocks import Blocks
from quadcal.pipeline.features import compute_features
from quadcal.pipeline.model import ModelClient
from quadcal.pipeline.predict import read_inputs
from quadcal.registry.features import open_table
from quadcal.registry.format import amend, calibrator_file
from quadcal.registry.history import History
from quadcal.registry.log import Log, Record
from quadcal.registry.rows import change_log, tidy
from quadcal.schemas.requests import EraseRequest, RefitRequest
from quadcal.service import tasks
from quadcal.service.fit import refit
from quadcal.service.service import Service
from quadcal.service.versions import FitContext, publish
from quadcal.task.dataset import as_read
from quadcal.task.erased import Erased
from quadcal.task.rows import RawRow, Row

_ROWS_AT_A_TIME = 20_000
# These warnings may quote a file's cells.
_QUOTING = "encoding_guessed", "rows_in_quotes", "no_header", "lines_skipped"


def read_request(service: Service, task_id: str, request: EraseRequest) -> Erased:
    objects = [each for each in request.texts if not isinstance(each, str)]
    rows = read_inputs(tasks.load(service, task_id, None)[2].task, objects, "texts") if objects else []
    return Erased.of(request.ids, [each for each in request.texts if isinstance(each, str)], rows)


def find_rows(history: History, erased: Erased) -> tuple[Erased, list[Row]]:
    """Return what is to be erased once the IDs have been looked up, and the rows of the log that have it."""
    if not history.versions:
        return erased, []
    log = change_log(history)
    for version in sorted(set(history.versions) - log.state.absorbed):
        with suppress(NotFound):
            history.open(version).from_own_files()  # A version that is damaged could be hiding the text.
    records = [Record(batch, own) for batch, entries in log.runs() for own in entries if own.digest]
    named = [record for record in records if erased.has_id(record.entry.id, record.key)]
    erased = erased.with_copies_of(log.rows(named))
    rows = [row for row in _rows(log, records if erased.texts or erased.inputs else named) if erased(row)]
    return erased.with_copies_of(rows), rows


def showing(history: History, erased: Erased) -> list[int]:
    """Return the versions whose prompt shows an input that is to be erased."""
    found = []
    for version in history.versions:
        with suppress(NotFound):
            task = history.open(version).calibrator(with_student=False).task
            shown = (
                [
                    Row("", {k: v for k, v in own.items() if k != "label"})
                    for own in task.prompt.demonstrations
                ]
                if task.prompt
                else []
            )
            found += [version] * any(map(erased, [*shown, *task.demonstrations]))
    return found


def replace_if_needed(
    service: Service, history: History, doomed: Sequence[int], erased: Erased
) -> int | None:
    """Refit the version that serves without the erased inputs if it has to go, and return the new one."""
    serving = service.registry.serving_version(history, strict=True).version if history.active else None
    if not doomed or (serving not in doomed and list(doomed) != history.versions):
        return None
    request = RefitRequest(version=serving or doomed[-1], activate=serving is not None, pool=False)
    try:
        files = refit(service, history.task_id, request, FitContext.of(history), erased)
    except QuadCalError as error:
        if error.status >= 429:
            raise
        raise Conflict(
            "erase_blocked",
            f"Version {request.version} shows the text in its prompt, and cannot be refitted without it, so "
            f"nothing was erased. {error.detail}",
            hint="Make a new fit without that text, or delete the task. Then erase it again.",
            params={"version": request.version},
        ) from None
    return publish(service, history.task_id, files)


def remove_rows(service: Service, history: History, rows: Sequence[Row], erased: Erased) -> None:
    """Remove the rows' traces from each version, and last the rows, by which a repeat finds those traces."""
    log, keys, contents = history.log(), {row.key for row in rows}, {row.content_digest for row in rows}

    def edit(manifest: dict[str, Any]) -> None:
        if report := manifest.get("report"):
            suspects = report.get("suspect_rows") or []
            suspects[:] = [own for own in suspects if (own["row"], own["id"]) not in places]
        for feature in manifest.get("features", ()):
            feature["categories"] = erased.blanking(feature["categories"])
        manifest["warnings"] = [own for own in manifest["warnings"] if own["code"] not in _QUOTING]

    for version in history.versions if rows else ():
        with suppress(NotFound):
            examples = history.examples_if_kept(version)[1]
            places = [(row.where, row.id) for row in [*rows, *filter(erased, examples)]]
            old = history.open(version).calibrator()
            readable = [own for row in rows if (own := as_read(row, old.task))]
            blocks = _features(service, history, version, log, old, readable, old.blocks_read)
            new = old.forgetting(blocks, [row.fields for row in readable if row.fields])
            features = (
                own.model_copy(update={"categories": erased.blanking(own.categories)})
                for own in new.task.features
            )
            new = replace(new, task=replace(new.task, features=tuple(features)))
            is_changed = calibrator_file(new) != calibrator_file(old)
            amend(history.store.folder(history.task_id, version), new if is_changed else None, edit)

    def is_removed(record: Record) -> bool:
        return record.key in keys or (record.entry.digest is None and record.entry.content in contents)

    tidy(history, lambda log: log.without(is_removed))


def forget_removed(service: Service, history: History, texts: Sequence[RawRow]) -> None:
    """Remove each version's vectors of these inputs, whose rows may have been deleted earlier."""
    for version in history.versions if texts else ():
        with suppress(NotFound, InvalidInput):
            stored, log = history.open(version), history.log()
            old, dataset = stored.calibrator(), history.examples_if_kept(version)[0]
            rows = read_inputs(old.task, texts, "texts")
            if not dataset.rows or len(dataset.rows) < len(stored.index().rows):
                names = old.blocks_read
            elif old.last.novelty and len(old.last.novelty.landscape.pool):
                names = frozenset([old.last.novelty.block])
            else:
                continue
            blocks = _features(service, history, version, log, old, rows, names)
            new = old.forgetting(blocks, [row.fields for row in rows if row.fields])
            if calibrator_file(new) != calibrator_file(old):
                amend(history.store.folder(history.task_id, version), new, lambda manifest: None)


def _rows(log: Log, records: Sequence[Record]) -> Iterator[Row]:
    for start in range(0, len(records), _ROWS_AT_A_TIME):
        yield from log.rows(records[start : start + _ROWS_AT_A_TIME])


def _features(
    service: Service,
    history: History,
    version: int,
    log: Log,
    calibrator: Calibrator,
    rows: list[Row],
    names: frozenset[str],
) -> Blocks:
    """Return the features by which a version may know these rows: the stored ones, or else new ones."""
    if not (rows and calibrator.task.labels):
        return {}
    table, keys, blocks = open_table(log.folder), {}, {}
    with suppress(Conflict):
        keys = history.open(version).index().features
    digests = [row.digest for row in rows]
    for name in names:
        if name in keys and (found := table.get(keys[name], digests)):
            blocks[name] = found[1][found[0]]
    if len(blocks) < len(names) or any(len(own) < len(rows) for own in blocks.values()):
        # Earlier formats kept vectors of the pool's texts without their features.
        with suppress(QuadCalError):
            model = ModelClient.of(calibrator, service.scorer, table)
            return compute_features(calibrator.task, rows, model, names).blocks
    return blocks
