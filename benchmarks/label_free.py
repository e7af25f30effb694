"""Measure a task that starts with 250 unlabelled texts and no labels.

The method was tuned on those texts' own labels, and never on the 250 test rows.
"""

from typing import Any

import numpy as np

from benchmarks import splits
from benchmarks.in_process import predictions
from quadcal.bench.cache import CachedScorer
from quadcal.bench.datasets import Dataset, read_datasets
from quadcal.bench.tables import percent, table
from quadcal.calibrator import Fit
from quadcal.pipeline.fit import plan_and_fit

SETS = ("trec", "sib200_en", "financial_phrasebank", "tweet_emotion", "agnews")
RARE = "sms_spam"
_TEXTS = 250


class Trial:
    """Fits one dataset in several ways, and measures each fit on its test rows."""

    def __init__(self, dataset: Dataset, scorer: CachedScorer) -> None:
        self.dataset, self.scorer, self.rows = dataset, scorer, dataset.train[:_TEXTS]

    def fit(self, **keys: Any) -> Fit:
        examples = [{"text": row["text"]} for row in self.rows]
        return plan_and_fit(
            self.dataset.request(None, **{"method": "auto", "examples": examples} | keys),
            self.scorer,
            report=False,
        )

    def accuracy(self, fit: Fit) -> float:
        answers = predictions(fit.calibrator, self.dataset.test, self.scorer)
        return float(np.mean([each.label == row["label"] for each, row in zip(answers, self.dataset.test)]))


def by_set(title: str, trials: list[Trial], rows: dict[str, list[float]]) -> str:
    header = [title, *(trial.dataset.name for trial in trials[:-1]), "Mean", RARE]
    return table(
        header,
        [
            [name, *map(percent, [*own[:-1], sum(own[:-1]) / len(SETS), own[-1]])]
            for name, own in rows.items()
        ],
    )


def no_labels(trials: list[Trial]) -> str:
    def with_priors(trial: Trial) -> float:
        labels = [row["label"] for row in trial.dataset.train[_TEXTS:]]
        return trial.accuracy(
            trial.fit(priors={name: labels.count(name) / len(labels) for name in set(labels)})
        )

    rows = {
        "`bc`": [trial.accuracy(trial.fit(method="bc")) for trial in trials],
        "`auto` with no texts either": [trial.accuracy(trial.fit(examples=[])) for trial in trials],
        "`auto`": [trial.accuracy(trial.fit()) for trial in trials],
        "`auto` with `priors`": list(map(with_priors, trials)),
    }
    return by_set("No labels", trials, rows)


def main() -> None:
    flags = splits.parser(__doc__).parse_args()
    scorer = splits.cached_scorer(flags)
    print(no_labels([Trial(own, scorer) for own in read_datasets(flags.data, [*SETS, RARE], _TEXTS)]))


if __name__ == "__main__":
    main()
