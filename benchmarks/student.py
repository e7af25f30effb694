"""Measure students through a real API and worker: accuracy, speed and guarantees, beside their peers."""

import argparse
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import splits, student_peers
from benchmarks.served import Served, accuracy_and_ece, served
from quadcal.answers import Calibrator, Job
from quadcal.bench.datasets import Dataset, read_datasets
from quadcal.bench.tables import table
from quadcal.files.reading import Record
from quadcal.pipeline.resolve import resolve_fit
from quadcal.pipeline.selection import sample
from quadcal.settings import DEFAULT_MODEL

_SETS = "trec,sst2,subj,mr,tweet_irony"
_TEACHER_TIMED_ROWS = 64
_SYSTEMS = "Full calibrator", "Student with deferral", "Student alone", "SetFit", "model2vec"


def distil(service: Served, dataset: Dataset) -> tuple[Calibrator, float]:
    """Fit and distil a task. Return the student's version, and the seconds that its training took."""
    service.fit_auto(dataset, seed=0)
    service.cached.add_to_pool(dataset.name, dataset.train[716:2716])
    training: list[float] = []

    def watch(job: Job) -> None:
        if job["progress"]["stage"] == "training":
            training.append(time.perf_counter())

    info = service.cached.distill(dataset.name, on_progress=watch)
    return info, training[-1] - training[0]


def guarantees(service: Served, name: str, rows: Sequence[Record], defer: bool) -> dict[str, float]:
    """Check each guarantee on fresh rows. The recall is that of the second commonest label."""
    truth = np.array([row["label"] for row in rows])
    label = Counter(truth.tolist()).most_common(2)[1][0]
    answers = service.cached.predict(
        name, rows, defer=defer, coverage=0.9, max_error=0.2, target_recall={label: 0.9}
    )["predictions"]
    kept = [each["label"] != y for each, y in zip(answers, truth) if not each["abstain"]]
    shares: dict[str, list[Any]] = {
        "ECE": [accuracy_and_ece(answers, rows)[1]],
        "covered": [y in each["prediction_set"] for each, y in zip(answers, truth)],
        "recall": [each["decision"] == label for each, y in zip(answers, truth) if y == label],
        "answered": [not each["abstain"] for each in answers],
        "errors among them": kept or [np.nan],
        "atypical": [bool(each["atypical"]) for each in answers],
    }
    return {
        f"{'With deferral' if defer else 'Alone'}: {key} (%)": 100 * float(np.mean(each))
        for key, each in shares.items()
    }


def measure(service: Served, dataset: Dataset, flags: argparse.Namespace) -> dict[str, float]:
    name, rows = dataset.name, splits.unseen_rows(dataset)
    info, seconds = distil(service, dataset)
    student, report = info["student"], info["report"]
    assert report
    assert student["accuracy_alone"]
    settings: list[dict[str, Any]] = [{"version": student["teacher_version"]}, {}, {"defer": False}]
    answers = [service.cached.predict(name, rows, **each)["predictions"] for each in settings[:2]]
    drifted = service.cached.drift(name)["drifted"]
    answers.append(service.cached.predict(name, rows, defer=False)["predictions"])
    results = {}
    for system, predictions, each in zip(_SYSTEMS, answers, settings):
        timed = rows[:_TEACHER_TIMED_ROWS] if "version" in each else rows
        results[system] = (
            accuracy_and_ece(predictions, rows)[0],
            1 / service.seconds_per_row(name, timed, **each),
        )
    if not flags.no_peers:
        train, folder = labelled_rows(dataset), flags.cache.parent
        results["SetFit"] = student_peers.accuracy_and_speed(
            student_peers.setfit(train, folder / f"setfit-{name}"), rows
        )
        results["model2vec"] = student_peers.accuracy_and_speed(
            student_peers.model2vec(train, folder / "model2vec"), rows
        )
    latencies = [service.seconds_per_row(name, [row], defer=False) for row in rows[:100]]
    return {
        **{f"{system}: accuracy (%)": 100 * accuracy for system, (accuracy, _) in results.items()},
        **{f"{system}: rows a second": speed for system, (_, speed) in results.items()},
        "One text through the student (ms)": 1000 * float(np.median(latencies)),
        "Training (s)": seconds,
        "Deferred (%)": 100 * float(np.mean([each["answered_by"] != "student" for each in answers[1]])),
        "Disagreement (%)": 100 * float(np.mean([a["label"] != b["label"] for a, b in zip(*answers[:2])])),
        "With deferral: accuracy in the report (%)": 100 * report["accuracy"]["value"],
        "Alone: accuracy in the report (%)": 100 * student["accuracy_alone"]["value"],
        **guarantees(service, name, rows, defer=True),
        **guarantees(service, name, rows, defer=False),
        "Drift reported (%)": 100.0 * drifted,
    }


def labelled_rows(dataset: Dataset) -> list[Record]:
    """Return the labelled rows that the teacher has, its demonstrations included."""
    task, rows, *_ = resolve_fit(dataset.request(splits.four_shots(dataset), examples=splits.pool(dataset)))
    return [{**row.fields, "label": row.label} for row in task.demonstrations + sample(task, rows, 100)]


def plot(columns: Sequence[Mapping[str, float]], path: Path) -> None:
    from matplotlib.figure import Figure

    axes = (figure := Figure((6.4, 3.6), layout="constrained")).subplots()
    for system in (each for each in _SYSTEMS if f"{each}: rows a second" in columns[0]):
        speed, accuracy = (
            float(np.mean([column[f"{system}: {key}"] for column in columns]))
            for key in ("rows a second", "accuracy (%)")
        )
        axes.plot(speed, accuracy, "o", color="tab:gray" if system in _SYSTEMS[3:] else "tab:blue")
        offset = (0, -15) if system == _SYSTEMS[0] else (0, 7)
        axes.annotate(system, (speed, accuracy), offset, textcoords="offset points", ha="center")
    axes.set(xscale="log", xlabel="Rows a second", ylabel="Accuracy (%)", xmargin=0.15, ymargin=0.15)
    axes.grid(alpha=0.3)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = splits.parser(__doc__)
    parser.set_defaults(model=DEFAULT_MODEL)
    parser.add_argument("--sets", default=_SETS)
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--plot", type=Path, default=Path("bench-results/student.png"))
    parser.add_argument("--store", type=Path, help="keep the tasks in this folder")
    flags, columns = parser.parse_args(), []
    with served(flags.model, flags.cache, store=flags.store) as service:
        for dataset in read_datasets(flags.data, names := flags.sets.split(","), None):
            columns.append(measure(service, dataset, flags))
            print(dataset.name, columns[-1], flush=True)
    values = {key: [column[key] for column in columns] for key in columns[0]}
    rows = [[key, *(f"{value:,.1f}" for value in [*row, np.nanmean(row)])] for key, row in values.items()]
    print(table(["", *names, "Mean"], rows))
    plot(columns, flags.plot)


if __name__ == "__main__":
    main()
