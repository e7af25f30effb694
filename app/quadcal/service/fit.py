"""Makes a new version's files. The caller publishes them with `Store.add`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from quadcal.calibrator import Fit, TrainingSet
from quadcal.errors import Conflict, InvalidInput, NotFound, Notice
from quadcal.evaluation.novelty_fit import MAX_REFERENCES
from quadcal.pipeline.comparison import compare_with_earlier
from quadcal.pipeline.compatibility import reads_alike
from quadcal.pipeline.fit import run_fit
from quadcal.pipeline.kinds import KINDS
from quadcal.pipeline.kinds.base import FitPlan
from quadcal.pipeline.plan import check_refit, plan_fit, plan_refit, retry_without_demonstrations
from quadcal.pipeline.revision import Revision, revise
from quadcal.registry.feedback import read_feedback
from quadcal.registry.format import Lineage, StoredVersion, to_files
from quadcal.registry.history import History
from quadcal.schemas.requests import FitRequest, RefitRequest
from quadcal.service.pool import require_text
from quadcal.service.service import Service
from quadcal.service.unlabelled import sampled_texts
from quadcal.task.columns import Columns
from quadcal.task.origins import inherited_origins
from quadcal.task.rows import Row
from quadcal.task.task import Task


@dataclass(frozen=True)
class FitContext:
    """What was known when a fit was requested, which may be long before it runs."""

    activation_count: int  # how many times the active version had been set by hand
    job: str | None = None
    notices: Sequence[Notice] = ()  # warnings from reading the uploaded file
    columns: Columns | None = None  # that file's layout


def fit(
    service: Service, request: FitRequest, context: FitContext, plan: FitPlan | None = None
) -> dict[str, bytes]:
    """Fit a task on the request's examples. Pass the request's `plan` if it has been made already."""

    def run(plan: FitPlan) -> Fit:
        earlier = active_task(service, request.task_id) if plan.task.labels else None
        origins = inherited_origins(earlier, plan.task) if earlier else {}
        task = replace(plan.task, columns=context.columns, origins=origins)
        pool = _pool(service, request.task_id, task, plan.rows, plan.seed) if request.task_id else []
        return run_fit(replace(plan, task=task, pool=pool))

    result = retry_without_demonstrations(
        run, plan or plan_fit(request, service.scorer, service.limits), request
    )
    return version_files(result, context, request.activate)


def refit(service: Service, task_id: str, request: RefitRequest, context: FitContext) -> dict[str, bytes]:
    """Fit a task again on a version's stored examples."""
    history = service.registry.history(task_id)
    old = service.registry.serving_version(history, request.version, strict=True)
    earlier, revision = _revised(service, task_id, history.open(old.version), request)
    pool = (
        []
        if request.pool is False
        else _pool(service, task_id, revision.task, revision.rows, earlier.summary.seed)
    )
    known = _with_draft_features(earlier, history) if request.draft else earlier
    result = run_fit(plan_refit(known, revision, request, service.scorer, service.limits, pool))
    if revision.changed:
        result.summary.comparison = compare_with_earlier(old.version, earlier, result, revision)
    if earlier.summary.student:
        detail = f"Version {old.version} has a student, which a refit does not keep. Distil this version too."
        result.summary.warnings.append(Notice("student_dropped", detail))
    # A task that was deleted meanwhile must not come back.
    service.registry.history(task_id).require(old.version)
    same_as = old.original if request.changes_nothing else None
    return version_files(result, context, request.activate and not request.draft, same_as, request.draft)


def check_revision(service: Service, task_id: str, stored: StoredVersion, request: RefitRequest) -> Task:
    """Refuse a refit that no model could make succeed, and return the task that it starts from."""
    earlier, revision = _revised(service, task_id, stored, request)
    check_refit(earlier.summary, revision, request, service.limits)
    return earlier.calibrator.task


def version_files(
    result: Fit, context: FitContext, activate: bool, same_as: int | None = None, draft: bool = False
) -> dict[str, bytes]:
    result.summary.warnings = list(dict.fromkeys([*context.notices, *result.summary.warnings]))
    return to_files(
        result, Lineage(context.activation_count if activate else None, same_as, context.job, draft)
    )


def _revised(
    service: Service, task_id: str, stored: StoredVersion, request: RefitRequest
) -> tuple[Fit, Revision]:
    """Return the stored fit, and what the request makes of it."""
    earlier = stored.fit()
    task = earlier.calibrator.task
    if request.feedback:
        KINDS[task.kind].require("feedback")
    feedback = read_feedback(service.store, task_id) if request.feedback else []
    replaces_draft = request.draft and bool(service.registry.history(task_id).drafts())
    revision = revise(earlier, request, feedback, replaces_draft)
    if request.pool:
        KINDS[task.kind].require("pool")
        require_text(task)
        if not _pool(service, task_id, revision.task, revision.rows, earlier.summary.seed):
            detail = f"The pool has no texts besides the examples. POST some to /calibrators/{task_id}/pool."
            raise InvalidInput("empty_pool", detail)
    return earlier, revision


def _with_draft_features(earlier: Fit, history: History) -> Fit:
    """Add the feedback that the latest draft has scored, so that only its features are carried over.

    The draft's labels are not, because some of that feedback may have been taken back.
    """
    with suppress(NotFound, Conflict):
        for version in history.drafts()[-1:]:
            stored, own = history.open(version), earlier.training_set
            draft, theirs = stored.calibrator(), stored.training_set()
            keys = {row.key for row in own.rows}
            new = [index for index, row in enumerate(theirs.rows) if row.batch and row.key not in keys]
            if (
                own.blocks
                and own.blocks.keys() <= theirs.blocks.keys()
                and _wording(draft.task) == _wording(earlier.calibrator.task)
                and reads_alike(earlier.calibrator, draft, own.blocks)
            ):
                blocks = {
                    name: np.concatenate([block, theirs.blocks[name][new]])
                    for name, block in own.blocks.items()
                }
                return replace(
                    earlier, training_set=TrainingSet(own.rows + [theirs.rows[i] for i in new], blocks)
                )
    return earlier


def _wording(task: Task) -> tuple[object, ...]:
    """Return what gives the columns of a task's features their meaning, and how it trims a text."""
    return list(task.labels.items()), task.descriptions, task.prompt and task.prompt.trim


def _pool(service: Service, task_id: str, task: Task, examples: Sequence[Row], seed: int) -> list[Row]:
    """Return a sample of the task's pool for the novelty score."""
    if not (task.prompt and "pool" in KINDS[task.kind].supports):
        return []
    return sampled_texts(service.store, task_id, task, examples, seed, MAX_REFERENCES)


def active_task(service: Service, task_id: str | None) -> Task | None:
    """Return the task of the active version, if there is a readable one."""
    if task_id:
        with suppress(NotFound, Conflict):
            history = service.registry.history(task_id)
            if history.active:
                return history.open(history.active[0].version).calibrator(with_student=False).task
    return None
