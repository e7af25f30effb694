import numpy as np
import pytest

from quadcal.errors import InvalidInput
from quadcal.task.precomputed import precomputed_scores
from quadcal.task.rows import read_rows

LABELS = {"yes": ["Yes", "Sure"], "no": ["No"]}


def read(log_probs, labels=LABELS):
    found = precomputed_scores(read_rows([{"log_probs": log_probs}], [], "inputs"), labels)
    return found.scores[0].tolist(), (~found.whole[0]).tolist()


def test_a_hosted_top_list_is_read_as_it_came():
    top = {"Yes": np.log(0.5), " Yes": np.log(0.2), "Sure": np.log(0.1), " No": -3.0, "Maybe": -4.0}
    assert read(top) == ([pytest.approx(np.log(0.8)), -3.0], [False, False])


@pytest.mark.parametrize(
    "absent", [{}, {"no": None}, {"no": -9999}, {"no": -9999.0}, {"no": -np.inf}, {"no": -3.4e38}]
)
def test_a_missing_label_is_no_likelier_than_any_listed_token(absent):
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
        [],
        [{"token": "yes"}],
        [{"token": "yes", "logprob": -1}, {"logprob": -2}],
        [{"token": "yes", "logprob": "-1"}],
        {"content": [{"token": "yes", "logprob": -1, "top_logprobs": []}]},
    ],
)
def test_bad_scores_name_their_row(bad):
    with pytest.raises(InvalidInput, match=r"inputs\[0\]"):
        read(bad)


CANDIDATES = [
    {"token": token, "logprob": float(np.log(share)), "bytes": list(token.encode())}
    for token, share in [("Yes", 0.6), (" yes", 0.2), ("YES", 0.1), ("No", 0.04), ("No", 0.01), ("?", 0.001)]
]
POSITION = CANDIDATES[0] | {"top_logprobs": CANDIDATES}
COMPLETION = [{"Yes": float(np.log(0.9)), " no": float(np.log(0.05))}, {".": 0.0}]


@pytest.mark.parametrize(
    "pasted",
    [
        CANDIDATES,
        POSITION,
        [POSITION, CANDIDATES[5] | {"top_logprobs": CANDIDATES[5:]}],
        {"content": [POSITION], "refusal": None},
        COMPLETION,
        {"tokens": ["Yes", "."], "token_logprobs": [-0.1, 0.0], "top_logprobs": COMPLETION},
    ],
)
def test_a_reply_is_read_in_each_shape_and_in_any_case(pasted):
    assert read(pasted, {"yes": ["yes"], "no": ["no"]}) == (pytest.approx(np.log([0.9, 0.05])), [False] * 2)


@pytest.mark.parametrize(
    ("labels", "log_probs", "expected"),
    [
        (["US", "us"], {" US": -1, "us": -2, "Us": -3}, ([-1, -2], [False, False])),
        (["content", "token"], {"content": -1, "token": -2}, ([-1, -2], [False, False])),
        (["billing", "tech"], {"Bill": -1, "bil": -3, "tech": -2, "te": -4}, ([-1, -2], [True, False])),
        (["billing", "tech"], {"bill": -1, "billing": -3, "tech": -2}, ([-3, -2], [False, False])),
        (["card lost", "card late"], {"card": -1, "x": -5}, ([-5, -5], [True, True])),
        (["cat", "category"], {"cat": -1, "x": -5}, ([-1, -5], [False, True])),
        (["no way", "nothing"], {"No": -1, "x": -5}, ([-1, -5], [True, True])),
    ],
)
def test_a_token_counts_for_one_label_at_most(labels, log_probs, expected):
    assert read(log_probs, {label: [label] for label in labels}) == expected


def test_a_name_wins_over_the_word_of_another_label():
    assert read({"a": -1, "b": -2, "c": -3}, {"a": ["b"], "b": ["c"]})[0] == [-1, np.logaddexp(-2, -3)]


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        ({"a": 0.99}, [0.005, 0.005]),
        ({"a": 0.4}, [0.04, 0.04]),
        ({"a": 0.7, "b": 0.29}, [0.01]),
        ({"a": 0.7, "b": 0.02}, [0.01]),
        ({"a": 1.0}, [5e-10, 5e-10]),
    ],
)
def test_a_missing_label_ranks_last_and_gets_no_more_than_is_left_over(listed, expected):
    scores, _ = read({key: float(np.log(p)) for key, p in listed.items()}, {key: [key] for key in "abc"})
    assert np.exp(scores).tolist() == pytest.approx([*listed.values(), *expected], rel=1e-6, abs=0)


def test_the_low_scores_of_a_long_text_are_real():
    assert read({"yes": -990.0, "no": -1005.0}) == ([-990, -1005], [False, False])


def test_a_version_that_learned_from_a_low_score_still_reads_it_as_real():
    rows = read_rows([{"log_probs": {"yes": 0, "no": -1e9}}], [], "inputs")
    assert precomputed_scores(rows, LABELS, "lowest").scores.tolist() == [[0, -1e9]]
