"""Measure a task that starts with 250 unlabelled texts: with no labels, and as they arrive.

The method was tuned on those texts' own labels, and never on the 250 test rows.
"""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks import splits
from benchmarks.in_process import predictions
from quadcal.bench.cache import CachedScorer
from quadcal.bench.datasets import Dataset, read_datasets
from quadcal.bench.tables import percent, table
from quadcal.calibrator import Fit
from quadcal.evaluation.label_space import OneOf
from quadcal.files.reading import Record
from quadcal.methods.blocks import ENCODER
from quadcal.pipeline.choosing import most_varied
from quadcal.pipeline.fit import plan_and_fit
from quadcal.schemas.requests import FitRequest

SETS = ("trec", "sib200_en", "financial_phrasebank", "tweet_emotion", "agnews")
RARE = "sms_spam"
MANY_LABELS = ("dbpedia", "banking77")
_TEXTS, _DRAWS, _SEEDS = 250, 5, 3
# A language model wrote these, without seeing any of the rows' labels.
_DESCRIPTIONS = {
    "Number": "A question that asks how many, how much, how far or when",
    "Location": "A question that asks where, or for a city, country or other place",
    "Person": "A question that asks who, or for a person or an organisation",
    "Description": "A question that asks why or how, or for a definition or an explanation",
    "Entity": "A question that asks for a thing, such as an animal, a colour, a food or a product",
    "Abbreviation": "A question that asks what an abbreviation stands for",
}


class Trial:
    """Fits one dataset in several ways, and measures each fit on its test rows."""

    def __init__(self, dataset: Dataset, scorer: CachedScorer) -> None:
        self.dataset, self.scorer, self.rows = dataset, scorer, dataset.train[:_TEXTS]

    def fit(self, labelled: Sequence[int] = (), **keys: Any) -> Fit:
        examples = [
            row if index in labelled else {"text": row["text"]} for index, row in enumerate(self.rows)
        ]
        return plan_and_fit(
            self.dataset.request(None, **{"method": "auto", "examples": examples} | keys),
            self.scorer,
            report=False,
        )

    def answers(self, fit: Fit) -> list[str]:
        return [each.label for each in predictions(fit.calibrator, self.dataset.test, self.scorer)]

    def accuracy(self, fit: Fit, test: Sequence[Record] = ()) -> float:
        return float(
            np.mean(
                [answer == row["label"] for answer, row in zip(self.answers(fit), test or self.dataset.test)]
            )
        )

    def draws(self, count: int) -> list[list[int]]:
        return [random.Random(seed).sample(range(_TEXTS), count) for seed in range(_DRAWS)]

    def with_labels(self, draws: list[list[int]]) -> float:
        return float(np.mean([self.accuracy(self.fit(drawn)) for drawn in draws]))

    def labels_alone(self, drawn: list[int]) -> float:
        return self.accuracy(self.fit(examples=[self.rows[index] for index in drawn]))

    def chosen(self, rule: str, seed: int) -> list[float]:
        """Label 10 texts at a time, chosen by the `rule`, and return the accuracy after each round."""
        order, labelled, fit, found = (
            random.Random(seed).sample(range(_TEXTS), _TEXTS),
            set[int](),
            self.fit(),
            [],
        )
        numbers = {row["text"]: index for index, row in enumerate(self.rows)}
        for _ in range(6):
            labelled.update(
                [index for index in order if index not in labelled][: {"random": 10, "mixed": 5}.get(rule, 0)]
            )
            training = fit.training_set
            free = [i for i, row in enumerate(training.rows) if numbers[row.fields["text"]] not in labelled]
            known = [row for row in training.rows if row.label is not None]
            blocks = {name: block[free] for name, block in training.blocks.items()}
            probabilities = fit.calibrator.probabilities(blocks, None)
            seen = training.blocks[ENCODER][[row.label is not None for row in training.rows]]
            best = most_varied(fit.calibrator, probabilities, blocks[ENCODER], seen, known, 10).tolist()
            best = np.argsort(OneOf().margins(probabilities)).tolist() if rule == "margin" else best
            labelled.update(
                numbers[training.rows[free[i]].fields["text"]]
                for i in best[: {"random": 0, "mixed": 5}.get(rule, 10)]
            )
            found.append(self.accuracy(fit := self.fit(sorted(labelled))))
        return found


def by_set(title: str, trials: list[Trial], rows: dict[str, list[float]]) -> str:
    header = [title, *(trial.dataset.name for trial in trials[:-1]), "Mean", RARE]
    return table(
        header,
        [
            [name, *map(percent, [*own[:-1], sum(own[:-1]) / len(SETS), own[-1]])]
            for name, own in rows.items()
        ],
    )


def baseline(trials: list[Trial]) -> str:
    return by_set("No labels", trials, {"`bc`": [trial.accuracy(trial.fit(method="bc")) for trial in trials]})


def no_labels(trials: list[Trial]) -> str:
    def with_priors(trial: Trial) -> float:
        labels = [row["label"] for row in trial.dataset.train[_TEXTS:]]
        return trial.accuracy(
            trial.fit(priors={name: labels.count(name) / len(labels) for name in set(labels)})
        )

    rows = {
        "`auto` with no texts either": [trial.accuracy(trial.fit(examples=[])) for trial in trials],
        "`auto`": [trial.accuracy(trial.fit()) for trial in trials],
        "`auto` with `priors`": list(map(with_priors, trials)),
    }
    return by_set("No labels", trials, rows)


def curve(trials: list[Trial]) -> str:
    def of_one_label(trial: Trial) -> list[list[int]]:
        firsts = [trial.rows[drawn[0]]["label"] for drawn in trial.draws(1)]
        return [[i for i, row in enumerate(trial.rows) if row["label"] == label][:10] for label in firsts]

    rows = {"10, all of one class": [trial.with_labels(of_one_label(trial)) for trial in trials]}
    for count in (5, 10, 30, 100):
        rows[str(count)] = [trial.with_labels(trial.draws(count)) for trial in trials]
        if count > 5:
            rows[f"{count}, and no unlabelled texts"] = [
                float(np.mean([trial.labels_alone(drawn) for drawn in trial.draws(count)]))
                for trial in trials
            ]
    return by_set("Labels", trials, rows)


def choosing(trials: list[Trial]) -> str:
    rows = []
    for rule, seeds in (("random", _SEEDS), ("margin", 1), ("varied", 1), ("mixed", _SEEDS)):
        found = np.array(
            [np.mean([trial.chosen(rule, seed) for seed in range(seeds)], axis=0) for trial in trials]
        )
        rows.append([rule, *map(percent, [*found[:-1].mean(axis=0)[[0, 2, 5]], found[-1, 5]])])
    return table(["Choice", "10 labels", "30", "60", f"60 on {RARE}"], rows)


def describing(trials: list[Trial]) -> str:
    """Measure descriptions with no labels, and with 30 labels whose names are codes."""
    trial = trials[0]
    codes = {name: f"Q{number}" for number, name in enumerate(_DESCRIPTIONS, start=1)}
    examples, test = (
        [row | {"label": codes[row["label"]]} for row in rows]
        for rows in (trial.rows[:30], trial.dataset.test)
    )
    coded = [
        plan_and_fit(
            FitRequest(method="auto", examples=examples, descriptions=described), trial.scorer, report=False
        )
        for described in (
            None,
            {
                codes[name]: text
                for name, text in _DESCRIPTIONS.items()
                if any(row["label"] == codes[name] for row in examples)
            },
        )
    ]
    rows = [
        [
            "No labels",
            *(percent(trial.accuracy(trial.fit(descriptions=own))) for own in (None, _DESCRIPTIONS)),
        ],
        ["30 labels named Q1 to Q6", *(percent(trial.accuracy(fit, test)) for fit in coded)],
    ]
    return table([trial.dataset.name, "Without descriptions", "With them"], rows)


def many_labels(trials: list[Trial]) -> str:
    rows = [
        [
            trial.dataset.name,
            *(percent(trial.accuracy(trial.fit(method=method))) for method in ("bc", "auto")),
            *(percent(trial.with_labels(trial.draws(count))) for count in (10, 30, 100)),
        ]
        for trial in trials
    ]
    return table(["Set", "`bc`", "`auto`", "10 labels", "30", "100"], rows)


def main() -> None:
    parser = splits.parser(__doc__)
    parser.add_argument("--parts", default="baseline,no_labels,curve,choosing,describing,many_labels")
    flags = parser.parse_args()
    scorer = splits.cached_scorer(flags)

    def trials(names: Sequence[str]) -> list[Trial]:
        return [Trial(dataset, scorer) for dataset in read_datasets(flags.data, names, _TEXTS)]

    for part in (baseline, no_labels, curve, choosing, describing, many_labels):
        if part.__name__ in flags.parts.split(","):
            print(part(trials(MANY_LABELS if part is many_labels else [*SETS, RARE])), flush=True)


if __name__ == "__main__":
    main()
