"""The quick path for rows that hold only scores gives what the general one gives."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from quadcal.errors import QuadCalError
from quadcal.limits import DEFAULT_LIMITS
from quadcal.schemas.requests import PredictRequest
from quadcal.service.predict import predicted
from quadcal.task import rows as reading
from quadcal.task.precomputed import TokenMatcher, precomputed_scores
from quadcal.task.values import parse_json, parse_object
from tests import data
from tests.calls import fit
from tests.tiny import TICKETS

LABELS = {"refund": ["refund", "money"], "login": ["login"]}
TOKENS = st.lists(st.sampled_from(["refund", " Refund", "ref", "money", "login", "the"]), unique=True)
NUMBERS = (
    st.floats(-30, 0) | st.floats(-30, 0) | st.sampled_from([-1, -1000.0, -9999, float("nan"), None, "x"])
)
EXTRAS = st.sampled_from([{}, {}, {"id": 7}, {"id": "a"}, {"id": 1.5}, {"_line": 3}, {"text": "Hi"}])


@st.composite
def inputs(draw):
    tokens = draw(st.just(["login", "refund"]) | TOKENS)
    count = draw(st.integers(1, 3))
    return [{"log_probs": {token: draw(NUMBERS) for token in tokens}} | draw(EXTRAS) for _ in range(count)]


def outcome(text):
    try:
        rows = reading.read_rows(parse_object(text.encode(), "It", DEFAULT_LIMITS)["inputs"], [], "inputs")
        return repr([(row.where, row.id, row.fields, row.label) for row in rows]), precomputed_scores(
            rows, LABELS
        )
    except QuadCalError as error:
        return str(error), ()


@given(inputs())
def test_scores_are_read_alike(rows):
    quick = outcome(text := json.dumps({"inputs": rows}))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("quadcal.task.values.parse_scored", lambda *_: None)
        patch.setattr(reading, "are_bare_scores", lambda _: False)
        patch.setattr(TokenMatcher, "complete_scores", lambda *_: None)
        np.testing.assert_equal(quick, outcome(text))


def test_a_number_beside_the_scores_keeps_its_spelling():
    text = '{"inputs": [{"log_probs": {"a": -1.0}, "id": 1.50}]}'
    [row] = parse_object(text.encode(), "It", DEFAULT_LIMITS)["inputs"]
    assert row["id"].spelling == parse_json(text, "It")["inputs"][0]["id"].spelling == "1.50"


@pytest.mark.parametrize("options", [{}, {"top_k": 1, "coverage": 0.8, "max_error": 0.3, "explain": 2}])
@pytest.mark.parametrize("examples", [data.rows([20, 20]), TICKETS[:30]], ids=["scores", "texts"])
def test_the_json_is_what_the_schema_would_write(service, examples, options):
    fit(service, examples=examples)
    rows = [examples[0], examples[1] | {"id": 2**70}, examples[2] | {"id": parse_json("1.50", "It")}]
    answer = predicted(service, PredictRequest(task_id="t", inputs=rows, **options))
    assert json.loads(answer.json()) == json.loads(answer.response().model_dump_json())
