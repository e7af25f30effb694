"""Simulates labelled traffic, so that a report can be checked against the truth."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from quadcal.arrays import Floats, Ints
from quadcal.calibrator import Calibrator
from quadcal.evaluation import metrics
from quadcal.evaluation.crossval import Sample
from quadcal.evaluation.estimate import Estimate
from quadcal.methods.base import Method
from quadcal.methods.blocks import SCORES
from quadcal.pipeline.kinds.classification.measure import Measurement, measure_fit
from quadcal.stages.method import MethodStage
from quadcal.task.rows import Row
from quadcal.task.task import Task

# A signal is how far a label's score rises when the label is true, in units of the noise.
SIGNALS = {"easy": 4.0, "hard": 1.2, "noise": 0.0}
_FEATURES = 32
_MIN_TRUTH_ROWS, _TRUTH_FACTOR = 5000, 25


@dataclass(frozen=True)
class Traffic:
    """Draws biased label scores, and features that stand in for hidden states.

    The noise has heavy tails and differs between classes, so no method's assumptions are true.
    """

    shares: tuple[float, ...]
    signal: float

    def sample(self, random: np.random.Generator, rows: int) -> Sample:
        """Draw rows at random. A fit needs every label, so a draw that lacks one is repeated."""
        while True:
            y = random.choice(len(self.shares), rows, p=self.shares)
            if len(np.unique(y)) == len(self.shares):
                return self._with_labels(random, y)

    def population(self, random: np.random.Generator, rows: int) -> tuple[Sample, Floats]:
        """Draw enough rows to judge a fit on `rows`, with weights that give them the traffic's shares."""
        shares = np.array(self.shares)
        counts = np.maximum(_TRUTH_FACTOR * rows * shares, _MIN_TRUTH_ROWS / len(shares)).astype(int)
        y = np.repeat(np.arange(len(shares)), counts)
        return self._with_labels(random, y), (shares / counts)[y]

    def _with_labels(self, random: np.random.Generator, y: Ints) -> Sample:
        rows, labels = len(y), len(self.shares)
        true = np.eye(labels)[y]
        spread = 1 + 0.3 * (y[:, None] % 2) * (self.signal > 0)
        scores = self.signal * true + spread * random.standard_t(6, (rows, labels))
        scores += random.normal(-12, 1, (rows, 1)) + 1.5 * (np.arange(labels) == 0)
        features = random.normal(size=(rows, _FEATURES))
        features[:, :labels] += 0.4 * self.signal * true
        return Sample({SCORES: scores, "mean": features}, y, np.arange(rows))


def measured_fit(method: Method, sample: Sample) -> Measurement:
    """Fit and measure as the service does, but without ranking the methods, which takes far longer."""
    task = Task({str(label): [str(label)] for label in range(sample.classes)}, prompt=None)
    rows = [Row(f"examples[{index}]", {}, str(label)) for index, label in enumerate(sample.y)]
    calibrator = Calibrator(task, (MethodStage(sample.fit(method), sample.assumed_shares(method)),))
    return measure_fit(calibrator, method, sample, sample.splits(), rows)


def predict(method: Method, sample: Sample) -> Floats:
    return method.predict_proba(method.matrix(sample.blocks))


def holds(estimate: Estimate, truth: float) -> bool:
    return estimate.low - 1e-9 <= truth <= estimate.high + 1e-9


def true_measures(probabilities: Floats, y: Ints, weights: Floats) -> dict[str, Any]:
    """Return the report's measures on a population. The precision of a label never predicted is NaN."""
    predicted = probabilities.argmax(axis=1)
    matrix = metrics.confusion(predicted, y, probabilities.shape[1], weights)
    return {
        "accuracy": matrix.trace() / matrix.sum(),
        "macro_f1": metrics.macro_f1(matrix),
        "log_loss": np.average(metrics.log_losses(probabilities, y), weights=weights),
        "brier": np.average(metrics.brier_scores(probabilities, y), weights=weights),
        "ece": metrics.calibration_error(probabilities.max(axis=1), predicted == y, weights),
        "precision": matrix.diagonal() / np.where(matrix.any(axis=0), matrix.sum(axis=0), np.nan),
        "recall": matrix.diagonal() / matrix.sum(axis=1),
    }
