"""Fit on 100 short texts, and predict others as they are, in mail, in HTML, and buried in other talk."""

import csv
import random
from collections.abc import Iterator, Sequence
from importlib import resources
from pathlib import Path

import numpy as np

from benchmarks import splits, wrappers
from benchmarks.in_process import in_process
from quadcal.answers import Prediction
from quadcal.bench.datasets import read_datasets
from quadcal.bench.tables import percent, table
from quadcal.files.reading import Record
from quadcal.settings import DEFAULT_MODEL

# No default was tuned on any of this talk.
_TALK = "mr", "tweet_irony", "amazon_small"
_TALK_ROWS, _MAX_ERROR = 300, 0.15


def tasks(data: Path) -> Iterator[tuple[str, list[Record], list[Record]]]:
    with (resources.files("quadcal.datasets") / "tickets.csv").open(encoding="utf-8") as file:
        random.Random(0).shuffle(tickets := list(csv.DictReader(file)))
    yield "The sample's tickets", tickets[:100], tickets[100:]
    banking, news = read_datasets(data, ["banking77", "agnews"], None)
    labels = sorted({row["label"] for row in banking.train})[::13]
    train, test = ([row for row in rows if row["label"] in labels] for rows in (banking.train, banking.test))
    yield "Six labels of Banking77", train[:100], test[:100]
    yield "AGNews", splits.pool(news)[:100], splits.unseen_rows(news)[:100]


def measures(predictions: Sequence[Prediction], rows: Sequence[Record]) -> str:
    right = np.array([own["label"] == row["label"] for own, row in zip(predictions, rows)])
    answered = np.array([not own["abstain"] for own in predictions])
    return f"{percent(right.mean())} ({np.count_nonzero(answered & ~right)} of {answered.sum()})"


def main() -> None:
    parser = splits.parser(__doc__)
    parser.set_defaults(model=DEFAULT_MODEL)
    flags, lines, draw = parser.parse_args(), [], random.Random(0)
    sets = read_datasets(flags.data, _TALK, None)
    talk = [[row["text"] for row in own.train[:_TALK_ROWS]] for own in sets]
    with in_process(splits.cached_scorer(flags)) as (client, _):
        for name, train, test in tasks(flags.data):
            client.fit(train, task_id="t")
            # What a mail quotes is a text of the same task, which usually has another label.
            pairs = [(row["text"], draw.choice(train)["text"]) for row in test]
            forms = (
                [text for text, _ in pairs],
                [wrappers.as_reply(*pair, draw) for pair in pairs],
                [wrappers.as_html(*pair, draw) for pair in pairs],
                *([wrappers.buried(text, own, draw) for text, _ in pairs] for own in talk),
            )
            answers = (client.predict("t", own, max_error=_MAX_ERROR)["predictions"] for own in forms)
            lines.append([name, *(measures(own, test) for own in answers)])
            print(lines[-1], flush=True)
    print(table(["", "Plain", "Reply", "HTML", *(f"Buried in {name}" for name in _TALK)], lines))


if __name__ == "__main__":
    main()
