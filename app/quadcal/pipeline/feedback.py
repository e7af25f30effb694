"""Merges corrected labels and further examples into a version's examples and demonstrations."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from quadcal.errors import InvalidInput, Notice, listed, quoted
from quadcal.pipeline.kinds import KINDS
from quadcal.pipeline.predict import read_inputs
from quadcal.pipeline.relabel import relabelled_row
from quadcal.task.copies import telling_scores
from quadcal.task.origins import DROPPED, LabelFinder
from quadcal.task.precomputed import precomputed_scores
from quadcal.task.prompt import Prompt
from quadcal.task.rows import RawRow, Row, as_object, ignored_text_notices, require_labels
from quadcal.task.task import Task


class Merged(NamedTuple):
    """Holds a version's prompt and examples with later rows applied."""

    prompt: Prompt | None
    rows: list[Row]
    changed: set[str]  # This holds the key of each row that is new, has another label, or is now random.
    corrected_demonstrations: int
    notices: list[Notice]

    @property
    def pending(self) -> int:
        return len(self.changed) + self.corrected_demonstrations


def read_labelled(
    task: Task, examples: Sequence[RawRow], purpose: str, skip_unlabelled: bool
) -> tuple[list[Row], list[Notice]]:
    """Read rows that a fitted task is to learn from, and refuse any that it could not."""
    rows, notices = require_labels(read_inputs(task, examples, "examples"), purpose, skip_unlabelled)
    if task.prompt and (scored := [row.where for row in rows if row.log_probs is not None]):
        detail = f"This task was fitted on text, so {scored[0]} cannot be log_probs."
        raise InvalidInput("text_required", detail)
    if rows and task.prompt is None:
        precomputed_scores(rows, task.labels_by_key)  # A bad score is refused now, and not in a later job.
    return rows, notices + ignored_text_notices(list(map(as_object, examples)), task.fields)


def label_names(row: Row) -> tuple[str, ...]:
    return (row.labels or ()) if row.label is None else (row.label,)


def follow_labels(row: Row, finder: LabelFinder) -> Row | None:
    """Return a row of feedback under a version's labels, or None if one of them has no counterpart there.

    If the version dropped the row's only label, the result has the label `DROPPED`.
    """
    names = {name: finder.find(name, row.origins) for name in label_names(row)}
    if None in names.values():
        return None
    row = replace(row, origins=None) if row.origins else row
    return relabelled_row(row, names) or replace(row, label=DROPPED)


def merge_feedback(task: Task, earlier: Sequence[Row], feedback: Sequence[Row]) -> Merged:
    """Apply the latest feedback on each input. Feedback that the version already has changes nothing."""
    takes_tags = "tags" in KINDS[task.kind].supports  # The task's ID may once have named another kind.
    readable = [
        replace(row, fields={name: row.fields[name] for name in task.fields})
        for row in feedback
        if (row.log_probs is None) == bool(task.prompt)
        and set(task.fields) <= set(row.fields)
        and (row.labels is not None) == takes_tags
    ]
    finder, keys = LabelFinder(task), _input_keys(earlier, readable)
    latest: dict[Hashable, Row] = {}
    skipped, unknown = len(feedback) - len(readable), set[str]()
    for sent in readable:
        key = keys[sent.key]
        if row := follow_labels(sent, finder):
            latest[key] = _updated(latest[key], row) if key in latest else row
        else:
            skipped += 1
            unknown.update(name for name in label_names(sent) if finder.find(name, sent.origins) is None)
            latest.pop(key, None)  # What this row corrected is still wrong.
    detail = f"{skipped} rows of feedback do not fit this version's labels or fields. They were left out."
    if lacking := sorted(unknown):
        detail += f" It lacks {listed(map(quoted, lacking))}."
        detail += ' Name a label that means "none of these" in out_of_scope.' * (not takes_tags)
    merged = _merge(task, earlier, list(latest.values()), keys)
    return merged._replace(notices=[Notice("feedback_skipped", detail)] if skipped else [])


def merge_examples(task: Task, earlier: Sequence[Row], examples: Sequence[Row]) -> Merged:
    """Add the examples, duplicates included, as a fit would. One that repeats a stored input corrects it."""
    return _merge(task, earlier, examples, _input_keys(earlier, examples))


def _merge(task: Task, earlier: Sequence[Row], later: Sequence[Row], keys: Mapping[str, Hashable]) -> Merged:
    """Give each input its last label among the `later` rows, and add those that the version lacks."""
    latest = {keys[row.key]: row for row in later}
    earlier_keys = [keys[row.key] for row in earlier]
    rows = [_updated(row, latest[key]) if key in latest else row for row, key in zip(earlier, earlier_keys)]
    changed = {new.key for new, old in zip(rows, earlier) if new != old}

    # A demonstration that turns out to be out of scope becomes an example.
    shown = task.demonstrations
    labels = [latest.get(row.content, row).label for row in shown]
    known = {*earlier_keys, *(row.content for row, label in zip(shown, labels) if label in task.labels)}
    added = [row for row in later if keys[row.key] not in known]
    prompt = task.prompt
    if prompt and labels != [row.label for row in shown]:
        kept = [
            {**fields, "label": label}
            for fields, label in zip(prompt.demonstrations, labels)
            if label in task.labels
        ]
        prompt = prompt.model_copy(update={"demonstrations": kept})
    corrected = sum(label != row.label and label in task.labels for label, row in zip(labels, shown))

    rows = [row for row in rows + added if row.label != DROPPED]
    changed = (changed | {row.key for row in added}) & {row.key for row in rows}
    return Merged(prompt, rows, changed, corrected, [])


def _updated(row: Row, later: Row) -> Row:
    """Return the row with a later label. An input that was ever drawn at random and labelled stays random."""
    stays_random = row.sampling == "random" and row.answer is not None
    sampling = "random" if stays_random else later.sampling
    return replace(row, label=later.label, labels=later.labels, sampling=sampling)


def _input_keys(earlier: Sequence[Row], later: Sequence[Row]) -> dict[str, Hashable]:
    """Map each row's own key to one that all rows for the same input share.

    Where different inputs may have the same scores, only an `id` tells them apart. Without one, each random
    row is a separate draw, and the nth selected row with those scores in a request replaces the nth from
    earlier requests. A version has kept one of each, so its rows count as one request.
    """
    keys: dict[str, Hashable] = {}
    telling = telling_scores(earlier, later)
    for rows in (earlier, later):
        copies: Counter[tuple[str, str | None]] = Counter()
        # The key of a feedback row ends in its position in the request, so this is the order of arrival.
        for row in sorted(rows, key=lambda row: (row.batch or "", len(row.key), row.key)):
            if (content := row.content) in telling:
                keys[row.key] = content
            elif row.duplicate_key is not None:
                keys[row.key] = row.duplicate_key
            elif row.sampling == "random":
                keys[row.key] = content, "row", row.key
            else:
                copies[counted := (content, row.batch if rows is later else None)] += 1
                keys[row.key] = content, "copy", copies[counted]
    return keys
