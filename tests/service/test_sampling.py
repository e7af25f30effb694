"""Selected feedback is fitted on, while the report and the guarantees rest on the random rows alone."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from benchmarks import feedback_loop
from quadcal.client import Client
from quadcal.errors import InvalidInput
from quadcal.schemas.requests import FeedbackRequest, SuggestRequest
from quadcal.service.examples import draw_plane
from quadcal.service.feedback import add_feedback, feedback_status
from quadcal.service.labelling import suggest_inputs
from quadcal.service.service import Service
from quadcal.store.folder import FolderStore
from tests import data
from tests.calls import evaluate, fit, predict, probabilities, refit, stored_rows, warnings
from tests.servers import running_api

FIXTURES = Path(__file__).parents[1] / "registry"


@pytest.fixture
def service(tmp_path):
    return Service(FolderStore(tmp_path), None)


def send(service, rows, sampling="selected", task_id="t"):
    add_feedback(service, task_id, FeedbackRequest(examples=rows, sampling=sampling))


def stored(service, version, task_id="t"):
    return service.registry.history(task_id).open(version)


def is_right(service, rows):
    return np.array([p.label == row["label"] for p, row in zip(predict(service, rows).predictions, rows)])


def test_the_promises_hold_after_each_kind_of_selected_feedback():
    """This is the quick form of the benchmark."""
    for feedback, found in feedback_loop.means("quadcal", fits=4).items():
        assert min(found["Recall"], found["Covered"]) >= 0.88, feedback
        assert found["Reported accuracy"] == pytest.approx(found["True accuracy"], abs=0.02), feedback
        assert found["Mean probability"] == pytest.approx(0.1, abs=0.025), feedback


def test_suggestions_are_learned_from_but_not_measured(service):
    pool, live = (data.rows([900, 100], seed=seed) for seed in (1, 2))
    fit(service, examples=data.rows([180, 20]))
    send(
        service,
        [
            pool[each.index]
            for each in suggest_inputs(service, "t", SuggestRequest(inputs=pool, count=60)).items
        ],
    )
    info = refit(service, feedback=True)
    assert (info.n_examples, [each.rows for each in info.report.per_class]) == (260, [180, 20])
    assert info.report.accuracy.low < is_right(service, live).mean() < info.report.accuracy.high
    assert (info.comparison.overall.new_accuracy, info.comparison.feedback.n_rows) == (
        info.report.accuracy,
        60,
    )
    positives = [row for row in live if row["label"] == "b"]
    response = predict(service, positives, target_recall={"b": 0.9}, coverage=0.9, per_class=True)
    assert np.mean([each.decision == "b" for each in response.predictions]) >= 0.88
    assert np.mean(["b" in each.prediction_set for each in response.predictions]) >= 0.88
    # Drift takes its expected values from these.
    calibrator = stored(service, 2).calibrator()
    assert (calibrator.shares.tolist(), len(calibrator.last.held_out.y)) == ([0.9, 0.1], 200)
    assert (calibrator.novelty.rows, len(calibrator.novelty.landscape.examples)) == (200, 260)


def test_probabilities_suit_traffic_although_feedback_shifted_the_shares(service):
    live = data.rows([900, 100], seed=2)
    fit(service, examples=data.rows([270, 30]), method="logistic")
    send(service, data.rows([0, 200], seed=1))
    refit(service, feedback=True)
    found = probabilities(predict(service, live))
    assert found[:, 1].mean() == pytest.approx(0.1, abs=0.02)
    odds = found * [0.5 / 0.9, 0.5 / 0.1]
    even = probabilities(predict(service, live, priors={"b": 0.5}))
    np.testing.assert_allclose(even, odds / odds.sum(axis=1, keepdims=True))
    # The other methods are corrected too, or they would lose for the wrong reason.
    report = evaluate(service, live).report
    assert report.accuracy.value == is_right(service, live).mean()
    losses = {each.method: each.log_loss for each in report.methods}
    assert max(losses["quadcal"], losses["lda"], losses["auto"]) < 1.2 * losses["logistic"]


def test_the_picture_shows_the_corrected_boundary(service):
    fit(service, examples=data.rows([40, 10]), options={"shrinkage": 0}, priors={"b": 0.3})
    send(service, data.rows([0, 60], seed=1))
    refit(service, feedback=True)
    plane = draw_plane(service, "t", None)
    centres = [low + (high - low) * (np.arange(120) + 0.5) / 120 for low, high in plane.bounds]
    cells = [(x, y) for x in range(0, 120, 5) for y in range(0, 120, 5)]
    found = predict(service, [{"log_probs": {"a": centres[0][x], "b": centres[1][y]}} for x, y in cells])
    assert ["ab"[plane.regions[y][x]] for x, y in cells] == [each.label for each in found.predictions]


def test_the_ranking_and_the_suspects_after_selected_feedback(service):
    rows = data.rows([20, 20], seed=1, signal=8)
    rows[3] |= {"label": "ab"[rows[3]["label"] == "a"], "id": "slip"}
    fit(service, examples=data.rows([15, 15], signal=8), method="logistic")
    send(service, rows)
    report = refit(service, feedback=True).report
    assert [each.id for each in report.suspect_rows] == ["slip"]
    assert {each.accuracy.value for each in report.methods if each.method in ("logistic", "lda")} == {1}


def test_an_input_is_random_if_it_was_ever_drawn_at_random(service):
    rows, (first, second, third) = data.rows([10, 10]), data.rows([3, 0], seed=1)
    fit(service, examples=rows, method="logistic")
    send(service, [first], "random")
    send(service, [rows[0] | {"label": "ab"[rows[0]["label"] == "a"]}, first, second, third])
    send(service, [second], "random")
    info = refit(service, feedback=True)
    assert (info.n_examples, info.report.n_rows, info.comparison.feedback.n_rows) == (23, 22, 4)
    send(service, [third], "random")
    assert feedback_status(service, "t").pending == 1
    assert refit(service, feedback=True).report.n_rows == refit(service).report.n_rows == 23
    assert stored(service, 4).calibrator().correction is None


def test_too_few_random_rows_promise_nothing(service):
    rows = data.rows([20, 20])
    fit(service, examples=data.rows([3, 3], seed=1), method="logistic")
    send(service, rows)
    info = refit(service, feedback=True)
    assert (info.report, info.comparison) == (None, None)
    assert "Only 6 labelled rows" in warnings(info)["few_random_rows"]
    response = predict(service, rows, coverage=0.9, max_error=0.2, target_recall={"b": 0.9})
    assert set(warnings(response)) == {"coverage_unsupported", "max_error_unsupported", "recall_unsupported"}

    # An unlabelled example is no longer random once it has been picked for a label.
    fit(service, examples=[row | {"label": None} for row in rows], labels=["a", "b"], method="bc")
    assert refit(service, feedback=True, method="logistic").report is None
    with pytest.raises(InvalidInput, match="drawn at random"):
        predict(service, rows, coverage=0.5)


def test_a_label_with_only_selected_rows_is_pointed_out(service):
    fit(service, examples=data.rows([10, 10, 0]), labels=["a", "b", "c"], method="bc")
    send(service, data.rows([0, 0, 10], seed=1))
    info = refit(service, feedback=True, method="logistic")
    assert ("'c'" in warnings(info)["few_random_rows"], info.report.per_class[2].recall) == (True, None)


def test_under_max_error_a_label_that_no_random_row_has_abstains(service):
    fit(service, examples=data.rows([60, 60, 0], signal=6), labels=["a", "b", "c"], method="bc")
    send(service, data.rows([0, 0, 30], seed=1, signal=6))
    refit(service, feedback=True, method="lda")
    response = predict(service, data.rows([50, 50, 50], seed=2, signal=6), max_error=0.1)
    abstains = {name: [p.abstain for p in response.predictions if p.label == name] for name in "ac"}
    assert (len(abstains["c"]) > 30, all(abstains["c"]), np.mean(abstains["a"]) < 0.3) == (True, True, True)
    [warning] = response.warnings
    assert (warning.params, "until it includes 'c'" in warning.hint) == ({"labels": ["c"]}, True)

    send(service, data.rows([10, 10, 10], seed=3, signal=6), "random")
    refit(service, feedback=True)
    response = predict(service, data.rows([0, 0, 50], seed=2, signal=6), max_error=0.1)
    assert (response.warnings, np.mean([p.abstain for p in response.predictions]) < 0.3) == ([], True)


def test_an_earlier_release_gets_the_sound_error_bound_and_its_feedback_is_selected(service, tmp_path):
    shutil.unpack_archive(FIXTURES / "format-2.zip", tmp_path)
    old = stored(service, 4, "chosen").calibrator()
    inputs = data.rows([20, 20], seed=3, names=["account", "billing"])
    threshold, bound = min(old.last.held_out.error_bounds(), key=lambda pair: pair[1])
    response = predict(service, inputs, task_id="chosen", version=4, max_error=bound)
    assert (len(old.last.held_out.y), response.warnings) == (16, [])
    assert [p.abstain for p in response.predictions] == [
        p.confidence < threshold or p.atypical for p in response.predictions
    ]

    send(service, inputs[:1], "random", task_id="chosen")
    info = refit(service, "chosen", version=4, feedback=True)
    assert (info.n_examples, info.report.n_rows, info.comparison.earlier.n_rows) == (17, 13, 12)


def test_sampling_can_be_sent_in_every_way(tmp_path):
    rows, store = data.rows([5, 5]), tmp_path / "store"
    (file := tmp_path / "rows.jsonl").write_text(json.dumps(rows[0]) + "\n")
    with running_api(store) as http, Client(str(http.base_url)) as client:
        path = "/calibrators/t/feedback"
        client.fit(rows, task_id="t", method="bc")
        client.feedback("t", rows[:1])
        client.feedback("t", rows[:1], sampling="random")
        client.feedback("t", file, sampling="random")
        for sampling, status in (("random", 201), ("selected", 201), ("", 201), ("all", 422)):
            response = http.post(path, files={"file": file.read_bytes()}, data={"sampling": sampling})
            assert response.status_code == status
    assert [row.sampling[0] for row in stored_rows(FolderStore(store), "t", "feedback")] == list("srrrss")
