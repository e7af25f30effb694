"""Shows what a fit would be given, without scoring anything."""

import re
from collections import Counter

from quadcal.errors import InvalidInput, Notice, QuadCalError
from quadcal.failures import NoModel
from quadcal.limits import Limits
from quadcal.pipeline.kinds import KINDS
from quadcal.pipeline.kinds.base import FitPlan
from quadcal.pipeline.plan import plan_fit, retry_without_demonstrations
from quadcal.schemas.requests import FitRequest
from quadcal.schemas.responses import DryRun
from quadcal.scoring.base import Rendering, ScoreQuery, Scorer
from quadcal.scoring.encoding import reasoning_notices
from quadcal.task.prompt import as_text
from quadcal.task.rows import Row

_PREVIEW_ROWS = 5


def dry_run(request: FitRequest, scorer: Scorer | None, limits: Limits) -> DryRun:
    return retry_without_demonstrations(_describe, plan_fit(request, scorer, limits), request)


def chat_template_notices(plan: FitPlan) -> list[Notice]:
    """Return a fit's warnings about the model's chat template, which only the scorer knows."""
    if not (plan.task.prompt and plan.task.prompt.chat):
        return []
    rendered, _ = _render(plan, plan.rows[0] if plan.rows else None)
    return reasoning_notices(rendered.text) if rendered else []


def _describe(plan: FitPlan) -> DryRun:
    first = sorted(plan.rows, key=lambda row: int(re.sub(r"\D", "", row.where)))[:_PREVIEW_ROWS]
    rendered, notices = _render(plan, first[0] if first else None)
    counts = Counter(name for row in plan.rows for name in row.labels or [row.label])
    return DryRun(
        kind=plan.task.kind,
        method=plan.method.name,
        n_examples=len(plan.rows),
        examples=[
            {"_row": row.where, **row.fields, "label" if row.labels is None else "labels": row.answer}
            for row in first
        ],
        label_counts={label: counts[label] for label in plan.task.example_labels},
        label_words=plan.task.labels,
        prompt=plan.task.prompt,
        rendered=rendered,
        warnings=plan.notices + notices,
    )


def _render(plan: FitPlan, row: Row | None) -> tuple[Rendering | None, list[Notice]]:
    task = plan.task
    if task.prompt is None:
        return None, []
    choices = KINDS[task.kind].choices(row) if row else None
    query = ScoreQuery(
        prompt=task.prompt.showing(task.labels),
        inputs=[task.prompt.normalised(row.fields) if row else dict.fromkeys(task.fields, "")],
        words=list(task.labels.values()) or ([["a"]] if task.scoring == "channel" else []),
        choices=[choices] if choices else None,
        scoring=task.scoring,
    )
    try:
        rendered = plan.model.scorer.render(query)
        return rendered, reasoning_notices(rendered.text) if task.prompt.chat else []
    except QuadCalError as error:
        if isinstance(error, InvalidInput) and not isinstance(error, NoModel):
            raise
        text = as_text(query.prompt.context(query.inputs[0]))
        return Rendering(text=text), [Notice(error.code, f"Tokens are not shown. {error.detail}")]
