"""Runs a fit and summarizes it."""

from dataclasses import replace
from datetime import UTC, datetime

from quadcal.calibrator import Fit, row_counts
from quadcal.errors import Notice
from quadcal.methods.blocks import SCORES
from quadcal.pipeline.cost import cost_of, known_times, measured_times
from quadcal.pipeline.dry_run import chat_template_notices
from quadcal.pipeline.features import was_cut
from quadcal.pipeline.focusing import with_anchors, with_focus
from quadcal.pipeline.kinds import KINDS
from quadcal.pipeline.kinds.base import FitPlan, KindResult, truncation_notices
from quadcal.pipeline.plan import plan_fit, retry_without_demonstrations
from quadcal.pipeline.sources import HELPERS, models_in_use
from quadcal.pipeline.specs import FitSpec
from quadcal.scoring.base import Scorer
from quadcal.summary import Summary


def plan_and_fit(request: FitSpec, scorer: Scorer | None, report: bool = True) -> Fit:
    """Plan a fit and run it. With `report` off nothing is measured, which suits a benchmark."""
    return retry_without_demonstrations(run_fit, replace(plan_fit(request, scorer), report=report), request)


def run_fit(plan: FitPlan) -> Fit:
    task = (plan := with_focus(plan)).task
    result = KINDS[task.kind].fit(plan)
    in_use = models_in_use(calibrator := with_anchors(result.calibrator, result.training))
    summary = Summary(
        kind=task.kind,
        method=plan.method.name,
        options=plan.method.options(),
        chosen=calibrator.method.chosen(),
        labels=list(task.labels),
        label_words=task.labels,
        descriptions=task.descriptions or {},
        out_of_scope=list(task.out_of_scope),
        priors=None if calibrator.priors is None else dict(zip(task.labels, calibrator.priors.tolist())),
        **row_counts(plan.rows),
        model=calibrator.model,
        **{source.name: in_use.get(source.name) for source in HELPERS},
        runs=[model.name for model in in_use.values()],
        cost=cost_of(calibrator, measured_times(plan.model, known_times(plan.earlier, calibrator))),
        prompt=task.prompt,
        columns=task.columns,
        features=list(task.features),
        scoring=task.scoring,
        seed=plan.seed,
        created_at=datetime.now(UTC).replace(microsecond=0),
        warnings=list(dict.fromkeys(plan.notices + chat_template_notices(plan) + _notices(plan, result))),
        report=result.report,
    )
    return Fit(calibrator, result.training, summary)


def _notices(plan: FitPlan, result: KindResult) -> list[Notice]:
    """Return the fit's warnings. A text counts as cut by a helper model only if the fit kept that model."""
    read = result.calibrator.blocks_read | {SCORES}
    cut = truncation_notices(plan.rows, was_cut(plan.model, [row.fields for row in plan.rows], read))
    return cut + [notice for notice in result.notices if not cut or notice.code != "truncated"]
