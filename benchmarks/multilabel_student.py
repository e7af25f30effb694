"""Measure the student of a multilabel task that has 48 labels, 200 examples and a pool of 1,000 texts."""

from benchmarks import splits
from benchmarks.in_process import in_process
from benchmarks.multilabel import f1_scores, label_matrix
from quadcal.backends.local import load_scorer
from quadcal.bench.datasets import read_datasets
from quadcal.bench.tables import percent, table
from quadcal.settings import ModelSettings

_EXAMPLES, _POOL, _TEST_ROWS = 200, 1000, 300


def main() -> None:
    flags = splits.parser(__doc__).parse_args()
    [dataset] = read_datasets(flags.data, ["nlupp_banking"], _TEST_ROWS)
    scorer = load_scorer(ModelSettings(flags.model, dtype=flags.dtype, profile=flags.profile))
    labels = list(dataset.task["labels"])
    truth = label_matrix(dataset.test, labels)
    with in_process(scorer) as (client, _):

        def measured(name: str, defer: bool) -> list[str]:
            answers = client.predict("t", [row["text"] for row in dataset.test], defer=defer)["predictions"]
            f1, _ = f1_scores(truth, label_matrix([{"label": own["labels"]} for own in answers], labels))
            by_model = sum(own["answered_by"] != "student" for own in answers) / len(answers)
            return [name, percent(f1), percent(by_model)]

        client.fit(dataset.train[:_EXAMPLES], task_id="t", kind="multilabel")
        rows = [measured("Full calibrator", True)]
        client.add_to_pool("t", [row["text"] for row in dataset.train[_EXAMPLES:][:_POOL]])
        client.distill("t")
        rows += [measured("Student that defers", True), measured("Student alone", False)]
    print(table(["", "Micro-F1", "Left to the full calibrator"], rows))


if __name__ == "__main__":
    main()
