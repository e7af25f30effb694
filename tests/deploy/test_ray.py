"""Real local Ray: the worker on Serve, and a stored calibrator in Ray Data."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from importlib.util import find_spec
from pathlib import Path

import httpx
import numpy as np
import pytest

from quadcal import Classifier
from quadcal.backends.remote import RemoteScorer
from quadcal.cli.launch import free_port
from quadcal.settings import WorkerSettings
from tests.manual import blocks
from tests.programs import ROOT, started
from tests.servers import running_api, until
from tests.tiny import TICKETS

pytestmark = pytest.mark.skipif(
    not find_spec("ray") or sys.platform != "linux", reason="needs .[ray], and Linux"
)


@pytest.fixture
def ray_environment():
    """Ray stays on loopback. Short, because it makes sockets under its temporary folder."""
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as folder:
        # Without this file, Ray asks the clouds' metadata addresses where it runs, even with reports off.
        Path(folder, "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        own = {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_ADDRESS": "local",
        }
        yield os.environ | own | {"HOME": folder, "RAY_TMPDIR": folder}
        for process in processes(folder):
            with suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)


def processes(folder, title=b""):
    """Those of this cluster alone, which is told by its folder."""
    found = []
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            own = any(
                link.readlink().is_relative_to(folder)
                for link in (path / "fd").iterdir()
                if int(link.name) < 3
            )
            found += [int(path.name)] if own and title in (path / "cmdline").read_bytes() else []
    return found


def test_no_request_is_lost_when_a_replica_is_killed(ray_environment, model_folder, api, tmp_path):
    port, log, stop, answers = free_port(), tmp_path / "ray.log", threading.Event(), []
    command = sys.executable, "-m", "tests.deploy.ray_cluster", model_folder, port
    # The two servers have the same language model, but not the same encoder, which auto would read.
    fit = {"task_id": "ray", "method": "quadcal", "examples": TICKETS[:40]}
    ask = {"task_id": "ray", "inputs": ["Where is it?"]}
    api.post("/calibrators", json=fit)
    expected = api.post("/predict", json=ask).json()["predictions"][0]["confidence"]

    def replicas():
        return processes(ray_environment["RAY_TMPDIR"], b"ServeReplica")

    def predict():
        while not stop.is_set():
            answers.append(client.post("/predict", json=ask))

    with (
        started(
            command, port, log, cwd=ROOT, env=ray_environment | {"QUADCAL_WORKER_TOKEN": "token"}
        ) as cluster,
        closing(RemoteScorer(WorkerSettings(f"http://127.0.0.1:{port}", "token"))) as scorer,
        running_api(tmp_path / "store", scorer) as client,
        ThreadPoolExecutor(8) as pool,
    ):
        until(lambda: "Both replicas" in log.read_text() or cluster.poll() is not None, 240)
        before = replicas()
        assert len(before) == 2, log.read_text()
        assert httpx.get(f"http://127.0.0.1:{port}/identity", trust_env=False).status_code == 401
        client.post("/calibrators", json=fit).raise_for_status()
        load = [pool.submit(predict) for _ in range(8)]
        try:
            until(lambda: len(answers) > 50)
            os.kill(before[0], signal.SIGKILL)
            count = len(answers)
            until(lambda: len(answers) > count + 200 and len(set(replicas()) - {before[0]}) == 2, 240)
        finally:
            stop.set()
        assert [each.result() for each in load] == [None] * 8
        assert {answer.status_code for answer in answers} == {200}
        np.testing.assert_allclose(
            [each.json()["predictions"][0]["confidence"] for each in answers], expected, atol=1e-3
        )


def test_the_manuals_example_of_ray_data(ray_environment, model_folder, tmp_path):
    texts = ["I was charged twice", "Where is my parcel?"]
    classifier = Classifier(model_folder).fit(*zip(*(row.values() for row in TICKETS[:40])))
    classifier.save("tickets", tmp_path)
    [example] = blocks("scaling.md", "python")
    start = "import json, ray; ray.init(num_cpus=2, include_dashboard=False, object_store_memory=10**8)"
    code = f"{start}\n{example.replace('s3://bucket/prefix', str(tmp_path))}".replace(
        "routed.take_all()", "json.dumps(routed.take_all())"
    )
    result = subprocess.run(
        [sys.executable, "-c", code],
        env=ray_environment,
        capture_output=True,
        text=True,
        timeout=400,
        check=False,
    )
    assert result.returncode == 0, result.stderr[-3000:]
    rows = json.loads(next(line for line in result.stdout.splitlines() if line.startswith("[{")))
    assert {row["text"]: row["prediction"] for row in rows} == dict(zip(texts, classifier.predict(texts)))
