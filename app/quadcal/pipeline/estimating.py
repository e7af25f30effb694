"""Estimates the labels' shares in a batch, which may arrive in several requests."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, Field
from scipy.special import bdtrc, ndtri

from quadcal.arrays import Bools, Floats
from quadcal.calibrator import Calibrator
from quadcal.errors import InvalidInput, Notice
from quadcal.evaluation.estimate import Estimate
from quadcal.evaluation.heldout import HeldOut
from quadcal.evaluation.novelty import FALSE_ALARMS
from quadcal.evaluation.sampling import measured_rows
from quadcal.evaluation.shares import Batch, Mistakes, independent_mistakes, independent_shares, powered
from quadcal.pipeline.answers import Answers
from quadcal.pipeline.specs import Tally
from quadcal.task.numbers import read_number
from quadcal.task.omitted import omitted_if
from quadcal.task.rows import Row

# A slice with fewer labelled rows than this is corrected for a shift instead.
_MIN_SAMPLE = 20
# With a larger share of atypical rows than this, the examples do not describe the batch.
_UNLIKE_SHARE = 0.15
_IMPLAUSIBLE = 0.0002
# A mistaken rating is usually near the right one, so less error can hide than for a label.
_UNSEEN_RATING = 0.15
_NO_LABELS = (
    "This version has no random rows with trusted labels, from which to learn its mistakes.",
    "Label a random sample of the batch, and send it as examples.",
)


class Shares(BaseModel):
    """Estimates one batch, or one slice of it."""

    n_rows: int
    shares: dict[str, Estimate]
    mean: Estimate | None = omitted_if(None, "Set if the labels are numbers.")
    counted: dict[str, float] = Field(description="The mean probabilities, before any correction.")
    assumes: Literal["random_sample", "share_shift"] = Field(
        description="`random_sample`: the labelled rows are one of this batch. `share_shift`: the batch "
        "differs from the task's examples only in its labels' shares."
    )
    n_labelled: int = Field(description="The labelled rows that the estimate rests on.")
    labels_worth: int | None = Field(
        default=None, description="For `random_sample`: counting this many labels alone would be as exact."
    )
    labels_to_halve: int | None = Field(
        default=None, description="For `random_sample`: about this many more would halve the intervals."
    )


class Sample(NamedTuple):
    """Holds labelled rows that were drawn from the batch at random."""

    truth: Floats
    predicted: Floats

    def of_slice(self, rows: list[int]) -> "Sample | None":
        return Sample(self.truth[rows], self.predicted[rows]) if len(rows) >= _MIN_SAMPLE else None


def tallied(earlier: Tally, atypical: Bools, predicted: Floats, slices: Sequence[str]) -> Tally:
    """Add to each slice its rows, its atypical rows, and the sum of each label's probability."""
    values = np.column_stack([np.ones(len(slices)), atypical, predicted])
    if any(len(own) != values.shape[1] or own[0] < max(own[1:]) - 1e-3 for own in earlier.values()):
        raise InvalidInput("invalid_request", "tally is not from an estimate by this version.")
    totals = {name: np.array(own) for name, own in earlier.items()}
    for name, rows in positions_by(slices).items():
        totals[name] = totals.get(name, 0) + values[rows].sum(axis=0)
    return {name: own.tolist() for name, own in totals.items() if own[0]}


def in_scope(calibrator: Calibrator, answers: Answers) -> Floats:
    """Return each label's probability, allowing for the chance that the row has none of them."""
    knows_others = calibrator.novelty and calibrator.novelty.scope
    return answers.probabilities * (answers.judged.in_scope[:, None] if knows_others else 1)


def held_out_rows(calibrator: Calibrator) -> HeldOut | None:
    """Return the same for the fit's random rows, out of fold. Those that are out of scope come last."""
    if (found := calibrator.expected_traffic(calibrator.priors)) is None:
        return None
    rows, chances = found
    return rows if chances is None else replace(rows, probabilities=rows.probabilities * chances[:, None])


def positions_by(slices: Sequence[str]) -> dict[str, list[int]]:
    found = defaultdict(list)
    for index, name in enumerate(slices):
        found[name].append(index)
    return found


def out_of_fold(calibrator: Calibrator, training: Sequence[Row], rows: Sequence[Row], own: Floats) -> Floats:
    """Return the rows' probabilities, with the fit's held-out ones in place of those for rows that it saw.

    Equal features with no `id` may be chance, so they count only if nearly all of the rows have a match.
    """
    checked, held_out = list(training[: calibrator.n_checked]), held_out_rows(calibrator)
    measured = list(compress(checked, measured_rows(calibrator.task, checked)))
    known = defaultdict(list)
    if held_out and len(measured) == len(held_out.y) - np.count_nonzero(held_out.y < 0):
        for row, probabilities in zip(measured, held_out.probabilities):
            known[row.duplicate_key or (row.content, row.answer)].append(probabilities)
    keys = [row.duplicate_key or (row.content, row.answer) for row in rows]
    found = {
        index: known[key][0] if isinstance(key, str) else known[key].pop()
        for index, key in enumerate(keys)
        if known[key]
    }
    own = own.copy()
    for index in found:
        if isinstance(keys[index], str) or len(found) >= 0.9 * len(rows):
            own[index] = found[index]
    # A row that was learned but never held out has no fair prediction, so the labels are only counted.
    learned = {row.duplicate_key for row in training if row.answer is not None}
    is_unfair = any(key in learned and index not in found for index, key in enumerate(keys))
    return np.zeros_like(own) if is_unfair else own


class Estimator:
    """Estimates with one version. It collects the warnings about all that it has estimated."""

    def __init__(self, calibrator: Calibrator, is_trusted: bool) -> None:
        """`is_trusted` is false if the version was measured on history, whose labels may be wrong."""
        self.warnings: list[Notice] = []
        self._is_exclusive, self._labels = calibrator.space.exclusive, list(calibrator.task.labels)
        self._rows = held_out_rows(calibrator) if is_trusted else None
        numbers = [read_number(label) for label in self._labels]
        is_rating = None not in numbers and len(set(numbers)) > 1 and not calibrator.task.out_of_scope
        self._values = np.array(numbers, float) if is_rating and self._is_exclusive else None

    def own_sample(self) -> Sample:
        """Return the task's own random rows, with their held-out predictions."""
        if self._rows is None:
            raise InvalidInput("missing_label", _NO_LABELS[0], hint=_NO_LABELS[1])
        y = self._rows.y
        truth = y[:, None] == np.arange(len(self._labels)) if self._is_exclusive else y
        return Sample(truth.astype(float), self._rows.probabilities)

    def estimate(self, totals: Floats, sample: Sample | None, may_shift: bool = True) -> Shares:
        batch = Batch(totals[0], totals[2:] / totals[0])
        if sample and _is_implausible(sample, batch):
            detail = "The labelled rows are too many, or too unlike the batch, to be a sample of it."
            hint = "The estimate assumes a shift in the shares instead. Label rows that are drawn at random."
            self.warnings.append(Notice("not_a_sample", detail, hint))
        elif sample:
            return self._powered(batch, sample)
        if self._rows is None:
            return self._unknown(batch, Notice("no_labels", *_NO_LABELS))
        if not may_shift:
            detail = "A feature's values differ in the mistakes that are made, so its slices need labels."
            return self._unknown(batch, Notice("no_labels", detail, "Send examples with 20 or more of each."))
        return self._shifted(batch, totals[1], self._rows)

    def _powered(self, batch: Batch, sample: Sample) -> Shares:
        each = [powered(*own) for own in zip(sample.truth.T, sample.predicted.T, batch.mean)]
        mean, rows = None, len(sample.truth)
        if self._values is not None:
            truth, predicted = (own @ self._scaled for own in sample)
            mean = powered(truth, predicted, float(batch.mean @ self._scaled), _UNSEEN_RATING).estimate
        found = self._result(batch, [own.estimate for own in each], mean, "random_sample", rows)
        worth = np.average([own.worth for own in each], weights=sample.truth.var(axis=0) + 1e-9)
        found.labels_worth, found.labels_to_halve = round(worth), 3 * rows
        return found

    def _unknown(self, batch: Batch, reason: Notice) -> Shares:
        self.warnings.append(reason)
        unknown = [Estimate(value=own, low=0, high=1) for own in batch.mean.tolist()]
        return self._result(batch, unknown, None, "share_shift", 0)

    def _shifted(self, batch: Batch, atypical: float, rows: HeldOut) -> Shares:
        if not self._is_exclusive:
            shares = independent_shares(self._mistakes, batch)
        elif (rows.y < 0).any():
            *shares, outside = self._mistakes[0].shares(Batch(batch.rows, _with_rest(batch.mean)))
            atypical = max(atypical - outside.value * batch.rows, 0)  # Such rows are expected to be.
        else:
            shares = self._mistakes[0].shares(batch)
        mean = None if self._values is None else self._mistakes[0].mean(batch, self._scaled)
        share = atypical / batch.rows
        if share > _UNLIKE_SHARE and bdtrc(round(atypical) - 1, round(batch.rows), 2 * FALSE_ALARMS) < 0.01:
            detail = "Many rows are unlike the examples, so the intervals allow for any labels among those."
            self.warnings.append(Notice("unlike_examples", detail, "Label a random sample, as examples."))
            # Only some of such rows are flagged.
            shares, mean = [_widened(own, 2 * share) for own in shares], mean and _widened(mean, 2 * share)
        return self._result(batch, shares, mean, "share_shift", len(rows.y))

    @cached_property
    def _mistakes(self) -> list[Mistakes]:
        """Return one for each independent label, or one for all, in which "none of these" is a label too."""
        rows = self._rows
        assert rows
        if not self._is_exclusive:
            return independent_mistakes(rows.probabilities, rows.y, rows.groups)
        predicted = _with_rest(rows.probabilities) if (rows.y < 0).any() else rows.probabilities
        return [Mistakes(predicted, rows.y % predicted.shape[1], rows.groups)]

    @property
    def _scaled(self) -> Floats:
        assert self._values is not None
        return (self._values - self._values.min()) / np.ptp(self._values)

    def _result(
        self,
        batch: Batch,
        shares: Sequence[Estimate],
        mean: Estimate | None,
        assumes: Literal["random_sample", "share_shift"],
        rows: int,
    ) -> Shares:
        if mean and self._values is not None:
            mean = Estimate(**{key: self._values.min() + own * np.ptp(self._values) for key, own in mean})
        return Shares(
            n_rows=round(batch.rows),
            shares=dict(zip(self._labels, shares)),
            mean=mean,
            counted=dict(zip(self._labels, batch.mean.tolist())),
            assumes=assumes,
            n_labelled=rows,
        )


def _is_implausible(sample: Sample, batch: Batch) -> bool:
    rows, mean = len(sample.truth), batch.mean
    if rows > batch.rows or not sample.predicted.any():
        return rows > batch.rows
    # The sample may have missed the few rows that are sure of a rare label, so its own variance is no bound.
    variance = (sample.predicted.var(axis=0) + mean * (1 - mean)) / 2 * (1 / rows + 1 / batch.rows)
    gaps = np.abs(sample.predicted.mean(axis=0) - mean) - 1 / rows
    return bool((gaps > -ndtri(_IMPLAUSIBLE / len(mean)) * np.sqrt(variance)).any())


def _with_rest(probabilities: Floats) -> Floats:
    return np.append(probabilities, 1 - probabilities.sum(axis=-1, keepdims=True), axis=-1)


def _widened(estimate: Estimate, by: float) -> Estimate:
    return Estimate(value=estimate.value, low=max(estimate.low - by, 0), high=min(estimate.high + by, 1))
