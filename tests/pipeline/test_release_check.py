"""An evaluation compares a version with a baseline on the same rows, and measures slices of them."""

import numpy as np
import pytest

from quadcal.errors import InvalidInput, NotFound
from quadcal.evaluation.comparison import Marks, duel
from quadcal.service.service import Service
from quadcal.store.folder import FolderStore
from tests import data
from tests.calls import evaluate, fit, predict, refit, warnings
from tests.servers import running_api
from tests.tiny import TICKETS

FRESH = [
    row | {"id": n, "channel": ["mail", " chat", None, 7][n % 4]}
    for n, row in enumerate(data.rows([70, 70, 60], seed=1))
]


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """Version 1 is the raw model, 2 is calibrated, 3 renames a label and 4 merges two."""
    service = Service(FolderStore(tmp_path_factory.mktemp("release")), None)
    fit(service, examples=data.rows([20, 20, 20]), method="none")
    refit(service, method="lda")
    refit(service, relabel={"a": "alpha"}, activate=False)
    refit(service, relabel={"a": "b"}, activate=False)
    return service


def right(service, rows, **keys):
    return np.array(
        [each.label == row["label"] for each, row in zip(predict(service, rows, **keys).predictions, rows)]
    )


def test_the_comparison_and_the_slices_are_those_of_the_two_versions_predictions(service):
    rows = [{"log_probs": FRESH[0]["log_probs"], "channel": "none"}, *FRESH]
    result = evaluate(service, rows, baseline=1, by="channel", skip_unlabelled=True)
    old, new, comparison = right(service, FRESH, version=1), right(service, FRESH), result.comparison
    assert (comparison.old_accuracy.value, comparison.new_accuracy) == (old.mean(), result.report.accuracy)
    assert 0 < comparison.gain.low < comparison.gain.value == pytest.approx(new.mean() - old.mean())
    broken = np.flatnonzero(old & ~new).tolist()
    assert [each.id for each in comparison.changed_rows[: comparison.n_broken]] == broken
    assert comparison.changed_rows[0].row == f"examples[{broken[0] + 1}]"
    assert (comparison.n_fixed, comparison.n_changed) == ((new & ~old).sum(), len(comparison.changed_rows))
    assert all(each.old != each.new for each in comparison.changed_rows)
    for start, value in enumerate(["mail", "chat", "", "7"]):
        found = result.slices.pop(value)
        assert (found.n_rows, found.accuracy.value) == (50, new[start::4].mean())
        assert found.gain.value == pytest.approx(new[start::4].mean() - old[start::4].mean())
    assert not result.slices


def test_a_baseline_is_followed_through_renames_and_merges(service):
    renamed = [row | {"label": row["label"].replace("a", "alpha")} for row in FRESH]
    assert evaluate(service, renamed, version=3, baseline=2, priors={"alpha": 0.8}).comparison.n_changed == 0
    assert evaluate(service, FRESH, baseline=3).comparison.n_changed == 0
    merged = [row | {"label": row["label"].replace("a", "b")} for row in FRESH]
    answers = [each.label.replace("a", "b") for each in predict(service, FRESH).predictions]
    expected = np.mean([answer == row["label"] for answer, row in zip(answers, merged)])
    assert evaluate(service, merged, version=4, baseline=2).comparison.old_accuracy.value == expected


def test_versions_are_compared_on_the_labels_that_both_can_express(service):
    merged = [row | {"label": row["label"].replace("a", "b")} for row in FRESH]
    result = evaluate(service, FRESH, baseline=4, by="channel")
    found, reverse = result.comparison, evaluate(service, merged, version=4, baseline=2).comparison
    assert found.old_accuracy.value == right(service, merged, version=4).mean()
    assert (found.new_accuracy, found.n_broken) == (reverse.old_accuracy, reverse.n_fixed)
    assert found.gain.value == pytest.approx(-reverse.gain.value)
    assert np.mean([own.gain.value for own in result.slices.values()]) == pytest.approx(found.gain.value)
    assert result.report.accuracy.value == right(service, FRESH).mean() < found.new_accuracy.value
    assert "'a' and 'b'" in warnings(result)["baseline_labels_differ"]


def test_what_cannot_be_compared_or_sliced_is_refused(service):
    with pytest.raises(NotFound):
        evaluate(service, FRESH, baseline=9)
    for rows, by, message in [
        (FRESH, "region", "no row has it"),
        (FRESH, "log_probs", "must be text or numbers"),
        ([*FRESH, FRESH[0] | {"id": "x"}], "id", "the limit for by is 200"),
    ]:
        with pytest.raises(InvalidInput, match=message):
            evaluate(service, rows, by=by)


def test_the_column_of_a_files_slices_never_reaches_the_model(tmp_path, scorer, monkeypatch):
    fit(Service(FolderStore(tmp_path), scorer), examples=TICKETS[:20], method="lda")
    queries, score = [], scorer.score
    monkeypatch.setattr(scorer, "score", lambda query: queries.append(query) or score(query))
    lines = [
        f"My parcel {n} has not come,Written on a phone {n % 2},{row['label']}\n"
        for n, row in enumerate(TICKETS[20:30])
    ]
    file = {"file": "".join(["Message,Source note,label\n", *lines]).encode()}
    with running_api(tmp_path, scorer) as client:
        answer = client.post(
            "/calibrators/t/evaluate", files=file, data={"by": "source note", "baseline": 1}
        ).json()
        refused = client.post("/calibrators/t/evaluate", json={"examples": TICKETS[:2], "by": "text"}).json()
    assert [own["n_rows"] for own in answer["slices"].values()] == [5, 5]
    assert (bool(queries), "on a phone" in str(queries), answer["comparison"]["n_changed"]) == (
        True,
        False,
        0,
    )
    assert "which the model reads" in refused["detail"]


def test_the_paired_intervals_hold_and_are_narrower_than_either_versions():
    draw, held = np.random.default_rng(0), np.zeros(2)
    for _ in range(150):
        sizes, luck = draw.integers(1, 4, 150), draw.random(150)
        old, new = (
            Marks(luck < rate, np.zeros(150, bool), sizes * (luck < rate), 2.0 * sizes * (luck >= rate))
            for rate in (0.7, 0.75)
        )
        found = duel(old, new, np.arange(150), np.ones(150))
        held += [gain.low <= 0.05 <= gain.high for gain in (found.gain, found.micro_f1_gain)]
    assert (held >= 141).all()
    assert found.gain.high - found.gain.low < found.new_accuracy.high - found.new_accuracy.low
