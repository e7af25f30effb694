"""Measures multilabel tasks fitted on 200 rows, against a sentence encoder with logistic regression."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

from benchmarks import splits
from benchmarks.in_process import in_process
from quadcal.arrays import Bools
from quadcal.bench.cache import CachedScorer
from quadcal.bench.datasets import Dataset, read_datasets
from quadcal.bench.tables import percent, table
from quadcal.evaluation.metrics import calibration_error
from quadcal.files.reading import Record
from quadcal.scoring.base import EmbeddingQuery

SETS = ("nlupp_banking", "goemotions_ekman", "reuters10", "unfair_tos")
# The defaults were tuned on training rows 200 to 800, and never on these or on the test rows.
_FIT_ROWS = 200
_PEER_SETTINGS = [(strength, weight) for strength in (1, 10, 100) for weight in (None, "balanced")]
_HEADER = ["Set", "Labels", "Micro-F1", "Peer", "Macro-F1", "Peer", "Reported micro-F1", "ECE"]


def multilabel_table(datasets: list[Dataset], scorer: CachedScorer) -> str:
    """The peer gets whichever of its settings has the best mean on the test rows, which flatters it."""
    ours = [_measure(dataset, scorer) for dataset in datasets]
    peers = np.array([_peer(dataset, scorer) for dataset in datasets])
    peer = peers[:, peers[:, :, 0].mean(axis=0).argmax()]
    figures = np.array([[own[0], theirs[0], own[1], theirs[1]] for (own, _), theirs in zip(ours, peer)])
    rows = [
        [dataset.name, str(len(dataset.task["labels"])), *map(percent, row), *rest]
        for dataset, row, (_, rest) in zip(datasets, figures, ours)
    ]
    return table(_HEADER, [*rows, ["Mean", "", *map(percent, figures.mean(axis=0)), "", ""]])


def _measure(dataset: Dataset, scorer: CachedScorer) -> tuple[list[float], list[str]]:
    labels = list(dataset.task["labels"])
    with in_process(scorer) as (client, _):
        info = client.fit(dataset.train[:_FIT_ROWS], task_id="t", kind="multilabel", **dataset.task)
        predictions = client.predict("t", dataset.test)["predictions"]
    truth, given = (
        label_matrix(dataset.test, labels),
        label_matrix([{"label": each["labels"]} for each in predictions], labels),
    )
    chances = np.array([[(each["probabilities"] or {})[label] for label in labels] for each in predictions])
    # Most pairs of a row and a label are plainly absent, and would hide any error in the others.
    open_pairs = chances >= 0.1
    ece = calibration_error(chances[open_pairs], truth[open_pairs], np.ones(open_pairs.sum()))
    assert info["report"]
    reported = "{} ({} to {})".format(
        *map(percent, (info["report"]["micro_f1"][key] for key in ("value", "low", "high")))
    )
    return f1_scores(truth, given), [reported, percent(ece)]


def _peer(dataset: Dataset, scorer: CachedScorer) -> list[list[float]]:
    labels, train = list(dataset.task["labels"]), dataset.train[:_FIT_ROWS]
    known, new = (
        scorer.embed(
            EmbeddingQuery.of("encoder", None, [row["text"].strip() for row in rows])
        ).vectors.astype(float)
        for rows in (train, dataset.test)
    )
    results = []
    for strength, weight in _PEER_SETTINGS:
        peer = LogisticRegression(C=strength, class_weight=weight, max_iter=1000)
        given = [
            peer.fit(known, y).predict(new) if y.any() else np.zeros(len(new), bool)
            for y in label_matrix(train, labels).T
        ]
        results.append(f1_scores(label_matrix(dataset.test, labels), np.transpose(given)))
    return results


def label_matrix(rows: list[Record], labels: list[str]) -> Bools:
    return np.array([[label in row["label"] for label in labels] for row in rows])


def f1_scores(truth: Bools, given: Bools) -> list[float]:
    return [f1_score(truth, given, average=average, zero_division=np.nan) for average in ("micro", "macro")]


def main() -> None:
    flags = splits.parser(__doc__).parse_args()
    print(multilabel_table(read_datasets(flags.data, SETS, 500), splits.cached_scorer(flags, states=False)))


if __name__ == "__main__":
    main()
