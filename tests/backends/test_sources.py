"""A model that has loaded once needs no hub, and one that is only partly cached is completed."""

import hashlib
import shutil
import socket
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from fastapi import FastAPI, Request, Response
from huggingface_hub import constants, hf_hub_download
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Pooling, Transformer
from transformers import AutoModel, AutoModelForCausalLM
from transformers.utils.hub import hf_api

from quadcal.backends.torch import sources
from quadcal.backends.torch.loading import load
from quadcal.cli.launch import free_port
from quadcal.errors import InvalidInput
from quadcal.scoring.base import EmbeddingQuery
from tests import tiny
from tests.servers import serving

COMMIT = "1" * 40


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory, model_folder, encoder_folder):
    """A hub with the repositories tiny/model and tiny/encoder, which notes every request."""
    folders = {"model": Path(model_folder), "encoder": tmp_path_factory.mktemp("first-token")}
    modules = [Transformer(encoder_folder), Pooling(32, "cls")]
    SentenceTransformer(modules=modules).save(str(folders["encoder"]), create_model_card=False)
    app, asked = FastAPI(), []
    missing = {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT}

    @app.middleware("http")
    async def note(request: Request, call_next):
        asked.append(request.url.path)
        return await call_next(request)

    @app.api_route("/tiny/{name}/resolve/{revision}/{file:path}", methods=["GET", "HEAD"])
    def resolve(name: str, file: str):
        if not (path := folders[name] / file).is_file():
            return Response(status_code=404, headers=missing)
        etag = hashlib.sha1(content := path.read_bytes()).hexdigest()
        return Response(content, headers={"X-Repo-Commit": COMMIT, "ETag": f'"{etag}"'})

    @app.get("/api/models/tiny/{name}/tree/{revision}")
    def tree(name: str):
        files = (path for path in folders[name].rglob("*") if path.is_file())
        return [
            {"type": "file", "path": str(p.relative_to(folders[name])), "size": p.stat().st_size, "oid": "0"}
            for p in files
        ]

    with serving(app) as url:
        yield url, asked


@pytest.fixture
def hub(stand_in, monkeypatch, tmp_path):
    """Points the libraries at that hub, with an empty cache."""

    def move(url):
        monkeypatch.setattr(constants, "ENDPOINT", url)
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(hf_api(), "endpoint", url)
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", url)

    url, asked = stand_in
    move(url)
    asked.clear()
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    return SimpleNamespace(move=move, asked=asked, model=tmp_path / "models--tiny--model/snapshots" / COMMIT)


def language_model():
    model, tokenizer, revision = load(AutoModelForCausalLM, "tiny/model", None, torch.float32)
    return model.lm_head.weight.sum().item(), tokenizer.encode("Hi there"), tokenizer.chat_template, revision


def embedded(role="encoder", own_pooling=True):
    scorer = tiny.scorer(encoder="tiny/encoder", entailment_model="tiny/encoder")
    pairs = {"hypotheses": ["Late"]} if role == "entailment" else {}
    answer = scorer.embed(EmbeddingQuery(inputs=["Hi"], role=role, own_pooling=own_pooling, **pairs))
    return answer.model, answer.vectors.tolist()


def test_models_that_have_loaded_once_make_no_call_to_the_hub(hub):
    def load_all():
        student = load(AutoModel, "tiny/encoder", None, torch.float32).revision
        helpers = embedded(), embedded(own_pooling=False), embedded("entailment")
        return language_model(), student, helpers, sources.revision_of("tiny/encoder")

    first = load_all()
    assert first[0][2:] == (tiny.CHAT_TEMPLATE, COMMIT)
    assert hub.asked
    hub.asked.clear()
    assert (load_all(), hub.asked) == (first, [])


def test_files_that_another_reader_did_not_need_are_still_fetched(hub):
    model, tokenizer, _ = load(AutoModel, "tiny/encoder", None, torch.float32)
    with torch.inference_mode():
        first_token = model(**tokenizer("Hi", return_tensors="pt")).last_hidden_state[0, 0]
    np.testing.assert_allclose(embedded()[1][0], first_token / first_token.norm(), atol=1e-3)


def test_an_interrupted_download_is_completed(hub):
    for file in ("config.json", "model.safetensors", "tokenizer.json"):
        hf_hub_download("tiny/model", file)
    assert language_model()[2] == tiny.CHAT_TEMPLATE


def test_a_file_that_was_deleted_from_the_cache_comes_back_at_the_next_start(hub):
    first = language_model()
    (hub.model / "model.safetensors").unlink()
    with pytest.raises(InvalidInput, match=r"model\.safetensors"):
        language_model()
    assert language_model() == first


@pytest.mark.parametrize("fault", ["refused", "silent"])
def test_a_cache_that_another_program_filled_is_used_without_the_hub(hub, monkeypatch, model_folder, fault):
    hf_hub_download("tiny/model", "config.json")
    shutil.copytree(model_folder, hub.model, dirs_exist_ok=True)
    monkeypatch.setattr(sources, "_HUB_TIMEOUT_S", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hub.move(f"http://127.0.0.1:{silent.getsockname()[1] if fault == 'silent' else free_port()}")
        assert language_model()[2:] == (tiny.CHAT_TEMPLATE, COMMIT)


def test_a_tokenizer_that_transformers_corrects_by_name_is_the_same_from_the_cache(hub, monkeypatch):
    names = []
    monkeypatch.setattr("fnmatch.fnmatch", lambda name, pattern: "deepseek" in pattern and names.append(name))
    language_model()
    language_model()
    assert set(names) == {"tiny/model"}
