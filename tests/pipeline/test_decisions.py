"""Decisions by precision and by cost, the curves behind them, and the examples that explain an answer."""

import numpy as np
import pytest
from scipy.special import expit, ndtr
from sklearn.metrics import precision_recall_curve

from quadcal.errors import InvalidInput
from quadcal.evaluation.curves import precision_bounds, precision_recall
from quadcal.evaluation.heldout import HeldOut
from quadcal.server.access import Access
from quadcal.service.service import Service
from quadcal.settings import ServerSettings
from quadcal.store.folder import FolderStore
from tests import data
from tests.calls import fit, predict, probabilities, warnings
from tests.servers import problem, running_api
from tests.tiny import TICKETS

FRESH = data.rows([400, 400, 200], seed=1)


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    service = Service(FolderStore(tmp_path_factory.mktemp("decisions")), None)
    fit(service, examples=data.rows([120, 120, 60]), method="lda")
    return service


def binary(draw, rows, share):
    """Calibrated probabilities for a score that is 2 higher on positive rows."""
    y = draw.random(rows) < share
    chances = expit(2 * (2 * y + draw.normal(size=rows)) - 2 + np.log(share / (1 - share)))
    return HeldOut(np.column_stack([1 - chances, chances]), y.astype(int), np.arange(rows), np.ones(rows))


@pytest.mark.parametrize(("share", "live", "target"), [(0.5, 0.5, 0.85), (0.1, 0.1, 0.5), (0.5, 0.05, 0.25)])
def test_a_precision_target_is_met_nine_times_in_ten(share, live, target):
    draw, precisions = np.random.default_rng(0), []
    for _ in range(200):
        result = binary(draw, 300, share).with_priors(
            np.array([1 - share, share]), np.array([1 - live, live])
        )
        for threshold in [each for each, bound in precision_bounds(result) if bound >= target][:1]:
            cut = (np.log(threshold / (1 - threshold) * (1 - live) / live) + 2) / 2
            hits, alarms = live * ndtr(2 - cut), (1 - live) * ndtr(-cut)
            precisions.append(hits / (hits + alarms))
    assert len(precisions) > 150
    assert np.count_nonzero(np.array(precisions) < target) <= 20


def test_the_curve_is_part_of_scikit_learns():
    result = binary(np.random.default_rng(0), 400, 0.3)
    result.probabilities[:] = result.probabilities.round(2)
    precisions, recalls, thresholds = precision_recall_curve(result.y, result.probabilities[:, 1])
    curve = precision_recall(result, labels=2)
    assert (len(curve), curve[0].recall, len(precision_recall(result, labels=1000))) == (50, 1, 5)
    for point in curve:
        index = thresholds.tolist().index(point.threshold)
        assert (point.precision, point.recall) == pytest.approx((precisions[index], recalls[index]), abs=1e-4)


def test_target_precision_is_met_or_says_what_could_be(scored):
    response = predict(scored, FRESH, target_precision={"a": 0.85})
    hits = [row["label"] == "a" for row, each in zip(FRESH, response.predictions) if each.decision == "a"]
    assert (np.mean(hits) >= 0.85, len(hits) > 150, response.warnings) == (True, True, [])
    response = predict(scored, FRESH, target_precision={"c": 0.99})
    assert {each.decision for each in response.predictions} == {"a", "b"}
    highest = float(warnings(response)["precision_unsupported"].split("support is ")[1].split(". ")[0])
    assert not predict(scored, FRESH, target_precision={"c": highest}).warnings


def test_costs_give_the_cheapest_decision(scored):
    costs = {"c": {"a": 20, "b": 5}, "a": {"a": 0.2}}
    response = predict(scored, FRESH, costs=costs, priors={"c": 0.1}, top_k=3)
    for each in response.predictions:
        expected = {
            decided: sum(
                p * costs.get(true, {}).get(decided, true != decided)
                for true, p in each.probabilities.items()
            )
            for decided in "abc"
        }
        assert each.decision == min(expected, key=expected.get)
    assert any(each.decision != each.label for each in response.predictions)
    assert all(each.decision == each.label for each in predict(scored, FRESH, costs={}).predictions)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"costs": {"a": {"z": 2}}}, "costs names 'z'"),
        ({"target_precision": {"z": 0.5}}, "target_precision names 'z'"),
        ({"target_recall": {"a": 0.5, "b": 0.5}}, "one decision"),
        ({"target_precision": {"a": 0.5}, "costs": {}}, "one decision"),
    ],
)
def test_a_decision_that_cannot_be_made_is_refused(scored, keys, message):
    with pytest.raises(InvalidInput, match=message):
        predict(scored, FRESH[:1], **keys)


def test_precomputed_scores_are_explained_by_examples_of_their_own_label(scored):
    response = predict(scored, FRESH[:100], explain=1)
    sure = [each for each, row in zip(response.predictions, probabilities(response)) if row.max() > 0.9]
    assert np.mean([each.similar_examples[0].label == each.label for each in sure]) > 0.75


def test_explain_shows_examples_and_demonstrations_to_an_admin_alone(tmp_path, scorer):
    rows = [row | {"id": number} for number, row in enumerate(TICKETS[:30])]
    info = fit(
        Service(FolderStore(tmp_path), scorer), examples=[*rows, rows[5]], prompt={"demonstrations": rows[:2]}
    )
    body = {"task_id": info.task_id, "inputs": [rows[5]["text"], rows[0]["text"]], "explain": 3}
    with running_api(
        tmp_path, scorer, access=Access.from_settings(ServerSettings(), "admin", "caller")
    ) as client:
        refused = client.post("/predict", json=body, headers={"Authorization": "Bearer caller"})
        answer = client.post("/predict", json=body, headers={"Authorization": "Bearer admin"}).json()
    assert "needs an admin key" in problem(refused, 403)
    example, shown = (each["similar_examples"] for each in answer["predictions"])
    assert example[0] == rows[5] | {"similarity": pytest.approx(1, abs=1e-3)}
    assert (shown[0]["text"], len({each["text"] for each in example})) == (rows[0]["text"], 3)
    assert example == sorted(example, key=lambda each: -each["similarity"])
