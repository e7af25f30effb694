"""Distilling makes a version whose student answers, defers, and works with everything that a version does."""

import math
import shutil
from collections import Counter

import numpy as np
import pytest

from quadcal import Classifier
from quadcal.errors import Conflict, InvalidInput, QuadCalError
from quadcal.failures import NoEncoder, WorkerUnreachable
from quadcal.pipeline import distill as distilling
from quadcal.registry.rows import tidy
from quadcal.schemas.requests import FeedbackRequest, PoolRequest
from quadcal.service import catalogue, student, tasks
from quadcal.service.feedback import add_feedback
from quadcal.service.pool import add_inputs, clear_pool
from quadcal.service.service import Service
from quadcal.store.folder import FolderStore
from tests import tiny
from tests.calls import TEMPLATE, distill, evaluate, fit, predict, probabilities, refit, warnings
from tests.tiny import TICKETS

ROWS = [row | {"text": row["text"][:40]} for row in TICKETS]
EXAMPLES, FRESH = ROWS[:40], ROWS[40:80]
TEXTS = [row["text"] for row in FRESH]
POOL = [f"{n} {row['text'][:30]}" for n, row in enumerate((2 * ROWS[80:])[:210])]


class Recording:
    def __init__(self, scorer):
        self.scorer, self.scored, self.trained = scorer, [], []

    def __getattr__(self, name):
        return getattr(self.scorer, name)

    def score(self, query):
        self.scored += [fields["text"] for fields in query.inputs]
        return self.scorer.score(query)

    def train(self, query):
        self.trained.append(query)
        return self.scorer.train(query)


@pytest.fixture(scope="module")
def distilled_folder(tmp_path_factory, scorer):
    service = Service(FolderStore(folder := tmp_path_factory.mktemp("distilled")), scorer)
    fit(service, examples=EXAMPLES, prompt=TEMPLATE)
    add_inputs(service, "t", PoolRequest(inputs=[*POOL, EXAMPLES[0]["text"]]))
    distill(service, max_disagreement=0.3)
    return folder


@pytest.fixture
def service(tmp_path, distilled_folder, scorer):
    """Its version 1 is the teacher, and version 2 has a student that defers some rows."""
    return Service(FolderStore(shutil.copytree(distilled_folder, tmp_path / "store")), Recording(scorer))


@pytest.mark.parametrize("options", [{}, {"priors": {"billing": 0.3}}])
def test_each_answer_is_the_students_or_else_the_teachers(service, options):
    combined = predict(service, TEXTS, **options)
    deferred = np.array([each.answered_by == "model" for each in combined.predictions])
    assert 0 < deferred.sum() < len(TEXTS)
    assert set(service.scorer.scored) == {text.strip() for text in np.array(TEXTS)[deferred]}
    teacher = predict(service, TEXTS, version=1, **options)
    alone = predict(Service(service.store, None), TEXTS, defer=False, **options)
    assert {each.answered_by for each in alone.predictions} == {"student"}
    expected = np.where(deferred[:, None], probabilities(teacher), probabilities(alone))
    np.testing.assert_allclose(probabilities(combined), expected, atol=1e-3)
    assert [each.atypical for each in combined.predictions] == [each.atypical for each in alone.predictions]
    # Where it cannot defer, it answers every text instead of failing on some.
    for scorer in (None, tiny.scorer(revision="another")):
        elsewhere = predict(Service(service.store, scorer), TEXTS, **options)
        assert (elsewhere.predictions, "student_alone" in warnings(elsewhere)) == (alone.predictions, True)

    right = [each.label == row["label"] for each, row in zip(combined.predictions, FRESH)]
    confusion = np.array(evaluate(service, FRESH).report.confusion)
    assert options or np.trace(confusion) == sum(right)


def test_raw_scores_and_top_k_change_no_answer(service):
    plain, more = (
        predict(service, TEXTS, coverage=0.8),
        predict(service, TEXTS, coverage=0.8, raw=True, top_k=1),
    )
    for before, after in zip(plain.predictions, more.predictions):
        assert (after.label, after.answered_by, after.prediction_set) == (
            before.label,
            before.answered_by,
            before.prediction_set,
        )
        assert len(after.probabilities) == len(after.raw.probabilities) == 1


def test_precomputed_scores_go_to_the_full_calibrator_with_no_worker(service):
    row = {"log_probs": {label: -1.0 - n for n, label in enumerate(catalogue.describe(service, "t").labels)}}
    scored, text = predict(Service(service.store, None), [row, "Hello"], defer=False).predictions
    assert (scored, text.answered_by) == (predict(service, [row], version=1).predictions[0], "student")


def test_the_guarantees_rest_on_the_answers_that_are_given(service):
    calibrator, info = tasks.load(service, "t", None)[2], catalogue.describe(service, "t")
    teacher, own = calibrator.last.held_out, calibrator.student.held_out.probabilities
    threshold, column = calibrator.student.trial.threshold(0.3), info.labels.index("billing")
    sure = [np.log(first / second) > threshold for *_, second, first in np.sort(own)]
    combined = np.array(
        [ours if kept else theirs for ours, theirs, kept in zip(own, teacher.probabilities, sure)]
    )
    assert 0 < sum(sure) < len(sure)
    assert info.report.accuracy.value == pytest.approx(np.mean(combined.argmax(axis=1) == teacher.y))
    assert info.student.accuracy_alone.value == pytest.approx(np.mean(own.argmax(axis=1) == teacher.y))
    assert info.student.agreement > max(1 - 0.3, info.student.agreement_alone)
    for defer, held_out in (True, combined), (False, own):
        # The conformal quantile of the label's own examples, from the highest down.
        reached = sorted(held_out[teacher.y == column, column], reverse=True)
        lowest = reached[math.ceil(0.7 * (len(reached) + 1) - 1e-9) - 1]
        answers = predict(service, TEXTS, defer=defer, target_recall={"billing": 0.7})
        expected = probabilities(answers)[:, column] >= lowest
        assert [each.decision == "billing" for each in answers.predictions] == expected.tolist()


def test_a_second_run_scores_only_new_texts_and_trains_on_no_held_out_one(service):
    add_inputs(service, "t", PoolRequest(inputs=["A new text"]))
    info = distill(service, activate=False)
    assert service.scorer.scored == ["A new text"]
    assert (info.version, info.active, info.student.teacher_version) == (3, False, 1)
    [query] = service.scorer.trained
    assert (
        len(query.texts) == info.student.n_trained == len(POOL) + 1 - info.student.n_held_out + len(EXAMPLES)
    )
    labelled = {row["text"].strip(): row["label"] for row in EXAMPLES}
    taught = {
        text: info.labels[row.argmax()] for [text], row in zip(query.texts, query.targets) if text in labelled
    }
    assert (taught, query.multilingual) == (labelled, False)
    assert "weak_student" in warnings(info)


def test_answers_survive_a_failure_and_a_worker_that_cannot_train_fails_first(service, monkeypatch):
    for module in distilling, student:
        monkeypatch.setattr(module, "CHUNK_ROWS", 8)
    add_inputs(service, "t", PoolRequest(inputs=(new := [f"नया पाठ {n}" for n in range(20)])))
    with pytest.raises(NoEncoder):
        distill(Service(service.store, unable := Recording(tiny.scorer())))
    assert unable.scored == []

    def failing(query):
        if len(service.scorer.scored) >= 8:
            raise InvalidInput("invalid_request", "Broken.")
        return Recording.score(service.scorer, query)

    service.scorer.score = failing
    with pytest.raises(QuadCalError, match="Broken"):
        distill(service)
    del service.scorer.score
    distill(service)
    assert (sorted(service.scorer.scored), service.scorer.trained[-1].multilingual) == (sorted(new), True)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"max_disagreement": 0.01}, "needs 460 unlabelled texts, and the pool has 211"),
        ({"limit": 50}, "limit is 50"),
    ],
)
def test_too_small_a_pool_is_refused(service, body, message):
    with pytest.raises(InvalidInput, match=message):
        distill(service, **body)


def test_a_refit_can_leave_the_student_behind_and_a_rollback_brings_it_back(service):
    add_feedback(service, "t", FeedbackRequest(examples=FRESH[:5]))
    info = refit(service, feedback=True, student=False)
    assert (info.student, info.comparison.old_version) == (None, 2)
    assert "student_dropped" not in warnings(info)
    assert "no_student" in warnings(predict(service, ["a"], defer=False))
    with pytest.raises(Conflict, match="has no student"):
        student.export(service, "t", None)
    tasks.activate(service, "t", 2)
    tasks.delete_version(service, "t", 1)
    assert predict(service, ["a"], defer=False).predictions[0].answered_by == "student"


def test_the_student_still_serves_beside_its_refit_when_the_worker_is_down(service):
    def identity():
        raise WorkerUnreachable("It is down.")

    clear_pool(service, "t")
    elsewhere = refit(Service(service.store, tiny.scorer(revision="another")), activate=False)
    assert (elsewhere.same_as, elsewhere.student) == (2, None)
    service.scorer.identity = identity
    assert predict(Service(service.store, service.scorer), ["a"], defer=False).version == 2


def test_a_fit_that_became_active_meanwhile_stays_active(service):
    def train(query):
        refit(service, method="bc", student=False)
        return Recording.train(service.scorer, query)

    service.scorer.train = train
    info = distill(service)
    assert (info.version, info.active, "not_activated" in warnings(info)) == (4, False, True)


def test_a_classifier_saves_the_student_that_it_loaded(service, tmp_path):
    Classifier.load("t", tmp_path / "store").save("copy", tmp_path / "store")
    answers = (predict(service, TEXTS, task_id=name, defer=False).predictions for name in ("t", "copy"))
    assert next(answers) == next(answers)


def test_damaged_weights_are_refused_and_a_refit_recovers(service, tmp_path):
    weights = tmp_path / "store/t/2/student.onnx"
    weights.write_bytes(weights.read_bytes()[:-1] + b"?")
    with pytest.raises(Conflict, match=r"student\.onnx .* fails its checksum"):
        predict(service, ["a"])
    assert refit(service, method="bc").version == predict(service, ["a"]).version == 3


def test_a_loaded_student_counts_against_the_budget(service):
    history = service.registry.history("t")
    sizes = []
    for with_student in False, True:
        calibrator = (stored := history.open(2)).calibrator(with_student)
        sizes.append(stored.size)
    assert sizes[1] - sizes[0] == calibrator.student.network.bytes > 2**20


def test_no_near_copy_of_a_held_out_text_is_trained_on(service):
    texts = [f"{row['text'][:30]} (case {1000 * copy + 7})" for copy in (1, 2) for row in ROWS[80:]]
    clear_pool(service, "t")
    add_inputs(service, "t", PoolRequest(inputs=texts))
    info = distill(service, max_disagreement=0.3).student
    trained = Counter(
        text.partition(" (case")[0] for [text] in service.scorer.trained[-1].texts if "(case" in text
    )
    assert set(trained.values()) == {2}
    assert len(trained) + info.n_held_out == len(texts) / 2


def by_student(service, **body):
    return probabilities(predict(service, TEXTS, defer=False, **body))


def test_a_rename_keeps_the_student_with_no_training_and_no_pool(service):
    clear_pool(service, "t")
    before, info = catalogue.describe(service, "t"), refit(service, relabel={"billing": "payments"})
    assert (service.scorer.trained, service.scorer.scored) == ([], [])
    np.testing.assert_array_equal(by_student(service), by_student(service, version=2))
    assert (info.report.accuracy, info.cost) == (before.report.accuracy, before.cost)
    assert "payments" in predict(service, ["a"], defer=False).predictions[0].probabilities


@pytest.mark.parametrize(
    ("change", "columns"),
    [
        ({"examples": FRESH[:5]}, [0, 1, 2, 3]),
        ({"relabel": {"account": None}}, [1, 2, 3]),
        ({"examples": [row | {"label": "legal"} for row in FRESH[:5]]}, [0, 1, 2, 3, None]),
    ],
)
def test_a_refit_continues_from_the_old_weights_and_the_stored_features(service, change, columns):
    old, info = tasks.load(service, "t", None)[2].student, refit(service, **change)
    [query] = service.scorer.trained
    new = tasks.load(service, "t", None)[2].student
    assert (query.start.columns, new.held) == (columns, old.held)
    assert set(new.learned) >= set(old.learned)
    assert set(new.learned).isdisjoint(new.held)
    assert (info.student.max_disagreement, info.student.agreement >= 0.7) == (0.3, True)
    assert (info.comparison.old_ms_per_row > 0, info.comparison.new_ms_per_row) == (
        True,
        info.cost.ms_per_row,
    )
    assert by_student(service).shape == (len(TEXTS), len(columns))
    if "relabel" not in change and None not in columns:
        assert sorted(service.scorer.scored) == sorted(text.strip() for text in TEXTS[:5])


def test_a_draft_keeps_the_student_and_only_chooses_its_threshold_again(service):
    info = refit(service, examples=FRESH[:5], draft=True)
    assert (service.scorer.trained, info.student.n_held_out) == ([], 100)
    assert info.report.n_rows == len(tasks.load(service, "t", 3)[2].student.held_out.y)


@pytest.mark.parametrize("change", [{}, {"examples": FRESH[:5]}])
def test_a_student_that_learned_an_erased_text_starts_again(service, change):
    history = service.registry.history("t")
    learned = tasks.load(service, "t", None)[2].student.learned[0]
    tidy(history, lambda log: log.without(lambda record: record.key == learned))
    refit(service, **change)
    assert service.scorer.trained[-1].start is None
    assert learned not in tasks.load(service, "t", None)[2].student.learned


def test_a_refit_with_no_pool_says_why_it_has_no_student(service):
    clear_pool(service, "t")
    info = refit(service, examples=FRESH[:5])
    assert (info.student, "the pool has 0" in warnings(info)["student_dropped"]) == (None, True)
