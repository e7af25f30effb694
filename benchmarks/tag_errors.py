"""Checks by simulation that `max_error` holds for a multilabel task, where any wrong label is an error."""

import argparse

import numpy as np

from quadcal.arrays import Bools, Floats
from quadcal.bench.tables import percent, table
from quadcal.calibrator import Calibrator
from quadcal.methods.tag_blend import TagBlend
from quadcal.pipeline.answers import Answers
from quadcal.pipeline.decisions import add_decisions
from quadcal.pipeline.kinds.classification.measure import as_sample, measure_fit
from quadcal.pipeline.specs import PredictSpec
from quadcal.stages.method import MethodStage
from quadcal.task.rows import Row
from quadcal.task.task import Task

_SHARES = np.linspace(0.08, 0.4, 5)
_LABELS = [str(column) for column in range(len(_SHARES))]
_FRESH_ROWS = 5000


def _draw(random: np.random.Generator, rows: int) -> tuple[Floats, Bools]:
    """Draw features and labels. The labels tend to occur together, and some rows are harder than others."""
    truth = random.random((rows, len(_SHARES))) < _SHARES * random.uniform(0.2, 1.8, (rows, 1))
    noise = random.standard_t(6, (rows, 16)) * random.uniform(0.6, 1.4, (rows, 1))
    return noise + np.pad(4.0 * truth, [(0, 0), (0, 16 - len(_SHARES))]), truth


def tag_trial(seed: int, rows: int, max_error: float) -> tuple[float, float]:
    """Fit on that many rows, and return the error among answered fresh rows and the share answered."""
    random, method = np.random.default_rng(seed), TagBlend()
    (X, truth), (fresh, wanted) = _draw(random, rows), _draw(random, _FRESH_ROWS)
    task = Task({name: [name] for name in _LABELS}, prompt=None, kind="multilabel")
    examples = [Row("row", {}, labels=tuple(np.compress(own, _LABELS))) for own in truth]
    sample = as_sample(task, examples, {"mean": X}, np.arange(rows))
    calibrator = Calibrator(task, (MethodStage(sample.fit(method)),))
    calibrator = measure_fit(calibrator, method, sample, sample.splits(), examples).calibrator
    probabilities = calibrator.probabilities({"mean": fresh}, None)
    answers = Answers.of([_LABELS] * _FRESH_ROWS, probabilities, np.zeros(_FRESH_ROWS, bool))
    add_decisions(calibrator, PredictSpec(max_error=max_error), None, answers)
    assert answers.abstain is not None
    wrong = (calibrator.space.given(probabilities) != wanted).any(axis=1)[~answers.abstain]
    return float(wrong.sum() / max(len(wrong), 1)), len(wrong) / _FRESH_ROWS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", type=int, default=100, help="the number of fits for each case")
    fits, lines = parser.parse_args().fits, []
    for rows in (100, 300, 1000):
        for max_error in (0.1, 0.2):
            errors, answered = np.transpose([tag_trial(seed, rows, max_error) for seed in range(fits)])
            figures = np.mean(errors <= max_error), errors @ answered / (answered.sum() or 1), answered.mean()
            lines.append([f"{rows:,}", f"{max_error:g}", *map(percent, figures)])
    print(table(["Rows", "`max_error`", "Fits that kept it", "Error", "Answered"], lines))


if __name__ == "__main__":
    main()
