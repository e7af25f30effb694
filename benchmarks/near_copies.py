"""Measures what grouping near-copies does to each dataset's report, and how long it takes.

    python -m benchmarks.near_copies DATA

The classifier is a ridge regression on word n-grams, which is quick and gains the most from a copy.
"""

import json
import sys
import time
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from quadcal.arrays import Ints
from quadcal.evaluation.priors import effective_rows
from quadcal.evaluation.sampling import row_groups
from quadcal.methods.ridge import fit_ridge
from quadcal.task.rows import Row, field_names, read_rows

SIZES, TIMED_ROWS = (100, 500), 100_000


def read(path: Path) -> list[Row]:
    records = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    return read_rows(records, field_names(records), "rows") if "label" in records[0] else []


def report(rows: list[Row], groups: Ints) -> tuple[float, float]:
    """Return the accuracy with each group left out, and the number of rows that the interval rests on."""
    words = TfidfVectorizer(ngram_range=(1, 2), max_features=3000).fit_transform(row.content for row in rows)
    names, y = np.unique([row.label or "" for row in rows], return_inverse=True)
    held_out = fit_ridge(words.toarray(), np.eye(len(names))[y], groups, standardise=False)[1]
    return 100 * float(np.mean(held_out.argmax(axis=1) == y)), effective_rows(np.ones(len(y)), groups)


def main(data: Path) -> None:
    everything = []
    for path in sorted(data.glob("*/train.jsonl")):
        everything += (rows := read(path))
        for some in (rows[:size] for size in SIZES if len(rows) >= size):
            exact, near = np.unique([row.content for row in some], return_inverse=True)[1], row_groups(some)
            if near.max() < exact.max():
                (before, had), (after, has) = report(some, exact), report(some, near)
                change = f"{before:.1f} to {after:.1f}%, {had:.0f} to {has:.0f} rows"
                print(f"{path.parent.name}, {len(some)} rows: {change}")
    rows = [
        replace(row, fields=row.fields | {"reference": f"#{number:06}"})
        for number, row in enumerate(islice(cycle(everything), TIMED_ROWS))
    ]
    for some in (rows[::10], rows):
        started = time.process_time()
        count = row_groups(some).max() + 1
        print(f"{len(some):,} rows in {count:,} groups: {time.process_time() - started:.1f} CPU seconds")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
