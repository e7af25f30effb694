"""A multilabel task gives any number of labels, and works with all that a version does."""

import io
import json
import random
import shutil
import zipfile

import numpy as np
import onnxruntime
import pytest
from sklearn.metrics import f1_score, precision_score, recall_score
from tokenizers import Tokenizer

from benchmarks.tag_errors import tag_trial
from quadcal.backends.training_wire import TrainingRequest
from quadcal.errors import InvalidInput
from quadcal.evaluation.confusion import micro_f1
from quadcal.evaluation.estimate import Design
from quadcal.methods.tag_blend import TagBlend
from quadcal.schemas.requests import FeedbackRequest, PoolRequest, SuggestRequest
from quadcal.scoring.training import TrainingQuery
from quadcal.service import catalogue, student, tasks
from quadcal.service.feedback import add_feedback
from quadcal.service.labelling import suggest_inputs
from quadcal.service.pool import add_inputs
from quadcal.service.service import Service
from quadcal.store.folder import FolderStore
from tests.calls import distill, evaluate, fit, predict, probabilities, refit, warnings
from tests.servers import running_api

TAGS = ["bill", "crash", "login", "refund"]


def tagged(count, seed, tags=TAGS):
    draw = random.Random(seed)
    lists = [draw.sample(tags, draw.randint(0, 2)) for _ in range(count)]
    return [{"text": f"{' '.join(own)} case {seed}{n}", "labels": own} for n, own in enumerate(lists)]


def matrix(lists):
    return np.array([[tag in own for tag in TAGS] for own in lists])


EXAMPLES, FRESH = tagged(80, 1), tagged(60, 2)


@pytest.fixture(scope="module")
def fitted_folder(tmp_path_factory, scorer):
    fit(
        Service(FolderStore(folder := tmp_path_factory.mktemp("tags")), scorer),
        kind="multilabel",
        examples=EXAMPLES,
    )
    return folder


@pytest.fixture
def service(tmp_path, fitted_folder, counting):
    return Service(FolderStore(shutil.copytree(fitted_folder, tmp_path / "store")), counting)


def test_labels_are_those_that_reach_their_thresholds_and_evaluate_agrees_with_scikit_learn(service):
    response, report = predict(service, FRESH), evaluate(service, FRESH).report
    given, truth = matrix(p.labels for p in response.predictions), matrix(row["labels"] for row in FRESH)
    assert (given == (probabilities(response) >= [each.threshold for each in report.per_class])).all()
    assert {len(p.labels) for p in response.predictions} >= {0, 1, 2}
    assert report.micro_f1.value == pytest.approx(f1_score(truth, given, average="micro"))
    assert report.micro_f1.value > 0.75
    assert report.macro_f1.value == pytest.approx(f1_score(truth, given, average="macro"))
    assert report.accuracy.value == (given == truth).all(axis=1).mean()
    expected = [score(truth, given, average=None) for score in (precision_score, recall_score, f1_score)]
    found = [[each.precision.value, each.recall.value, each.f1.value] for each in report.per_class]
    np.testing.assert_allclose(np.transpose(found), expected)
    assert predict(service, FRESH, top_k=1).predictions[0].labels == response.predictions[0].labels


def test_a_text_passes_the_model_once_and_no_label_is_scored(service, scorer, monkeypatch):
    queries, score = [], scorer.score
    monkeypatch.setattr(scorer, "score", lambda query: queries.append(query) or score(query))
    rows = tagged(30, 3, [f"tag {n}" for n in range(50)])
    info = fit(service, kind="multilabel", examples=rows, labels=[f"tag {n}" for n in range(50)])
    predict(service, ["one", "two"])
    assert (sum(len(query.inputs) for query in queries), all(query.states_only for query in queries)) == (
        32,
        True,
    )
    assert "few_examples" in warnings(info)


def test_a_backend_without_hidden_states_is_asked_for_label_scores(service, scorer, monkeypatch):
    identity = scorer.identity().model_copy(update={"lacks": ("hidden_states",)})
    monkeypatch.setattr(scorer, "identity", lambda: identity)
    info = fit(service, kind="multilabel", examples=EXAMPLES, options={"encoder": False})
    assert {name.split()[0] for name in info.chosen["blend"]} == {"scores"}
    assert probabilities(predict(service, ["bill"])).shape == (1, 4)


def test_shuffled_labels_get_an_honest_report(service):
    rows = [row | {"labels": other["labels"]} for row, other in zip(EXAMPLES, tagged(80, 9))]
    report = fit(service, kind="multilabel", examples=rows).report
    assert report.micro_f1.value < 0.5
    assert "not clearly above" in report.advice[0]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"examples": [*EXAMPLES, {"text": "x"}]}, r"none on examples\[80\]"),
        ({"examples": [{"text": "x", "labels": "bill, crash"}]}, "one label or several"),
        ({"examples": [{"text": "x", "labels": [["bill"]]}]}, "must be a list of names"),
        (
            {"examples": [row | {"labels": []} for row in EXAMPLES], "labels": TAGS},
            "some of which have a label",
        ),
        ({"labels": TAGS[:2]}, "Not among the labels"),
        ({"method": "quadcal"}, "Use one of: auto"),
        ({"priors": {"bill": 0.1}}, "priors needs one label for each input"),
        ({"prompt": {"shots": 2}}, "demonstrations needs"),
    ],
)
def test_a_bad_fit_is_refused_before_the_model_is_called(service, counting, keys, message):
    with pytest.raises(InvalidInput, match=message):
        fit(service, **{"kind": "multilabel", "examples": EXAMPLES} | keys)
    assert not counting.calls


def test_targets_move_only_their_own_labels(service):
    response = predict(
        service, FRESH, target_recall={"bill": 0.99}, target_precision={"crash": 0.999, "login": 0.6}
    )
    assert warnings(response).keys() == {"recall_unsupported", "precision_unsupported"}
    for each in response.predictions:
        assert ("bill" in each.decision, "crash" in each.decision) == (True, False)
        assert ("refund" in each.decision) == ("refund" in each.labels)
    hits = [
        "login" in row["labels"] for row, each in zip(FRESH, response.predictions) if "login" in each.decision
    ]
    assert np.mean(hits) >= 0.6
    with pytest.raises(InvalidInput, match="both name 'bill'"):
        predict(service, FRESH, target_recall={"bill": 0.9}, target_precision={"bill": 0.9})


def test_feedback_suggestions_and_a_baseline(service):
    add_feedback(service, "t", FeedbackRequest(examples=FRESH[:20]))
    info = refit(service, feedback=True)
    assert (info.n_examples, info.report.n_rows) == (100, 80)
    items = suggest_inputs(service, "t", SuggestRequest(inputs=FRESH, count=60)).items
    assert sorted(item.index for item in items) == list(range(20, 60))
    thresholds = [each.threshold for each in info.report.per_class]
    assert items[0].margin == pytest.approx(
        np.abs(probabilities(predict(service, FRESH[20:])) - thresholds).min(), abs=1e-3
    )
    comparison = evaluate(service, FRESH[20:], baseline=1).comparison
    assert comparison.old_micro_f1 == evaluate(service, FRESH[20:], version=1).report.micro_f1
    assert comparison.micro_f1_gain.value == pytest.approx(
        comparison.new_micro_f1.value - comparison.old_micro_f1.value
    )


def test_drift_counts_each_label_over_http(tmp_path, fitted_folder, scorer):
    def drift_after(rows):
        answer = client.post("/predict", json={"task_id": "t", "inputs": rows}).json()
        return matrix(each["labels"] for each in answer["predictions"]), client.get(
            "/calibrators/t/drift"
        ).json()

    with running_api(shutil.copytree(fitted_folder, tmp_path / "store"), scorer) as client:
        given, calm = drift_after(FRESH)
        assert (calm["n_predictions"], calm["label_shares"]["drifted"]) == (60, False)
        np.testing.assert_allclose(list(calm["label_shares"]["live"].values()), given.mean(axis=0))
        assert drift_after([f"crash case {n}" for n in range(150)])[1]["label_shares"]["drifted"]


def test_a_student_gives_independent_probabilities_and_exports_its_thresholds(service):
    add_inputs(service, "t", PoolRequest(inputs=tagged(210, 4)))
    info = distill(service, max_disagreement=0.3)
    served, teacher = predict(service, FRESH, target_recall={"bill": 0.8}), predict(service, FRESH, version=1)
    alone = predict(service, FRESH, defer=False)
    for own, full, quick in zip(served.predictions, teacher.predictions, alone.predictions):
        assert own.labels == (full if own.answered_by == "model" else quick).labels
    assert np.ptp(probabilities(alone).sum(axis=1)) > 0.01
    assert (info.student.agreement >= 0.7, info.student.micro_f1_alone is not None) == (True, True)

    archive = zipfile.ZipFile(io.BytesIO(student.export(service, "t", None)[1]))
    ids = np.array([Tokenizer.from_buffer(archive.read("tokenizer.json")).encode(FRESH[0]["text"]).ids])
    session = onnxruntime.InferenceSession(archive.read("model.onnx"))
    [exported] = session.run(["probabilities"], {"input_ids": ids, "attention_mask": np.ones_like(ids)})
    np.testing.assert_allclose(exported[0], probabilities(alone)[0], atol=1e-3)
    assert json.loads(archive.read("thresholds.json")) == tasks.load(service, "t", 1)[2].thresholds.tolist()


def test_a_worker_is_sent_the_likeliest_independent_labels_and_the_mean_of_the_rest():
    targets = np.random.default_rng(0).random((20, 50)) ** 8
    query = TrainingQuery([["text"]] * 20, targets, np.ones(20), independent=True)
    received = TrainingRequest.model_validate_json(TrainingRequest.of(query, 100).model_dump_json()).query()
    assert received.independent
    np.testing.assert_allclose(received.targets, targets, atol=0.02)
    np.testing.assert_allclose(received.targets.mean(axis=0), targets.mean(axis=0))


def test_probabilities_are_calibrated_and_selected_rows_do_not_make_a_label_commoner():
    draw = np.random.default_rng(0)
    truth = draw.random((4000, 6)) < np.linspace(0.05, 0.4, 6)
    X = np.hstack([1.5 * truth, np.zeros((4000, 10))]) + draw.normal(size=(4000, 16))
    rows = np.append(np.arange(300), 300 + np.flatnonzero(truth[300:2000, 0]))
    method = TagBlend().fit_tags({"mean": X[rows]}, truth[rows], np.arange(len(rows)), rows < 300)
    chances = method.predict_proba(X[2000:])
    np.testing.assert_allclose(chances.mean(axis=0), truth.mean(axis=0), atol=0.05)
    for low in (0, 0.2, 0.5):
        kept = (chances >= low) & (chances < 2 * low + 0.2)
        assert chances[kept].mean() == pytest.approx(truth[2000:][kept].mean(), abs=0.06)


def test_the_interval_of_micro_f1_holds_when_a_rows_mistakes_come_together():
    draw, held = np.random.default_rng(0), 0
    for _ in range(300):
        sizes, hard = draw.integers(0, 5, 60), draw.random(60) < 0.2
        found = micro_f1(sizes * ~hard, 2 * sizes * hard, Design(np.arange(60), np.ones(60)))
        held += found.low <= 0.8 <= found.high
    assert 0.94 <= held / 300 < 1


def test_a_refit_is_compared_with_the_version_that_it_started_from(service):
    before = catalogue.describe(service, "t").report
    add_feedback(service, "t", FeedbackRequest(examples=FRESH[:20]))
    info = refit(service, feedback=True)
    overall, added = info.comparison.overall, info.comparison.feedback
    assert (overall.old_micro_f1, overall.new_micro_f1) == (before.micro_f1, info.report.micro_f1)
    assert (overall.n_rows, overall.new_accuracy) == (80, info.report.accuracy)
    assert added.old_micro_f1 == evaluate(service, FRESH[:20], version=1).report.micro_f1


def test_max_error_counts_a_row_with_any_wrong_label_as_an_error(service):
    response, result = predict(service, FRESH, max_error=0.3), evaluate(service, FRESH, max_error=0.3)
    answered = [(each, row) for each, row in zip(response.predictions, FRESH) if not each.abstain]
    error = np.mean([set(each.labels) != set(row["labels"]) for each, row in answered])
    assert result.abstention.error.value == error <= 0.3
    assert result.abstention.answered.value == len(answered) / 60 > 0.3
    lowest = min(point.error_bound for point in catalogue.describe(service, "t").report.risk_coverage)
    assert "max_error_unsupported" not in warnings(predict(service, FRESH, max_error=lowest))
    assert "max_error_unsupported" in warnings(predict(service, FRESH, max_error=0.99 * lowest))


def test_max_error_holds_on_simulated_traffic_and_answers_a_useful_share():
    errors, answered = np.transpose([tag_trial(seed, 300, 0.2) for seed in range(8)])
    assert (errors <= 0.2).sum() >= 7
    assert answered.mean() > 0.3


def test_a_task_starts_from_descriptions_and_learns_from_its_first_labels(service):
    def micro_f1_now():
        return evaluate(service, FRESH).report.micro_f1.value

    texts, descriptions = [row["text"] for row in EXAMPLES], {tag: f"A {tag} case" for tag in TAGS}
    info = fit(service, kind="multilabel", examples=texts, descriptions=descriptions)
    assert (info.report, info.n_examples, info.n_unlabelled) == (None, 80, 80)
    assert "no_labels" in warnings(info)
    assert np.ptp(probabilities(predict(service, FRESH)).sum(axis=1)) > 0.1
    guessing = micro_f1_now()
    with pytest.raises(InvalidInput, match="max_error rests on labelled examples"):
        predict(service, FRESH, max_error=0.2)

    add_feedback(service, "t", FeedbackRequest(examples=tagged(40, 5), sampling="random"))
    info = refit(service, feedback=True)
    assert (info.report.n_rows, info.n_examples, info.n_unlabelled) == (40, 120, 80)
    assert info.comparison.overall.micro_f1_gain.value > 0
    assert micro_f1_now() > guessing + 0.1
    add_feedback(service, "t", FeedbackRequest(examples=tagged(110, 6), sampling="random"))
    assert ("blend" in refit(service, feedback=True).chosen, micro_f1_now() > 0.75) == (True, True)
