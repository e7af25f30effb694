"""Fit on Reuters' news stories, by default and with the language model reading each one whole."""

from typing import Any

from benchmarks import splits
from benchmarks.in_process import in_process
from quadcal.bench.datasets import read_datasets
from quadcal.bench.tables import percent, table
from quadcal.settings import DEFAULT_MODEL

_SETTINGS: list[dict[str, Any]] = [{}, {"options": {"encoder": False}}]


def main() -> None:
    parser = splits.parser(__doc__)
    parser.set_defaults(model=DEFAULT_MODEL)
    parser.add_argument("--rows", type=int, default=100, help="test rows, to cross-validate on")
    flags, lines = parser.parse_args(), []
    scorer = splits.cached_scorer(flags)
    [dataset] = read_datasets(flags.data, ["reuters10"], flags.rows)
    for settings in _SETTINGS:
        with in_process(scorer) as (client, _):
            report: Any = client.fit(dataset.test, task_id="t", kind="multilabel", **settings)["report"]
            # The cache knows how long each of these answers first took.
            scorer.model_seconds = 0
            client.predict("t", [row["text"] for row in dataset.test])
        milliseconds = 1000 * scorer.model_seconds / len(dataset.test)
        quality = percent(report["micro_f1"]["value"])
        lines.append([str(settings or "The default"), quality, f"{milliseconds:,.0f}"])
    print(table(["Settings", "Micro-F1", "ms a row"], lines))


if __name__ == "__main__":
    main()
