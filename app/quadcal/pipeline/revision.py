"""Works out the task and the examples of a refit, with no call to the model."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from quadcal.calibrator import Fit
from quadcal.errors import InvalidInput, Notice, listed, quoted
from quadcal.evaluation.sampling import shuffled
from quadcal.pipeline.feedback import Merged, merge_examples, merge_feedback, read_labelled
from quadcal.pipeline.kinds import KINDS
from quadcal.pipeline.relabel import LabelChange, changed_priors, changed_task, read_change, relabelled_row
from quadcal.pipeline.selection import group_problem
from quadcal.pipeline.specs import RefitSpec
from quadcal.task.labels import found_labels, match_labels
from quadcal.task.rows import Row
from quadcal.task.task import Task


@dataclass(frozen=True)
class Revision:
    """Holds what a refit makes of a version's task and examples. A stored row keeps its `Row.key`."""

    task: Task
    rows: list[Row]
    change: LabelChange
    priors: dict[str, float] | None = None
    changed: frozenset[str] = frozenset()  # These are the keys of the rows that were added or corrected.
    notices: list[Notice] = field(default_factory=list)

    def after(self, merged: Merged) -> "Revision":
        return replace(
            self,
            task=replace(self.task, prompt=merged.prompt),
            rows=merged.rows,
            changed=self.changed | merged.changed,
            notices=self.notices + merged.notices,
        )


def changes_labels(request: RefitSpec) -> bool:
    """Return whether the request has a key that may change the task's labels."""
    return bool(request.relabel or request.examples or request.out_of_scope)


def revise(earlier: Fit, request: RefitSpec, feedback: Sequence[Row], replaces_draft: bool) -> Revision:
    """Apply the request's changes: first to the labels, then its examples, and last the `feedback`."""
    task, rows = replace(earlier.calibrator.task, score_rules="bounded"), earlier.training_set.rows
    if request.prompt:
        task = _with_trim(task, request.prompt.trim)
    if changes_labels(request):
        revision = _with_labels_and_examples(task, rows, request)
    else:
        revision = Revision(task, rows, read_change(task, {}, []))
    if request.feedback:
        merged = merge_feedback(revision.task, revision.rows, feedback)
        # An earlier draft may hold feedback that has been taken back since.
        if not (merged.pending or changes_labels(request) or request.pool or replaces_draft):
            skipped = "".join(f" {notice.detail}" for notice in merged.notices)
            detail = f"This version already has all of the task's feedback that it can use.{skipped}"
            raise InvalidInput("no_feedback", detail + " Send some, or leave feedback out.")
        revision = revision.after(merged)
    if revision.changed:
        revision = replace(revision, rows=shuffled(revision.rows, earlier.summary.seed))
    priors = request.priors if "priors" in request.model_fields_set else earlier.summary.priors
    if priors and "priors" not in request.model_fields_set and changes_labels(request):
        priors = changed_priors(priors, revision.change, revision.task.labels, revision.rows)
    return replace(revision, priors=priors)


def _with_labels_and_examples(task: Task, stored: Sequence[Row], request: RefitSpec) -> Revision:
    if not task.labels:
        key = next(key for key in ("relabel", "examples", "out_of_scope") if getattr(request, key))
        detail = f"A refit with {key} needs fixed labels, which a {task.kind} task lacks. Make a new fit."
        raise InvalidInput("invalid_request", detail)
    if request.out_of_scope:
        KINDS[task.kind].require("out_of_scope")
    change = read_change(task, request.relabel or {}, request.out_of_scope or [])
    examples, notices = read_labelled(task, request.examples or [], "A refit", request.skip_unlabelled)
    change = change.adding(found_labels(examples))
    revised = changed_task(task, change)
    if len(revised.labels) < min(2, len(task.labels)):
        left = f"only {listed(map(quoted, revised.labels))}" if revised.labels else "none"
        raise InvalidInput(
            "too_few_labels", f"A classifier needs two labels or more, but this leaves {left}."
        )
    rows = [new for row in stored if (new := relabelled_row(row, change.names))]
    examples, respelled = match_labels(examples, revised.example_labels)
    if added := [name for name in change.added if name in revised.labels]:
        detail = f"These labels are new: {listed(map(quoted, added))}. The request's examples are read under"
        notices.append(Notice("labels_added", detail + " the names that labels have after relabel."))
    if any(row.group for row in examples) and (
        problem := group_problem([row for row in rows + examples if row.group])
    ):
        notices.append(Notice("group_ignored", f"The new examples' group is not used, because {problem}."))
        examples = [replace(row, group=None) for row in examples]
    revision = Revision(revised, rows, change, notices=notices + respelled)
    return (
        revision.after(merge_examples(revised, rows, _named_apart(examples, stored)))
        if examples
        else revision
    )


def _named_apart(rows: Sequence[Row], stored: Sequence[Row]) -> list[Row]:
    """Number this addition in the rows' names, since the stored rows have such names too."""
    used = {row.where.rpartition(" (")[2] for row in stored}
    number = next(number for number in itertools.count(1) if f"addition {number})" not in used)
    return [replace(row, where=f"{row.where} (addition {number})") for row in rows]


def _with_trim(task: Task, trim: bool) -> Task:
    KINDS[task.kind].require("trim")
    if task.prompt is None:
        detail = "This task was fitted on log_probs, so it has no text to trim. Leave prompt out."
        raise InvalidInput("invalid_prompt", detail)
    return replace(task, prompt=task.prompt.model_copy(update={"trim": trim}))
