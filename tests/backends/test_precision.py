"""The precision is chosen by measuring, and counts as another model only where it changes the scores."""

import numpy as np
import pytest
import torch

from quadcal.backends.local import load_scorer
from quadcal.backends.torch import precision
from quadcal.scoring.base import ModelIdentity, ScoreQuery
from quadcal.settings import ModelSettings
from quadcal.task.prompt import Prompt
from tests import oracle, tiny
from tests.servers import running_api

TEXTS = [row["text"] for row in tiny.TICKETS[:30]]


def saved(folder, spread):
    """Rounding moves a model's scores further, the larger its weights are."""
    tiny.model(initializer_range=spread).bfloat16().save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def steady(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("steady"), 0.05)


@pytest.fixture(scope="module")
def touchy(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("touchy"), 1.0)


def loaded(folder, dtype="auto"):
    return load_scorer(ModelSettings(folder, dtype=dtype, device="cpu", encoder="none"))


@pytest.mark.parametrize(
    ("speed_up", "model", "setting", "chosen"),
    [
        (2.3, "steady", "auto", "bfloat16"),
        (2.3, "touchy", "auto", "float32"),
        (2.3, "steady", "float32", "float32"),
        (1.1, "steady", "auto", "float32"),
    ],
)
def test_auto_takes_bfloat16_where_it_is_faster_and_keeps_the_scores(
    request, monkeypatch, speed_up, model, setting, chosen
):
    monkeypatch.setattr(precision, "bfloat16_speed_up", lambda: speed_up)
    identity = loaded(request.getfixturevalue(model), setting).identity()
    assert (identity.dtype, identity.is_exact) == (chosen, True)


def test_the_rounding_error_is_the_distance_from_a_copy_in_float32():
    half, tokenizer = tiny.model().bfloat16(), tiny.tokenizer()
    found = precision.rounding_error(half, tokenizer)
    assert {weight.dtype for weight in half.parameters()} == {torch.bfloat16}
    sample = precision.sample_tokens(precision.TextTokenizer(tokenizer))
    rough = precision.sample_log_probs(half, sample)
    exact, tokens = precision.sample_log_probs(half.float(), sample).topk(20)
    assert found == pytest.approx((rough.gather(1, tokens) - exact).abs().mean().item(), rel=0.05)


@pytest.mark.parametrize(("model", "status"), [("steady", 200), ("touchy", 409)])
@pytest.mark.parametrize("dtypes", [("float32", "bfloat16"), ("bfloat16", "float32")])
def test_a_fit_serves_in_another_precision_only_if_the_two_agree(request, tmp_path, model, status, dtypes):
    first, second = (loaded(request.getfixturevalue(model), dtype) for dtype in dtypes)
    fit = {"task_id": "t", "method": "bc", "examples": tiny.TICKETS[:30]}
    with running_api(tmp_path, first) as api:
        api.post("/calibrators", json=fit).raise_for_status()
        before = api.post("/predict", json={"task_id": "t", "inputs": TEXTS}).json()["predictions"]
    with running_api(tmp_path, second) as api:
        answer = api.post("/predict", json={"task_id": "t", "inputs": TEXTS})
    assert answer.status_code == status
    for old, new in zip(before, answer.json().get("predictions", [])):
        assert new["probabilities"] == pytest.approx(old["probabilities"], abs=0.02)


def test_int8_and_an_unmeasured_half_precision_match_only_themselves():
    def model(dtype, **more):
        return ModelIdentity(name="m", revision="0", dtype=dtype, **more)

    exact, measured = model("float32"), model("bfloat16", like_float32=True)
    for other in model("int8"), model("float16"):
        assert not any(other.scores_like(own, False) for own in (exact, measured))
    assert model("bfloat16").scores_like(measured, False)
    assert model("float16", like_float32=True).scores_like(measured, False)


@pytest.mark.parametrize(
    ("family", "changes", "dtype", "tolerance"),
    [
        ("llama", {}, torch.float32, 1e-4),
        ("qwen3", {}, torch.bfloat16, 0.3),
        ("mistral", {"sliding_window": 100}, torch.float32, 1e-4),
        ("mistral", {"sliding_window": 1000}, torch.float32, 1e-4),
    ],
)
def test_a_long_prefix_that_is_attended_to_once_gives_the_plain_scores(family, changes, dtype, tolerance):
    model, instruction = tiny.model(family, **changes), " ".join(TEXTS[10:18]) + "\n\n"
    assert len(tiny.tokenizer().encode(instruction)) > 100
    prompt = Prompt(instruction=instruction, template="Ticket: {text}\nTeam: {label}")
    words = ["refund request", "refund status update"]
    contexts = [f"{instruction}Ticket: {text}\nTeam:" for text in TEXTS[:8]]
    expected = [
        [sum(oracle.continuation(model, tiny.tokenizer(), context, f" {word}")) for word in words]
        for context in contexts
    ]
    query = ScoreQuery(prompt=prompt, inputs=[{"text": t} for t in TEXTS[:8]], words=[[w] for w in words])
    assert np.abs(tiny.scorer(model.to(dtype)).score(query).log_probs - expected).mean() < tolerance
