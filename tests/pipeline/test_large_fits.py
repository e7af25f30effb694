"""Tests fits of many rows, with the sizes at which they begin scaled down."""

from collections import Counter
from unittest.mock import Mock

import numpy as np
import pytest

from quadcal.backends.local import load_scorer
from quadcal.errors import InvalidInput, Unavailable
from quadcal.methods import Auto, background
from quadcal.pipeline import memory, reuse, selection
from quadcal.pipeline.kinds.classification import fit as fitting
from quadcal.pipeline.kinds.classification import large
from quadcal.pipeline.sources.second_encoder import SecondEncoder
from quadcal.schemas.requests import FeedbackRequest
from quadcal.service.feedback import add_feedback, list_feedback, remove_feedback_row
from quadcal.service.promotion import export_version, import_version
from quadcal.service.service import Service
from quadcal.settings import ModelSettings
from quadcal.store.folder import FolderStore
from tests import tiny
from tests.calls import TEMPLATE, evaluate, fit, predict, probabilities, refit, warnings
from tests.pipeline.test_default import LABELS, keyed
from tests.servers import running_api


@pytest.fixture(autouse=True)
def small_sizes(monkeypatch):
    for module in selection, large, fitting, memory, reuse:
        for name, value in ("TRIAL_ROWS", 60), ("CHECKED_ROWS", 90):
            monkeypatch.setattr(module, name, value, raising=False)
    monkeypatch.setattr(background, "MAX_LANDMARKS", 100)


@pytest.mark.parametrize("keeps_model", [False, True])
def test_a_large_fit_has_the_language_model_read_only_some_rows(service, scorer, monkeypatch, keeps_model):
    monkeypatch.setattr("quadcal.methods.earning._MIN_ROWS", 1000 if keeps_model else 0)
    monkeypatch.setattr("quadcal.methods.earning._DECISIVE_HELPER_SHARE", 0)
    monkeypatch.setattr("quadcal.methods.earning._MIN_HELPER_SHARE", 0)
    scored, score = Counter(), scorer.score
    monkeypatch.setattr(scorer, "score", lambda query: scored.update(map(str, query.inputs)) or score(query))
    rows, fresh = keyed(240), keyed(30, seed=1)
    info = fit(service, method=None, examples=rows + rows[:20], prompt=TEMPLATE)
    assert (len(scored) <= (91 if keeps_model else 61), len(scored) > 61) == (True, keeps_model)
    assert (info.n_examples, info.report.n_rows, "tiny" in info.runs) == (260, 90, keeps_model)
    assert info.report.learning_curve.points[-1].rows > 200
    assert {"auto", "quadcal"} <= {own.method for own in info.report.methods}
    assert evaluate(service, fresh).report.accuracy.value > 0.9
    [last] = predict(service, [rows[-1]], explain=1, max_error=0.2).predictions
    assert last.similar_examples[0].text == rows[-1]["text"]

    # The features that were computed are kept, through an export too.
    import_version(service, "copy", export_version(service, "t", None, True)[1], activate=True)
    scored.clear()
    for task_id in "copy", "t":
        again = refit(service, task_id, relabel={"billing": "payments"})
        assert (again.report.accuracy, again.comparison is not None, scored) == (
            info.report.accuracy,
            True,
            {},
        )
    add_feedback(service, "t", FeedbackRequest(examples=fresh[:9], sampling="random"))
    assert refit(service, feedback=True).n_examples == 269
    for row in list_feedback(service, "t", None, 9).items:
        remove_feedback_row(service, "t", row.row)
    assert refit(service, method="lda").report.n_rows == 260
    assert np.isfinite(probabilities(predict(service, fresh, version=3))).all()


@pytest.fixture
def lessons(scorer, monkeypatch):
    """Turns fine-tuning on, and lists what it was trained on."""
    queries, train = [], scorer.train
    monkeypatch.setattr(large, "MIN_TUNED_ROWS", 50)
    monkeypatch.setattr("quadcal.backends.torch.training._MIN_UPDATES", 40)
    monkeypatch.setattr(scorer, "train", lambda query: queries.append(query) or train(query))
    return queries


@pytest.mark.parametrize("wins", [True, False])
def test_the_encoder_is_fine_tuned_on_rows_that_are_not_measured(
    service, scorer, tmp_path, lessons, monkeypatch, wins
):
    def weights(self, held_out, y):
        return {"tuned" if wins and "tuned" in held_out else "encoder": 1.0}

    monkeypatch.setattr(Auto, "_weights", weights)
    rows, fresh = keyed(200), keyed(30, seed=1)
    info = fit(service, method=None, examples=rows + rows[:40], prompt=TEMPLATE)
    assert (info.tuned_encoder is not None, any("fine-tuned" in name for name in info.runs)) == (wins, wins)
    checked = service.registry.history("t").open(1).fit()[0].checked.rows
    assert {row.fields["text"] for row in checked}.isdisjoint(text for [text] in lessons[0].texts)
    assert evaluate(service, fresh).report.accuracy.value > 0.7
    before = probabilities(predict(service, fresh, explain=1, max_error=0.2))

    # A rename needs no training, through an export too. A merge does.
    import_version(service, "copy", export_version(service, "t", None, True)[1], activate=True)
    assert refit(service, "copy", relabel={"billing": "payments"}).comparison
    assert probabilities(predict(service, fresh, task_id="copy")) == pytest.approx(before, abs=1e-4)
    assert len(lessons) == 1
    refit(service, "copy", relabel={"payments": "account"})
    assert [query.targets.shape[1] for query in lessons] == [3, 2]

    [[text], *_] = lessons[0].texts
    with running_api(tmp_path, scorer) as api:
        assert api.post("/calibrators/t/erase", json={"texts": [text]}).json()["rows"] >= 1
    assert probabilities(predict(service, fresh)) == pytest.approx(before, abs=0.2)
    assert (refit(service).tuned_encoder is not None, [text] in lessons[-1].texts) == (wins, False)
    assert refit(service, method="lda").tuned_encoder is None


@pytest.mark.parametrize(
    "error", [InvalidInput("unsupported_by_backend", "No."), Unavailable("out_of_memory", "No.")]
)
def test_a_large_fit_goes_on_if_the_worker_cannot_train(service, scorer, lessons, monkeypatch, error):
    monkeypatch.setattr(scorer, "train", Mock(side_effect=error))
    info = fit(service, method=None, examples=keyed(200), prompt=TEMPLATE)
    assert (info.tuned_encoder, "encoder_not_loaded" in warnings(info)) == (
        None,
        error.code == "out_of_memory",
    )


def test_the_second_encoder_reads_only_the_first_rows(tmp_path, model_folder, encoder_folder, monkeypatch):
    monkeypatch.setattr(SecondEncoder, "most_rows", 120)
    second = tiny.save_encoder(tmp_path / "second", seed=1)
    scorer = load_scorer(ModelSettings(model_folder, encoder=encoder_folder, second_encoder=second))
    service = Service(FolderStore(tmp_path / "store"), scorer)
    fit(service, method=None, examples=keyed(200), prompt=TEMPLATE)
    refit(service, relabel={"billing": "account"})
    refit(service, examples=[row for row in keyed(9, seed=2) if row["label"] != "billing"])
    for version in 1, 2, 3:
        training = service.registry.history("t").open(version).training_set()
        assert (
            120
            <= len(training.blocks["second"])
            < 130
            < len(training.blocks["encoder"])
            == len(training.rows)
        )
    assert evaluate(service, keyed(30, seed=1), version=1).report.accuracy.value > 0.9


def test_a_label_that_only_later_rows_have_is_learned(service, monkeypatch):
    def legal(numbers):
        return [{"text": f"lawsuit lawsuit {row['text'][-9:]}", "label": "legal"} for row in keyed(*numbers)]

    monkeypatch.setattr("quadcal.methods.earning._MIN_ROWS", 1000)
    assert (
        "tiny" in fit(service, method=None, prompt=TEMPLATE, examples=keyed(150), history=legal((30, 2))).runs
    )
    assert evaluate(service, legal((20, 7))).report.accuracy.value > 0.8
    assert evaluate(service, keyed(30, seed=1)).report.accuracy.value > 0.8


@pytest.mark.parametrize("labelled", [0, 30])
def test_labelled_rows_come_before_any_number_of_texts(service, labelled):
    examples = keyed(labelled) + [row["text"] for row in keyed(300, seed=1)]
    info = fit(service, method=None, labels=LABELS, examples=examples, estimate_size=330)
    assert (info.n_examples, info.report.n_rows if info.report else 0) == (300 + labelled, labelled)
