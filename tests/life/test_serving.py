"""A task that serves keeps serving, and nothing replaces a version that its sender had not seen."""

from itertools import count

import pytest

from quadcal.errors import Conflict, NotFound
from quadcal.registry.history import History
from quadcal.schemas.requests import RefitRequest
from quadcal.service import catalogue, tasks, versions
from quadcal.service import fit as fitting
from quadcal.service.promotion import export_version, import_version
from quadcal.service.service import Service
from quadcal.store.folder import FolderStore
from tests import data, tiny
from tests.calls import TEMPLATE, fit, predict, refit, warnings
from tests.tiny import TICKETS

ROWS = data.rows([6, 6])


@pytest.fixture
def service(tmp_path):
    fit(service := Service(FolderStore(tmp_path), None), examples=ROWS, method="bc")
    return service


def refit_files(service, **body):
    context = versions.FitContext.of(service.registry.history("t"))
    return fitting.refit(service, "t", RefitRequest(**body), context)


@pytest.mark.parametrize("first", ["activation", "removal"])
def test_a_draft_is_promoted_or_replaced_however_the_two_interleave(tmp_path, first):
    def activate(service):
        try:
            promoted.append(tasks.activate(service, "t", 2).version)
        except NotFound:
            promoted.append(1)

    def interrupted(call, seen, calls, other):
        """The other step runs whole, just before one call to the store."""
        return lambda *given: (next(seen) == calls and steps[second](other), call(*given))[1]

    steps = {"activation": activate, "removal": lambda service: tasks.remove_earlier_drafts(service, "t")}
    [second] = steps.keys() - {first}
    for calls in count():
        service, other = (Service(FolderStore(tmp_path / str(calls)), None) for _ in range(2))
        fit(service, examples=ROWS, method="bc")
        for _ in range(2):
            refit(service, draft=True)
        promoted, seen = [], count()
        for name in ("_get", "_create", "_erase", "listing"):
            setattr(service.store, name, interrupted(getattr(service.store, name), seen, calls, other))
        steps[first](service)
        if next(seen) <= calls:
            break
        assert [predict(other, ROWS[:1]).version] == promoted
    assert calls > 5


def test_the_version_before_serves_if_the_activated_one_has_gone(service):
    refit(service, method="lda")
    refit(service, method="none", activate=False)
    tasks.activate(service, "t", 3)
    service.store.remove("t", 3)
    assert predict(service, ROWS[:1]).version == 2


@pytest.mark.parametrize("overtaker", ["refit", "import", "rollback"])
def test_a_job_replaces_only_the_version_that_was_active_when_it_was_sent(service, overtaker):
    refit(service, method="lda")
    files = refit_files(service, method="none")
    if overtaker == "import":
        import_version(service, "t", export_version(service, "t", 1, True)[1], activate=True)
    else:
        refit(service, method="bc") if overtaker == "refit" else tasks.activate(service, "t", 1)
    active = catalogue.describe(service, "t").version
    info = catalogue.describe(service, "t", versions.publish(service, "t", files))
    assert (info.active, "not_activated" in warnings(info)) == (False, True)
    assert predict(service, ROWS[:1]).version == active


def test_of_two_versions_that_are_published_at_one_instant_the_first_serves(service):
    for files in [refit_files(service, method=name) for name in ("lda", "none")]:
        service.store.add("t", files)
    assert predict(service, ROWS[:1]).version == 2
    assert refit(service, method="bc").active


def test_an_activation_can_name_the_version_that_it_replaces(service):
    refit(service, method="lda")
    stale = History(service.store, "t")
    tasks.activate(service, "t", 1, expected=2)
    for history in (stale, stale.refreshed()):
        with pytest.raises(Conflict) as raised:
            history.activate(2, expected=2)
        assert (raised.value.code, raised.value.params["active"]) == ("active_changed", 1)


def test_only_the_models_that_a_prediction_runs_are_compared(tmp_path, scorer, encoder_folder):
    staging = Service(FolderStore(tmp_path / "staging"), scorer)
    production = Service(
        FolderStore(tmp_path / "live"), tiny.scorer(revision="other", encoder=encoder_folder)
    )
    fit(production, examples=TICKETS[:16], prompt=TEMPLATE, method="bc")
    fit(staging, examples=TICKETS[:16], prompt=TEMPLATE, method="probe", options={"features": "encoder"})
    info = import_version(production, "t", export_version(staging, "t", None, True)[1], activate=True)
    assert (info.active, "model_mismatch" in warnings(info)) == (True, False)
    assert predict(production, ["Hi"]).predictions == predict(staging, ["Hi"]).predictions


def test_a_refit_for_a_new_model_is_compared_with_the_version_that_it_replaces(tmp_path, scorer):
    old = fit(Service(FolderStore(tmp_path), scorer), examples=TICKETS[:24], prompt=TEMPLATE, method="lda")
    new = refit(Service(FolderStore(tmp_path), tiny.scorer(tiny.model(seed=1), revision="new")))
    assert new.comparison.overall.old_accuracy.value == pytest.approx(old.report.accuracy.value)
