"""Every fast path gives what plain, uncached passes give."""

import copy
import os

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoModelForCausalLM

from quadcal.backends.torch import projections
from quadcal.backends.torch.engine import TorchScorer
from quadcal.backends.torch.loading import load
from quadcal.errors import InvalidInput
from quadcal.scoring.base import CompletionQuery, EmbeddingQuery, NextTokenQuery, ScoreQuery
from quadcal.settings import DEFAULT_ENCODER, ModelSettings
from quadcal.task.prompt import Prompt
from tests import oracle, tiny

PROMPT = Prompt(
    instruction="Route each ticket.\n\n",
    template="Ticket: {text}\nTeam: {label}",
    demonstrations=[
        {"text": "The app crashes when I open the camera", "label": "tech"},
        {"text": "I was charged twice", "label": "refund request"},
    ],
)
# Longer than the tiny models' sliding windows.
HEAD = (
    "Route each ticket.\n\nTicket: The app crashes when I open the camera\nTeam: tech\n\n"
    "Ticket: I was charged twice\nTeam: refund request\n\n"
)
TEXTS = ["hi", "", "Where is my parcel? " * 12, "naïve café 🙂", "Can't sign in."]
WORDS = [["refund request"], ["refund status update"], ["tech", "account"]]
ONE_TOKEN = [["billing"], ["account"]]

PASSES = dict.fromkeys(["llama", "qwen2", "qwen3", "mistral"], "fused") | {
    "gemma3_text": "packed",
    "granite": "packed",
    "gpt_oss": "packed",
}


def downloaded(auto_class, name):
    try:
        return load(auto_class, name, None, torch.float32)
    except InvalidInput as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(error.detail)


def assert_scores_match(scorer, model, tokenizer, texts):
    expected = [
        [
            np.logaddexp.reduce(
                [
                    sum(oracle.continuation(model, tokenizer, f"{HEAD}Ticket: {text}\nTeam:", f" {w}"))
                    for w in own
                ]
            )
            for own in WORDS
        ]
        for text in texts
    ]
    query = ScoreQuery(prompt=PROMPT, inputs=[{"text": text} for text in texts], words=WORDS)
    # The second time, the prefix comes from the cache.
    for _ in range(2):
        np.testing.assert_allclose(scorer.score(query).log_probs, expected, atol=1e-3, rtol=0)


def test_a_window_that_the_model_ignores_is_ignored():
    model = tiny.model("llama", sliding_window=64)
    assert_scores_match(tiny.scorer(model), model, tiny.tokenizer(), TEXTS)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_tiny_models(family):
    model = tiny.model(family)
    scorer = tiny.scorer(model)
    assert scorer.plan.passes.name in ([PASSES[family]] if family in PASSES else ["forked", "plain"])
    assert_scores_match(scorer, model, tiny.tokenizer(), TEXTS)


def test_a_hybrid_model_still_reuses_its_prefix():
    assert tiny.scorer(tiny.model("lfm2")).plan.passes.name == "forked"


@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_real_models(name):
    model, tokenizer, revision = downloaded(AutoModelForCausalLM, name)
    scorer = TorchScorer(copy.deepcopy(model), tokenizer, revision, ModelSettings(name))
    assert scorer.plan.passes.name == ("packed" if "gpt2" in name else "fused")
    assert len(scorer.identity().revision) == 40
    assert_scores_match(scorer, model, tokenizer, TEXTS[1:4])
    if tokenizer.chat_template:
        chat = Prompt(instruction="Route it.", template="{text} {label}", chat=True)
        messages = [{"role": "system", "content": "Route it."}, {"role": "user", "content": "hi"}]
        context = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        got = scorer.score(ScoreQuery(prompt=chat, inputs=[{"text": "hi"}], words=[["Billing"]])).log_probs[
            0, 0
        ]
        assert got == pytest.approx(
            sum(oracle.continuation(model, tokenizer, context, "Billing", False)), abs=1e-3
        )


@pytest.mark.parametrize(
    "kind", [projections.Joined, projections.fastest(torch.device("cpu"), torch.float32)]
)
@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3"])
def test_each_kernel_with_biases_and_long_inputs(monkeypatch, family, kind):
    monkeypatch.setattr(projections, "fastest", lambda *_: kind)
    model = tiny.model(family, attention_bias=True, mlp_bias=True)
    for name, weight in model.named_parameters():
        if "bias" in name or "norm" in name:
            weight.data += 0.3 * torch.randn_like(weight)
    scorer = tiny.scorer(model, max_batch_tokens=2000)
    assert scorer.plan.passes.name == "fused"
    assert_scores_match(scorer, model, tiny.tokenizer(), [*TEXTS, "Where is my parcel? " * 60])


def test_logits_are_read_across_many_pieces(scorer):
    words = [f"{row['text'][:30]} {index}" for index, row in enumerate(tiny.TICKETS[:60])]
    model, context = tiny.model(), HEAD + "Ticket: hi\nTeam:"
    expected = [sum(oracle.continuation(model, tiny.tokenizer(), context, f" {word}")) for word in words]
    query = ScoreQuery(prompt=PROMPT, inputs=[{"text": "hi"}], words=[[word] for word in words])
    np.testing.assert_allclose(scorer.score(query).log_probs[0], expected, atol=1e-3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize(
    ("family", "size"),
    [("llama", {}), ("llama", tiny.REAL_SIZE), ("qwen2", {}), ("gemma3_text", {}), ("lfm2", {})],
)
def test_on_cuda(family, size):
    model = tiny.model(family, **size).cuda()
    scorer = tiny.scorer(model)
    assert_scores_match(scorer, model, tiny.tokenizer(), TEXTS)
    query = ScoreQuery(prompt=PROMPT, inputs=[{"text": text} for text in TEXTS], words=ONE_TOKEN, states=True)
    half = tiny.scorer(model.bfloat16())
    assert half.plan.passes.name == scorer.plan.passes.name
    np.testing.assert_allclose(half.score(query).log_probs, scorer.score(query).log_probs, atol=0.5)


@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
def test_lower_precisions_keep_the_fast_path_and_stay_close(scorer, dtype):
    if dtype == "int8" and torch.backends.cpu.get_cpu_capability() not in projections.X86:
        pytest.skip("needs an x86 CPU")
    query = ScoreQuery(prompt=PROMPT, inputs=[{"text": text} for text in TEXTS], words=ONE_TOKEN)
    rough = tiny.scorer(tiny.model().to(getattr(torch, dtype) if dtype != "int8" else None), dtype=dtype)
    assert (rough.plan.passes.name, rough.identity().dtype) == ("fused", dtype)
    np.testing.assert_allclose(rough.score(query).log_probs, scorer.score(query).log_probs, atol=0.5)


def test_a_sentencepiece_tokenizer_adds_one_start_token_and_no_stray_space():
    model = tiny.model()
    assert_scores_match(tiny.scorer(model, "pieces"), model, tiny.tokenizer("pieces"), TEXTS)


@pytest.mark.parametrize(
    ("scoring", "reduce"), [("mean", np.mean), ("first_token", lambda values: values[0])]
)
def test_other_scorings(scorer, scoring, reduce):
    words = ["refund request", "technical fault"]
    query = ScoreQuery(prompt=PROMPT, inputs=[{"text": "hi"}], words=[[w] for w in words], scoring=scoring)
    expected = [
        reduce(oracle.continuation(tiny.model(), tiny.tokenizer(), HEAD + "Ticket: hi\nTeam:", f" {w}"))
        for w in words
    ]
    np.testing.assert_allclose(scorer.score(query).log_probs[0], expected, atol=1e-3)


@pytest.mark.parametrize("family", ["llama", "lfm2"])
def test_channel_scores_the_input_given_the_label(family):
    model = tiny.model(family)
    prompt = Prompt(
        template="Team: {label}\nTicket: {text}", demonstrations=[{"text": "Late", "label": "shipping"}]
    )
    query = ScoreQuery(
        prompt=prompt, inputs=[{"text": t} for t in TEXTS], words=[["billing"], ["a b"]], scoring="channel"
    )
    head = "Team: shipping\nTicket: Late\n\nTeam: "
    expected = [
        [
            sum(oracle.continuation(model, tiny.tokenizer(), head + word, f"\nTicket: {text}"))
            for word in ("billing", "a b")
        ]
        for text in TEXTS
    ]
    np.testing.assert_allclose(tiny.scorer(model).score(query).log_probs, expected, atol=1e-3)


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "lfm2", "mamba"])
def test_states_are_those_of_a_plain_pass(family):
    model, tokenizer, text = tiny.model(family), tiny.tokenizer(), "Where is my parcel"
    query = ScoreQuery(prompt=PROMPT, inputs=[{"text": t} for t in [text, *TEXTS]], words=WORDS, states=True)
    start, end = (len(tokenizer.encode(HEAD + part)) for part in ("Ticket:", f"Ticket: {text}"))
    ids = tokenizer.encode(f"{HEAD}Ticket: {text}\nTeam:", return_tensors="pt")
    with torch.inference_mode():
        layers = torch.cat(model(ids, output_hidden_states=True).hidden_states[2:-1]).numpy()
    pooled = np.stack([layers[:, -1], layers[:, end - 1], layers[:, start:].mean(axis=1)])
    expected = (pooled / np.sqrt((pooled**2).mean(axis=-1, keepdims=True))).mean(axis=1)
    states = tiny.scorer(model).score(query).states
    assert states.dtype == np.float16
    np.testing.assert_allclose(states[0], expected, atol=5e-3)


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "lfm2", "mamba"])
def test_completions_are_greedy(family):
    model, tokenizer = tiny.model(family), tiny.tokenizer()
    scorer, inputs = tiny.scorer(model), [{"text": "Where is my parcel"}]
    ids = tokenizer.encode(HEAD + "Ticket: Where is my parcel\nTeam:")
    ranked = scorer.next_tokens(NextTokenQuery(prompt=PROMPT, inputs=inputs, top=2, max_tokens=5))
    expected = []
    for first, log_prob in zip(ranked.tokens[0].tolist(), ranked.log_probs[0]):
        assert log_prob == pytest.approx(oracle.token_log_probs(model, [*ids, first], len(ids))[0], abs=1e-3)
        tokens = [first]
        while len(tokens) < 5 and tokens[-1] not in range(4):
            tokens.append(int(model(torch.tensor([ids + tokens]), use_cache=False).logits[0, -1].argmax()))
        expected.append(tokenizer.decode(tokens, skip_special_tokens=True).split("\n")[0].strip())
    query = CompletionQuery(prompt=PROMPT, inputs=inputs, first_tokens=ranked.tokens.tolist(), max_tokens=5)
    assert scorer.complete(query).texts == [expected]


def test_the_default_encoder_gives_mean_pooled_unit_vectors():
    model, tokenizer, _ = downloaded(AutoModel, DEFAULT_ENCODER)
    vectors = tiny.scorer(encoder=DEFAULT_ENCODER).embed(EmbeddingQuery(inputs=TEXTS)).vectors
    for text, vector in zip(TEXTS, vectors):
        with torch.inference_mode():
            mean = model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(dim=0)
        np.testing.assert_allclose(vector, (mean / mean.norm()).numpy(), atol=1e-3)
