"""Runs the parts of the check in turn, and prints what they find."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch
import transformers

from benchmarks.gpu_check import lengths
from benchmarks.gpu_check.whole_job import run_whole_job
from benchmarks.speed import synthetic
from quadcal.backends.torch import devices
from quadcal.backends.torch.checkup import Finding
from quadcal.cli.launch import as_flags, launch
from quadcal.client import Client
from quadcal.errors import QuadCalError
from quadcal.settings import ModelSettings

# Those of the student's default encoder, e5-small-v2.
_ENCODER = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 12, "num_attention_heads": 12}


def run(device_name: str, size: str) -> str | None:
    """Return what is wrong, if anything is."""
    if not device_name.startswith("cuda"):
        return "Error: This check needs an NVIDIA GPU. On other hardware, run quadcal check."
    try:
        device = devices.choose_device(device_name)
    except QuadCalError as error:
        return f"Error: This check needs an NVIDIA GPU. {error}"
    print(f"{devices.describe(device)}, torch {torch.__version__}, transformers {transformers.__version__}")
    started, faults = time.monotonic(), []
    with tempfile.TemporaryDirectory() as scratch:
        settings = _save_models(Path(scratch), size, device)
        model_flags = "--model", settings.model, "--device", settings.device
        parts = {
            "Batch lengths": (each for name in lengths.MODELS for each in lengths.compare(name, device)),
            "quadcal check": _program("quadcal", "check", "--seconds", "2", *as_flags(settings)),
            "A whole job, over HTTP": _whole_job(settings, Path(scratch, "store")),
            "Speed": _program("benchmarks.speed", *model_flags, "--parts", "peers", "load"),
        }
        for title, findings in parts.items():
            print(f"\n## {title} (at {time.monotonic() - started:.0f} s)\n", flush=True)
            for finding in findings:
                print(f"{finding.topic + ':':<25}{finding.text}{'  FAILED' * bool(finding.fault)}")
                faults += [finding.fault] if finding.fault else []
            torch.cuda.empty_cache()
    if faults:
        return "Error: " + " ".join(faults)
    print(f"\nAll checks passed, in {time.monotonic() - started:.0f} s.")
    return None


def _save_models(folder: Path, size: str, device: torch.device) -> ModelSettings:
    dtype = devices.choose_dtype("auto", device)
    model = synthetic.save_model(folder / "model", size, synthetic.datasets(), device, dtype)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model, pad_token="<s>", add_bos_token=True)
    tokenizer.save_pretrained(encoder := folder / "encoder")
    torch.manual_seed(0)
    transformers.BertModel(transformers.BertConfig(**_ENCODER)).save_pretrained(encoder)
    return ModelSettings(model, device=str(device), encoder=str(encoder))


def _whole_job(settings: ModelSettings, store: Path) -> Iterator[Finding]:
    log = ""
    try:
        with (
            launch("worker", *as_flags(settings)) as worker,
            launch("serve", "--store", str(store), "--worker-url", worker.url) as api,
            Client(api.url, "", timeout=None) as client,
        ):
            try:
                yield from run_whole_job(client, pool_rows=2000)
            finally:
                log = worker.log.read_text(errors="replace")
    except QuadCalError as error:
        yield Finding("Job", f"{error}\n{log[-4000:]}", "The job failed, as shown above.")


def _program(module: str, *arguments: str) -> Iterator[Finding]:
    """Run a program that prints its own results. Its models leave the GPU when it ends."""
    if status := subprocess.run([sys.executable, "-u", "-m", module, *arguments]).returncode:
        yield Finding(module, f"exited with {status}", f"{module} failed, as shown above.")
