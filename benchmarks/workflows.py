"""Measure the report and the guarantees after each workflow in the manual, through the service itself."""

import argparse
import random
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from quadcal.bench.tables import table
from quadcal.failures import NoEncoder
from quadcal.schemas import requests
from quadcal.scoring.base import EmbeddingQuery, ModelIdentity, ScoreQuery, Scores
from quadcal.service import catalogue, erase, feedback, fit, labelling, pool, promotion, tasks
from quadcal.service.predict import predict
from quadcal.service.service import Service
from quadcal.service.versions import FitContext, publish
from quadcal.store.folder import FolderStore

MAX_ERROR, TARGET = 0.1, 0.9
ROWS, FRESH_ROWS = 500, 3000
LABELS, SIGNAL = "abcde", 3.0
USUAL = dict.fromkeys("abcd", 0.25)
AMBIGUOUS = "ambiguous"

Rows = list[dict[str, str]]


class Traffic:
    """Makes up texts, and stands in for a language model that gives them biased, noisy scores."""

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.scores = {AMBIGUOUS: np.array([4.0, 2.0, -1, -1, -1])}
        self.truth: dict[str, str] = {}

    def rows(self, count: int, shares: Mapping[str, float] = USUAL, signal: float = SIGNAL) -> Rows:
        """Draw rows. A text of the label `other` has no signal, and `AMBIGUOUS` is `a` or `b` by chance."""
        rows = []
        for label in self.random.choice(list(shares), count, p=list(shares.values())).tolist():
            if label == AMBIGUOUS:
                rows.append({"text": label, "label": str(self.random.choice(["a", "b"]))})
                continue
            text = "".join(self.random.choice(list("bcdfghklmnprstvz"), 24))
            true = np.array([label == own for own in LABELS])
            self.scores[text] = signal * true + self.random.standard_t(6, 5) + np.eye(5)[0]
            self.truth[text] = label
            rows.append({"text": text, "label": label})
        return rows

    def identity(self) -> ModelIdentity:
        return ModelIdentity(name="simulated", revision="0", dtype="float32", lacks=("hidden_states",))

    def score(self, query: ScoreQuery) -> Scores:
        scores = np.array([self.scores[own["text"]] - 9 for own in query.inputs])
        merged = [np.logaddexp.reduce(scores[:, list(map(LABELS.index, own))], axis=1) for own in query.words]
        return Scores(self.identity(), np.transpose(merged), np.zeros(len(scores), bool))

    def embed(self, query: EmbeddingQuery) -> Any:
        raise NoEncoder("The simulation has no encoder.")


class Task:
    """Calls the service as its routes do."""

    def __init__(self, service: Service, traffic: Traffic, name: str = "t") -> None:
        self.service, self.traffic, self.name = service, traffic, name

    def fit(self, rows: Rows) -> None:
        body = {"examples": rows, "prompt": {"template": "{text}: {label}"}}
        request = requests.FitRequest.model_validate(body)
        publish(self.service, self.name, fit.fit(self.service, self.name, request, self._context()))

    def refit(self, **body: Any) -> None:
        files = fit.refit(self.service, self.name, requests.RefitRequest(**body), self._context())
        publish(self.service, self.name, files)

    def send(self, rows: Rows, **body: Any) -> None:
        feedback.add_feedback(self.service, self.name, requests.FeedbackRequest(examples=rows, **body))

    def predict(self, rows: Rows, **body: Any) -> list[Any]:
        inputs = [{"text": row["text"]} for row in rows]
        request = requests.PredictRequest(task_id=self.name, inputs=inputs, **body)
        return predict(self.service, request).predictions

    def _context(self) -> FitContext:
        return FitContext.of(self.service.registry.history(self.name))


def no_change(task: Task) -> Rows:
    task.fit(task.traffic.rows(ROWS))
    return task.traffic.rows(FRESH_ROWS)


def frequent_input(task: Task) -> Rows:
    shares = dict.fromkeys("abcd", 0.1875) | {AMBIGUOUS: 0.25}
    task.fit(task.traffic.rows(ROWS, shares))
    task.send(task.traffic.rows(600, shares), sampling="random")
    task.refit(feedback=True)
    return task.traffic.rows(FRESH_ROWS, shares)


def dropped_label(task: Task) -> Rows:
    fresh = no_change(task)
    task.refit(relabel={"d": None})
    return fresh


def added_label(task: Task) -> Rows:
    task.fit(task.traffic.rows(ROWS))
    task.refit(examples=task.traffic.rows(150, {"e": 1}, signal=1.5 * SIGNAL))
    return task.traffic.rows(FRESH_ROWS, dict.fromkeys("abcd", 0.245) | {"e": 0.02})


def none_of_these(task: Task) -> Rows:
    shares = dict.fromkeys("abcd", 0.2) | {"other": 0.2}
    task.fit(task.traffic.rows(ROWS))
    task.send(task.traffic.rows(600, shares), sampling="random", out_of_scope=["other"])
    task.refit(feedback=True)
    return task.traffic.rows(FRESH_ROWS, shares)


def suggestions_then_draws(task: Task) -> Rows:
    def labelled(fields: Mapping[str, str]) -> dict[str, str]:
        return {**fields, "label": task.traffic.truth[fields["text"]]}

    service, texts = task.service, task.traffic.rows(600)
    task.fit([row for label in "abcd" for row in task.traffic.rows(5, {label: 1})])
    pool.add_inputs(service, task.name, requests.PoolRequest(inputs=texts))
    suggested = labelling.suggest_inputs(service, task.name, requests.SuggestRequest(count=200)).items
    task.send([labelled(each.input) for each in suggested])
    for _ in range(3):
        drawn = labelling.texts_to_label(
            service, task.name, requests.LabellingRequest(count=60, random_share=1)
        )
        task.send([labelled(each.fields) for each in drawn.items], sampling="random")
    task.refit(feedback=True)
    return task.traffic.rows(FRESH_ROWS)


def mistakes(task: Task) -> Rows:
    fresh, seen = no_change(task), task.traffic.rows(500)
    task.send([row for row, answer in zip(seen, task.predict(seen)) if answer.label != row["label"]])
    task.refit(feedback=True)
    return fresh


def merge_and_rollback(task: Task) -> Rows:
    fresh = no_change(task)
    task.refit(relabel={"c": "d"})
    task.send(
        [row | {"label": row["label"].replace("c", "d")} for row in task.traffic.rows(300)], sampling="random"
    )
    tasks.activate(task.service, task.name, 1)
    task.refit(feedback=True)
    return fresh


def import_after_a_swap(task: Task) -> Rows:
    fresh, staging = no_change(task), Task(task.service, task.traffic, "staging")
    task.send(task.traffic.rows(100), sampling="random")
    staging.fit(task.traffic.rows(ROWS))
    staging.refit(relabel={"a": "b", "b": "a"})
    staging.fit(task.traffic.rows(ROWS))
    exported = promotion.export_version(task.service, staging.name, None, with_examples=True)[1]
    promotion.import_version(task.service, task.name, exported, activate=True)
    task.refit(feedback=True)
    return fresh


def erasure(task: Task) -> Rows:
    task.fit(rows := task.traffic.rows(ROWS))
    request = requests.EraseRequest(texts=[row["text"] for row in rows[:30]])
    history = task.service.registry.history(task.name)
    erased, found = erase.find_rows(history, erase.read_request(task.service, task.name, request))
    erase.remove_rows(task.service, history, found, erased)
    task.refit()
    return task.traffic.rows(FRESH_ROWS)


WORKFLOWS: dict[str, Callable[[Task], Rows]] = {
    "A fit alone": no_change,
    "Random feedback, a quarter of it one ambiguous text": frequent_input,
    "Dropping a label whose texts keep arriving": dropped_label,
    "Adding 150 easy rows of a label that is 2% of traffic": added_label,
    'Random feedback, a fifth of it "none of these"': none_of_these,
    "Labelling 200 suggestions, and then 180 random texts": suggestions_then_draws,
    "Sending the mistakes as feedback": mistakes,
    "Random feedback under a merge that is rolled back": merge_and_rollback,
    "Feedback, and an import from a task that once swapped names": import_after_a_swap,
    "Erasing a tenth of the examples": erasure,
}


def trial(workflow: Callable[[Task], Rows], seed: int) -> dict[str, float]:
    """Return the measures on fresh traffic. Answering a text that has none of the labels is an error."""
    random.seed(seed)
    traffic: Any = Traffic(seed)
    with tempfile.TemporaryDirectory() as folder:
        fresh = workflow(task := Task(Service(FolderStore(Path(folder)), traffic), traffic))
        answers = task.predict(fresh, max_error=MAX_ERROR, coverage=TARGET, target_recall={"a": TARGET})
        info = catalogue.describe(task.service, task.name)
    assert info.report
    truth = np.array([row["label"] for row in fresh])
    right, answered = truth == [own.label for own in answers], np.array([not own.abstain for own in answers])
    covered = np.array([label in own.prediction_set for label, own in zip(truth, answers)])
    inside, error = np.isin(truth, info.labels), np.sum(answered & ~right) / max(answered.sum(), 1)
    return {
        "Answered": answered.mean(),
        "Error": error,
        "`max_error` broken": error > MAX_ERROR,
        "Covered": covered[inside].mean(),
        "Recall": np.mean([own.decision == "a" for own in answers], where=truth == "a"),
        "Reported accuracy": info.report.accuracy.value,
        "True accuracy": right[inside].mean(),
    }


def means(name: str, fits: int) -> dict[str, float]:
    trials = [trial(WORKFLOWS[name], seed) for seed in range(fits)]
    return {measure: float(np.mean([each[measure] for each in trials])) for measure in trials[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", type=int, default=20, help="the number of runs of each workflow")
    fits = parser.parse_args().fits
    found = {name: means(name, fits) for name in WORKFLOWS}
    lines = [[name, *(f"{100 * value:.1f}" for value in own.values())] for name, own in found.items()]
    print(table(["Workflow", *next(iter(found.values()))], lines))


if __name__ == "__main__":
    main()
