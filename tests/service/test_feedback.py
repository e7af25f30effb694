import numpy as np
import pytest

from quadcal.errors import InvalidInput
from quadcal.limits import Limits
from quadcal.schemas.requests import FeedbackRequest, SuggestRequest
from quadcal.service import tasks
from quadcal.service.examples import draw_plane
from quadcal.service.feedback import add_feedback, clear_feedback, feedback_status
from quadcal.service.labelling import suggest_inputs
from quadcal.service.service import Service
from tests import data
from tests.calls import TEMPLATE, copies, fit, predict, probabilities, refit, warnings
from tests.tiny import TICKETS


def send(service, rows, **keys):
    return add_feedback(service, "t", FeedbackRequest(examples=rows, **keys))


def pending(service):
    return feedback_status(service, "t").pending


@pytest.mark.parametrize("method", ["quadcal", "auto"])
def test_only_new_rows_are_scored_and_the_fit_is_that_of_a_fresh_upload(service, scorer, monkeypatch, method):
    fit(service, examples=TICKETS[:30], prompt=TEMPLATE, method=method)
    corrected = TICKETS[0] | {"label": "billing"}
    send(service, [TICKETS[1], corrected, TICKETS[30] | {"label": "account"}])
    for _ in range(2):  # as a retry would
        send(service, TICKETS[30:36], sampling="random")
    assert pending(service) == 7
    scored, score = [], scorer.score
    monkeypatch.setattr(scorer, "score", lambda query: scored.extend(query.inputs) or score(query))
    new = refit(service, feedback=True)
    assert sorted(each["text"] for each in scored) == sorted(row["text"] for row in TICKETS[30:36])
    assert (
        new.n_examples,
        new.comparison.feedback.n_rows,
        new.comparison.earlier.n_rows,
        pending(service),
    ) == (36, 7, 29, 0)
    fit(service, task_id="fresh", examples=[corrected, *TICKETS[1:36]], prompt=TEMPLATE, method=method)
    np.testing.assert_allclose(
        *(probabilities(predict(service, ["hi"], task_id=name)) for name in ("t", "fresh")), atol=2e-2
    )
    with pytest.raises(InvalidInput, match="already has all"):
        refit(service, feedback=True)


def test_neither_version_is_measured_on_rows_that_it_saw(service):
    """With random labels, a probe gets its own rows right and any others by chance."""
    labels = np.random.default_rng(0).choice(["a", "b"], 160)
    rows = [row | {"label": label} for row, label in zip(TICKETS, labels)]
    old = fit(service, examples=rows[:80], prompt=TEMPLATE, method="probe")
    send(service, rows[80:], sampling="random")
    direct = np.mean([each.label for each in predict(service, rows[80:]).predictions] == labels[80:])
    new = refit(service, feedback=True)
    found = new.comparison
    assert found.earlier.old_accuracy.value == pytest.approx(old.report.accuracy.value)
    assert found.feedback.old_accuracy.value == pytest.approx(direct)
    assert found.overall.new_accuracy == new.report.accuracy
    assert found.overall.gain.low < 0 < found.overall.gain.high


def test_feedback_that_teaches_something_shows_a_gain(service):
    fit(service, examples=[row | {"label": "ab"[row["label"] == "a"]} for row in data.rows([4, 4])])
    send(service, data.rows([40, 40], seed=1, signal=4), sampling="random")
    assert refit(service, feedback=True).comparison.feedback.gain.low > 0.5


def test_bad_feedback_is_refused_and_stale_feedback_skipped(service, tmp_path):
    fit(service, examples=TICKETS[:30], prompt=TEMPLATE)
    for row, code in (
        ({"text": "x"}, "missing_label"),
        ({"text": "x", "label": "sales"}, "unknown_label"),
        ({"label": "billing"}, "missing_field"),
        ({"log_probs": {"billing": -1}, "label": "billing"}, "text_required"),
    ):
        with pytest.raises(InvalidInput) as raised:
            send(service, [TICKETS[40], row])
        assert raised.value.code == code
    assert pending(service) == 0
    send(
        service,
        [{"text": "swordfish", "label": "billing", "email": "private"}, {"text": "y", "label": "ACCOUNT"}],
    )
    assert (copies(tmp_path, "swordfish"), copies(tmp_path, "private")) == (1, 0)
    fit(service, examples=[row for row in TICKETS[:30] if row["label"] != "account"], prompt=TEMPLATE)
    assert "1 rows" in warnings(refit(service, feedback=True))["feedback_skipped"]
    tasks.delete(service, "t")
    assert [path.name for path in (tmp_path / "t").iterdir()] == ["deleted-3"]


def test_examples_that_share_a_line_number_are_still_separate_rows(service):
    rows = [
        {"log_probs": {k: round(v, 1) for k, v in row["log_probs"].items()}} for row in data.rows([20, 20])
    ]
    rows = [row | {"label": own["label"], "_line": 1} for row, own in zip(rows, data.rows([20, 20]))]
    old = fit(service, examples=rows, method="logistic")
    assert "duplicate_examples" not in warnings(old)
    send(service, data.rows([1, 0], seed=1))
    found = refit(service, feedback=True).comparison
    assert (found.feedback.n_rows, found.earlier.n_rows) == (1, 40)
    assert found.earlier.old_accuracy == old.report.accuracy


def test_a_corrected_demonstration_is_applied_at_the_next_refit(service):
    shown, keys = (
        {"text": "I was charged twice", "label": "account"},
        {"examples": TICKETS[:16], "method": "bc"},
    )
    fit(service, prompt=TEMPLATE | {"demonstrations": [shown]}, **keys)
    send(service, [shown])
    assert pending(service) == 0
    send(service, [{"text": "i was charged twice ", "label": "billing"}])
    assert pending(service) == 1
    new = refit(service, feedback=True)
    corrected = [shown | {"label": "billing"}]
    assert (new.prompt.demonstrations, new.n_examples, pending(service)) == (corrected, 16, 0)
    fit(service, task_id="fresh", prompt=TEMPLATE | {"demonstrations": corrected}, **keys)
    before, after, fresh = (
        probabilities(predict(service, ["hi"], **which))
        for which in ({"version": 1}, {}, {"task_id": "fresh"})
    )
    np.testing.assert_allclose(after, fresh, atol=1e-5)
    assert not np.allclose(after, before, atol=1e-5)


def test_the_latest_label_wins_on_rounded_scores(service):
    def labels_after(*requests, **keys):
        for request in requests:
            send(service, [{"log_probs": scores} | row for row in request], **keys)
        version = refit(service, feedback=True).version
        assert pending(service) == 0
        rows = service.registry.history("t").open(version).training_set().rows
        return "".join(sorted(row.label for row in rows if row.log_probs == scores))

    scores, a, b = {"a": -0.5, "b": -1.25}, {"label": "a"}, {"label": "b"}
    fit(service, examples=data.rows([4, 4]), method="bc")
    assert labels_after([a], [b]) == "b"
    clear_feedback(service, "t")
    assert labels_after([a]) == "a"
    # Rows of one request are different inputs, and a retry adds nothing.
    assert labels_after([b] * 11 + [a], [b] * 11 + [a]) == "a" + "b" * 11
    # So are rows with different IDs, and the draws of a random sample.
    assert labels_after([b | {"id": 1}], [a | {"id": 2}], [a | {"id": 1}]) == "aaa" + "b" * 11
    assert labels_after([a], [a], sampling="random") == "aaaaa" + "b" * 11


def test_feedback_is_counted_after_the_examples_were_erased(service, tmp_path):
    fit(service, examples=data.rows([5, 5]), method="bc")
    (tmp_path / "t/1/examples.jsonl").unlink()
    send(service, data.rows([1, 2], seed=1))
    status = feedback_status(service, "t")
    assert (status.received, status.pending) == (3, 3)


def test_feedback_past_max_scores_is_refused(service):
    fit(service, examples=data.rows([5, 5]), method="bc")
    limited = Service(service.store, None, Limits(max_scores=20))
    with pytest.raises(InvalidInput, match="--max-scores"):
        send(limited, data.rows([6, 5], seed=1))
    assert send(limited, data.rows([5, 5], seed=1)).accepted == feedback_status(service, "t").received == 10


def test_suggestions_are_the_closest_calls_among_what_has_no_label(service):
    fit(service, examples=TICKETS[:30], prompt=TEMPLATE)
    send(service, TICKETS[30:32])
    texts = [row["text"] for row in TICKETS[:50]]
    items = suggest_inputs(service, "t", SuggestRequest(inputs=[*texts, *texts, " "], count=5)).items
    second, first = np.sort(probabilities(predict(service, texts[32:])))[:, -2:].T
    assert [item.index for item in items] == (32 + np.argsort(first - second)[:5]).tolist()
    assert suggest_inputs(service, "t", SuggestRequest(inputs=texts[:32])).items == []


@pytest.mark.parametrize("options", [{"shrinkage": 0}, {"shrinkage": 0, "normalize": True}])
def test_the_picture_of_two_labels_is_the_calibrator_itself(service, options):
    fit(service, examples=data.rows([30, 20]), options=options, priors={"a": 0.2})
    plane = draw_plane(service, "t", None)
    points = np.array(plane.points)
    for label, ellipse in enumerate(plane.ellipses):
        own = points[points[:, 2] == label, :2]
        np.testing.assert_allclose(ellipse.mean, own.mean(axis=0), atol=1e-3)
        np.testing.assert_allclose(ellipse.covariance, np.cov(own.T), atol=1e-3)
    (left, right), (bottom, top) = plane.bounds
    cells = [(across, up) for across in range(0, 120, 7) for up in range(0, 120, 7)]
    inputs = [
        {
            "log_probs": {
                "a": left + (right - left) * (x + 0.5) / 120,
                "b": bottom + (top - bottom) * (y + 0.5) / 120,
            }
        }
        for x, y in cells
    ]
    assert ["ab"[plane.regions[y][x]] for x, y in cells] == [
        each.label for each in predict(service, inputs).predictions
    ]


def test_the_picture_of_more_labels_has_each_ellipse_on_its_points(service):
    fit(service, examples=data.rows([30] * 5), options={"shrinkage": 0})
    plane = draw_plane(service, "t", None)
    points = np.array(plane.points)
    for label, ellipse in enumerate(plane.ellipses):
        own = points[points[:, 2] == label, :2]
        np.testing.assert_allclose(
            [ellipse.mean, *ellipse.covariance], [own.mean(axis=0), *np.cov(own.T)], atol=1e-3
        )
