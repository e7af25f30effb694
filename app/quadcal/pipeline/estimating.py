"""Estimates the labels' shares in a batch, which may arrive in several requests."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import compress
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, Field
from scipy.special import bdtrc, ndtri

from quadcal.arrays import Floats
from quadcal.calibrator import Calibrator
from quadcal.errors import InvalidInput, Notice
from quadcal.evaluation.estimate import Estimate
from quadcal.evaluation.novelty import FALSE_ALARMS
from quadcal.evaluation.sampling import labelled_rows, selected_rows
from quadcal.evaluation.shares import Batch, Mistakes, independent_shares, powered
from quadcal.pipeline.answers import Answers
from quadcal.pipeline.specs import Tally
from quadcal.task.numbers import read_number
from quadcal.task.rows import Row

# A slice with fewer labelled rows than this is corrected for a shift instead.
_MIN_SAMPLE = 20
# With a larger share of atypical rows than this, the examples do not describe the batch.
_UNLIKE_SHARE = 0.15
_IMPLAUSIBLE = 0.0002
# A mistaken rating is usually near the right one, so less error can hide than for a label.
_UNSEEN_RATING = 0.15
_NO_LABELS = (
    "This version has no random labelled rows, from which to learn its mistakes.",
    "Label a random sample of the batch, and send it as examples.",
)


class Shares(BaseModel):
    """Estimates one batch, or one slice of it."""

    n_rows: int
    shares: dict[str, Estimate]
    mean: Estimate | None = Field(
        default=None, exclude_if=lambda value: value is None, description="Set if the labels are numbers."
    )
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

    def take(self, rows: Sequence[int]) -> "Sample":
        return Sample(self.truth[list(rows)], self.predicted[list(rows)])


def tallied(earlier: Tally, answers: Answers, slices: Sequence[str]) -> Tally:
    """Add to each slice its rows, its atypical rows, and the sum of each label's probability."""
    values = np.column_stack([np.ones(len(slices)), answers.judged.atypical, answers.probabilities])
    if any(len(own) != values.shape[1] or own[0] < max(own[1:]) - 1e-3 for own in earlier.values()):
        raise InvalidInput("invalid_request", "tally is not from an estimate by this version.")
    totals = {name: np.array(own) for name, own in earlier.items()}
    for name, rows in positions_by(slices).items():
        totals[name] = totals.get(name, 0) + values[rows].sum(axis=0)
    return {name: own.tolist() for name, own in totals.items() if own[0]}


def positions_by(slices: Sequence[str]) -> dict[str, list[int]]:
    found = defaultdict(list)
    for index, name in enumerate(slices):
        found[name].append(index)
    return found


def out_of_fold(calibrator: Calibrator, training: Sequence[Row], rows: Sequence[Row], own: Floats) -> Floats:
    """Return the rows' probabilities, with the fit's held-out ones in place of those for rows that it saw.

    Equal features with no `id` may be chance, so they count only if nearly all of the rows have a match.
    """
    checked, held_out = list(training[: calibrator.n_checked]), calibrator.expected(calibrator.priors)
    measured = list(compress(checked, labelled_rows(calibrator.task, checked) & ~selected_rows(checked)))
    known = defaultdict(list)
    if held_out and len(measured) == len(held_out.y):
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

    def __init__(self, calibrator: Calibrator) -> None:
        self.warnings: list[Notice] = []
        self._calibrator, self._labels = calibrator, list(calibrator.task.labels)
        numbers = [read_number(label) for label in self._labels]
        is_rating = calibrator.space.exclusive and None not in numbers and len(set(numbers)) > 1
        self._values = np.array(numbers, float) if is_rating else None

    def own_sample(self) -> Sample:
        """Return the task's own random rows, with their held-out predictions."""
        if (found := self._calibrator.expected_traffic(self._calibrator.priors)) is None:
            raise InvalidInput("missing_label", _NO_LABELS[0], hint=_NO_LABELS[1])
        y, predicted = found[0].y, found[0].probabilities
        return Sample(
            (y if y.ndim > 1 else y[:, None] == np.arange(len(self._labels))).astype(float), predicted
        )

    def estimate(self, totals: Floats, sample: Sample | None, is_slice: bool = False) -> Shares:
        batch = Batch(totals[0], totals[2:] / totals[0])
        if sample is None or (is_slice and len(sample.truth) < _MIN_SAMPLE):
            return self._shifted(batch, totals[1])
        if _is_implausible(sample, batch):
            detail = (
                "The labelled rows' predictions are too unlike the batch's for them to be a sample of it."
            )
            hint = "The estimate assumes a shift in the shares instead. Label rows that are drawn at random."
            self.warnings.append(Notice("not_a_sample", detail, hint))
            return self._shifted(batch, totals[1])
        each = [powered(*own) for own in zip(sample.truth.T, sample.predicted.T, batch.mean)]
        mean, rows = None, len(sample.truth)
        if self._values is not None:
            scaled, inside = self._scaled, sample.take(np.flatnonzero(sample.truth.any(axis=1)).tolist())
            if len(inside.truth):
                own = powered(
                    inside.truth @ scaled,
                    inside.predicted @ scaled,
                    float(batch.mean @ scaled),
                    _UNSEEN_RATING,
                )
                mean = own.estimate
        found = self._result(batch, [own.estimate for own in each], mean, "random_sample", rows)
        worth = np.average([own.worth for own in each], weights=sample.truth.var(axis=0) + 1e-9)
        found.labels_worth, found.labels_to_halve = round(worth), 3 * rows
        return found

    def _shifted(self, batch: Batch, atypical: float) -> Shares:
        if (rows := self._calibrator.expected(self._calibrator.priors)) is None:
            self.warnings.append(Notice("no_labels", *_NO_LABELS))
            unknown = [Estimate(value=own, low=0, high=1) for own in batch.mean.tolist()]
            return self._result(batch, unknown, None, "share_shift", 0)
        if self._calibrator.space.exclusive:
            shares = self._mistakes.shares(batch)
        else:
            shares = independent_shares(rows.probabilities, rows.y, rows.groups, batch)
        mean = None if self._values is None else self._mistakes.mean(batch, self._scaled)
        share = atypical / batch.rows
        if share > _UNLIKE_SHARE and bdtrc(round(atypical) - 1, round(batch.rows), 2 * FALSE_ALARMS) < 0.01:
            detail = "Many rows are unlike the examples, so the intervals allow for any labels among those."
            self.warnings.append(Notice("unlike_examples", detail, "Label a random sample, as examples."))
            # Only some of such rows are flagged.
            shares, mean = [_widened(own, 2 * share) for own in shares], mean and _widened(mean, 2 * share)
        return self._result(batch, shares, mean, "share_shift", len(rows.y))

    @cached_property
    def _mistakes(self) -> Mistakes:
        rows = self._calibrator.expected(self._calibrator.priors)
        assert rows
        return Mistakes(rows.probabilities, rows.y, rows.groups)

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
    if not sample.predicted.any():
        return False
    rows, mean = len(sample.truth), batch.mean
    # The sample may have missed the few rows that are sure of a rare label, so its own variance is no bound.
    variance = (sample.predicted.var(axis=0) + mean * (1 - mean)) / 2 * (1 / rows + 1 / batch.rows)
    gaps = np.abs(sample.predicted.mean(axis=0) - mean) - 1 / rows
    return bool((gaps > -ndtri(_IMPLAUSIBLE / len(mean)) * np.sqrt(variance)).any())


def _widened(estimate: Estimate, by: float) -> Estimate:
    return Estimate(value=estimate.value, low=max(estimate.low - by, 0), high=min(estimate.high + by, 1))
