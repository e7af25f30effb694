"""On a pretend GPU, the worker gives what it gives on a CPU, and stays clear of a faulty attention kernel."""

import copy
from contextlib import closing

import numpy as np
import pytest
import torch
from torch.nn import functional

from benchmarks.gpu_check.whole_job import run_whole_job
from quadcal.backends.remote import RemoteScorer
from quadcal.backends.torch import attention, checkup, devices
from quadcal.backends.torch.engine import TorchScorer
from quadcal.client import Client
from quadcal.failures import DeviceFailed
from quadcal.scoring.base import CompletionQuery, EmbeddingQuery, NextTokenQuery, ScoreQuery
from quadcal.settings import ModelSettings, WorkerSettings
from quadcal.task.prompt import Prompt
from quadcal.worker.app import create_worker
from tests import tiny
from tests.backends.pretend_gpu import pretend_gpu
from tests.servers import problem, running_api, serving

PROMPT = Prompt(template="Ticket: {text}\nTeam: {label}", demonstrations=tiny.TICKETS[:1])
ATTENTION = functional.scaled_dot_product_attention


@pytest.fixture
def gpu():
    with pretend_gpu() as pretend:
        yield pretend


def on_gpu(model, **settings):
    settings = ModelSettings(**{"encoder": "none"} | settings)
    return TorchScorer(copy.deepcopy(model).to("cuda"), tiny.tokenizer(), "0", settings)


def query(texts):
    inputs = [{"text": text} for text in texts]
    return ScoreQuery(prompt=PROMPT, inputs=inputs, words=[["refund request"], ["tech"]], states=True)


def shallow(family, **changes):
    layers = {"layer_types": ["conv", "full_attention"]} if family == "lfm2" else {}
    return tiny.model(family, num_hidden_layers=2, **layers | changes)


def answers(scorer):
    scores, asked = scorer.score(query(["hi", "word " * 24])), {"prompt": PROMPT, "inputs": [{"text": "hi"}]}
    ranked = scorer.next_tokens(NextTokenQuery(top=3, max_tokens=2, **asked))
    texts = scorer.complete(CompletionQuery(first_tokens=[[50]], max_tokens=2, **asked)).texts
    return scores.log_probs, scores.states, ranked.log_probs, texts


@pytest.mark.parametrize("key_heads", [1, 2])
@pytest.mark.parametrize(
    ("family", "passes"), [("qwen3", "fused"), ("granite", "packed"), ("lfm2", "forked")]
)
def test_each_kind_of_passes_gives_what_a_cpu_gives_and_no_keys_have_a_head_stride_of_0(
    family, passes, key_heads
):
    model = shallow(family, num_key_value_heads=key_heads)
    *expected, texts = answers(tiny.scorer(model))
    with pretend_gpu():
        scorer = on_gpu(model, max_batch_tokens=64)
        assert (scorer.plan.passes.name, scorer.plan.fallback) == (passes, None)
        found = answers(scorer)
    assert found[-1] == texts
    for pair in zip(found, expected):
        np.testing.assert_allclose(*pair, atol=5e-3)


def test_a_gpu_takes_large_batches_and_is_read_twice_for_each(gpu):
    scorer = on_gpu(shallow("llama"))
    gpu.reads = 0
    scorer.score(query([row["text"] for row in tiny.TICKETS[:60]]))
    assert (scorer.plan.batch_tokens, gpu.reads) == (8192, 2)

    scorer.plan.passes._norm.weight = torch.nn.Parameter(torch.ones(32))
    with pytest.raises(DeviceFailed, match="same device"):
        scorer.score(query(["hi"]))


def test_a_tied_output_layer_is_not_copied(gpu):
    passes = on_gpu(shallow("llama", tie_word_embeddings=True)).plan.passes
    assert passes._head._weight.data_ptr() == passes._embed.weight.data_ptr()


def test_memory_that_torch_has_freed_counts_as_free(gpu, monkeypatch):
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 700)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 200)
    assert devices.free_bytes(torch.device("cuda")) == gpu.free_bytes + 500


def faulty_at(lengths):
    """An attention kernel that gives the last query the first one's row of the mask, at those lengths."""

    def kernel(queries, keys, values, mask):
        if len(mask) in lengths:
            mask = torch.cat([mask[:-1], mask[:1]])
        return ATTENTION(queries, keys, values, mask)

    return type("Functional", (), {"scaled_dot_product_attention": kernel})


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_start_up_check_finds_one_wrong_row_at_65_tokens(gpu, monkeypatch, dtype):
    monkeypatch.setattr(attention, "functional", faulty_at([65]))
    # A trained model's row moves by about 2. These weights move it about as far.
    plan = on_gpu(shallow("llama", initializer_range=0.3).to(dtype)).plan
    assert (plan.passes.name, "fused passes differ" in plan.fallback) == ("packed", True)


def test_quadcal_check_finds_one_wrong_row_at_other_lengths(gpu, monkeypatch, model_folder):
    monkeypatch.setattr(attention, "functional", faulty_at([129]))
    settings = ModelSettings(model_folder, dtype="float32", encoder="none", max_batch_tokens=512)
    findings = list(checkup.examine(settings, seconds=0))
    assert "Pretend GPU" in findings[0].text
    assert [finding.topic for finding in findings if finding.fault] == ["Odd batches"]


def test_a_whole_fit_prediction_and_distillation_over_http(gpu, model_folder, tmp_path):
    # A narrower student learns too slowly to show that its training works.
    size = {"hidden_size": 128, "num_hidden_layers": 2, "initializer_range": 0.1}
    encoder = tiny.save_encoder(tmp_path / "encoder", **size)
    scorer = TorchScorer.load(ModelSettings(model_folder, encoder=encoder))
    assert scorer.identity().dtype == "bfloat16"
    with (
        serving(create_worker(scorer)) as url,
        closing(RemoteScorer(WorkerSettings(url))) as remote,
        running_api(tmp_path / "store", remote) as api,
        Client(str(api.base_url), "") as client,
    ):
        findings = list(run_whole_job(client, pool_rows=200))
    assert [finding.fault for finding in findings] == [None] * 4, findings
    assert gpu.trained


@pytest.mark.parametrize("role", ["encoder", "entailment"])
def test_helper_models_give_what_a_cpu_gives(encoder_folder, role):
    helpers = {"encoder": encoder_folder, "entailment_model": encoder_folder}
    asked = EmbeddingQuery(inputs=["Late"], role=role, hypotheses=["Lost"] if role == "entailment" else None)
    expected = tiny.scorer(**helpers).embed(asked).vectors
    with pretend_gpu():
        scorer = on_gpu(shallow("llama"), **helpers)
        np.testing.assert_allclose(scorer.embed(asked).vectors, expected, atol=1e-3)
        assert scorer._helpers.get(asked).network.device.type == "cuda"


def test_a_fit_stops_if_its_encoder_does_not_fit_on_the_gpu(gpu, encoder_folder, tmp_path):
    scorer = on_gpu(shallow("llama"), encoder=encoder_folder)
    fit = {"task_id": "t", "examples": tiny.TICKETS[:24], "method": "auto"}
    with running_api(tmp_path, scorer) as api:
        gpu.free_bytes = 1000
        assert "does not fit in memory" in problem(api.post("/calibrators", json=fit), 503)
        assert api.get("/calibrators/t").status_code == 404
