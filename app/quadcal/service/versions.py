"""Turns a fit into a version's files, and publishes them."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Self

from quadcal.actor import ACTOR
from quadcal.calibrator import Fit
from quadcal.errors import Conflict, NotFound, Notice, QuadCalError
from quadcal.pipeline.feature_keys import FLAGS, feature_key
from quadcal.pipeline.table import FeatureTable
from quadcal.registry import events
from quadcal.registry.contents import Contents
from quadcal.registry.format import StoredVersion, to_files
from quadcal.registry.history import History
from quadcal.registry.manifest import Lineage, Making, dump_lineage
from quadcal.registry.rows import read_log
from quadcal.service.changes import describe_changes
from quadcal.service.service import Service
from quadcal.store.base import MANIFEST
from quadcal.summary import Summary
from quadcal.task.columns import Columns
from quadcal.task.dataset import Dataset
from quadcal.task.history import history_batch
from quadcal.task.label_ids import for_new_fit
from quadcal.task.rows import Batch, Row, in_batch
from quadcal.task.task import Task


@dataclass(frozen=True)
class FitContext:
    """What was known when a fit was requested, which may be long before it runs."""

    activation_count: int  # how many times the active version had been set by hand
    job: str | None = None
    notices: Sequence[Notice] = ()  # warnings from reading the uploaded file
    columns: Columns | None = None  # that file's layout
    replaces: int | None = None  # the version that was active, or 0
    flag_columns: Sequence[str] = ()  # the file's 0/1 columns that labels were read from
    by: str | None = None  # the name of the key that asked
    note: str | None = None

    @classmethod
    def of(cls, history: History) -> Self:
        actor = ACTOR.get()
        return cls(
            history.activation_count, replaces=history.active_original(), by=actor.name, note=actor.note
        )

    def batch_id(self) -> str:
        """Return the ID for the request's rows, which is the same in each attempt at its job."""
        return self.job[:20] if self.job else Batch.new_id()

    def lineage(self, action: Making, activate: bool, parent: int | None = None) -> Lineage:
        count, known = self.activation_count if activate else None, (action, parent, self.by, self.note)
        return Lineage(count, None, self.job, False, self.replaces, *known)


def first_files(
    result: Fit,
    earlier: Task | None,
    context: FitContext,
    activate: bool,
    shown: Sequence[Row] = (),
    for_pool: Sequence[Row] = (),
    table: FeatureTable | None = None,
) -> dict[str, bytes]:
    """Return the files of a new fit, whose rows get their IDs here, and whose labels continue `earlier`."""
    task, rows = result.calibrator.task, result.training_set.rows
    task = replace(task, history=for_new_fit(earlier if task.labels else None, task))
    shown = shown or [replace(row, sampling="selected") for row in task.demonstrations]
    batch = task.naming(
        Batch(context.batch_id(), "fit"), [row for row in [*rows, *shown] if not row.is_history]
    )

    def as_new(row: Row) -> Row:
        # An unlabelled example is kept as the pool keeps it, so that the two share their input.
        fields = task.prompt.trimmed(row.fields) if task.prompt and row.answer is None else row.fields
        return replace(row, fields=fields) if fields != row.fields else row

    past = task.naming(history_batch(batch), [row for row in rows if row.is_history])
    trusted = iter(in_batch([as_new(row) for row in [*rows, *shown] if not row.is_history], batch))
    others = iter(in_batch([row for row in rows if row.is_history], past))
    given = [next(others if row.is_history else trusted) for row in [*rows, *shown]]
    pool = in_batch(for_pool, Batch(batch.id + "0", "pool", listed=True))
    result = replace(result, calibrator=replace(result.calibrator, task=task))
    # Each refit decides again whether the history is measured.
    sent = Dataset([replace(row, sampling="random") if row.is_history else row for row in given])
    lineage = context.lineage("fit", activate)
    return version_files(result, sent, context, lineage, table, given[: len(rows)], pool)


def version_files(
    result: Fit,
    dataset: Dataset,
    context: FitContext,
    lineage: Lineage,
    table: FeatureTable | None = None,
    examples: Sequence[Row] | None = None,
    pool: Sequence[Row] = (),
) -> dict[str, bytes]:
    result.summary.warnings = list(dict.fromkeys([*context.notices, *result.summary.warnings]))
    calibrator, training = result.calibrator, result.training_set
    task, blocks = calibrator.task, dict(training.blocks)
    if table and task.prompt and blocks:
        digests = [row.digest for row in training.rows]
        found = {name: table.get(feature_key(name, task, calibrator), digests) for name in FLAGS}
        blocks |= {name: own[1] for name, own in found.items() if own}
    keys = {name: feature_key(name, task, calibrator) for name in blocks}
    partial = [name for name, own in blocks.items() if len(own) < len(training.rows)]
    contents = Contents.of(
        dataset, training.rows if examples is None else examples, task.fields, keys, pool, partial
    )
    return to_files(result, lineage, contents.to_files(blocks))


def publish(service: Service, task_id: str, files: dict[str, bytes]) -> int:
    """Store and record a version. It becomes active only if the one that it was to replace still is."""
    history, new = service.registry.history(task_id), StoredVersion("the new version", files.get)
    manifest, lineage = json.loads(files[MANIFEST]), new.lineage
    if (count := lineage.activation_count) is not None and (
        count < history.activation_count or lineage.replaces not in (None, history.active_original())
    ):
        notice = Notice(
            "not_activated",
            "The active version changed while this one was being made, so this one was left inactive.",
            "Compare the two, and activate this one if it is the better.",
        )
        lineage = replace(lineage, activation_count=None)
        manifest["warnings"].append(asdict(notice))
    with suppress(NotFound, Conflict):
        if earlier := lineage.parent or history.active_original():
            lineage = replace(lineage, changes=tuple(describe_changes(history.open(earlier), new)))
    manifest["lineage"] = dump_lineage(lineage := replace(lineage, event=Batch.new_id()))
    version = service.store.add(task_id, files | {MANIFEST: json.dumps(manifest).encode()})
    if event := events.of_version(version, lineage):
        events.save(service.store, task_id, event)
    return version


def settle(service: Service, task_id: str) -> None:
    """Move a new version's rows into the task's log. A first version's can wait, since they have no copy."""
    with suppress(QuadCalError):  # The next use of the log does it then.
        if len((history := service.registry.history(task_id)).versions) > 1:
            read_log(history)


def active_task(history: History) -> Task | None:
    """Return the task of the active version, if there is a readable one."""
    with suppress(NotFound, Conflict):
        if history.active:
            return history.open(history.active[0].version).calibrator(with_student=False).task
    return None


def active_summary(history: History) -> Summary | None:
    with suppress(NotFound, Conflict):
        if history.active:
            return history.manifest(history.active[0].version).summary()
    return None
