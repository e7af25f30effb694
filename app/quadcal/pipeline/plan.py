"""Turns a request into a `FitPlan`. Every check that needs no model is made here."""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from quadcal.calibrator import Fit
from quadcal.errors import InvalidInput
from quadcal.failures import PromptTooLong
from quadcal.limits import NO_LIMITS, Limits
from quadcal.methods.base import Method
from quadcal.pipeline.kinds import KINDS
from quadcal.pipeline.kinds.base import FitPlan
from quadcal.pipeline.model import ModelClient
from quadcal.pipeline.resolve import resolve_fit
from quadcal.pipeline.reuse import carried_features
from quadcal.pipeline.revision import Revision, changes_labels
from quadcal.pipeline.selection import distorted_shares, most_telling_first, sample, with_some_unlabelled
from quadcal.pipeline.specs import FitSpec, RefitSpec
from quadcal.pipeline.table import FeatureTable
from quadcal.scoring.base import Scorer
from quadcal.summary import Summary
from quadcal.task.features import learn_features
from quadcal.task.rows import Row, in_given_order
from quadcal.task.task import Task

Result = TypeVar("Result")

_CONFIRMABLE_ROWS = 2000


def plan_fit(request: FitSpec, scorer: Scorer | None, limits: Limits = NO_LIMITS) -> FitPlan:
    kind = KINDS[request.kind]
    if request.descriptions:
        kind.require("descriptions", "a fixed set of answers")
    method = kind.make_method(request.method, request.options, request.seed)
    task, examples, shown, notices = resolve_fit(request)
    unlabelled = sum(row.answer is None for row in examples) if method.uses_some_labels else 0
    limits.check("max_pool_rows", unlabelled, "There are {} unlabelled texts for the pool")
    rows = (with_some_unlabelled if unlabelled else sample)(task, examples, request.estimate_size)
    limits.check("max_rows", len(rows := most_telling_first(method, rows)), "With its history it has {} rows")
    check_task_size(task, len(rows), limits)
    inside = (
        [row for row in each if row.label not in task.out_of_scope and row.sampling == "random"]
        for each in (examples, rows)
    )
    priors = request.priors or (
        distorted_shares(*inside) if method.learns_shares and not unlabelled else None
    )
    needs_prompt = scorer or request.examples or request.history or method.needs_reference_scores
    if not needs_prompt and "log_probs" in kind.supports:
        # With neither examples nor a model, the scores can only be precomputed ones.
        task = replace(task, prompt=None)
    plan = FitPlan(
        task, method, rows, ModelClient(scorer, task), priors, {}, request.seed, notices, limits=limits
    )
    if not task.prompt:
        return _checked(replace(plan, shown=shown))
    texts = in_given_order(
        row for row in examples if unlabelled and row.answer is None and row.content.strip()
    )
    # Without trusted examples, someone has to confirm a sample of the history, which is drawn from the pool.
    unconfirmed = [row for row in examples if row.is_history and row.sampling == "random"]
    texts += random.Random(request.seed).sample(unconfirmed, min(len(unconfirmed), _CONFIRMABLE_ROWS))
    for_pool = [Row(row.where, task.prompt.trimmed(row.fields), id=row.id) for row in texts]
    return _checked(replace(plan, shown=shown, for_pool=for_pool))


def plan_refit(
    earlier: Fit,
    revision: Revision,
    request: RefitSpec,
    scorer: Scorer | None,
    limits: Limits,
    table: FeatureTable,
    pool: Sequence[Row] = (),
) -> FitPlan:
    """Plan a fit of the revised task and examples. It reuses the stored features that are still valid."""
    features = learn_features([own.name for own in revision.task.features], revision.rows)
    revision = replace(revision, task=replace(revision.task, features=features))
    plan = check_refit(earlier.summary, revision, request, limits)
    revision = replace(revision, rows=most_telling_first(plan.method, revision.rows))
    known, model = carried_features(earlier, revision, request, plan.method, scorer, table)
    plan = replace(
        plan, rows=revision.rows, model=model, known=known, pool=pool, needs_pool=bool(request.pool)
    )
    usual = None if request.method or request.options else earlier.calibrator.blocks_read
    return _checked(replace(plan, notices=revision.notices, earlier=earlier.summary, usual_blocks=usual))


def check_refit(summary: Summary, revision: Revision, request: RefitSpec, limits: Limits) -> FitPlan:
    """Refuse a refit that cannot succeed, and return its plan as far as that needs no model."""
    task, rows = revision.task, revision.rows
    if request.feedback or request.examples or request.history:
        added = "feedback" if request.feedback else "new examples"
        limits.check("max_rows", len(rows), f"With its {added} the task has {{}} examples")
        limits.check_scores(len(rows), len(task.labels))
    if changes_labels(request):
        check_task_size(task, len(rows), limits)
        limits.check("max_text_chars", sum(map(len, task.example_labels)), "The labels have {} characters")
    method, model = refit_method(summary, request), ModelClient(None, task)
    return _checked(FitPlan(task, method, rows, model, revision.priors, seed=summary.seed, limits=limits))


def refit_method(summary: Summary, request: RefitSpec) -> Method:
    """Return the unfitted method of a refit. It keeps the old options unless the request names a method."""
    inherits = request.method is None and "options" not in request.model_fields_set
    options = summary.options if inherits else request.options
    return KINDS[summary.kind].make_method(request.method or summary.method, options, summary.seed)


def retry_without_demonstrations(
    work: Callable[[FitPlan], Result], plan: FitPlan, request: FitSpec
) -> Result:
    """Run `work` on the plan, and again with no demonstrations if the default ones overflow the context."""
    try:
        return work(plan)
    except PromptTooLong:
        if not request.prompt.uses_default_demonstrations:
            raise
    shorter = request.model_copy(update={"prompt": request.prompt.model_copy(update={"shots": 0})})
    return work(replace(plan_fit(shorter, plan.model.backend, plan.limits), report=plan.report))


def check_task_size(task: Task, rows: int, limits: Limits) -> None:
    if (count := len(task.example_labels)) > limits.max_labels:
        detail = f"There are {count} labels; the limit is {limits.max_labels} (--max-labels)."
        raise InvalidInput("invalid_labels", detail, hint="Is the label column the right one?")
    limits.check_scores(rows, len(task.labels))
    characters = sum(len(word) for words in task.labels.values() for word in words)
    limits.check("max_text_chars", characters, "The labels have {} characters")
    if task.prompt:
        limits.check("max_text_chars", task.prompt.showing(task.labels).size, "The prompt has {} characters")


def _checked(plan: FitPlan) -> FitPlan:
    kind = KINDS[plan.task.kind]
    if plan.priors:
        kind.require("priors")
    return replace(plan, notices=plan.notices + kind.check(plan))
