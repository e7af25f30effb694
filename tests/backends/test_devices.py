"""A GPU that is unusable, too small or broken stops the worker with its cause. Stand-ins play the GPU."""

import subprocess
import sys
from contextlib import closing

import httpx
import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, Qwen3Config

from quadcal.backends.remote import RemoteScorer
from quadcal.backends.torch import devices, loading
from quadcal.backends.torch.engine import TorchScorer
from quadcal.backends.torch.fused import FusedPasses
from quadcal.cli.launch import free_port
from quadcal.errors import InvalidInput
from quadcal.scoring.base import ScoreQuery
from quadcal.settings import ModelSettings, WorkerSettings
from quadcal.task.prompt import Prompt
from quadcal.worker.app import create_worker
from tests import tiny
from tests.programs import ROOT, started
from tests.servers import problem, running_api, serving, until

PROMPT = Prompt(template="Ticket: {text}\nTeam: {label}", demonstrations=tiny.TICKETS[:1])
CUDA = torch.device("cuda:0")
LASTING = "CUDA error: an illegal memory access was encountered"


def query(texts):
    inputs = [{"text": text} for text in texts]
    return ScoreQuery(prompt=PROMPT, inputs=inputs, words=[["refund request"], ["tech"]], states=True)


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


@pytest.fixture
def gpu(monkeypatch):
    """Makes torch describe a T4, and a CUDA 13 build."""
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla T4")
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_80", "sm_90"])
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (15_500_000_000, 15_600_000_000))


@pytest.mark.parametrize(
    ("said", "advice"),
    [
        (
            "The NVIDIA driver on your system is too old (found version 12040).",
            "too old.*driver 580 or later",
        ),
        ("CUDA error: CUDA driver version is insufficient for CUDA runtime version", "driver 580"),
        ("Found no NVIDIA driver on your system. Please check", "no NVIDIA driver.*LD_LIBRARY_PATH"),
        ("No CUDA GPUs are available", "sees 0 GPUs.*CUDA_VISIBLE_DEVICES"),
        ("CUDA error: no kernel image is available for execution on the device", "T4.*7.5.*sm_80, sm_90"),
        ("CUDA error: unknown error\nFor debugging consider", r"unknown error\. Check the GPU"),
    ],
)
def test_an_unusable_gpu_is_refused_with_its_cause(gpu, monkeypatch, said, advice):
    monkeypatch.setattr(torch, "ones", raising(RuntimeError(said)))
    with pytest.raises(InvalidInput, match=advice):
        devices.choose_device("cuda")


@pytest.mark.parametrize(
    ("cuda", "mps", "capability", "device", "dtype"),
    [
        (True, True, 8, "cuda", torch.bfloat16),
        (True, False, 7, "cuda", torch.float32),
        (False, True, 8, "mps", torch.float32),
        (False, False, 8, "cpu", torch.float32),
    ],
)
def test_device_and_dtype_are_chosen_in_order(monkeypatch, cuda, mps, capability, device, dtype):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (capability, 0))
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    monkeypatch.setattr(devices, "_exercise", torch.device)
    chosen = devices.choose_device("auto")
    assert (chosen.type, devices.choose_dtype("auto", chosen)) == (device, dtype)


def test_auto_warns_when_it_passes_over_a_gpu(gpu, monkeypatch, caplog, tmp_path):
    too_old = raising(RuntimeError("The NVIDIA driver on your system is too old"))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(
        devices, "_exercise", lambda name: too_old() if name == "cuda" else torch.device(name)
    )
    monkeypatch.setattr(devices, "_NVIDIA_DEVICE", tmp_path / "nvidiactl")
    assert (devices.choose_device("auto").type, caplog.text) == ("cpu", "")
    (tmp_path / "nvidiactl").touch()
    assert devices.choose_device("auto").type == "cpu"
    assert "runs on the CPU, although there is an NVIDIA GPU: the NVIDIA driver is too old" in caplog.text


def test_a_model_too_large_for_the_gpu_is_refused_before_its_weights_are_read(gpu, tmp_path):
    size = {"hidden_size": 2560, "intermediate_size": 9728, "num_hidden_layers": 36, "vocab_size": 151936}
    heads = {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128}
    config = Qwen3Config(**size, **heads, tie_word_embeddings=True)
    config.save_pretrained(tmp_path)
    with pytest.raises(InvalidInput, match=r"16\.1 GB in float32.*15\.5 GB free.*float16.* 8\.04 GB"):
        loading.load(AutoModelForCausalLM, str(tmp_path), None, devices.choose_dtype("auto", CUDA), CUDA)


@pytest.mark.parametrize("stage", [(torch.nn.Module, "to"), (FusedPasses, "run")])
@pytest.mark.parametrize(
    ("error", "message"),
    [
        (torch.OutOfMemoryError("CUDA out of memory"), r"does not fit.*GB in float32"),
        (torch.AcceleratorError(LASTING), "failed on cpu: CUDA error: an illegal"),
    ],
)
def test_a_device_that_fails_during_start_up_is_no_reason_to_fall_back(
    monkeypatch, model_folder, stage, error, message
):
    monkeypatch.setattr(*stage, raising(error))
    with pytest.raises(InvalidInput, match=message):
        TorchScorer.load(ModelSettings(model_folder, device="cpu"))


def test_only_a_lasting_error_fails_the_probes_and_not_those_of_another_process(tmp_path):
    scorer, failures = tiny.scorer(), [RuntimeError("CUDA error: a passing fault")]

    def fail(*_):
        if failures:
            raise failures.pop()

    scorer.plan.passes._embed.register_forward_pre_hook(fail)
    with pytest.raises(RuntimeError, match="passing fault"):
        scorer.score(query(["hi"]))
    assert np.isfinite(scorer.score(query(["hi"])).log_probs).all()
    with (
        serving(create_worker(scorer)) as url,
        closing(RemoteScorer(WorkerSettings(url))) as remote,
        running_api(tmp_path / "a", scorer) as own,
        running_api(tmp_path / "b", remote) as other,
    ):
        assert own.get("/healthz").status_code == 200
        failures += [torch.AcceleratorError(LASTING)] * 2
        for client in (other, own):
            answer = client.post("/score", json={"labels": ["a", "b"], "inputs": ["hi", "there"]})
            assert "device_failed" in problem(answer, 503)
            assert "illegal memory access" in problem(client.get("/readyz"), 503)
        assert [client.get("/healthz").status_code for client in (own, other)] == [503, 200]


def test_a_worker_whose_gpu_breaks_fails_its_probes_and_exits(model_folder, tmp_path):
    port, trigger, log = free_port(), tmp_path / "broken", tmp_path / "log"
    command = [sys.executable, "-m", "tests.backends.failing_worker", trigger, "worker", "--port", port]
    with (
        started([*command, "--model", model_folder], port, log, cwd=ROOT) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client,
    ):
        until(lambda: client.get("/readyz").is_success)
        trigger.touch()
        answers = [client.post("/score", json=query(["hi"]).model_dump())]
        answers += [client.get("/healthz"), client.get("/readyz")]
        assert [problem(answer, 503).partition(":")[0] for answer in answers] == ["device_failed"] * 3
        assert process.wait(60) == 1
    assert log.read_text().endswith("must restart: CUDA error: uncorrectable ECC error encountered.\n")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_worker_that_was_promised_a_gpu_exits_without_one(model_folder):
    command = [sys.executable, "-m", "quadcal", "worker", "--port", "0", "--model", model_folder]
    result = subprocess.run([*command, "--device", "cuda"], capture_output=True, text=True, timeout=90)
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)
    assert result.stderr.splitlines()[-1].startswith("Error: Cannot use the device 'cuda': ")
