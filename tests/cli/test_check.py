"""`quadcal check` passes on sound hardware, and fails on each thing that can be off."""

import re

import pytest
from typer.testing import CliRunner

from quadcal.backends.torch import devices, fused, projections
from quadcal.cli.main import app


@pytest.fixture
def check(model_folder):
    flags = ["--model", model_folder, "--encoder", "none", "--seconds", "0"]
    return lambda *more: CliRunner().invoke(app, ["check", *flags, *more])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_it_reports_the_device_precision_passes_and_speed(check, encoder_folder, dtype):
    result = check("--device", "cpu", "--dtype", dtype, "--encoder", encoder_folder)
    assert result.exit_code == 0, result.output
    lines = rf"Device: +cpu.*Precision: +{dtype}.*\nPasses: +fused.*Scores:.*states:.*Encoder:.*rows a second"
    assert re.search(lines + r"\nAll checks passed", result.output, re.DOTALL)


def test_it_fails_on_a_kernel_that_is_wrong(check, monkeypatch):
    class Wrong(projections.Joined):
        def plus(self, x, other):
            return super().plus(1.01 * x, other)

    monkeypatch.setattr(projections, "fastest", lambda *_: Wrong)
    result = check("--device", "cpu")
    assert (result.exit_code, result.exception.code) == (1, "check_failed")
    assert re.findall(r"(.*):.*FAILED", result.stdout) == ["Scores", "Hidden states", "Odd batches"]


def test_it_fails_on_slower_passes_and_on_an_unused_gpu(check, monkeypatch):
    monkeypatch.setattr(fused, "_rms_norm", lambda x, _: x)
    monkeypatch.setattr(devices.torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(devices.torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(devices, "unused_gpu", lambda: "The driver is too old.")
    result = check()
    assert re.findall(r"(.*):.*FAILED", result.stdout) == ["Device", "Passes"]
    assert "too old. The model runs on slower passes" in str(result.exception)
