"""Measures how well `novelty` finds inputs that have none of the labels, and whether `max_error` holds."""

from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks import splits
from benchmarks.in_process import in_process
from quadcal.bench.cache import CachedScorer
from quadcal.bench.datasets import Dataset, read_datasets
from quadcal.bench.tables import percent, table
from quadcal.client import Client
from quadcal.files.reading import Record
from quadcal.settings import DEFAULT_MODEL

SETS = ("banking77",)
_OTHER = "none of these"
_FIT_ROWS, _POOL_ROWS, _TEST_ROWS, _FEW_MARKED = 1500, 1000, 500, 30
# The score was tuned with other labels held out, on this many test rows.
_TUNING_ROWS = 1000
_MAX_ERROR = 0.1
_AUROCS = [
    "Top probability",
    "`novelty`",
    "With a pool",
    f"With {_FEW_MARKED} marked",
    "With all marked",
]
_ABSTENTION = ["Out of scope", "Answered", "Errors", "Answered, marked", "Errors, marked"]


class Split(NamedTuple):
    """Holds rows of which those that have none of the task's labels are labelled `_OTHER`."""

    examples: list[Record]
    pool: list[Record]
    test: list[Record]


def novelty_tables(datasets: list[Dataset], scorer: CachedScorer) -> str:
    aurocs, abstentions = zip(*(_measure(dataset, scorer) for dataset in datasets))
    return "\n\n".join(
        table(["Set", *header], [[dataset.name, *row] for dataset, row in zip(datasets, rows)])
        for header, rows in ((_AUROCS, aurocs), (_ABSTENTION, abstentions))
    )


def _split(dataset: Dataset) -> Split:
    """Hold out a quarter of the labels, and test on rows that tuning never saw."""
    names = list(dataset.task["labels"])
    names = list(np.random.default_rng(2027).permutation(names)[: round(0.75 * len(names))])
    test = dataset.test[_TUNING_ROWS:][:_TEST_ROWS]
    rows = dataset.train[:_FIT_ROWS], dataset.train[_FIT_ROWS:][:_POOL_ROWS], test
    kept = {row["label"] for row in rows[0]}.intersection(names)
    return Split(*([row if row["label"] in kept else row | {"label": _OTHER} for row in own] for own in rows))


def _measure(dataset: Dataset, scorer: CachedScorer) -> tuple[list[str], list[str]]:
    examples, pool, test = _split(dataset)
    inside, marked = ([row for row in examples if (row["label"] == _OTHER) == flag] for flag in (False, True))
    outside = [row["label"] == _OTHER for row in test]
    # Label scores add little among so many labels. With them unused, short words make them cheap.
    words = {name: str(number) for number, name in enumerate(sorted({row["label"] for row in inside}))}
    settings = {
        "method": "auto",
        "options": {"scores": False},
        "labels": words,
        "prompt": dataset.task["prompt"],
    }
    # The promise is for traffic with the examples' share of such rows, so any excess is left out.
    wanted = round(len(marked) / len(inside) * outside.count(False))
    alike = [row for row in test if row["label"] != _OTHER] + [row for row in test if row["label"] == _OTHER][
        :wanted
    ]

    with in_process(scorer) as (client, _):

        def auroc() -> float:
            return roc_auc_score(
                outside, [each["novelty"] for each in client.predict("t", test)["predictions"]]
            )

        client.fit(inside, task_id="t", **settings)
        doubts = [-(each["confidence"] or 0) for each in client.predict("t", test)["predictions"]]
        aurocs = [roc_auc_score(outside, doubts), auroc()]
        abstention = [np.mean([row["label"] == _OTHER for row in alike]), *_abstention(client, alike)]
        client.add_to_pool("t", pool)
        client.refit("t", pool=True)
        aurocs.append(auroc())
        client.clear_pool("t")
        for count in (_FEW_MARKED, len(marked)):
            client.fit(inside + marked[:count], task_id="t", out_of_scope=[_OTHER], **settings)
            aurocs.append(auroc())
        abstention += _abstention(client, alike)
    return [f"{value:.3f}" for value in aurocs], [percent(value) for value in abstention]


def _abstention(client: Client, test: list[Record]) -> list[float]:
    predictions = client.predict("t", test, max_error=_MAX_ERROR)["predictions"]
    wrong = [each["label"] != row["label"] for each, row in zip(predictions, test) if not each["abstain"]]
    return [len(wrong) / len(test), float(np.mean(wrong or [0]))]


def main() -> None:
    parser = splits.parser(__doc__)
    parser.set_defaults(model=DEFAULT_MODEL)
    flags = parser.parse_args()
    datasets = read_datasets(flags.data, SETS, None)
    print(novelty_tables(datasets, splits.cached_scorer(flags, states=False)))


if __name__ == "__main__":
    main()
