"""The compose files, and real nginx with the shipped configuration before a real API and worker."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from quadcal import _ENVIRONMENT
from quadcal.backends.registry import EXTERNAL
from quadcal.cli.launch import launch
from quadcal.datasets import SAMPLE
from quadcal.limits import Limits
from quadcal.worker.app import create_worker
from tests.deploy.stack import configuration, environment, gateway, services
from tests.images import compose
from tests.programs import ROOT
from tests.servers import ASYNC, Holding, problem, serving, until

KEYS = {"QUADCAL_API_KEY": "admin-s3cret", "QUADCAL_WORKER_TOKEN": "token"}
CPU = {"TORCH_INDEX_URL": "file:///cpu"}


def test_only_the_gateway_is_published_and_one_file_switches_to_the_cpu():
    gpu, cpu = services(QUADCAL_MODEL="a/b"), services("docker/compose.cpu.yml", **CPU)
    assert {
        name: [port["host_ip"] for port in own["ports"]] for name, own in gpu.items() if "ports" in own
    } == {"gateway": ["127.0.0.1"]}
    assert gpu["worker"]["environment"]["QUADCAL_MODEL"] == "a/b"
    assert (
        gpu["worker"]["deploy"]["resources"]["reservations"]["devices"][0]["driver"],
        "deploy" in cpu["worker"],
    ) == ("nvidia", False)
    for name in ("api", "worker"):
        assert {f"QUADCAL_{limit.upper()}" for limit in vars(Limits())} <= set(gpu[name]["environment"])
        recipe = (ROOT / gpu[name]["build"]["dockerfile"]).read_text()
        assert all(
            line in recipe
            for line in ("\nUSER 10001", "\nHEALTHCHECK", f"-o quadcal {gpu[name]['volumes'][0]['target']}")
        )


def test_the_worker_and_its_image_name_their_device():
    gpu, cpu = services()["worker"], services("docker/compose.cpu.yml", **CPU)["worker"]
    assert [worker["environment"]["QUADCAL_DEVICE"] for worker in (gpu, cpu)] == ["cuda", "cpu"]
    assert cpu["build"]["args"] == {"DEVICE": "cpu", "INCLUDE_MODELS": "", **CPU}
    recipe = (ROOT / gpu["build"]["dockerfile"]).read_text()
    needed = (
        "ARG DEVICE=cuda",
        "QUADCAL_DEVICE=$DEVICE",
        "ARG TORCH_INDEX_URL",
        "PATH=/usr/local/nvidia/lib64",
    )
    assert [line for line in needed if line not in recipe] == []


def test_the_cpu_image_gets_cuda_only_on_request(monkeypatch):
    monkeypatch.delenv("TORCH_INDEX_URL", raising=False)
    with pytest.raises(subprocess.CalledProcessError) as refused:
        services("docker/compose.cpu.yml")
    assert b"TORCH_INDEX_URL" in refused.value.stderr
    assert (
        services("docker/compose.cpu.yml", TORCH_INDEX_URL="")["worker"]["build"]["args"]["DEVICE"] == "cpu"
    )


def test_the_check_of_the_images_takes_the_worker_off_the_network():
    stack = configuration(*compose.FILES[1:], **CPU)
    assert [stack["networks"][name]["internal"] for name in stack["services"]["worker"]["networks"]] == [True]


def test_the_images_set_no_variable_differently_from_the_package():
    for name, least in ("api", 1), ("worker", 4):
        recipe = (ROOT / f"docker/{name}.Dockerfile").read_text()
        named = {key: value for key, value in _ENVIRONMENT.items() if key in recipe}
        assert sum(f" {key}={value}" in recipe for key, value in named.items()) == len(named) >= least


@pytest.mark.parametrize("backend", EXTERNAL)
def test_an_inference_server_leaves_no_worker_to_reserve_a_gpu(backend):
    stack = services(QUADCAL_BACKEND=backend, QUADCAL_WORKER_URL="http://inference:8000")
    assert (set(stack), stack["api"]["environment"]["QUADCAL_BACKEND"]) == ({"gateway", "api"}, backend)


def test_the_whole_stack_under_a_prefix(model_folder, tmp_path):
    stack = services(
        "docker/compose.cpu.yml",
        QUADCAL_ROOT_PATH="/ml",
        QUADCAL_MODEL=model_folder,
        QUADCAL_ENCODER="none",
        QUADCAL_MAX_BODY_MB="3",
        **KEYS,
        **CPU,
    )
    with (
        launch("worker", environment=environment(stack["worker"])) as worker,
        launch(
            "serve",
            "--store",
            str(tmp_path / "store"),
            environment=environment(stack["api"], QUADCAL_WORKER_URL=worker.url),
        ) as api,
        gateway(stack["gateway"], api.url, tmp_path) as client,
    ):
        assert client.get("/ml/readyz").status_code == 200
        assert "unauthorized" in problem(client.get("/ml/calibrators"), 401)
        assert client.get("/ml", follow_redirects=True).url.path.startswith("/ml/")
        assert "/ml/openapi.json" in client.get("/ml/docs").text
        assert client.get("/ml/openapi.json").json()["servers"] == [{"url": "/ml"}]
        client.headers["Authorization"] = "Bearer admin-s3cret"
        # A scheme in the address would take a caller off TLS, which ends before the gateway.
        assert client.get("/ml/calibrators/?limit=1").headers["Location"] == "/ml/calibrators?limit=1"

        # Over nginx's default of 1 MB.
        upload = {
            "files": {"file": b"".join(SAMPLE.read_bytes().splitlines(keepends=True)[:13]) + b" " * 2**21},
            "data": {"task_id": "t", "method": "bc"},
        }
        job = client.post("/ml/calibrators", headers=ASYNC, **upload).headers["Location"]
        until(lambda: client.get(job).json()["status"] == "succeeded")
        created = client.post("/ml/calibrators/t/refit", json={"method": "none"})
        assert client.get(created.headers["Location"]).json() == created.json()
        assert len(client.get("/ml/calibrators/t/versions?limit=1").json()["items"]) == 1
        answer = client.post("/ml/predict", json={"task_id": "t", "inputs": ["s3cret"]}).raise_for_status()
        for log in (tmp_path / "access.log", api.log, worker.log):
            until(lambda log=log: answer.headers["X-Request-ID"] in log.read_text())
            assert "s3cret" not in log.read_text()

        assert "QUADCAL_MAX_BODY_MB" in problem(client.post("/ml/predict", content=b" " * 2**22), 413)
        assert "under /ml/" in problem(client.get("/calibrators.html"), 404)
        assert "unknown_task" in problem(client.get("/ml/calibrators/none"), 404)
        api.process.kill()
        api.process.wait()
        assert "api_unreachable" in problem(client.get("/ml/healthz"), 503)


@pytest.fixture
def model(scorer):
    return Holding(scorer)


def test_the_gateway_limits_rate_and_time_and_keeps_other_sites_out(model, tmp_path):
    stack = services(GATEWAY_RATE="1", GATEWAY_BURST="8", GATEWAY_TIMEOUT="2")
    with (
        serving(create_worker(model)) as url,
        launch(
            "serve",
            "--store",
            str(tmp_path / "store"),
            environment=environment(stack["api"], QUADCAL_WORKER_URL=url),
        ) as api,
        gateway(stack["gateway"], api.url, tmp_path) as client,
    ):
        assert "gateway_timeout" in problem(
            client.post("/score", json={"labels": ["a"], "inputs": ["hold"]}), 504
        )
        model.release.set()
        origins = str(client.base_url).rstrip("/"), "https://other.example"
        assert [client.get("/jobs", headers={"Origin": each}).status_code for each in origins] == [200, 403]
        with ThreadPoolExecutor(4) as pool:
            refused = [each for each in pool.map(client.get, ["/healthz"] * 60) if each.is_error]
        assert ("rate_limited" in problem(refused[0], 429), refused[0].headers["Retry-After"]) == (True, "1")
