"""Measures how well `novelty` finds inputs that have none of the labels, and whether `max_error` holds."""

from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.in_process import in_process
from quadcal.bench.cache import CachedScorer
from quadcal.bench.datasets import Dataset
from quadcal.bench.tables import percent, table
from quadcal.client import Client
from quadcal.files.reading import Record

SETS = ("hint3_curekart", "clinc150", "banking77")
_OTHER = "none of these"
_FIT_ROWS, _POOL_ROWS, _FEW_MARKED = 1500, 1000, 30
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
    """The score was tuned on the first half of the test rows, and with other labels held out."""
    names = [name for name in dataset.task["labels"] if name != "out of scope"]
    half = min(len(dataset.test) // 2, 500)
    traffic, test = dataset.test[:half], dataset.test[half : 2 * half]
    if any(row["label"] not in dataset.task["labels"] for row in dataset.test):
        # The set has real traffic that is out of scope, but only among its test rows.
        rows = dataset.train + [row for row in traffic if row["label"] not in names], traffic, test
    else:
        names = list(np.random.default_rng(0).permutation(names)[: round(0.75 * len(names))])
        test = [row for row in test if row["label"] != "out of scope"]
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
