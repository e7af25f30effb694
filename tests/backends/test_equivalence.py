"""Every fast path gives what plain, uncached passes give."""

import os

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoModelForCausalLM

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

PASSES = dict.fromkeys(["llama", "qwen3", "gemma3_text", "mistral", "granite"], "packed")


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


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_tiny_models(family):
    model = tiny.model(family)
    scorer = tiny.scorer(model)
    assert scorer.passes.name in ([PASSES[family]] if family in PASSES else ["forked", "plain"])
    assert_scores_match(scorer, model, tiny.tokenizer(), TEXTS)


def test_a_hybrid_model_still_reuses_its_prefix():
    assert tiny.scorer(tiny.model("lfm2")).passes.name == "forked"


@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_real_models(name):
    model, tokenizer, revision = downloaded(AutoModelForCausalLM, name)
    scorer = TorchScorer(model, tokenizer, revision, ModelSettings(name))
    assert scorer.passes.name == "packed"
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


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("family", ["llama", "gemma3_text", "lfm2"])
def test_on_cuda(family):
    model = tiny.model(family).cuda()
    assert_scores_match(tiny.scorer(model), model, tiny.tokenizer(), TEXTS)


def test_bfloat16_keeps_the_fast_path_and_stays_close():
    query = ScoreQuery(
        prompt=PROMPT, inputs=[{"text": text} for text in TEXTS], words=[["billing"], ["account"]]
    )
    half = tiny.scorer(tiny.model().bfloat16())
    assert (half.passes.name, half.identity().dtype) == ("packed", "bfloat16")
    np.testing.assert_allclose(half.score(query).log_probs, tiny.scorer().score(query).log_probs, atol=0.5)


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
        layers = torch.cat(model(ids, output_hidden_states=True).hidden_states[2:]).numpy()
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
