"""Measures the answers that were really given, on the logged rows whose true labels have arrived."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from quadcal import traffic
from quadcal.arrays import Bools, Floats, Ints
from quadcal.errors import Notice, listed
from quadcal.evaluation.estimate import Design, Estimate
from quadcal.evaluation.measures import calibration_error
from quadcal.registry import logged
from quadcal.registry.log import Log, Record
from quadcal.registry.logged import Given
from quadcal.schemas.live import Live, LiveMeasures
from quadcal.service.capture import current_log
from quadcal.service.service import Service
from quadcal.task.task import LabelIds

# An answer is a label or several, each with its lasting IDs, so that a rename does not change it.
Meaning: TypeAlias = list[frozenset[str]]

_DAY_US = 86400 * 10**6
# Labelled rows are taken for a biased sample if their confidence differs by this much, and this clearly.
_CONFIDENCE_GAP, _STANDARD_ERRORS = 0.02, 3.3


def meaning(answer: str | Sequence[str] | None, ids: LabelIds) -> Meaning:
    return [frozenset(ids[name]) for name in ([answer] if isinstance(answer, str) else answer or ())]


def agree(first: Meaning, second: Meaning) -> bool:
    """Return whether two answers say the same. A merged label agrees with each of those that it merges."""
    return all(
        any(own & other for other in others)
        for each, others in ((first, second), (second, first))
        for own in each
    )


def is_right(answer: Meaning, truth: Record) -> bool:
    if scope := truth.batch.scope:  # The truth says nothing of a tag that the task has since dropped.
        answer = [own for own in answer if not own.isdisjoint(scope)]
    return agree(answer, meaning(truth.entry.answer, truth.batch.labels))


class _Rows(NamedTuple):
    """Holds an entry in each array for every logged row."""

    at: Ints
    version: Ints
    confidence: Floats
    has_id: Bools
    group: Ints  # Rows with the same input got the same answer, so they count as one.
    is_labelled: Bools
    is_outside: Bools  # The truth is "none of these".
    is_blurred: Bools  # The answer's label had been merged with another by the time that the truth came.
    abstained: Bools
    is_right: Bools
    is_likeliest_right: Bools

    @classmethod
    def of(cls, log: Log) -> "_Rows":
        runs, groups = log.runs("logged"), dict[object, int]()
        sizes, entries = [len(run.entries) for run in runs], [own for run in runs for own in run.entries]
        # `truths` gives these same objects, and their addresses are quicker to look up than their keys.
        places = {id(own): index for index, own in enumerate(entries)}
        rows = cls(
            np.repeat(np.array([run.batch.at for run in runs], int), sizes),
            np.repeat(np.array([run.batch.version for run in runs], int), sizes),
            np.array([own.given[1] for own in entries if own.given]),
            np.array([own.id is not None for own in entries], bool),
            np.zeros(len(entries), int),
            *np.zeros((6, len(entries)), bool),
        )
        for record, truth in logged.truths(log):
            batch, entry = record
            index, given = places[id(entry)], Given.of(record)
            # Different inputs may well have the same scores.
            rows.group[index] = groups.setdefault(
                (entry.content, None if given.has_text else entry.id), index
            )
            rows.is_labelled[index], rows.abstained[index] = True, given.abstained
            rows.is_outside[index] = truth.entry.answer in truth.batch.out_of_scope
            answer, true = (
                meaning(given.answer, batch.labels),
                meaning(truth.entry.answer, truth.batch.labels),
            )
            rows.is_blurred[index] = any(own < other for own in answer for other in true)
            rows.is_likeliest_right[index] = right = is_right(answer, truth)
            if given.decision is not None:
                right = is_right(meaning(given.decision, batch.labels), truth)
            rows.is_right[index] = right
        return rows

    def take(self, kept: Bools) -> "_Rows":
        return _Rows(*(cast(Any, own)[kept] for own in self))

    def share(self, hits: Bools) -> Estimate | None:
        return Estimate.of_share(hits, self.design) if len(hits) else None

    @property
    def design(self) -> Design:
        return Design(self.group, np.ones(len(self.group)))


def live(service: Service, task_id: str) -> Live:
    rows = _Rows.of(log := current_log(service, history := service.registry.history(task_id)))
    oldest, days = history.logging.oldest(), rows.at // _DAY_US
    recent = rows.take(rows.at >= oldest)
    if history.logging.number:
        service.pending.watched.add(task_id)
        _set_gauges(task_id, _measure(recent, oldest))
    is_full = bool(history.logging.share) and logged.is_full(log, service.limits)
    return Live(
        task_id=task_id,
        **dict(_measure(rows, oldest)),
        by_version={
            own: _measure(rows.take(rows.version == own), oldest) for own in np.unique(rows.version).tolist()
        },
        by_day={_date(own): _measure(rows.take(days == own), oldest) for own in np.unique(days).tolist()},
        warnings=[*_bias_notices(recent), *_other_notices(rows, is_full)],
    )


def update_gauges(service: Service, task_id: str) -> None:
    rows = _Rows.of(current_log(service, history := service.registry.history(task_id)))
    _set_gauges(task_id, _measure(rows.take(rows.at >= (oldest := history.logging.oldest())), oldest))


def _measure(rows: _Rows, oldest: float) -> LiveMeasures:
    known, recent = rows.take(rows.is_labelled), rows.is_labelled[rows.at >= oldest]
    answered, inside = known.take(~known.abstained), known.take(~known.is_outside)
    return LiveMeasures(
        n_rows=len(rows.at),
        n_labelled=len(known.at),
        n_out_of_scope=len(known.at) - len(inside.at),
        labelled_share=recent.mean() if len(recent) else None,
        accuracy=inside.share(inside.is_right),
        answered_error=answered.share(~answered.is_right),
        calibration_error=(
            calibration_error(inside.confidence, inside.is_likeliest_right, inside.design)
            if len(inside.at)
            else None
        ),
    )


def _other_notices(rows: _Rows, is_full: bool) -> Iterable[Notice]:
    if blurred := np.unique(rows.version[rows.is_blurred]).tolist():
        detail = (
            f"Labels were merged after version {listed(map(str, blurred))} answered, and the truth has the"
        )
        yield Notice("labels_merged_since", detail + " merged label. Confusing its parts counts as right.")
    if 2 * (count := np.sum(~rows.has_id)) > len(rows.at):
        detail = (
            f"{count:,} of the {len(rows.at):,} logged rows have no id, so no label can be sent for them."
        )
        yield Notice("logged_without_ids", detail, "Give each input an id, or each file a column named id.")
    if is_full:
        detail = "The pool's limits are reached, so the latest predictions are not logged."
        yield Notice("logging_full", detail, "Lower the share or the days, or raise --max-pool-rows.")


def _bias_notices(rows: _Rows) -> Iterable[Notice]:
    """Warn if the rows that got a label are unlike the others, as when only mistakes are reported."""
    known, others = rows.confidence[rows.is_labelled], rows.confidence[~rows.is_labelled]
    if len(known) and len(others):
        noise = rows.confidence.std() * np.sqrt(1 / len(known) + 1 / len(others))
        if abs(known.mean() - others.mean()) > max(_CONFIDENCE_GAP, _STANDARD_ERRORS * noise):
            detail = (
                f"The rows that have a label were answered with {known.mean():.0%} confidence on average, "
                f"and the others with {others.mean():.0%}. So these figures may not hold for all traffic."
            )
            hint = "Send the label of every input, whether or not its answer was right."
            yield Notice("labels_not_random", detail, hint)


def _set_gauges(task_id: str, found: LiveMeasures) -> None:
    values = {("labelled_share", "value"): found.labelled_share}
    for name in ("accuracy", "answered_error", "calibration_error"):
        values |= {(name, end): getattr(getattr(found, name), end, None) for end in Estimate.model_fields}
    traffic.set_live_gauges(task_id, values)


def _date(day: int) -> str:
    return datetime.fromtimestamp(day * 86400, UTC).date().isoformat()
