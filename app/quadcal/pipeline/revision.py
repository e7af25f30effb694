"""Works out the task and the examples of a refit, with no call to the model."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from quadcal.calibrator import Fit
from quadcal.errors import InvalidInput, Notice, listed, quoted
from quadcal.evaluation.sampling import shuffled
from quadcal.pipeline.kinds import KINDS
from quadcal.pipeline.labelled import is_like_sample, read_labelled, speaking_of
from quadcal.pipeline.relabel import LabelChange, assumed_priors, changed_priors, changed_task, read_change
from quadcal.pipeline.selection import group_problem
from quadcal.pipeline.specs import PromptChange, RefitSpec
from quadcal.task.copies import repeating
from quadcal.task.dataset import Dataset, examples_of, without_erased_demonstrations
from quadcal.task.history import history_batch
from quadcal.task.label_ids import current_names, holder
from quadcal.task.labels import found_labels, match_labels
from quadcal.task.rows import Batch, Row, fold, in_batch
from quadcal.task.task import Task

_MANY_STRIPPED = 10


class Feedback(NamedTuple):
    """Holds what a task has been told since its versions were fitted."""

    rows: Sequence[Row] = ()
    draws: Mapping[str, int] = {}  # This counts the random draws from the pool, by `Row.content_digest`.

    @property
    def batches(self) -> list[Batch]:
        return list({row.batch.id: row.batch for row in self.rows if row.batch}.values())


@dataclass(frozen=True)
class Revision:
    """Holds what a refit makes of a version's task and examples."""

    task: Task
    dataset: Dataset
    rows: list[Row]
    change: LabelChange
    priors: dict[str, float] | None = None
    changed: frozenset[str] = frozenset()  # These are the IDs of the examples that were added or corrected.
    pending: int = 0  # This also counts the demonstrations that were corrected.
    notices: list[Notice] = field(default_factory=list)
    assumes_priors: bool = False  # If true, nobody gave the priors, and the next refit works them out again.


def changes_labels(request: RefitSpec) -> bool:
    """Return whether the request has a key that may change the task's labels."""
    return bool(request.relabel or request.examples or request.history or request.out_of_scope)


def revise(
    earlier: Fit,
    dataset: Dataset,
    request: RefitSpec,
    feedback: Feedback,
    batch: Batch,
    columns: Collection[str],
) -> Revision:
    """Change the labels as the request says, and add its examples, as `batch`, and the `feedback`.

    `columns` has the names of the 0/1 columns that the examples' labels were read from, if any.
    """
    task, stored = replace(earlier.calibrator.task, score_rules="bounded"), earlier.training_set.rows
    if request.prompt:
        task = _with_prompt(task, request.prompt)
    if not task.labels:
        if key := next(
            (key for key in ("relabel", "examples", "history", "out_of_scope") if getattr(request, key)), None
        ):
            detail = f"A refit with {key} needs fixed labels, which a {task.kind} task lacks."
            raise InvalidInput("invalid_request", detail, hint="Make a new fit.")
        return Revision(
            without_erased_demonstrations(task, dataset), dataset, stored, LabelChange({}, ()), request.priors
        )
    if request.out_of_scope:
        KINDS[task.kind].require("out_of_scope")
    examples, notices = read_labelled(task, request.examples or [], "A refit", request.skip_unlabelled)
    history, more = read_labelled(task, request.history, "History", True, "history")
    notices += more
    marks = [*(request.out_of_scope or ()), *marks_in(feedback.batches, task)]
    change = read_change(task, request.relabel or {}, marks, found_labels(examples + history))
    revised = changed_task(task, change)
    if len(revised.labels) < min(2, len(task.labels)):
        left = f"only {listed(map(quoted, revised.labels))}" if revised.labels else "none"
        raise InvalidInput(
            "too_few_labels", f"A classifier needs two labels or more, but this leaves {left}."
        )
    before = [row.renamed({old: new or "" for old, new in change.names.items()}) for row in stored]
    before = [replace(row, labels=tuple(filter(None, row.labels))) if row.labels else row for row in before]
    if examples:
        examples, more = _as_addition(examples, revised, before, change, batch, columns)
        dataset, notices = dataset.plus(_named_apart(examples, stored)), notices + more
    if history:
        history, more = match_labels(history, revised.example_labels)
        history = _as_more_history(history, dataset, before)
        past = in_batch(_named_apart(history, stored), revised.naming(history_batch(batch), history))
        dataset, notices = dataset.plus(past), notices + more

    revision = with_feedback(Revision(revised, dataset, before, change, notices=notices), feedback)
    places = {row.key: place for place, row in enumerate(stored)}
    rows = (
        shuffled(revision.rows, earlier.summary.seed)
        if revision.changed
        else sorted(revision.rows, key=lambda row: places[row.key])
    )
    priors = request.priors if "priors" in request.model_fields_set else earlier.summary.priors
    if priors and "priors" not in request.model_fields_set and changes_labels(request):
        priors = changed_priors(priors, change, revision.task.labels, rows)
    if not priors and (assumed := assumed_priors(revision.task.labels, rows)):
        return replace(revision, rows=rows, priors=assumed, assumes_priors=True)
    return replace(revision, rows=rows, priors=priors)


def with_feedback(revision: Revision, feedback: Feedback) -> Revision:
    """Work out the examples once the feedback is added, and how they differ from the revision's."""
    task, dataset = revision.task, revision.dataset.plus(feedback.rows)
    if feedback.draws:
        drawn = {row.content_digest: row.key for row in reversed(dataset.rows) if row.answer is not None}
        draws = {drawn[own]: count for own, count in feedback.draws.items() if own in drawn}
        dataset = replace(dataset, draws={**dataset.draws, **draws})
    rows, prompt, skipped = examples_of(dataset, task)
    before = {row.key: (row.answer, row.sampling) for row in revision.rows}
    changed = frozenset(row.key for row in rows if before.get(row.key) != (row.answer, row.sampling))
    # The history starts or stops being measured as a whole, which is no news about any one of its rows.
    old_news = sum(row.is_history and row.key in changed and row.key in before for row in rows)
    shown = prompt.demonstrations if prompt and task.prompt else []
    corrected = sum(task.prompt is not None and own not in task.prompt.demonstrations for own in shown)
    sent, left_out = {row.key for row in feedback.rows}, {row.key for row in skipped}
    return replace(
        revision,
        task=replace(task, prompt=prompt),
        dataset=replace(dataset, rows=[row for row in dataset.rows if row.key not in left_out]),
        rows=rows,
        changed=changed,
        pending=len(changed) - old_news + corrected,
        notices=revision.notices + _skipped_notices([row for row in skipped if row.key in sent], task),
    )


def marks_in(feedback: Sequence[Batch], task: Task) -> list[str]:
    """Return the labels that the feedback uses for "none of these", and that the task does not have yet."""
    known = set(map(fold, task.example_labels))
    marks = ((name, batch.labels[name]) for batch in feedback for name in batch.out_of_scope)
    names = {fold(name): name for name, ids in marks if holder(task, ids) is None and fold(name) not in known}
    return list(names.values()) if "out_of_scope" in KINDS[task.kind].supports else []


def _skipped_notices(skipped: Sequence[Row], task: Task) -> list[Notice]:
    if not skipped:
        return []
    detail = (
        f"{len(skipped)} rows of feedback do not fit this version's labels or fields. They were left out."
    )
    lacking = sorted({name for row in skipped if current_names(row, task) is None for name in row.names})
    if absent := [name for name in lacking if name not in task.example_labels]:
        detail += f" It lacks {listed(map(quoted, absent))}."
    if others := [name for name in lacking if name in task.example_labels]:
        detail += (
            f" When they were sent, {listed(map(quoted, others))} meant something else, as after a merge."
        )
    if any(row.sampling == "random" for row in skipped):
        detail += " The rest of a random sample that has lost a label is learned from, but not measured."
    hint = 'If such a label means "none of these", name it in out_of_scope.' if absent else ""
    return [Notice("feedback_skipped", detail, hint, {"rows": len(skipped), "labels": lacking[:100]})]


def _as_addition(
    examples: list[Row],
    task: Task,
    stored: Sequence[Row],
    change: LabelChange,
    batch: Batch,
    columns: Collection[str],
) -> tuple[list[Row], list[Notice]]:
    """Return a refit's examples as rows of the task, and warnings."""
    examples, notices = match_labels(examples, task.example_labels)
    if added := [name for name in change.added if name in task.labels]:
        detail = f"These labels are new: {listed(map(quoted, added))}. The request's examples are read under"
        detail += " the names that labels have after relabel."
        notices.insert(0, Notice("labels_added", detail, params={"labels": added}))
    if any(row.group for row in examples) and (
        problem := group_problem([row for row in [*stored, *examples] if row.group])
    ):
        notices.append(Notice("group_ignored", f"The new examples' group is not used, because {problem}."))
        examples = [replace(row, group=None) for row in examples]

    # Rows that name only new labels do not say that they lack the old ones.
    whole = task.naming(batch, examples)
    only_new = added if whole.labels.keys() <= set(added) else ()
    if (batch := speaking_of(whole, task, columns or only_new)) == whole and not columns:
        _refuse_to_strip_tags(examples, stored)
    known = repeating(examples, [row for row in stored if row.answer is not None and not row.is_history])
    new = [row for row, is_known in zip(examples, known) if not is_known]
    sample = [row for row in stored if row.sampling == "random" and row.answer is not None]
    if new and (batch != whole or not is_like_sample(new, sample)):
        detail = (
            f"The labels of the {len(new)} new examples are unlike those of the task's random rows, so they "
            "are learned from, but the report and the guarantees do not rest on them."
        )
        hint = 'If they are a random sample of traffic, send them as feedback with "sampling": "random".'
        notices.append(Notice("examples_selected", detail, hint, {"rows": len(new)}))
        new = []
    # A correction does not make an input random.
    drawn = {row.key for row in new}
    examples = [row if row.key in drawn else replace(row, sampling="selected") for row in examples]
    return in_batch(examples, batch), notices


def _as_more_history(history: list[Row], dataset: Dataset, stored: Sequence[Row]) -> list[Row]:
    """Mark new history as selected if it is unlike the random rows. A known input keeps its mark."""
    marks = {row.content: row.sampling for row in dataset.rows if row.is_history}
    sample = [row for row in stored if row.sampling == "random" and row.answer is not None]
    is_random = is_like_sample([row for row in history if row.content not in marks], sample)
    return [
        replace(row, sampling=marks.get(row.content, "random" if is_random else "selected"))
        for row in history
    ]


def _refuse_to_strip_tags(examples: Sequence[Row], stored: Sequence[Row]) -> None:
    """Refuse lists that look like one tag to be added, if taking them whole would erase many others."""
    if len(named := {name for row in examples for name in row.labels or ()}) != 1:
        return
    others = {row.content for row in stored if row.fields and not named.issuperset(row.names)}
    if (count := len(others & {row.content for row in examples})) >= _MANY_STRIPPED:
        tag = quoted(named.pop())
        detail = f"These examples name only {tag}, so they would remove every other label of {count} rows."
        hint = f"To change only {tag}, send a file with a 0/1 column. To replace the lists, send feedback."
        raise InvalidInput("ambiguous_labels", detail, hint=hint)


def _named_apart(rows: Sequence[Row], stored: Sequence[Row]) -> list[Row]:
    """Number this addition in the rows' names, since the stored rows have such names too."""
    used = {row.where.rpartition(" (")[2] for row in stored}
    number = next(number for number in itertools.count(1) if f"addition {number})" not in used)
    return [replace(row, where=f"{row.where} (addition {number})") for row in rows]


def _with_prompt(task: Task, change: PromptChange) -> Task:
    KINDS[task.kind].require("trim")
    if task.prompt is None:
        detail = "This task was fitted on log_probs, so it has no text to trim or clean."
        raise InvalidInput("invalid_prompt", detail, hint="Leave prompt out.")
    return replace(task, prompt=task.prompt.model_copy(update=change.model_dump(exclude_none=True)))
