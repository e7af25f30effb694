"""Check that the report and the guarantees of `auto` hold: fit on 100 unseen rows, and test on 400 more."""

import random
from collections import defaultdict
from typing import Any

import numpy as np

from benchmarks import in_process, splits
from quadcal.bench.cache import CachedScorer
from quadcal.bench.datasets import PAPER_SETS, Dataset, read_datasets
from quadcal.bench.tables import percent, table
from quadcal.pipeline.fit import plan_and_fit


def trial(
    dataset: Dataset, seed: int, scorer: CachedScorer, shuffle_labels: bool = False
) -> dict[str, float]:
    """Return each measure that applies, for one draw."""
    rows = random.Random(seed).sample(splits.unseen_rows(dataset), 500)
    examples, test = rows[:100], rows[100:]
    if shuffle_labels:
        examples = [row | {"label": other["label"]} for row, other in zip(examples, examples[::-1])]
    names = {row["label"] for row in examples}

    if names != set(dataset.task["labels"]):  # a rare class was not drawn
        return trial(dataset, seed + 1000, scorer, shuffle_labels)
    fit = plan_and_fit(dataset.request(splits.four_shots(dataset), examples=examples, method="auto"), scorer)
    report = fit.summary.report
    assert report
    assert report.majority
    if shuffle_labels:
        return {
            "Shuffled labels: reported accuracy": report.accuracy.value,
            "Shuffled labels: largest class": report.majority.accuracy.value,
        }

    def predict(**keys: Any) -> list[Any]:
        return in_process.predictions(fit.calibrator, test, scorer, **keys)

    truth = np.array([row["label"] for row in test])
    # The second commonest label is a minority with enough rows to measure.
    minority = sorted(names, key=lambda name: (-np.sum(truth == name), name))[1]
    predictions = predict(coverage=0.9, max_error=0.1, target_recall={minority: 0.9})
    right = np.array([p.label for p in predictions]) == truth
    covered = np.array([label in p.prediction_set for p, label in zip(predictions, truth)])
    by_class = np.array(
        [label in p.prediction_set for p, label in zip(predict(coverage=0.9, per_class=True), truth)]
    )
    measures = {
        "Reported accuracy": report.accuracy.value,
        "Held-out accuracy": right.mean(),
        "95% interval holds it": report.accuracy.low <= right.mean() <= report.accuracy.high,
        "coverage 0.9: covered": covered.mean(),
        "coverage 0.9: share of labels in a set": np.mean([len(p.prediction_set) for p in predictions])
        / len(names),
        "per_class: covered in the second class": by_class[truth == minority].mean(),
        "target_recall 0.9: recall": np.mean(
            [p.decision == minority for p, t in zip(predictions, truth) if t == minority]
        ),
        "atypical": np.mean([p.atypical for p in predictions]),
    }
    for limit, answers in ((0.1, predictions), (0.2, predict(max_error=0.2))):
        answered = ~np.array([p.abstain for p in answers])
        error = 1 - right[answered].mean() if answered.any() else 0.0
        measures[f"max_error {limit}: answered"] = answered.mean()
        measures[f"max_error {limit}: fits that broke it"] = error > limit
        if answered.any():
            measures[f"max_error {limit}: error"] = error
    return {name: float(value) for name, value in measures.items()}


def main() -> None:
    parser = splits.parser(__doc__)
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--sets", default=",".join(PAPER_SETS))
    flags = parser.parse_args()
    sets = flags.sets.split(",")
    scorer = splits.cached_scorer(flags)
    results: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for dataset in read_datasets(flags.data, sets, None):
        for seed, shuffle in [
            *((seed, False) for seed in range(flags.draws)),
            *((seed, True) for seed in range(3)),
        ]:
            for name, value in trial(dataset, seed, scorer, shuffle).items():
                results[name][dataset.name].append(value)
    rows = []
    for name, by_set in results.items():
        means = [float(np.mean(by_set[each])) if each in by_set else None for each in sets]
        rows.append([name, *map(percent, means), percent(np.concatenate(list(by_set.values())).mean())])
    print(table(["Measure (%)", *sets, "All"], rows))


if __name__ == "__main__":
    main()
