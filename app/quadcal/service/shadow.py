"""Tries a version on a task's logged rows, and lists the answers that would change."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from quadcal.errors import InvalidInput, Notice
from quadcal.evaluation.comparison import MAX_CHANGED_ROWS, ChangedRow
from quadcal.evaluation.estimate import Design, Estimate
from quadcal.pipeline.evaluate import Findings, Version, evaluate_rows, given_answers, seen_by
from quadcal.pipeline.kinds import KINDS
from quadcal.pipeline.memory import check_evaluation_memory
from quadcal.pipeline.model import ModelClient
from quadcal.pipeline.predict import predict_rows
from quadcal.pipeline.specs import PredictSpec
from quadcal.registry import logged
from quadcal.registry.features import open_table
from quadcal.registry.log import Log, Record
from quadcal.schemas.live import Shadow
from quadcal.schemas.requests import ROWS_SCORED, EvaluateRequest
from quadcal.service.live import agree, is_right, meaning
from quadcal.service.service import Service
from quadcal.task.dataset import as_read
from quadcal.task.label_ids import current_names
from quadcal.task.rows import Row
from quadcal.task.task import Task

_ORDER = "broken", "fixed", "wrong", "changed"


def shadow_test(
    service: Service, log: Log, version: Version, baseline: Version | None, request: EvaluateRequest
) -> tuple[Findings, Shadow]:
    """Predict for the latest logged rows, and for the latest of those that have a label."""
    task, limits = version.calibrator.task, service.limits
    KINDS[task.kind].require("feedback")
    limits.check(
        "max_inputs", limit := request.limit or min(ROWS_SCORED, limits.max_inputs), "limit asks for {} rows"
    )
    records = {own.key: own for own in log.listed("logged")[-limit:]}
    latest, pairs = set(records), logged.truths(log)[-limit:]
    records |= {own.key: own for own, _ in pairs}
    truths = {own.key: truth for own, truth in pairs}
    rows = [own for row in log.rows(list(records.values())) if (own := as_read(row, task))]
    if not any(row.key in latest for row in rows):
        detail = "There are no examples, and the task has no logged rows that this version can read."
        hint = "Send labelled rows, or turn on logging with PUT /calibrators/{task_id}/logging."
        raise InvalidInput("no_logged_rows", detail, hint=hint)
    limits.check_scores(len(rows), len(task.labels))
    check_evaluation_memory(version.calibrator, version.training, len(rows), limits)

    labelled = [row for row in rows if row.key in truths]
    unseen, notices = _unseen(labelled, [version, *filter(None, [baseline])])
    examples = [each for row in unseen if (each := _as_example(row, truths[row.key], task))]
    table = open_table(log.folder)  # Through it, no row is scored twice.
    if any(own.get("label") not in task.out_of_scope for own in examples):
        asked = request.model_copy(update={"examples": examples})
        findings = evaluate_rows(version, baseline, asked, service.scorer, table)
    else:
        findings = Findings(labels=list(task.labels), warnings=[], report=None)
    findings.warnings += notices

    model = ModelClient.of(version.calibrator, service.scorer, table)
    answers = given_answers(predict_rows(version.calibrator, rows, PredictSpec(priors=request.priors), model))
    judged = {row.key: truths[row.key] for row in unseen}
    changes = {
        row.key: change
        for row, answer in zip(rows, answers)
        if (change := _change(row, records[row.key], answer, judged.get(row.key), task))
    }
    sample = [row for row in rows if row.key in latest]
    groups = np.unique([row.duplicate_key or row.key for row in sample], return_inverse=True)[1]
    kinds = [own.change for own in changes.values()]
    return findings, Shadow(
        n_rows=len(rows),
        n_changed=len(changes),
        changed_share=Estimate.of_share(
            np.array([row.key in changes for row in sample]), Design(groups, np.ones(len(sample)))
        ),
        n_labelled=len(judged),
        n_broken=kinds.count("broken"),
        n_fixed=kinds.count("fixed"),
        changed_rows=sorted(changes.values(), key=lambda own: _ORDER.index(own.change))[:MAX_CHANGED_ROWS],
    )


def _unseen(rows: list[Row], versions: Sequence[Version]) -> tuple[list[Row], list[Notice]]:
    """Leave out the rows that a version was fitted on, since they would flatter it."""
    seen = np.any([seen_by(rows, own) for own in versions], axis=0) if rows else np.zeros(0, bool)
    detail = f"{seen.sum()} logged rows were fitted on, so their labels are not measured on here."
    notice = Notice("seen_examples", detail, "A refit's own comparison measures them, out of fold.")
    return [row for row, is_seen in zip(rows, seen) if not is_seen], [notice] * bool(seen.any())


def _as_example(row: Row, truth: Record, task: Task) -> dict[str, Any] | None:
    names = current_names(said := truth.without_input(), task)
    if names is None or (said.labels is None) == ("tags" in KINDS[task.kind].supports):
        return None
    answer = {"label": names[0]} if said.labels is None else {"labels": list(names)}
    return {**row.fields, "id": row.id, "log_probs": row.log_probs or None, **answer}


def _change(
    row: Row, record: Record, new: str | list[str], truth: Record | None, task: Task
) -> ChangedRow | None:
    old = logged.Given.of(record).answer
    before, after = meaning(old, record.batch.labels), meaning(new, task.label_ids)
    if agree(before, after):
        return None
    change = "changed"
    if truth:
        change = "broken" if is_right(before, truth) else "fixed" if is_right(after, truth) else "wrong"
    return ChangedRow.of(row, truth.entry.answer if truth else None, old, new, change, row.key)
