"""Fit all 10,003 training rows of banking77 over HTTP with the default settings, and time it.

Run it alone, with an empty cache. With --rows, it fits that many made-up rows instead, each of which joins
the halves of two texts that have one label.
"""

import json
import random
import time

from benchmarks import splits
from benchmarks.served import accuracy_and_ece, served
from quadcal.bench.datasets import Dataset
from quadcal.bench.tables import grouped, percent, table
from quadcal.files.reading import Record
from quadcal.settings import DEFAULT_MODEL


def spliced(rows: list[Record], count: int) -> list[Record]:
    draw, alike, made = random.Random(0), grouped(rows, lambda row: row["label"]), []
    for row in draw.choices(rows, k=count):
        first, second = row["text"].split(), draw.choice(alike[row["label"]])["text"].split()
        made.append(row | {"text": " ".join(first[: len(first) // 2] + second[len(second) // 2 :])})
    return made


def main() -> None:
    parser = splits.parser(__doc__)
    parser.set_defaults(model=DEFAULT_MODEL)
    parser.add_argument("--rows", type=int)
    flags = parser.parse_args()
    folder = flags.data / "banking77"
    rows = list(map(json.loads, (folder / "train_full.jsonl").read_text().splitlines()))
    rows = spliced(rows, flags.rows) if flags.rows else rows
    test = Dataset.read(folder).test[500:]  # The first 500 were used for tuning.
    with served(flags.model, flags.cache) as service:
        started = time.perf_counter()
        info = service.cached.fit(rows, task_id="banking77")
        fitted = time.perf_counter()
        predictions = service.direct.predict("banking77", test)["predictions"]
        speed = len(test) / (time.perf_counter() - fitted)
        memory = service.peak_mb()
    report = info["report"]
    assert report
    figures = map(percent, (report["accuracy"]["value"], *accuracy_and_ece(predictions, test)))
    header = [
        "Rows",
        "Reported accuracy",
        "Accuracy",
        "ECE",
        "Fit (s)",
        "Rows a second",
        "Peak MB: API, worker",
    ]
    print(
        table(header, [[f"{len(rows):,}", *figures, f"{fitted - started:.0f}", f"{speed:.0f}", str(memory)]])
    )
    print(f"A prediction runs {info['runs']}, as {info.get('chosen')}. The ranking is {report['methods']}.")


if __name__ == "__main__":
    main()
