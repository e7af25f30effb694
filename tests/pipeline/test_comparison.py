"""A refit is compared with the version that it started from, even if it runs on another model."""

from quadcal.service.service import Service
from tests import tiny
from tests.calls import fit, refit
from tests.tiny import TICKETS


def test_a_refit_on_another_model_is_compared_on_the_examples_that_both_have(service):
    before = fit(service, examples=TICKETS[:40], method="lda")
    elsewhere = Service(service.store, tiny.scorer(profile="fast"))
    after = refit(elsewhere, examples=TICKETS[40:50])
    found = after.comparison
    assert (after.model != before.model, after.report.n_rows) == (True, before.report.n_rows + 10)
    assert (found.overall.n_rows, found.feedback) == (before.report.n_rows, None)
    assert found.overall.old_accuracy == before.report.accuracy
