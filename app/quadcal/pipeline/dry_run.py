"""Shows what a fit would be given, without scoring anything."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from heapq import nlargest
from typing import Any

from pydantic import BaseModel, Field

from quadcal.errors import InvalidInput, Notice, QuadCalError, listed
from quadcal.failures import NoModel
from quadcal.files.reading import FileInfo
from quadcal.limits import Limits
from quadcal.methods.blocks import FROM_HELPERS
from quadcal.pipeline.features import was_cut, with_helper_blocks
from quadcal.pipeline.focusing import with_focus
from quadcal.pipeline.kinds import KINDS
from quadcal.pipeline.kinds.base import FitPlan
from quadcal.pipeline.plan import plan_fit, retry_without_demonstrations
from quadcal.pipeline.sources import sources_of
from quadcal.pipeline.specs import FitSpec
from quadcal.scoring.base import Rendering, ScoreQuery, Scorer
from quadcal.scoring.encoding import reasoning_notices
from quadcal.task.features import Feature
from quadcal.task.focus import size
from quadcal.task.labels import Labels
from quadcal.task.omitted import omitted_if
from quadcal.task.prompt import Fields, Prompt, as_text
from quadcal.task.rows import Row, in_given_order
from quadcal.task.task import Kind

_PREVIEW_ROWS = 5
# Shorter rows are so seldom cut that they are not worth loading a helper model for.
_LONG_BYTES = 256


class DryRun(BaseModel):
    """Shows what a fit would be given."""

    file: FileInfo | None = None
    kind: Kind
    method: str
    n_examples: int = Field(description="Rows in the estimate set, which leaves out demonstrations.")
    n_history: int = Field(description="How many of those rows came as history.")
    examples: list[dict[str, Any]] = Field(
        description="The first few examples. If cleaning changes one, `_read` has what the models read."
    )
    label_counts: dict[str, int] = Field(description="The rows of each label in the estimate set.")
    label_words: Labels
    prompt: Prompt | None
    features: list[Feature] = omitted_if([], "How each feature column is read.")
    rendered: Rendering | None = Field(description="The first example, as the model would read it.")
    warnings: list[Notice]


def dry_run(request: FitSpec, scorer: Scorer | None, limits: Limits) -> DryRun:
    return retry_without_demonstrations(_describe, plan_fit(request, scorer, limits), request)


def chat_template_notices(plan: FitPlan) -> list[Notice]:
    """Return a fit's warnings about the model's chat template, which only the scorer knows."""
    if not (plan.task.prompt and plan.task.prompt.chat):
        return []
    rendered, _ = _render(plan, plan.rows[0] if plan.rows else None)
    return reasoning_notices(rendered.text) if rendered else []


def _describe(plan: FitPlan) -> DryRun:
    first = in_given_order(plan.rows)[:_PREVIEW_ROWS]
    rendered, notices = _render(plan, first[0] if first else None)
    counts = Counter(name for row in plan.rows for name in row.names)
    return DryRun(
        kind=plan.task.kind,
        method=plan.method.name,
        n_examples=len(plan.rows),
        n_history=sum(row.is_history for row in plan.rows),
        examples=[
            {"_row": row.where, **row.fields, "label" if row.labels is None else "labels": row.answer}
            | _cleaned(plan.task.prompt, row)
            for row in first
        ],
        label_counts={label: counts[label] for label in plan.task.example_labels},
        label_words=plan.task.labels,
        prompt=plan.task.prompt,
        features=list(plan.task.features),
        rendered=rendered,
        warnings=plan.notices + notices + _cut_notices(plan),
    )


def _cleaned(prompt: Prompt | None, row: Row) -> dict[str, Fields]:
    if prompt and (read := prompt.normalised(row.fields)) != prompt.trimmed(row.fields):
        return {"_read": read}
    return {}


def _cut_notices(plan: FitPlan) -> list[Notice]:
    """Warn if a model that the method may use would cut any of the few longest examples."""

    def row_size(row: Row) -> int:
        return sum(map(size, row.fields.values()))

    rows = [row for row in nlargest(_PREVIEW_ROWS, plan.rows, key=row_size) if row_size(row) > _LONG_BYTES]
    if not (rows and plan.task.prompt):
        return []
    helpers = FROM_HELPERS.intersection(plan.method.wants())
    with suppress(QuadCalError):
        plan = with_focus(replace(plan, rows=rows))
    with suppress(QuadCalError):  # A dry run works without the models.
        for source in sources_of(helpers):
            source.choose(plan.model, [row.fields for row in plan.rows])
        with_helper_blocks(plan.task, rows, plan.model, {}, helpers)
    cut = [
        row.where
        for row, by_helper in zip(rows, was_cut(plan.model, [row.fields for row in rows], helpers))
        if by_helper or (not plan.task.focus and (rendered := _render(plan, row)[0]) and rendered.truncated)
    ]
    detail = f"A model that this fit may use would cut the longest texts, such as {listed(cut)}."
    return [Notice("truncated", detail)] if cut else []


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
        return Rendering(text=text), [Notice.of(error, "Tokens are not shown.")]
