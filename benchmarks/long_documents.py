"""Fit on long documents, by default and with the language model reading each one whole."""

from typing import Any

from benchmarks import splits
from benchmarks.in_process import in_process
from quadcal.answers import Kind
from quadcal.bench.datasets import read_datasets
from quadcal.bench.tables import percent, table
from quadcal.settings import DEFAULT_MODEL

_WHOLE: dict[str, list[dict[str, Any]]] = {
    "movie_reviews_long": [{"method": "quadcal"}, {"options": {"encoder": False}}],
    "reuters10": [{"options": {"encoder": False}}],
}


def main() -> None:
    parser = splits.parser(__doc__)
    parser.set_defaults(model=DEFAULT_MODEL)
    parser.add_argument("--rows", type=int, default=100, help="test rows of each set, to cross-validate on")
    flags, lines = parser.parse_args(), []
    scorer = splits.cached_scorer(flags)
    for dataset in read_datasets(flags.data, list(_WHOLE), flags.rows):
        kind: Kind = "multilabel" if isinstance(dataset.test[0]["label"], list) else "classification"
        for settings in [{}, *_WHOLE[dataset.name]]:
            with in_process(scorer) as (client, _):
                info = client.fit(dataset.test, task_id="t", kind=kind, **settings)
                # The cache knows how long each of these answers first took.
                scorer.model_seconds = 0
                client.predict("t", [row["text"] for row in dataset.test])
            report: Any = info["report"]
            quality = report["micro_f1" if kind == "multilabel" else "accuracy"]["value"]
            milliseconds = 1000 * scorer.model_seconds / len(dataset.test)
            lines.append(
                [dataset.name, str(settings or "The default"), percent(quality), f"{milliseconds:,.0f}"]
            )
            print(lines[-1], info["runs"], flush=True)
    print(table(["", "Settings", "Accuracy or micro-F1", "ms a row"], lines))


if __name__ == "__main__":
    main()
