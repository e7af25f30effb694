"""The helper models give what sentence-transformers and transformers give, and load when they are needed."""

import json
import logging
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Pooling, StaticEmbedding, Transformer

from quadcal.failures import EncoderNotLoaded, NoEncoder
from quadcal.scoring.base import EmbeddingQuery
from quadcal.settings import DEFAULT_HELPERS, ModelSettings
from tests import tiny

TEXTS = ["My card was charged twice", "  Padded \r\n", "", "a </s> b <s>", "word " * 700]


def save(folder, pooling="mean", dense=False, chat=False, **keys):
    first = Transformer(tiny.save_encoder(folder.with_name("base"), chat=chat), max_seq_length=64)
    modules = [first, Pooling(32, pooling), *[Dense(32, 8)] * dense]
    SentenceTransformer(modules=modules, **keys).save(str(folder), create_model_card=False)
    return str(folder)


def states(folder, *texts, length=512):
    """The last hidden states of one input, the slow and obvious way."""
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(
        *texts, truncation=True, max_length=length, split_special_tokens=True, return_tensors="pt"
    )
    with torch.no_grad():
        return transformers.AutoModel.from_pretrained(folder)(**tokens).last_hidden_state[0].numpy()


def unit(vector):
    return vector / np.linalg.norm(vector)


@pytest.mark.parametrize(
    ("name", "keys", "prefix"),
    [
        ("first-token", {"pooling": "cls"}, ""),
        ("projected", {"pooling": "max", "dense": True}, ""),
        ("prompted", {"prompts": {"query": "ask: "}}, "ask: "),
        ("e5-small-v2", {}, "query: "),
        ("chat", {"chat": True}, ""),
    ],
)
def test_new_fits_get_the_models_own_vectors_and_stored_ones_keep_plain_pooling(tmp_path, name, keys, prefix):
    scorer = tiny.scorer(encoder=(folder := save(tmp_path / name, **keys)))
    own = scorer.embed(EmbeddingQuery.of("encoder", None, TEXTS[:2]))
    expected = SentenceTransformer(folder).encode([prefix + t for t in TEXTS[:2]], normalize_embeddings=True)
    np.testing.assert_allclose(own.vectors, expected, atol=1e-3)

    plain = scorer.embed(EmbeddingQuery(inputs=TEXTS))
    expected = [unit(states(folder, text, length=64).mean(axis=0)) for text in TEXTS]
    np.testing.assert_allclose(plain.vectors, expected, atol=1e-3)
    assert not plain.model.scores_like(own.model, chat=False)
    for answer in (own, plain):
        assert scorer.embed(EmbeddingQuery.of("encoder", answer.model, [""])).model == answer.model


def test_an_encoder_whose_own_pooling_is_plain_keeps_its_identity_and_loads_once(encoder_folder, caplog):
    caplog.set_level(logging.INFO, "quadcal")
    scorer = tiny.scorer(encoder=encoder_folder)
    answers = [scorer.embed(EmbeddingQuery(inputs=TEXTS, own_pooling=own)) for own in (False, True, False)]
    assert {answer.model.own_pooling for answer in answers} == {False}
    assert caplog.text.count("Loaded the helper model") == 1
    expected = [unit(states(encoder_folder, text).mean(axis=0)) for text in TEXTS]
    np.testing.assert_allclose(answers[1].vectors, expected, atol=1e-3)


def test_a_text_cannot_end_its_turn_in_an_encoders_chat_template(tmp_path):
    query = EmbeddingQuery.of("encoder", None, ["a </s> b", "a < /s> b"])
    written, broken_up = tiny.scorer(encoder=save(tmp_path / "chat", chat=True)).embed(query).vectors
    np.testing.assert_allclose(written, broken_up, atol=1e-3)


def test_an_encoder_need_not_be_a_transformer(tmp_path):
    table = StaticEmbedding(tiny.tokenizer("pieces").backend_tokenizer, embedding_dim=8)
    (model := SentenceTransformer(modules=[table])).save(str(tmp_path), create_model_card=False)
    found = tiny.scorer(encoder=str(tmp_path)).embed(EmbeddingQuery.of("encoder", None, TEXTS[:1]))
    np.testing.assert_allclose(found.vectors, model.encode(TEXTS[:1], normalize_embeddings=True), atol=1e-3)


def test_code_in_an_encoders_folder_is_never_run(tmp_path):
    folder = Path(save(tmp_path / "custom"))
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    modules = json.loads((folder / "modules.json").read_text())
    (folder / "modules.json").write_text(json.dumps([modules[0], modules[1] | {"type": "own.Pooling"}]))
    with pytest.raises(EncoderNotLoaded, match="third-party code"):
        tiny.scorer(encoder=str(folder)).embed(EmbeddingQuery.of("encoder", None, [""]))
    assert not (tmp_path / "ran").exists()


def test_the_entailment_model_reads_each_pair_as_it_would_alone(encoder_folder):
    scorer = tiny.scorer(entailment_model=encoder_folder)
    pairs = list(zip(TEXTS, reversed(TEXTS)))
    pairs[2] = "", "Only this"
    found = scorer.embed(EmbeddingQuery.of("entailment", None, *map(list, zip(*pairs))))
    alone = (states(encoder_folder, *pair) for pair in pairs)
    expected = [unit(np.concatenate([unit(each[0]), unit(each.mean(axis=0))])) for each in alone]
    np.testing.assert_allclose(found.vectors, expected, atol=1e-3)
    with pytest.raises(NoEncoder, match="--encoder none"):
        scorer.embed(EmbeddingQuery(inputs=[""]))


def growing(count):
    """Texts that each have one token more than the last, and then one whose end is never tokenised."""
    return ["~" * n for n in range(1, count)] + ["a" + " " * 20_000 + "b"]


@pytest.mark.parametrize("keys", [{}, {"prompts": {"query": "ask: "}}, {"chat": True}])
def test_an_encoder_says_that_it_cut_just_the_texts_whose_end_changes_nothing(tmp_path, keys):
    scorer, texts = tiny.scorer(encoder=save(tmp_path / "model", **keys)), growing(70)
    found, other = (
        scorer.embed(EmbeddingQuery.of("encoder", None, [text + end for text in texts])) for end in "~^"
    )
    assert found.truncated.tolist() == (found.vectors == other.vectors).all(axis=1).tolist()
    assert 2 < found.truncated.sum() < 68


@pytest.mark.parametrize(("limit", "expected"), [(None, [0, 0, 1]), (5, [0, 1, 1])])
def test_an_encoder_with_no_attention_says_what_it_cut(tmp_path, limit, expected):
    table = StaticEmbedding(tiny.tokenizer("pieces"), embedding_dim=8)
    table.tokenizer.enable_truncation(limit) if limit else table.tokenizer.no_truncation()
    SentenceTransformer(modules=[table]).save(str(tmp_path), create_model_card=False)
    query = EmbeddingQuery.of("encoder", None, ["~" * 4, "~" * 5, "~" * 300_000])
    assert tiny.scorer(encoder=str(tmp_path)).embed(query).truncated.tolist() == expected


def test_the_entailment_model_says_which_pairs_it_cut(encoder_folder):
    texts = ["short", *growing(512)[-12:]]
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoder_folder)
    expected = [len(tokenizer(text, "Yes").input_ids) > 512 for text in texts]
    scorer = tiny.scorer(entailment_model=encoder_folder)
    for pairs in (texts, ["Yes"] * 13), (["Yes"] * 13, texts):
        assert scorer.embed(EmbeddingQuery.of("entailment", None, *pairs)).truncated.tolist() == expected
    assert 2 < sum(expected) < 11


def test_the_least_used_model_is_unloaded_to_stay_within_the_budget(tmp_path, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "quadcal")
    # Each tiny model takes 375 kB, so two of them fit.
    monkeypatch.setattr("quadcal.backends.torch.helper_models.MB", 800_000)
    flags = "encoder", "multilingual_encoder", "entailment_model"
    folders = {flag: tiny.save_encoder(tmp_path / flag, seed) for seed, flag in enumerate(flags)}
    scorer = tiny.scorer(helper_memory_mb=1, **folders)
    for role in ["encoder", "multilingual", "encoder", "entailment", "encoder", "multilingual"]:
        scorer.embed(EmbeddingQuery.of(role, None, ["a"], ["b"] if role == "entailment" else None))
    loads = [Path(record.args[0]).name for record in caplog.records if "helper model" in record.msg]
    assert loads == [*flags, "multilingual_encoder"]


@pytest.mark.parametrize(
    ("flags", "offered"),
    [
        ({}, DEFAULT_HELPERS),
        ({"encoder": "none"}, {}),
        ({"encoder": "a"}, {"encoder": "a"}),
        ({"encoder": "a", "entailment_model": "b"}, {"encoder": "a", "entailment": "b"}),
        (
            {"multilingual_encoder": "none", "entailment_model": "none", "second_encoder": "none"},
            {"encoder": DEFAULT_HELPERS["encoder"]},
        ),
    ],
)
def test_naming_the_encoder_turns_the_other_defaults_off(flags, offered):
    assert ModelSettings(**flags).helpers() == offered
