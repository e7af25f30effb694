"""`make wheel`: the demo, the page and the light client work when installed away from the checkout."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx

from quadcal.cli.launch import free_port
from tests import tiny
from tests.programs import ROOT, started

CLEAN = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "QUADCAL_"))}
PREDICTING = """
import asyncio, importlib.resources, importlib.util, sys
from quadcal_client import AsyncClient, Client, errors

url, is_alone = sys.argv[1], sys.argv[2] == "alone"
rows = [{"log_probs": {"a": -1 - n % 2, "b": n % 2 - 2}, "label": "ab"[n % 2]} for n in range(4)]

async def predict():
    async with AsyncClient(url) as client:
        return await client.predict("light", rows, batch_rows=3)

with Client(url) as client:
    client.fit(rows, task_id="light", method="bc")
    answer = client.predict("light", rows)
    assert [each["label"] for each in answer["predictions"]] == list("abab")
    assert asyncio.run(predict()) == answer
    try:
        client.get("missing")
        sys.exit("A missing task was found.")
    except errors.NotFound:
        pass
assert (importlib.resources.files("quadcal_client") / "py.typed").is_file()
assert "quadcal" not in sys.modules
for name in ("quadcal", "numpy", "pydantic"):
    assert (importlib.util.find_spec(name) is None) == is_alone, name
"""


def pip(environment, *arguments):
    subprocess.run([environment / "bin/pip", "-q", *arguments], check=True, cwd=environment, env=CLEAN)


def check_client(environment, source, url, company):
    pip(environment, "install", "-c", ROOT / "constraints.txt", source)
    program = [environment / "bin/python", "-c", PREDICTING, url, company]
    subprocess.run(program, check=True, cwd=environment, env=CLEAN)
    pip(environment, "uninstall", "-y", "quadcal-client")
    print(f"The client predicts from {source}, {company}.")


def check(folder, source, client_sources, model_flags):
    scripts, keys = folder / "venv/bin", {"cwd": folder, "env": CLEAN}
    pip(folder / "venv", "install", "-c", ROOT / "constraints.txt", source)
    subprocess.run([scripts / "quadcal", "demo", *model_flags], check=True, **keys)
    port = free_port()
    with started(
        [scripts / "quadcal", "serve", "--model", "none", "--port", port], port, folder / "log", **keys
    ):
        pages = {"": ROOT / "app/quadcal/api/static/index.html"}
        pages |= {f"static/{path.name}": path for path in pages[""].parent.iterdir()}
        for address, path in pages.items():
            assert (
                httpx.get(f"http://127.0.0.1:{port}/{address}", trust_env=False).content == path.read_bytes()
            ), address
        for client in client_sources:
            check_client(folder / "light", client, f"http://127.0.0.1:{port}", "alone")
        check_client(folder / "venv", client_sources[0], f"http://127.0.0.1:{port}", "beside quadcal")
    # The two distributions share no file, so removing the client has left this one whole.
    subprocess.run([scripts / "python", "-c", "from quadcal import AsyncClient, Client"], check=True, **keys)
    pip(folder / "venv", "uninstall", "-y", "quadcal")
    print(f"The demo and the page work from {source}.")


def build_client(folder):
    """Return the client's wheel and its sdist."""
    subprocess.run([sys.executable, "-m", "venv", folder / "builder"], check=True)
    pip(folder / "builder", "install", "hatchling")
    command = [folder / "builder/bin/hatchling", "build", "-d", folder / "dist"]
    subprocess.run(command, check=True, cwd=ROOT / "client", env=CLEAN)
    return [next(folder.glob(f"dist/*{suffix}")) for suffix in (".whl", ".tar.gz")]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        subprocess.run(
            [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, ROOT], check=True
        )
        for environment in ("venv", "light"):
            subprocess.run([sys.executable, "-m", "venv", folder / environment], check=True)
        flags = (
            "--model",
            tiny.save_model(folder / "model"),
            "--encoder",
            tiny.save_encoder(folder / "encoder"),
        )
        check(folder, next(folder.glob("*.whl")), [*build_client(folder), ROOT / "client"], flags)
        if (ROOT / ".git").exists():
            check(folder, f"git+{ROOT.as_uri()}", [f"git+{ROOT.as_uri()}#subdirectory=client"], flags)
