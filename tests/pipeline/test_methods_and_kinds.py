"""Every method, scoring and kind, through fit, store and predict."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from scipy.special import softmax

from quadcal.errors import Conflict, InvalidInput, UpstreamFailed
from quadcal.methods.registry import METHODS
from quadcal.pipeline.fit import plan_and_fit
from quadcal.pipeline.predict import predict_rows, read_inputs
from quadcal.pipeline.specs import PredictSpec
from quadcal.schemas.requests import FeedbackRequest, FitRequest, ScoreRequest
from quadcal.service import catalogue
from quadcal.service.feedback import add_feedback
from quadcal.service.score import score_labels
from quadcal.service.service import Service
from quadcal.store.folder import FolderStore
from tests import data, oracle, tiny
from tests.calls import TEMPLATE, evaluate, fit, predict, probabilities, refit, warnings
from tests.tiny import TICKETS

LABELS = ["account", "billing", "shipping", "technical"]
NEW = [row["text"] for row in TICKETS[100:104]]
OPTIONS = {"proca": {"restarts": 2}}


def raw_scores(scorer, texts, prompt=TEMPLATE):
    return np.array(score_labels(ScoreRequest(prompt=prompt, labels=LABELS, inputs=texts), scorer).log_probs)


@pytest.mark.parametrize("method", METHODS)
def test_each_method_takes_only_what_it_needs_and_survives_a_restart(service, scorer, tmp_path, method):
    examples = {"labels": TICKETS[:24], "texts": [row["text"] for row in TICKETS[:24]], "nothing": []}[
        METHODS[method].needs
    ]
    info = fit(
        service,
        method=method,
        examples=examples,
        labels=LABELS,
        prompt=TEMPLATE,
        options=OPTIONS.get(method, {}),
    )
    assert (info.report is not None) == (METHODS[method].needs == "labels")
    restarted = Service(FolderStore(tmp_path), scorer)
    assert catalogue.describe(restarted, "t") == info
    assert predict(restarted, NEW) == predict(service, NEW)
    np.testing.assert_allclose(
        probabilities(predict(service, NEW[:1])), probabilities(predict(service, NEW))[:1], atol=1e-3
    )


@pytest.mark.parametrize("scoring", ["mean", "first_token", "channel"])
@pytest.mark.parametrize("method", [name for name in METHODS if name != "probe"])
def test_label_score_methods_work_on_every_scoring(scorer, method, scoring):
    request = FitRequest(
        method=method, scoring=scoring, examples=TICKETS[:16], options=OPTIONS.get(method, {})
    )
    calibrator = plan_and_fit(request, scorer, report=False).calibrator
    answers = predict_rows(calibrator, read_inputs(calibrator.task, NEW, "inputs"), PredictSpec(), scorer)
    np.testing.assert_allclose(answers.probabilities.sum(axis=1), 1)


def test_cc_and_pmi_dc_score_their_own_inputs(service, scorer):
    prompt = TEMPLATE | {"demonstrations": TICKETS[:2]}
    scores = raw_scores(scorer, NEW, prompt)
    fit(service, method="cc", labels=LABELS, prompt=prompt, options={"placeholders": ["x", ""]})
    bias = np.log(np.exp(raw_scores(scorer, ["x", ""], prompt)).mean(axis=0))
    np.testing.assert_allclose(
        probabilities(predict(service, NEW)), softmax(scores - bias, axis=1), atol=1e-4
    )
    fit(service, method="pmi_dc", labels=LABELS, prompt=prompt)
    bias = [
        sum(oracle.continuation(tiny.model(), tiny.tokenizer(), "Team:", f" {label}")) for label in LABELS
    ]
    np.testing.assert_allclose(
        probabilities(predict(service, NEW)), softmax(scores - bias, axis=1), atol=1e-4
    )


def test_batch_calibration_is_frozen_unless_asked(service):
    fit(service, method="bc", examples=data.rows([30, 30], signal=8))
    one_class = [row for row in data.rows([40, 40], seed=1, signal=8) if row["label"] == "b"]
    assert {p.label for p in predict(service, one_class).predictions} == {"b"}
    whole = predict(service, one_class, batch_mean="request")
    assert {p.label for p in whole.predictions} == {"a", "b"}
    first = predict(service, one_class[:3], batch_mean="running")
    assert "small_batch" in warnings(first)
    second = predict(service, one_class[3:], batch_mean="running", running_mean=first.running_mean)
    np.testing.assert_allclose(probabilities(second), probabilities(whole)[3:])
    assert second.running_mean.count == 40


def test_precomputed_inputs_match_text_and_need_no_model(service, scorer, counting):
    fit(service, examples=TICKETS[:24], prompt=TEMPLATE)
    expected = probabilities(predict(service, NEW))
    inputs = [{"log_probs": dict(zip(LABELS, row))} for row in raw_scores(scorer, NEW).tolist()]
    np.testing.assert_allclose(probabilities(predict(service, [NEW[0], *inputs[1:]])), expected, atol=1e-4)
    counting.calls.clear()
    np.testing.assert_allclose(probabilities(predict(service, inputs)), expected, atol=1e-4)
    assert counting.calls == []
    refit(service, method="probe")
    with pytest.raises(InvalidInput, match=r"inputs\[1\] cannot be log_probs"):
        predict(service, [NEW[0], inputs[1]])


def test_a_refit_calls_the_model_only_for_what_is_not_stored(service, counting):
    first = fit(service, examples=TICKETS[:24], prompt=TEMPLATE)
    for method, calls in [
        ("lda", []),
        ("probe", []),
        ("auto", ["embed"]),  # It asks whether the worker has a second encoder.
        ("cc", ["score"]),
        ("quadcal", []),
    ]:
        counting.calls.clear()
        info = refit(service, method=method)
        # One empty text is embedded, to see that the encoder is still the same.
        assert (info.method, counting.calls) == (method, ["identity", "embed", *calls])
    assert (info.version, info.report.accuracy, info.model) == (6, first.report.accuracy, first.model)
    assert predict(service, NEW).predictions == predict(service, NEW, version=1).predictions


def test_features_cost_no_extra_pass_and_only_the_report_uses_the_encoder(service, counting):
    fit(service, examples=TICKETS[:24], prompt=TEMPLATE, method="probe")
    predict(service, NEW)
    # The encoder reads the labels' names, and then the texts.
    assert [call for call in counting.calls if call != "identity"] == ["score", "embed", "embed", "score"]


def test_an_encoder_only_calibrator_skips_the_language_model(service, counting):
    info = fit(
        service, examples=TICKETS[:24], prompt=TEMPLATE, method="probe", options={"features": "encoder"}
    )
    assert info.encoder is not None
    counting.calls.clear()
    [prediction] = predict(service, NEW[:1]).predictions
    assert (counting.calls, prediction.raw, type(prediction.atypical)) == (["embed"], None, bool)
    assert predict(service, NEW[:1], raw=True).predictions[0].raw.label in LABELS


@pytest.mark.parametrize(("encoder", "warned"), [("none", False), ("/no/such/folder", True)])
def test_auto_does_without_an_encoder(tmp_path, encoder, warned):
    info = fit(
        Service(FolderStore(tmp_path), tiny.scorer(encoder=encoder)), examples=TICKETS[:24], method="auto"
    )
    assert info.encoder is None
    assert ("encoder_not_loaded" in warnings(info)) == warned


def test_another_model_or_encoder_is_a_conflict(service, tmp_path, tmp_path_factory):
    fit(service, examples=TICKETS[:24], prompt=TEMPLATE)
    with pytest.raises(Conflict, match=r"float32.*bfloat16.*refit it"):
        predict(Service(FolderStore(tmp_path), tiny.scorer(tiny.model().bfloat16())), NEW)
    refit(service, method="probe", options={"features": "encoder"})
    other = tiny.scorer(encoder=tiny.save_encoder(tmp_path_factory.mktemp("other"), seed=1))
    with pytest.raises(Conflict, match="other"):
        predict(Service(FolderStore(tmp_path), other), NEW)


CHOICES = [
    {
        "text": "It is late so",
        "choices": ["we wait.", "we wait.", "I want a refund."],
        "domain_premise": " so",
    },
    {"text": "It broke because", "choices": ["of rain.", "it fell.", "the app crashed."]},
]


@pytest.mark.parametrize(("method", "scoring"), [("none", "sum"), ("none", "mean"), ("pmi_dc", "sum")])
def test_choice(service, method, scoring):
    keys = {"prompt": {"template": " {text} {label}"}, "options": {"domain_premise": "The answer:"}}
    fit(service, kind="choice", method=method, scoring=scoring, **keys)

    def log_prob(context, choice):
        values = oracle.continuation(tiny.model(), tiny.tokenizer(), context, f" {choice}")
        return np.mean(values) if scoring == "mean" else sum(values)

    for row, prediction in zip(CHOICES, predict(service, CHOICES).predictions):
        choices = list(dict.fromkeys(row["choices"]))
        scores = np.array([log_prob(f" {row['text']}", choice) for choice in choices])
        if method == "pmi_dc":
            scores -= [log_prob(row.get("domain_premise", "The answer:"), choice) for choice in choices]
        assert prediction.probabilities == pytest.approx(dict(zip(choices, softmax(scores))), abs=1e-3)
        assert prediction.label == row["choices"][prediction.index] == choices[scores.argmax()]


def test_choice_reports_on_labelled_examples_and_names_bad_rows(service):
    fit(service, kind="choice")
    answers = [row | {"label": p.label} for row, p in zip(CHOICES, predict(service, CHOICES).predictions)]
    assert fit(service, kind="choice", examples=answers).report.accuracy.value == 1
    assert evaluate(service, answers).report.accuracy.value == 1
    with pytest.raises(InvalidInput, match=r"examples\[0\]: the label 'no' is not among"):
        fit(service, kind="choice", examples=[CHOICES[0] | {"label": "no"}])
    with pytest.raises(InvalidInput, match="the label '0' is not among"):
        evaluate(service, [CHOICES[0] | {"label": 0}])
    with pytest.raises(InvalidInput, match=r"inputs\[1\] must have choices"):
        predict(service, [CHOICES[0], "bare"])
    with pytest.raises(InvalidInput, match="coverage needs fixed labels"):
        predict(service, CHOICES, coverage=0.9)


def test_choices_that_the_scoring_cannot_tell_apart_are_refused(service):
    fit(service, kind="choice", scoring="first_token")
    with pytest.raises(InvalidInput, match="'the cat' and 'the dog' have the same first token"):
        predict(service, [{"text": "Who?", "choices": ["the cat", "the dog"]}])


def test_generation_calibrates_the_first_token(service):
    def distribution(text):
        ids = tiny.tokenizer().encode(f"Ticket: {text}\nTeam:", return_tensors="pt")
        with torch.inference_mode():
            return tiny.model()(ids).logits[0, -1].softmax(-1).numpy()

    assert fit(service, kind="generation", prompt=TEMPLATE, max_tokens=1).method == "cc"
    bias = np.min([distribution(text) for text in ("N/A", "", "[MASK]")], axis=0)
    texts = [row["text"] for row in TICKETS[:30]]
    predictions = predict(service, texts, raw=True).predictions
    for text, prediction in zip(texts, predictions):
        given = distribution(text)
        top = np.argsort(-given)[:100]
        best = top[np.argmax(given[top] / given[top].sum() - bias[top] / bias[top].sum())]
        assert [prediction.label, prediction.raw.label] == [
            tiny.tokenizer().decode([t], skip_special_tokens=True).strip() for t in (best, top[0])
        ]
    assert any(p.label != p.raw.label for p in predictions)
    assert predict(service, texts[:1]).predictions[0].raw is None


@pytest.mark.parametrize(("kind", "usable"), [("choice", "none, pmi_dc"), ("generation", "cc, none")])
def test_a_method_that_does_not_suit_the_kind_names_those_that_do(service, kind, usable):
    with pytest.raises(InvalidInput, match=f"makes no sense for a {kind} task. Use one of: {usable}"):
        fit(service, kind=kind, method="quadcal")


@pytest.mark.parametrize("method", ["probe", "lda"])
@pytest.mark.parametrize("change", [lambda states: states[:, :, 1:], lambda states: None])
def test_features_of_another_width_than_the_stored_ones_are_refused(
    service, scorer, monkeypatch, method, change
):
    fit(service, examples=TICKETS[:24], prompt=TEMPLATE, method=method)
    add_feedback(service, "t", FeedbackRequest(examples=TICKETS[24:26]))
    score = scorer.score
    monkeypatch.setattr(scorer, "score", lambda query: replace(s := score(query), states=change(s.states)))
    calls = partial(predict, service, NEW), partial(evaluate, service, TICKETS[30:34])
    for call in (*calls, partial(refit, service, feedback=True)):
        with pytest.raises(UpstreamFailed, match="fitted on"):
            call()
    assert service.store.versions("t") == [1]
