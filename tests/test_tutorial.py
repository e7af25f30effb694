"""The tutorial's commands run in order, in one shell, and do what it says."""

import csv
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from quadcal.cli.launch import free_port
from tests.manual import blocks
from tests.programs import ROOT

END_OF_STEP = "=== end of step ==="


def run_steps(steps, environment, folder):
    """Run the steps in one shell, stopping at the first failure, and return the output of each."""
    script = "".join(f"{step}echo '{END_OF_STEP}'\n" for step in steps)
    with (
        (output := folder / "stdout").open("w") as stdout,
        (errors := folder / "stderr").open("w") as stderr,
        subprocess.Popen(
            # The final wait shows that the tutorial stops the server that it starts.
            ["sh", "-ec", script + "wait"],
            cwd=ROOT,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        ) as shell,
    ):
        try:
            shell.wait(300)
        finally:
            # A failed step would otherwise leave the server running.
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    assert shell.returncode == 0, output.read_text()[-2000:] + errors.read_text()[-2000:]
    return output.read_text().split(END_OF_STEP)[:-1]


def test_the_tutorial_runs(model_folder, encoder_folder, tmp_path):
    port = free_port()
    # An HTTP error must fail its step.
    (tmp_path / ".curlrc").write_text("fail\nsilent\nshow-error\nnoproxy=*\n")
    environment = os.environ | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "CURL_HOME": str(tmp_path),
        "TMPDIR": str(tmp_path),
        "QUADCAL_MODEL": model_folder,
        "QUADCAL_ENCODER": encoder_folder,
        "QUADCAL_PORT": str(port),
    }
    steps = [step.replace("localhost:8000", f"127.0.0.1:{port}") for step in blocks("tutorial.md", "sh")]
    outputs = run_steps(steps, environment, tmp_path)

    def output_of(command):
        [output] = [output for step, output in zip(steps, outputs, strict=True) if command in step]
        return output

    shown = "".join(blocks("tutorial.md", "text"))
    for command, line in [
        ("--dry-run", "Read 100 rows of csv: encoding 'utf-8', separator ',', text_column 'text'"),
        ("--dry-run", "Text: Your driver THREW the parcel"),
        ("--task-id tickets\n", "tickets, version 1: auto on "),
        ("--task-id tickets\n", "On 92 unseen rows   Calibrated (95% interval)"),
        ("an egg", "prediction   confidence   abstain   atypical"),
        ("distill", "Its student reads "),
        ("distill", "answered_by"),
        ("label inbox", "Warning: No example has a label, so there is no accuracy to report"),
        ("label inbox", "inbox, version 2: auto on "),
        ("/metrics", "quadcal_predictions_total{label="),
        ("/refit", "{'n_rows': 192, 'old_accuracy': {'value': "),
    ]:
        assert line in shown
        assert line in output_of(command)
    [prediction] = json.loads(output_of("$QUADCAL_URL/predict"))["predictions"]
    assert prediction["abstain"] in (True, False)
    [predicted] = tmp_path.glob("*/predicted.csv")
    assert len(list(csv.DictReader(predicted.read_text(encoding="utf-8").splitlines()))) == 100
    assert json.loads(output_of("/drift"))["n_predictions"] == 103
    assert json.loads(predicted.with_name("refit.json").read_text())["active"] is False
    assert "2 active" in output_of("activate tickets 2")
    assert "1 active" in output_of("activate tickets 1")
