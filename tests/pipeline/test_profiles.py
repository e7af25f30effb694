import numpy as np
import pytest

from quadcal.errors import Conflict
from quadcal.service.service import Service
from quadcal.store.folder import FolderStore
from tests import tiny
from tests.calls import TEMPLATE, evaluate, fit, predict, probabilities, refit
from tests.tiny import TICKETS


@pytest.fixture
def fast(tmp_path):
    return Service(FolderStore(tmp_path), tiny.scorer(profile="fast"))


def test_auto_needs_no_label_scores_under_the_fast_profile(fast, monkeypatch):
    info = fit(fast, examples=TICKETS[:80], prompt=TEMPLATE, method="auto")
    assert info.model.profile == "fast"
    assert set(info.chosen["blend"]) <= {"guess", "last", "end", "mean"}
    assert info.report.raw_accuracy
    assert evaluate(fast, TICKETS[80:120]).report.raw_accuracy
    asked = predict(fast, TICKETS[80:90], raw=True)
    assert asked.predictions[0].raw

    monkeypatch.delattr(fast.scorer.plan.passes, "_norm")  # which only logits need
    plain = predict(fast, TICKETS[80:90])
    assert plain.predictions[0].raw is None
    np.testing.assert_allclose(probabilities(plain), probabilities(asked), atol=1e-3)


def test_label_scores_are_still_there_for_those_who_need_them(fast):
    fit(fast, examples=TICKETS[:80], prompt=TEMPLATE)
    assert predict(fast, ["hi"]).predictions[0].raw
    assert refit(fast, method="auto", options={"scores": True}).options["scores"] is True
    channel = {"template": "Team: {label}\nTicket: {text}"}
    info = fit(fast, examples=TICKETS[:40], prompt=channel, scoring="channel", method="auto")
    assert fast.registry.history(info.task_id).open(info.version).calibrator().method.scores is True


def test_the_report_ranks_the_auto_that_a_refit_gives(fast):
    standings = fit(fast, examples=TICKETS[:80], prompt=TEMPLATE).report.methods
    [promised] = [each.log_loss for each in standings if each.method == "auto"]
    assert refit(fast, method="auto").report.log_loss.value == pytest.approx(promised)


def test_a_calibrator_belongs_to_its_profile(fast, service):
    fit(fast, examples=TICKETS[:80], prompt=TEMPLATE, method="probe")
    with pytest.raises(Conflict, match=r"fast profile.*standard profile"):
        predict(service, ["hi"])
