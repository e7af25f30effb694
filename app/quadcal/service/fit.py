"""Makes the files of a fit or a refit. The caller publishes them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from quadcal.calibrator import Fit
from quadcal.errors import InvalidInput
from quadcal.evaluation.novelty_fit import MAX_REFERENCES
from quadcal.pipeline.comparison import compare_with_earlier
from quadcal.pipeline.cost import repriced
from quadcal.pipeline.fit import run_fit
from quadcal.pipeline.kinds import KINDS
from quadcal.pipeline.kinds.base import FitPlan
from quadcal.pipeline.model import ModelClient
from quadcal.pipeline.plan import check_refit, plan_fit, plan_refit, retry_without_demonstrations
from quadcal.pipeline.revision import Feedback, Revision, changes_labels, revise
from quadcal.registry.features import open_table
from quadcal.registry.history import History
from quadcal.registry.log import Log
from quadcal.registry.rows import read_log, save_features
from quadcal.schemas.requests import FitRequest, RefitRequest
from quadcal.service.feedback import read_feedback
from quadcal.service.keeping import Parent, keep_student
from quadcal.service.pool import require_text, sampled_texts
from quadcal.service.service import Service
from quadcal.service.versions import FitContext, active_summary, active_task, first_files, version_files
from quadcal.task.rows import Batch, Row
from quadcal.task.task import Task


def fit(
    service: Service, task_id: str, request: FitRequest, context: FitContext, plan: FitPlan | None = None
) -> dict[str, bytes]:
    """Fit a task on the request's examples. Pass the request's `plan` if it has been made already."""
    log = read_log(before := service.registry.history(task_id))
    table = open_table(log.folder)

    def run(plan: FitPlan) -> dict[str, bytes]:
        task, model = replace(plan.task, columns=context.columns), replace(plan.model, table=table)
        pool = _pool(log, task, plan.rows, plan.seed)
        # If all features are stored, no model is timed, and the active version's times stand in.
        result = run_fit(replace(plan, task=task, model=model, pool=pool, earlier=active_summary(before)))
        save_features(history := service.registry.history(task_id), table)
        earlier = active_task(history)
        return first_files(result, earlier, context, request.activate, plan.shown, plan.for_pool, table)

    return retry_without_demonstrations(
        run, plan or plan_fit(request, service.scorer, service.limits), request
    )


def refit(
    service: Service,
    task_id: str,
    request: RefitRequest,
    context: FitContext,
    is_erased: Callable[[Row], bool] | None = None,
) -> dict[str, bytes]:
    """Fit a task again on a version's stored examples, apart from any that are being erased."""
    history = service.registry.history(task_id)
    old = service.registry.serving_version(history, request.version, strict=True)
    table = open_table((log := read_log(history)).folder)
    earlier, revision, pool = _revised(history, log, old.version, request, context, is_erased)
    plan = plan_refit(earlier, revision, request, service.scorer, service.limits, table, pool)
    summary = (result := run_fit(plan)).summary
    summary.priors = None if revision.assumes_priors else summary.priors
    summary.comparison = compare_with_earlier(old.version, earlier, result, revision)
    # The features of earlier formats do not say which texts were cut.
    if plan.known and not any(notice.code == "truncated" for notice in summary.warnings):
        summary.warnings[:0] = [notice for notice in earlier.summary.warnings if notice.code == "truncated"]
    if earlier.summary.student and request.student:
        save_features(history, table)
        model = ModelClient.of(result.calibrator, service.scorer, table)
        parent = Parent.of(history, old.version)
        result = keep_student(history, log, parent, result, revision, request, model, is_erased)
    if (comparison := result.summary.comparison) and (cost := result.summary.cost):
        comparison.old_ms_per_row = repriced(earlier.calibrator, earlier.summary, cost.ms_by_model)
        comparison.new_ms_per_row = cost.ms_per_row
    # A task that was deleted meanwhile must not come back.
    (history := service.registry.history(task_id)).require(old.version)
    save_features(history, table)
    same_as = old.original if request.changes_nothing and not (revision.pending or is_erased) else None
    lineage = context.lineage("refit", request.activate and not request.draft, old.version)
    lineage = replace(lineage, same_as=same_as, draft=request.draft)
    return version_files(result, revision.dataset, context, lineage, table)


def check_revision(
    service: Service, history: History, version: int, request: RefitRequest, flag_columns: Sequence[str]
) -> Task:
    """Refuse a refit that no model could make succeed, and return the task that it starts from."""
    context = replace(FitContext.of(history), flag_columns=flag_columns)
    earlier, revision, _ = _revised(history, read_log(history), version, request, context)
    check_refit(earlier.summary, revision, request, service.limits)
    return earlier.calibrator.task


def _revised(
    history: History,
    log: Log,
    version: int,
    request: RefitRequest,
    context: FitContext,
    is_erased: Callable[[Row], bool] | None = None,
) -> tuple[Fit, Revision, list[Row]]:
    """Return the stored fit, what the request makes of it, and the texts of the pool that it may use."""
    earlier, contents = history.open(version).fit(is_erased)
    task = earlier.calibrator.task
    if request.feedback:
        KINDS[task.kind].require("feedback")
    if request.pool:
        KINDS[task.kind].require("pool")
        require_text(task)
    feedback = read_feedback(log) if request.feedback else Feedback()
    batch = Batch(context.batch_id(), "refit", version=version, restates=True)
    revision = revise(earlier, contents.dataset, request, feedback, batch, context.flag_columns)
    # The version, or an earlier draft, may hold feedback that has been taken back since.
    is_stale = len(contents.dataset.rows) < len(contents.index.rows) or (request.draft and history.drafts())
    if request.feedback and not (revision.pending or is_stale or changes_labels(request) or request.pool):
        skipped = "".join(f" {notice.detail}" for notice in revision.notices)
        detail = f"This version already has all of the task's feedback that it can use.{skipped}"
        raise InvalidInput("no_feedback", detail, hint="Send some, or leave feedback out.")
    pool = [] if request.pool is False else _pool(log, revision.task, revision.rows, earlier.summary.seed)
    if request.pool and not pool:
        hint = f"POST some to /calibrators/{history.task_id}/pool."
        raise InvalidInput("empty_pool", "The pool has no texts besides the examples.", hint=hint)
    return earlier, revision, pool


def _pool(log: Log, task: Task, examples: Sequence[Row], seed: int) -> list[Row]:
    """Return a sample of the task's pool for the novelty score."""
    if not (task.prompt and "pool" in KINDS[task.kind].supports):
        return []
    return sampled_texts(log, task, examples, seed, MAX_REFERENCES)
