"""`auto` asks the language model only where the encoders are unsure, and says what a row costs."""

import zlib

import numpy as np
import pytest

from quadcal.failures import NoEncoder
from quadcal.methods import earning, gate
from quadcal.scoring.base import Embeddings, ModelIdentity, Scores
from quadcal.service.service import Service
from quadcal.store.folder import FolderStore
from tests.calls import TEMPLATE, evaluate, fit, predict, probabilities, refit

LABELS = ["bad", "good"]


def rows(start, count):
    return [{"text": f"text {number}", "label": LABELS[number % 2]} for number in range(start, start + count)]


class Models:
    """Each model sees a text through its own noise, and the numbers say how clearly. Texts may be vague."""

    def __init__(self, language_model, encoder, vagueness=0):
        self.vagueness = vagueness
        self.signals, self.scored = {"model": language_model, "encoder": encoder}, []

    def features(self, texts, name, width):
        found = []
        for text in texts:
            draw, number = np.random.default_rng(zlib.crc32(f"{name} {text}".encode())), text.split()[-1]
            sign = 2 * (int(number) % 2) - 1 if number.isdecimal() else 0
            sign += self.vagueness * np.random.default_rng(zlib.crc32(text.encode())).normal()
            found.append(draw.normal(size=width) + sign * self.signals[name] * np.eye(width)[-1])
        return np.array(found)

    def identity(self):
        return ModelIdentity(name="model", revision="0", dtype="float32")

    def score(self, query):
        self.scored += (texts := [fields["text"] for fields in query.inputs])
        states = self.features(texts, "model", 4)
        scores, cut = np.column_stack([-states[:, -1], states[:, -1]]) - 9, np.zeros(len(texts), bool)
        return Scores(self.identity(), scores, cut, np.stack([states] * 3, axis=1).astype(np.float16))

    def embed(self, query):
        if query.role != "encoder":
            raise NoEncoder("There is none.")
        model = ModelIdentity(name="encoder", revision="0", dtype="float32")
        vectors = self.features(query.inputs, "encoder", 3) / 3
        return Embeddings(model, vectors.astype(np.float16), np.zeros(len(vectors), bool))


def fitted(folder, models, count=200, **body):
    service = Service(FolderStore(folder), models)
    info = fit(service, method=None, examples=rows(0, count), prompt=TEMPLATE | {"shots": 0}, **body)
    models.scored.clear()
    return service, info


FRESH = rows(1000, 3000)
TEXTS, TRUTH = [row["text"] for row in FRESH], np.arange(len(FRESH)) % 2


@pytest.fixture(scope="module")
def gated(tmp_path_factory):
    return fitted(tmp_path_factory.mktemp("gated"), Models(5, 2, 0.6))


def test_the_gate_spares_the_model_and_costs_under_half_a_point(gated, tmp_path, monkeypatch):
    service, info = gated
    service.scorer.scored.clear()
    answers = predict(service, TEXTS)
    passed = [text for text, own in zip(TEXTS, answers.predictions) if own.answered_by == "model"]
    assert service.scorer.scored == passed
    assert {(own.answered_by, own.raw is None) for own in answers.predictions} == {
        ("encoder", True),
        ("model", False),
    }
    assert len(passed) / len(TEXTS) == pytest.approx(info.cost.model_share, abs=0.1)
    assert info.cost.model_share < 0.75
    monkeypatch.setattr(gate, "_MIN_ROWS", 10**6)
    whole = predict(fitted(tmp_path, Models(5, 2, 0.6))[0], TEXTS)
    ours, theirs = (np.mean(probabilities(own).argmax(axis=1) == TRUTH) for own in (answers, whole))
    assert ours > theirs - 0.005
    assert info.report.accuracy.low < ours < info.report.accuracy.high


def test_raw_scores_batches_and_evaluating_change_no_answer(gated):
    service, _ = gated
    plain, raw = predict(service, TEXTS[:40]), predict(service, TEXTS[:40], raw=True)
    alone = [predict(service, [text]) for text in TEXTS[:40]]
    np.testing.assert_allclose(probabilities(raw), probabilities(plain), atol=1e-6)
    np.testing.assert_allclose(
        np.concatenate(list(map(probabilities, alone))), probabilities(plain), atol=1e-6
    )
    assert [own.answered_by for own in raw.predictions] == [own.answered_by for own in plain.predictions]
    assert all(own.raw for own in raw.predictions)
    assert all(own.novelty is not None for own in plain.predictions)
    right = np.mean(probabilities(plain).argmax(axis=1) == TRUTH[:40])
    assert evaluate(service, FRESH[:40]).report.accuracy.value == pytest.approx(right)


def test_the_guarantees_hold_for_the_whole_chain(gated):
    answers = predict(gated[0], TEXTS, coverage=0.95, max_error=0.08).predictions
    errors = [own.label != row["label"] for own, row in zip(answers, FRESH) if not own.abstain]
    assert (np.mean(errors) <= 0.08, len(errors) > len(FRESH) / 2) == (True, True)
    assert np.mean([row["label"] in own.prediction_set for own, row in zip(answers, FRESH)]) > 0.93


def test_an_encoder_that_knows_nothing_answers_nothing(tmp_path):
    service, info = fitted(tmp_path, Models(1.5, 0))
    assert {own.answered_by for own in predict(service, TEXTS[:200]).predictions} == {"model"}
    assert info.cost.model_share == 1


def test_the_cost_is_each_models_time_for_the_rows_that_it_reads(gated):
    service, info = gated
    times, share = info.cost.ms_by_model, info.cost.model_share
    assert info.cost.ms_per_row == pytest.approx(times["encoder"] + share * times["model"], abs=0.01)
    renamed = refit(service, relabel={"bad": "poor"}, activate=False)
    assert renamed.cost.ms_by_model == times
    assert renamed.comparison.old_ms_per_row == pytest.approx(info.cost.ms_per_row, abs=0.02)
    checked = evaluate(service, FRESH[:200], baseline=renamed.version).comparison
    assert min(checked.old_ms_per_row, checked.new_ms_per_row) > 0


@pytest.mark.parametrize(("signal", "runs"), [(0.3, ["encoder"]), (3, ["model", "encoder"])])
def test_a_refit_brings_the_model_back_only_for_a_clear_gain(tmp_path, monkeypatch, signal, runs):
    with monkeypatch.context() as patch:
        patch.setattr(earning, "_MIN_HELPER_SHARE", 0)
        patch.setattr(earning, "_DECISIVE_HELPER_SHARE", 0)
        service, info = fitted(tmp_path, Models(signal, 1), count=100)
    assert (info.runs, predict(service, ["text 1"]).predictions[0].answered_by) == (["encoder"], "encoder")
    # Left to itself, each fit would now keep the model.
    monkeypatch.setattr(earning, "_MIN_ROWS", 10**6)
    assert refit(service, examples=rows(100, 10), activate=False).runs == runs
    assert "model" in refit(service, examples=rows(100, 10), method="auto").runs
