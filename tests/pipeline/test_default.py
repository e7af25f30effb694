"""The fit that names no method: from no examples to more than the language model reads."""

import random
from collections import Counter

import numpy as np
import pytest

from quadcal.backends.local import load_scorer
from quadcal.methods import background
from quadcal.pipeline import memory, reuse, selection
from quadcal.pipeline.kinds.classification import fit as fitting
from quadcal.pipeline.kinds.classification import large
from quadcal.schemas.requests import FeedbackRequest
from quadcal.service import tasks
from quadcal.service.feedback import add_feedback, list_feedback, remove_feedback_row
from quadcal.service.promotion import export_version, import_version
from quadcal.service.service import Service
from quadcal.settings import ModelSettings
from quadcal.store.folder import FolderStore
from quadcal.task.descriptions import is_negation
from tests import tiny
from tests.calls import TEMPLATE, evaluate, fit, predict, probabilities, refit
from tests.tiny import TICKETS

LABELS = ["account", "billing", "shipping"]


def keyed(count, seed=0):
    """Texts whose label shows in their words, which even a random encoder tells apart."""
    draw, words = random.Random(seed), {"account": "password", "billing": "invoice", "shipping": "parcel"}
    return [
        {"text": f"{words[label]} {words[label]} {''.join(draw.choices('bcdfghjkl', k=9))}", "label": label}
        for label in draw.choices(LABELS, k=count)
    ]


@pytest.mark.parametrize("examples", [[], TICKETS[:1], keyed(7), ["Where is it?", "Why?"]])
def test_the_labels_names_are_enough(service, examples):
    info = fit(service, method=None, labels=[*LABELS, "technical", "legal"], examples=examples)
    assert (info.method, info.chosen["blend"]) == ("auto", {"guess": 1})
    assert "Text: This is about legal.\nCategory: legal" in info.prompt.instruction
    assert probabilities(predict(service, ["Hello", "Where is my parcel?"])).min() > 0
    assert refit(service, relabel={"legal": "law"}).labels[-1] == "law"


def test_a_stored_task_keeps_its_method(service):
    fit(service, examples=TICKETS[:24], method="quadcal")
    assert refit(service, examples=TICKETS[24:30]).method == "quadcal"


def test_a_negated_name_is_not_like_the_name(service):
    fit(service, method=None, labels=["spam", "not spam"], examples=[row["text"] for row in TICKETS[:12]])
    assert tasks.load(service, "t", None)[2].name_vectors["encoder"].any(axis=1).tolist() == [True, False]
    assert all(map(is_negation, ["non-toxic", "NOT_URGENT", "NotHate", "no refund", "kein Spam"]))
    assert not any(map(is_negation, ["notes", "no", "Nonprofit", "November", "passport", "card not working"]))


def test_the_second_encoder_joins_for_english_and_follows_a_change_of_labels(
    tmp_path, model_folder, encoder_folder
):
    second = tiny.save_encoder(tmp_path / "second", seed=1)
    settings = ModelSettings(model_folder, encoder=encoder_folder, second_encoder=second)
    service = Service(FolderStore(tmp_path / "store"), load_scorer(settings))
    assert fit(service, method=None, examples=TICKETS[:24]).second_encoder.name == str(second)
    before = probabilities(predict(service, ["Why two charges?"]))
    refit(service, relabel={"billing": "payments"})
    assert probabilities(predict(service, ["Why two charges?"])) == pytest.approx(before, abs=1e-4)
    assert len(refit(service, relabel={"payments": "account"}, examples=keyed(3)).runs) == 3
    russian = [{"text": f"Где моя посылка номер {n}?", "label": "ab"[n % 2]} for n in range(12)]
    assert fit(service, method=None, examples=russian).second_encoder is None


@pytest.mark.parametrize("keeps_model", [False, True])
def test_a_large_fit_has_the_language_model_read_only_some_rows(service, scorer, monkeypatch, keeps_model):
    for module in selection, large, fitting, memory, reuse:
        for name, value in ("TRIAL_ROWS", 60), ("CHECKED_ROWS", 90):
            monkeypatch.setattr(module, name, value, raising=False)
    monkeypatch.setattr(background, "MAX_LANDMARKS", 100)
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
