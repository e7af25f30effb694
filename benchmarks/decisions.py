"""Check in simulation that `target_precision` holds.

Each trial fits on fresh precomputed scores, and is judged on 5,000 more rows of the same traffic.
"""

import argparse
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks import in_process
from benchmarks.simulation import Traffic
from quadcal.bench.tables import percent, table
from quadcal.files.reading import Record
from quadcal.methods.blocks import SCORES
from quadcal.pipeline.fit import plan_and_fit
from quadcal.schemas.requests import FitRequest
from quadcal.schemas.responses import Prediction

_TEST_ROWS = 5000
# Each case has the examples' class shares, those of live traffic, a signal, the examples and the target.
_PRECISION_CASES = [
    ((0.5, 0.5), (0.5, 0.5), 3.0, 100, 0.9),
    ((0.8, 0.2), (0.8, 0.2), 3.0, 200, 0.8),
    ((0.95, 0.05), (0.95, 0.05), 4.0, 1000, 0.7),
    ((0.4, 0.3, 0.3), (0.4, 0.3, 0.3), 2.0, 500, 0.8),
    ((0.5, 0.5), (0.9, 0.1), 4.0, 400, 0.7),
]


def draw(traffic: Traffic, random: np.random.Generator, rows: int) -> list[Record]:
    sample = traffic.sample(random, rows)
    return [
        {"log_probs": {str(k): score for k, score in enumerate(row)}, "label": str(label)}
        for row, label in zip(sample.blocks[SCORES].tolist(), sample.y)
    ]


def predictions(examples: list[Record], test: list[Record], **keys: Any) -> list[Prediction]:
    # Ranking the other methods would take most of the time, and changes no prediction.
    with patch("quadcal.pipeline.kinds.classification.fit.add_comparisons"):
        calibrator = plan_and_fit(FitRequest(examples=examples, method="lda"), None).calibrator
    return in_process.predictions(calibrator, test, None, **keys)


def precision_row(case: tuple[Any, ...], trials: int) -> list[str]:
    shares, live, signal, rows, target = case
    test = draw(Traffic(live, signal), np.random.default_rng(0), _TEST_ROWS)
    truth, found = np.array([row["label"] == "1" for row in test]), []
    keys = {"priors": {str(k): share for k, share in enumerate(live)}} if live != shares else {}
    for seed in range(1, trials + 1):
        examples = draw(Traffic(shares, signal), np.random.default_rng(seed), rows)
        given = np.array(
            [p.decision == "1" for p in predictions(examples, test, target_precision={"1": target}, **keys)]
        )
        found += [(truth[given].mean(), given[truth].mean())] if given.any() else []
    precision, recall = np.reshape(found, (-1, 2)).T
    setting = f"{rows} rows, {len(shares)} labels, share {shares[1]:g}" + f", live {live[1]:g}" * bool(keys)
    means = [percent(own.mean() if found else None) for own in (precision, recall)]
    return [
        setting,
        percent(target),
        percent(len(found) / trials),
        percent(np.sum(precision < target) / trials),
        *means,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    trials = parser.parse_args().trials
    header = ["Examples", "Target", "Supported", "Missed", "Mean precision", "Mean recall"]
    print(table(header, [precision_row(case, trials) for case in _PRECISION_CASES]))


if __name__ == "__main__":
    main()
