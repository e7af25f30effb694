"""A text's markup, quotations and other talk do not change its answer."""

import random
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from quadcal.limits import DEFAULT_LIMITS
from quadcal.pipeline.dry_run import dry_run
from quadcal.schemas.requests import FitRequest, PoolRequest
from quadcal.service import tasks
from quadcal.service.pool import add_inputs
from quadcal.service.service import Service
from quadcal.store.folder import FolderStore
from quadcal.task import focus
from tests.calls import fit, predict, probabilities, refit, stored_rows, warnings

WORDS = {"account": "password", "billing": "invoice", "shipping": "parcel"}


class Words:
    """Embeds a text as the sum of its words, so that the tests know which sentences are alike."""

    def __init__(self, scorer):
        self.scorer, self.scored, self.embedded = scorer, [], []

    def __getattr__(self, name):
        return getattr(self.scorer, name)

    def score(self, query):
        self.scored += [row["text"] for row in query.inputs]
        return self.scorer.score(query)

    def embed(self, query):
        self.embedded += query.inputs
        answer = self.scorer.embed(query.model_copy(update={"inputs": ["a"]}))
        seeds = [
            [zlib.crc32(word.encode()) for word in text.strip(".").split()] or [0] for text in query.inputs
        ]
        sums = np.array([sum(np.random.default_rng(own).normal(size=128) for own in row) for row in seeds])
        vectors = (sums / np.linalg.norm(sums, axis=1, keepdims=True)).astype(np.float16)
        return type(answer)(answer.model, vectors, np.zeros(len(vectors), bool))


@pytest.fixture
def service(tmp_path, scorer):
    return Service(FolderStore(tmp_path), Words(scorer))


def nonsense(draw, count):
    return " ".join("".join(draw.choices("bcdfghjkl", k=6)) for _ in range(count))


def tickets(count, seed=0):
    draw = random.Random(seed)
    labels = [list(WORDS)[n % 3] for n in range(count)]
    return [{"text": f"Please fix {WORDS[own]} {own} {nonsense(draw, 1)}.", "label": own} for own in labels]


def buried(row, place=None, sentences=30):
    draw = random.Random(row["text"])
    talk = [f"The weather {nonsense(draw, 4)}." for _ in range(sentences)]
    talk.insert(draw.randrange(sentences) if place is None else place, row["text"])
    return row | {"text": " ".join(talk)}


def as_mail(row):
    quoted = "On 3 May 2027 at 09:14, Desk wrote:<blockquote>invoice billing invoice</blockquote>"
    return row | {"text": f"<html><style>p {{}}</style><p>{row['text']}</p>{quoted}</html>"}


def answers(service, rows, **options):
    return probabilities(predict(service, [row["text"] for row in rows], **options))


def focus_of(service):
    return tasks.load(service, "t", None)[2].task.focus


@pytest.mark.parametrize("kind", ["classification", "multilabel"])
def test_a_task_of_short_texts_answers_for_the_request_wherever_it_is(service, kind):
    rows = tickets(30)
    rows = rows if kind == "classification" else [{"text": r["text"], "labels": [r["label"]]} for r in rows]
    fit(service, kind=kind, method=None, examples=rows)
    plain = answers(service, new := tickets(3, seed=1))
    for wrap in as_mail, *(lambda row, at=at: as_mail(buried(row, at)) for at in (0, 15, 30)):
        assert answers(service, map(wrap, new)) == pytest.approx(plain, abs=1e-3)


def test_two_requests_in_one_text_are_atypical_and_get_no_guarantee(service):
    fit(service, method=None, examples=tickets(60))
    one, other = (buried(row, 5)["text"] for row in tickets(2, seed=1))
    found = predict(service, [one, f"{one} {other}"], max_error=0.3).predictions
    assert [(own.atypical, own.abstain) for own in found] == [(False, False), (True, True)]


def test_the_work_on_a_text_is_bounded_and_truncated_says_when(service):
    fit(service, method=None, examples=tickets(30))
    for sentences, is_cut in (500, False), (5000, True):
        service.scorer.embedded.clear()
        [row] = tickets(1, seed=1)
        [found] = predict(service, [buried(row, sentences, sentences)["text"]], raw=True).predictions
        assert (found.label, found.truncated, service.scorer.scored[-1]) == ("account", is_cut, row["text"])
        assert len(service.scorer.embedded) <= min(sentences + 1, focus.MAX_SENTENCES) + 1


def test_a_long_text_that_is_all_on_topic_is_read_whole(service):
    fit(service, method=None, examples=tickets(30))
    text = " ".join(row["text"] for row in tickets(18, seed=1))
    predict(service, [text], raw=True)
    assert (focus_of(service).is_long(text), service.scorer.scored[-1]) == (True, text)


def test_long_examples_choose_between_selecting_and_averaging(service):
    info = fit(service, method=None, examples=list(map(buried, tickets(30))))
    assert (focus_of(service).searched, focus_of(service).names, info.report.accuracy.value) == (True, {}, 1)
    assert "truncated" not in warnings(info)
    assert max(map(len, service.scorer.scored)) < 100

    # Here each sentence hints at the label, and is wrong half of the time.
    draw = random.Random(0)
    hints = [
        [draw.choice([label, draw.choice(list(WORDS))]) for _ in range(70)] for label in list(WORDS) * 10
    ]
    texts = [" ".join(f"{WORDS[own]} {nonsense(draw, 4)}." for own in each) for each in hints]
    rows = [{"text": text, "label": label} for text, label in zip(texts, list(WORDS) * 10)]
    assert fit(service, method=None, examples=rows).report.accuracy.value > 0.9
    assert focus_of(service).names
    assert max(map(len, service.scorer.scored)) < 1.05 * focus.DOCUMENT_BYTES < min(map(len, texts))


def test_a_refit_rereads_no_long_text_until_its_reading_changes(service):
    rows = [*tickets(24), *map(buried, tickets(6, seed=1))]
    fit(service, method=None, examples=rows)
    before, scored = answers(service, rows[-3:]), service.scorer.scored
    scored.clear(), service.scorer.embedded.clear()
    refit(service)
    assert (scored, [text for text in service.scorer.embedded if "weather" in text]) == ([], [])
    assert answers(service, rows[-3:]) == pytest.approx(before, abs=1e-3)

    refit(service, method="quadcal")
    assert (focus_of(service), rows[-1]["text"] in scored) == (None, True)
    assert refit(service, examples=tickets(3, seed=2)).method == "quadcal"
    assert focus_of(service) is None
    refit(service, method="auto")
    assert answers(service, rows[-3:]).argmax(axis=1).tolist() == [0, 1, 2]


def test_mail_is_stored_as_it_came_and_fits_as_its_words_do(service):
    body = {"method": "quadcal", "prompt": {"shots": 0}, "examples": list(map(as_mail, plain := tickets(30)))}
    preview = dry_run(FitRequest(**body), service.scorer, DEFAULT_LIMITS)
    assert (preview.examples[0]["text"], preview.examples[0]["_read"]) == (
        body["examples"][0]["text"],
        {"text": plain[0]["text"]},
    )
    assert "<" not in preview.rendered.text
    assert fit(service, **body).report.n_rows == 30
    assert set(service.scorer.scored) == {row["text"] for row in plain}
    add_inputs(service, "t", PoolRequest(inputs=[page := as_mail(tickets(1, seed=1)[0])["text"]]))
    assert [row.fields["text"] for row in stored_rows(service.store, "t", "pool")] == [page]

    assert not refit(service, prompt={"clean": False}).prompt.clean
    assert body["examples"][0]["text"] in service.scorer.scored
    predict(service, [page])
    assert service.scorer.scored[-1] == page


def test_relevance_is_what_a_regression_without_the_sentence_predicts():
    own, anchor = np.split(np.random.default_rng(0).normal(size=(9, 5)), [8])
    X = np.vstack([own, anchor]) - anchor
    X = np.column_stack([X / np.sqrt(np.square(X[:-1]).sum(axis=1).mean()), np.ones(9)])
    expected = []
    for left_out in range(8):
        weights = np.append(np.arange(8) != left_out, 100)
        solved = np.linalg.solve(X.T @ (X * weights[:, None]) + 0.5 * np.eye(6), 100 * X[-1])
        expected.append(X[left_out] @ solved)
    assert focus.relevance([own], [anchor[0]]) == pytest.approx(expected, abs=1e-3)


@given(
    st.lists(st.sampled_from(["a", "é", "語", "。", ". ", "\n", " ", "x" * 300, "\u0301" * 200]), max_size=40)
)
def test_sentences_are_short_and_lose_no_letter(pieces):
    sentences, is_cut = focus.sentences_of(text := "".join(pieces))
    assert (max(map(focus.size, sentences)) <= 1024, is_cut) == (True, False)
    assert set(filter(str.isalpha, text)) <= set("".join(sentences))
