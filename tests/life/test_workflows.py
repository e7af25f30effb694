"""The quick form of the benchmark of the manual's workflows."""

import pytest

from benchmarks import workflows


@pytest.mark.parametrize("name", list(workflows.WORKFLOWS)[1:])
def test_the_guarantees_hold_and_still_answer(name):
    found = workflows.means(name, fits=1)
    assert found["Error"] <= workflows.MAX_ERROR
    assert found["Answered"] >= 0.25
    assert min(found["Covered"], found["Recall"]) >= 0.87
    assert found["Reported accuracy"] == pytest.approx(found["True accuracy"], abs=0.04)
