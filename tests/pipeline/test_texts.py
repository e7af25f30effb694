"""The same text gives the same answer, and what is ignored in an input is said."""

import unicodedata

import numpy as np
import pytest

from quadcal.errors import InvalidInput
from quadcal.schemas.requests import ScoreRequest
from quadcal.service.score import score_labels
from tests import data
from tests.calls import evaluate, fit, predict, probabilities, refit, warnings
from tests.tiny import TICKETS

TEXT = "J'ai été débité\ndeux fois"
SPELLINGS = [
    TEXT,
    f" \t{TEXT}\r\n",
    f"\xa0{TEXT}\u3000",
    TEXT.replace("\n", "\r\n"),
    TEXT.replace("\n", "\r"),
    unicodedata.normalize("NFD", TEXT),
]
PADDED = [row | {"text": f" {row['text']}\r\n"} for row in TICKETS[:48]]


def distinct_answers(service, **keys):
    return len(np.unique(probabilities(predict(service, SPELLINGS, **keys)), axis=0))


@pytest.mark.parametrize("method", ["quadcal", "auto"])
def test_spacing_line_endings_and_accents_change_neither_the_fit_nor_a_prediction(service, method):
    assert fit(service, examples=TICKETS[:48], method=method).prompt.trim
    assert fit(service, task_id="padded", examples=PADDED, method=method).prompt.demonstrations
    assert distinct_answers(service) == 1
    clean, padded = (predict(service, [TEXT], task_id=name) for name in ("t", "padded"))
    np.testing.assert_allclose(probabilities(padded), probabilities(clean), atol=1e-4)


def test_a_refit_turns_trimming_on_and_off_and_scores_the_examples_again(service):
    assert not fit(service, examples=PADDED, method="lda", prompt={"trim": False}).prompt.trim
    assert not refit(service, priors=None).prompt.trim
    assert distinct_answers(service) == len(SPELLINGS)
    trimmed = refit(service, prompt={"trim": True})
    assert (trimmed.prompt.trim, trimmed.same_as, distinct_answers(service)) == (True, None, 1)
    fit(service, task_id="fresh", examples=PADDED, method="lda")
    refit(service, prompt={"trim": False})
    for version, twin in ((3, {"task_id": "fresh"}), (4, {"version": 1})):
        np.testing.assert_allclose(
            probabilities(predict(service, SPELLINGS, version=version)),
            probabilities(predict(service, SPELLINGS, **twin)),
            atol=1e-4,
        )


def test_scoring_choices_and_generation_stay_literal(service, scorer):
    prompt = fit(service, examples=TICKETS[:24], method="none").prompt.model_dump()
    request = ScoreRequest(prompt=prompt, labels=sorted({r["label"] for r in TICKETS}), inputs=["a", " a"])
    scores = score_labels(request, scorer)
    assert (scores.prompt.trim, scores.log_probs[0] == scores.log_probs[1]) == (False, False)
    for kind in ("choice", "generation"):
        assert not fit(service, kind=kind).prompt.trim
        with pytest.raises(InvalidInput, match="trim needs fixed labels"):
            fit(service, kind=kind, prompt={"trim": True})
        with pytest.raises(InvalidInput, match="trim needs fixed labels"):
            refit(service, prompt={"trim": True})


def test_a_task_on_scores_has_nothing_to_trim(service):
    fit(service, examples=data.rows([6, 6]))
    with pytest.raises(InvalidInput, match="no text to trim"):
        refit(service, prompt={"trim": True})


def test_text_beside_scores_and_a_model_that_prefers_other_tokens_are_warned_of(service):
    rows = data.rows([10, 10])
    chatty = [row | {"log_probs": row["log_probs"] | {"Sure": -0.01}, "text": "hi"} for row in rows]
    expected = {"text_ignored", "unmatched_tokens"}
    assert expected <= set(warnings(fit(service, examples=chatty)))
    for call in (predict, evaluate):
        assert expected <= set(warnings(call(service, chatty)))
        assert not expected & set(warnings(call(service, rows)))
    assert "unmatched_tokens" not in warnings(predict(service, rows + chatty[:5]))


def test_the_report_ranks_auto_as_a_refit_gives_it(service):
    def ranked(report):
        return next((each.accuracy.value, each.log_loss) for each in report.methods if each.method == "auto")

    first = fit(service, examples=TICKETS[:40], method="lda")
    measured = evaluate(service, TICKETS[40:60]).report
    auto = refit(service, method="auto")
    assert (first.encoder, auto.encoder is not None) == (None, True)
    assert ranked(first.report) == pytest.approx((auto.report.accuracy.value, auto.report.log_loss.value))
    assert ranked(measured)[1] == pytest.approx(evaluate(service, TICKETS[40:60]).report.log_loss.value)
