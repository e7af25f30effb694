"""Measure the student of a multilabel task that has 48 labels, 200 examples and a pool of 1,000 texts."""

from benchmarks import splits
from benchmarks.in_process import in_process
from quadcal.backends.local import load_scorer
from quadcal.bench.datasets import read_datasets
from quadcal.bench.tables import percent, table
from quadcal.settings import ModelSettings

_EXAMPLES, _POOL, _TEST_ROWS = 200, 1000, 300


def main() -> None:
    flags = splits.parser(__doc__).parse_args()
    [dataset] = read_datasets(flags.data, ["nlupp_banking"], _TEST_ROWS)
    scorer = load_scorer(ModelSettings(flags.model, dtype=flags.dtype, profile=flags.profile))
    with in_process(scorer) as (client, _):

        def measured(name: str, defer: bool) -> list[str]:
            answers = client.predict("t", [row["text"] for row in dataset.test], defer=defer)["predictions"]
            pairs = [(set(own["labels"] or ()), set(row["label"])) for own, row in zip(answers, dataset.test)]
            f1 = 2 * sum(len(a & b) for a, b in pairs) / sum(len(a) + len(b) for a, b in pairs)
            by_model = sum(own["answered_by"] == "model" for own in answers) / len(answers)
            return [name, percent(f1), percent(by_model)]

        client.fit(dataset.train[:_EXAMPLES], task_id="t", kind="multilabel")
        rows = [measured("Full calibrator", True)]
        client.add_to_pool("t", [row["text"] for row in dataset.train[_EXAMPLES:][:_POOL]])
        client.distill("t")
        rows += [measured("Student that defers", True), measured("Student alone", False)]
    print(table(["", "Micro-F1", "Answered by the model"], rows))


if __name__ == "__main__":
    main()
