"""The fit that names no method: from no examples to more than the language model reads."""

import random

import pytest

from quadcal.backends.local import load_scorer
from quadcal.service import tasks
from quadcal.service.service import Service
from quadcal.settings import ModelSettings
from quadcal.store.folder import FolderStore
from quadcal.task.descriptions import is_negation
from tests import tiny
from tests.calls import fit, predict, probabilities, refit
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
