import numpy as np
import pytest

from quadcal.errors import InvalidInput
from quadcal.task.precomputed import precomputed_scores
from quadcal.task.rows import read_rows

LABELS = {"yes": ["Yes", "Sure"], "no": ["No"]}


def read(log_probs):
    scores, censored = precomputed_scores(read_rows([{"log_probs": log_probs}], [], "inputs"), LABELS)
    return scores[0].tolist(), censored[0].tolist()


def test_a_hosted_top_list_is_read_as_it_came():
    top = {"Yes": np.log(0.5), " Yes": np.log(0.2), "Sure": np.log(0.1), " No": -3.0, "Maybe": -4.0}
    assert read(top) == ([pytest.approx(np.log(0.8)), -3.0], [False, False])


@pytest.mark.parametrize(
    "absent", [{}, {"no": None}, {"no": -9999}, {"no": -9999.0}, {"no": -np.inf}, {"no": -3.4e38}]
)
def test_a_missing_label_takes_the_lowest_real_score(absent):
    assert read({"yes": -0.1, "Hmm": -7.5} | absent) == ([-0.1, -7.5], [False, True])


@pytest.mark.parametrize(
    "bad",
    [
        {},
        {"yes": None},
        {"yes": np.nan},
        {"yes": np.inf},
        {"yes": "-1"},
        {"yes": True},
        {"yes": 10**400},
        [1],
    ],
)
def test_bad_scores_name_their_row(bad):
    with pytest.raises(InvalidInput, match=r"inputs\[0\]"):
        read(bad)
