"""The ways to run the service, with real processes."""

import sys
from pathlib import Path

import pytest

from quadcal.api.examples import FIT, PREDICT
from quadcal.cli.launch import free_port, launch
from quadcal.errors import Unavailable
from tests import data
from tests.tiny import TICKETS


def fit_and_predict(client):
    bodies = [
        (
            {"task_id": "pair", "examples": TICKETS[:24], "method": "auto"},
            {"task_id": "pair", "inputs": ["hi"]},
        )
    ]
    bodies += [(FIT[name]["value"], PREDICT[name]["value"]) for name in ("choice", "generation")]
    for fit, _ in bodies:
        client.post("/calibrators", json=fit).raise_for_status()
    return [client.post("/predict", json=predict).json()["predictions"] for _, predict in bodies]


def test_an_api_and_a_worker(api, model_folder, encoder_folder, tmp_path):
    port = free_port()
    environment = {"QUADCAL_WORKER_URL": f"http://127.0.0.1:{port}", "QUADCAL_STORE": str(tmp_path)}
    with launch("serve", wait_for="/healthz", environment=environment) as server:
        waiting = server.client.get("/readyz")
        assert (waiting.status_code, waiting.json()["code"], waiting.headers["Retry-After"]) == (
            503,
            "worker_unreachable",
            "5",
        )
        with launch("worker", "--model", model_folder, "--encoder", encoder_folder, port=port):
            assert server.client.get("/readyz").json() == api.get("/readyz").json()
            assert fit_and_predict(server.client) == fit_and_predict(api)
            refused = server.client.post(
                "/score", json={"labels": ["a b", "a c"], "inputs": ["x"], "scoring": "first_token"}
            )
            assert (refused.status_code, refused.json()["code"]) == (422, "indistinct_labels")
        assert server.client.post("/predict", json={"task_id": "pair", "inputs": ["hi"]}).status_code == 503
        if sys.platform == "linux":
            process = Path("/proc", str(server.process.pid))
            assert "libtorch" not in (process / "maps").read_text()
            peak_kb = int((process / "status").read_text().split("VmHWM:")[1].split()[0])
            assert peak_kb * 1024 < 350e6  # The language detector takes 100 MB of that as it loads.


def test_with_no_model_predictions_are_the_same_after_a_kill(tmp_path):
    arguments = "serve", "--model", "none", "--store", str(tmp_path)
    body = {"task_id": "t", "inputs": data.rows([3, 3], seed=1)}
    with launch(*arguments) as server:
        assert (
            server.client.post("/calibrators", json={"task_id": "t", "examples": data.rows([20, 20])}).json()[
                "model"
            ]
            is None
        )
        before = server.client.post("/predict", json=body).raise_for_status().json()
        assert server.client.post("/calibrators", json={"examples": TICKETS}).json()["code"] == "no_model"
        assert (
            server.client.post("/predict", json=body | {"inputs": ["hi"]}).json()["code"] == "scores_required"
        )
        server.process.kill()
    with launch(*arguments) as server:
        assert server.client.post("/predict", json=body).json() == before


def test_a_model_that_cannot_load_stops_the_server_with_its_reason(tmp_path):
    with (
        pytest.raises(Unavailable, match="Error: Cannot load") as raised,
        launch("worker", "--model", str(tmp_path)),
    ):
        pass
    assert "Traceback" not in str(raised.value)
