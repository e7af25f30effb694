"""auto chooses its helper models by the data, and texts and labels in any script work."""

import shutil

import numpy as np
import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

from quadcal.failures import ModelMismatch
from quadcal.pipeline.dry_run import dry_run
from quadcal.schemas.requests import EvaluateRequest, FeedbackRequest, FitRequest
from quadcal.service.feedback import add_feedback
from quadcal.service.predict import evaluate
from quadcal.service.service import Service
from quadcal.store.folder import FolderStore
from quadcal.task.language import is_multilingual
from quadcal.task.text import head
from tests import tiny
from tests.calls import fit, predict, refit
from tests.tiny import TICKETS

ENGLISH = [row["text"] for row in TICKETS]
FOREIGN = [
    "मेरा पैसा दो बार कट गया",
    "请退款",
    "iPhoneが壊れた",
    "не работает",
    "لا أستطيع تسجيل الدخول",
    "ลืมรหัสผ่าน",
    "No puedo entrar en mi cuenta desde ayer por la tarde",
    "Saya tidak bisa masuk ke akun saya sejak kemarin",
]
SHORT_FOREIGN = ["Wo ist mein Paket?", "Je veux un remboursement", "Ne mogu se prijaviti na svoj račun"]
SHORT_ENGLISH = [
    "card lost",
    "pls refund asap",
    "lol ok thx",
    "WHERE IS MY ORDER",
    "sms otp delay",
    "Jack Miller",
]
NO_LANGUAGE = ["", "404 \0\ud800", "👍", "a8f3b2c1-4d5e-6f70-8192-a3b4c5d6e7f8", '{"code": [1, 2, 3]}']
PROBE = {"method": "probe", "options": {"features": "encoder"}}


@pytest.fixture(scope="module")
def helpers(encoder_folder, tmp_path_factory):
    others = {
        flag: tiny.save_encoder(tmp_path_factory.mktemp(flag), seed, "bytes")
        for seed, flag in enumerate(("multilingual_encoder", "entailment_model"), 1)
    }
    return {"encoder": encoder_folder, **others}


def labelled(texts, names=("a", "b")):
    return [{"text": f"{text} {n}", "label": names[n % len(names)]} for n, text in enumerate(texts)]


@pytest.mark.parametrize("text", FOREIGN + SHORT_FOREIGN)
def test_one_text_in_twenty_makes_a_task_multilingual(text):
    assert is_multilingual([{"text": each} for each in [*ENGLISH[:19], text]])
    assert not is_multilingual([{"text": each} for each in [*ENGLISH[:99], text]])


@pytest.mark.parametrize(
    "text", [*SHORT_ENGLISH, *NO_LANGUAGE, "reset password", "Café fee of 5 €", "The test takes 10 µs for π"]
)
def test_short_and_odd_texts_are_no_other_language(text):
    assert not is_multilingual([{"text": text}])


@given(
    st.lists(st.sampled_from(["a", "é", "कि", "क्षि", "👩‍👩‍👧", "🇮🇳", "น้ำ", "\r\n", "각"])), st.integers(0, 90)
)
def test_a_text_is_cut_between_characters(parts, length):
    text = "".join(parts)
    ends = [0, *(found.end() for found in regex.finditer(r"\X", text))]
    assert head(text, length) == text[: max(end for end in ends if end <= length)]


def test_the_encoder_follows_the_language_through_feedback(tmp_path, helpers):
    service = Service(FolderStore(tmp_path), tiny.scorer(**helpers))
    assert fit(service, examples=labelled(ENGLISH[:12]), **PROBE).runs == [helpers["encoder"]]
    before = predict(service, FOREIGN).predictions
    add_feedback(service, "t", FeedbackRequest(examples=labelled(FOREIGN)))
    assert refit(service, feedback=True).runs == [helpers["multilingual_encoder"]]
    after = predict(service, FOREIGN).predictions
    assert predict(service, FOREIGN, version=1).predictions == before != after

    moved = helpers | {
        "multilingual_encoder": str(shutil.copytree(helpers["multilingual_encoder"], tmp_path / "_m"))
    }
    assert predict(Service(service.store, tiny.scorer(**moved)), FOREIGN).predictions == after
    with pytest.raises(ModelMismatch):
        predict(Service(service.store, tiny.scorer(encoder=helpers["encoder"])), FOREIGN)


def test_a_stored_task_keeps_its_encoder_whatever_the_detector_says(tmp_path, helpers, monkeypatch):
    service = Service(FolderStore(tmp_path), tiny.scorer(**helpers))
    fit(service, examples=labelled(ENGLISH[:12]), **PROBE)
    before = predict(service, ENGLISH[:12]).predictions
    monkeypatch.setattr("quadcal.task.language._is_foreign", lambda text: True)
    assert predict(Service(service.store, service.scorer), ENGLISH[:12]).predictions == before


def test_a_fit_goes_on_with_the_models_that_load(tmp_path, helpers):
    missing = {"multilingual_encoder": "/no/such/encoder", "entailment_model": "/no/such/model"}
    service = Service(FolderStore(tmp_path), tiny.scorer(**helpers | missing))
    pairs = [
        {"title": row["text"], "body": row["text"][::-1], "label": row["label"]} for row in labelled(FOREIGN)
    ]
    for info in fit(service, examples=pairs, method="auto"), refit(service):
        details = " ".join(str(each) for each in info.warnings if each.code == "encoder_not_loaded")
        assert all(name in details for name in (helpers["encoder"], *missing.values()))
    assert len(predict(service, pairs).predictions) == len(pairs)


def test_labels_and_long_texts_in_any_script(tmp_path, helpers):
    names = ["काम", "कम", "退款", "استرداد"]
    service = Service(FolderStore(tmp_path), tiny.scorer(**helpers, max_context_tokens=200))
    keys = {"examples": labelled([*FOREIGN, *FOREIGN, "क्षि" * 500], names), "method": "auto"}
    info = fit(service, **keys)
    assert set(info.labels) == set(names)
    assert {"truncated"} == {each.code for each in info.warnings} & {"truncated", "similar_labels"}
    long = {
        "examples": labelled(["क्षि" * 500] * 4, names),
        "prompt": {"template": "{text}|{label}", "shots": 0},
    }
    rendered = dry_run(FitRequest(**long), service.scorer, service.limits).rendered
    assert set(regex.findall(r"\X", rendered.text)) == {"क्षि", "|"}
    assert {word: "".join(pieces) for word, pieces in rendered.label_tokens.items()} == {n: n for n in names}


class Hinting:
    """Adds the label, which is a text's last character, to the output of the helper model in one role."""

    def __init__(self, scorer, role):
        self.scorer, self.role, self.roles = scorer, role, []

    def __getattr__(self, name):
        return getattr(self.scorer, name)

    def embed(self, query):
        self.roles.append(query.role)
        found = self.scorer.embed(query)
        if query.role == self.role:
            found.vectors[:, :20] = np.array([[text.endswith("a") - 0.5] for text in query.inputs])
        return found


@pytest.mark.parametrize(("role", "flag"), [("entailment", "entailment_model"), ("encoder", "encoder")])
def test_a_pair_task_runs_only_the_model_that_helps(tmp_path, helpers, role, flag):
    scorer = Hinting(tiny.scorer(**helpers), role)
    service = Service(FolderStore(tmp_path), scorer)
    rows = [
        {"subject": f"{text[:20]} {'ab'[n % 2]}", "body": f"{text[-20:]} {'ab'[n % 2]}", "label": "ab"[n % 2]}
        for n, text in enumerate(ENGLISH[:70])
    ]
    template = {"template": "{subject} {body} is the whole of it, and so we file it under: {label}"}
    info = fit(service, examples=rows[:50], method="auto", prompt=template)
    assert info.runs == [helpers[flag]]
    scorer.roles.clear()
    answers = predict(service, rows[50:]).predictions
    assert ([each.label for each in answers], scorer.roles) == ([row["label"] for row in rows[50:]], [role])
    assert {type(each.atypical) for each in answers} == {bool}
    assert evaluate(service, "t", EvaluateRequest(examples=rows[50:])).report.accuracy.value == 1
