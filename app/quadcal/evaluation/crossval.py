"""Computes out-of-fold predictions. A method chooses its settings again inside each fold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np

from quadcal.arrays import Bools, Floats, Ints
from quadcal.caller import CALLER
from quadcal.evaluation.correction import Correction
from quadcal.evaluation.heldout import HeldOut
from quadcal.evaluation.priors import row_weights, shifted
from quadcal.methods.base import Method
from quadcal.methods.blocks import SCORES, Blocks, label_count
from quadcal.methods.folds import folds

# A split holds the rows to fit on and the rows to predict.
Split: TypeAlias = tuple[Ints, Ints]

_ROWS_AT_A_TIME = 2000
_MIN_CORRECTING_ROWS = 10


@dataclass(frozen=True)
class Sample:
    """Holds rows as arrays, in random order."""

    blocks: Blocks
    y: Ints  # -1 where a row has no label
    groups: Ints
    selected: Bools | bool = False  # Selected rows are fitted on, but are no sample of traffic.
    # For a multilabel task, this has a mask of each row's labels. `y` then only says which rows are alike.
    tags: Bools | None = None

    @property
    def classes(self) -> int:
        return label_count(self.blocks) if self.tags is None else self.tags.shape[1]

    @property
    def truth(self) -> Ints:
        """Return what a method learns: `y`, or the `tags` with a line of -1 for a row with no label."""
        return self.y if self.tags is None else np.where(self.y[:, None] < 0, -1, self.tags).astype(np.int8)

    @property
    def random(self) -> Bools:
        return ~np.broadcast_to(self.selected, self.y.shape)

    @property
    def measured(self) -> Bools:
        """Return a mask of the rows that can measure a fit: those that are random and labelled."""
        return self.random & (self.y >= 0)

    def take(self, rows: Ints) -> Self:
        blocks = {name: block[rows] for name, block in self.blocks.items()}
        tags = None if self.tags is None else self.tags[rows]
        return type(self)(blocks, self.y[rows], self.groups[rows], ~self.random[rows], tags)

    def splits(self, most: int = 10) -> list[Split]:
        """Return the cross-validation splits, with no more than `most` folds."""
        # More folds train on more rows, which matters only while rows are few.
        count = 10 if len(self.y) <= 200 else 5 if len(self.y) <= 2000 else 3
        # A label's random rows are spread evenly over the folds, and so are its selected ones.
        return list(folds(2 * self.y + self.random, self.groups, min(count, most)))

    def fit(self, method: Method) -> Method:
        """Return a fitted copy of `method`, which is given the labels only if it needs them."""
        if method.needs == "labels" and not method.uses_some_labels and (self.y < 0).any():
            return self.take(np.flatnonzero(self.y >= 0)).fit(method)
        return method.fitted_on(self.blocks, self.truth, self.groups, self.random)

    def predict(self, fitted: Method, rows: Ints) -> Floats:
        """Return the probabilities for these rows. A class that the fit never saw gets zero."""
        probabilities = np.zeros((len(rows), self.classes))
        for start in range(0, len(rows), _ROWS_AT_A_TIME):
            part = slice(start, start + _ROWS_AT_A_TIME)
            blocks = {name: block[rows[part]] for name, block in self.blocks.items()}
            probabilities[part, fitted.classes_] = fitted.predict_proba(fitted.matrix(blocks))
        return probabilities

    def assumed_shares(self, method: Method) -> Floats:
        """Return the class shares that are built into the method's probabilities, once corrected."""
        if not method.learns_shares:
            return np.ones(self.classes) / self.classes
        return _shares(self.y[self.measured] if self.measured.any() else self.y, self.classes)

    def needs_correction(self, method: Method) -> bool:
        # With a guess to lean on, a handful of random rows would only do harm.
        least = _MIN_CORRECTING_ROWS if method.uses_some_labels else 1
        mixed = least <= self.measured.sum() < np.count_nonzero(self.y >= 0)
        return bool(mixed) and method.needs == "labels" and method.exclusive

    def correction(self, method: Method, probabilities: Floats) -> Correction:
        """Fit the correction for the selected rows, given the measured rows' out-of-fold probabilities."""
        shift, rows = np.log(self.assumed_shares(method) / _shares(self.y, self.classes)), self.measured.sum()
        shift *= rows / (rows + _MIN_CORRECTING_ROWS * self.classes * method.uses_some_labels)
        selected = 1 - self.measured[self.y >= 0].mean()
        return Correction.fit(
            probabilities, self.y[self.measured], selected, shift if method.learns_shares else None
        )


class CrossValidation:
    """Fits a method on each split, and keeps its probabilities for the rows that the split holds out.

    With `fitted`, which is the method fitted on all rows, it also measures `instability`: the share of
    the rows on which that fit and a fold's fit disagree.
    """

    def __init__(
        self,
        method: Method,
        sample: Sample,
        splits: Sequence[Split],
        priors: Floats | None = None,
        fitted: Method | None = None,
    ) -> None:
        self._method, self._sample, self._splits, self._priors = method, sample, splits, priors
        self._uncorrected = np.full((len(sample.y), sample.classes), 1 / sample.classes)
        self.instability = 0.0
        self._shares: dict[int, Floats] = {}  # A fold's fit may say which class shares it has built in.
        # Each fold of a multilabel task has thresholds of its own, which decide its rows.
        self.thresholds = None if method.exclusive else np.full(self._uncorrected.shape, 0.5)
        for index, (train, held) in enumerate(splits):
            CALLER.get().check_waiting()
            usable = (sample.y[train] >= 0) | method.uses_some_labels | (method.needs != "labels")
            if usable.sum() < max(method.min_rows(sample.classes), 1):
                continue
            fold = sample.take(train).fit(method)
            self._uncorrected[held] = sample.predict(fold, held)
            if hasattr(fold, "shares_"):
                self._shares[index] = fold.shares_
            if self.thresholds is not None:
                self.thresholds[held] = fold.thresholds_
            elif fitted is not None:
                # Both fits have seen these rows, so learning them by heart makes no difference.
                seen, shares = splits[index - 1][1][:_ROWS_AT_A_TIME], sample.assumed_shares(method)
                ours, final = (shifted(sample.predict(fit, seen), shares, priors) for fit in (fold, fitted))
                self.instability += float(np.mean(ours.argmax(axis=1) != final.argmax(axis=1))) / len(splits)

    def correction(self) -> Correction | None:
        """Return the correction for the method fitted on all rows, or None if it needs none."""
        if not self._sample.needs_correction(self._method):
            return None
        return self._sample.correction(self._method, self._uncorrected[self._sample.measured])

    def probabilities(self) -> Floats:
        """Return each row's probabilities, corrected for selected rows without the help of its own fold."""
        if self._sample.random.all():
            return self._uncorrected
        probabilities = self._uncorrected.copy()
        for train, held in self._splits:
            if (training := self._labels_of(train)).needs_correction(self._method):
                if len(self._splits) > 1:
                    known = self._uncorrected[train]
                else:
                    # No other split has predicted the training rows.
                    training = self._sample.take(train)
                    known = CrossValidation(self._method, training, training.splits(most=3))._uncorrected
                correction = training.correction(self._method, known[training.measured])
                probabilities[held] = correction.apply(probabilities[held])
        return probabilities

    def held_out(self) -> HeldOut:
        """Return the predictions for the measured rows that were held out, in order, under the priors."""
        sample, probabilities = self._sample, self.probabilities()
        if self._priors is not None:
            probabilities = probabilities.copy()
            for index, (train, held) in enumerate(self._splits):
                shares = self._shares.get(index, self._labels_of(train).assumed_shares(self._method))
                probabilities[held] = shifted(probabilities[held], shares, self._priors)
        rows = np.sort(np.concatenate([held for _, held in self._splits]))
        rows = rows[sample.measured[rows]]
        weights = row_weights(sample.y[rows], self._priors)
        folded = len(self._splits) > 1 and self._method.learns_from_rows
        return HeldOut(probabilities[rows], sample.y[rows], sample.groups[rows], weights, folded)

    def _labels_of(self, rows: Ints) -> Sample:
        """Return these rows with their labels, but no features."""
        sample = self._sample
        empty: Blocks = {SCORES: np.empty((0, sample.classes))}
        return Sample(empty, sample.y[rows], sample.groups[rows], ~sample.random[rows])


def held_out(
    method: Method, sample: Sample, splits: Sequence[Split], priors: Floats | None = None
) -> HeldOut:
    """Predict the measured rows that `splits` hold out, in order, weighted to the class shares `priors`."""
    return CrossValidation(method, sample, splits, priors).held_out()


def _shares(y: Ints, classes: int) -> Floats:
    counts = np.maximum(np.bincount(y[y >= 0], minlength=classes), 0.5)
    return counts / counts.sum()
