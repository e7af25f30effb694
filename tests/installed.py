"""`make wheel`: the demo and the page work from a wheel, and from a git URL, away from the checkout."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx

from quadcal.cli.launch import free_port
from tests import tiny
from tests.programs import ROOT, started


def check(folder, source, model_flags):
    scripts = folder / "venv/bin"
    clean = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "QUADCAL_"))}
    keys = {"cwd": folder, "env": clean}
    subprocess.run(
        [scripts / "pip", "install", "-q", "-c", ROOT / "constraints.txt", source], check=True, **keys
    )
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
    subprocess.run([scripts / "pip", "uninstall", "-q", "-y", "quadcal"], check=True, **keys)
    print(f"The demo and the page work from {source}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        subprocess.run(
            [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, ROOT], check=True
        )
        subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
        flags = (
            "--model",
            tiny.save_model(folder / "model"),
            "--encoder",
            tiny.save_encoder(folder / "encoder"),
        )
        check(folder, next(folder.glob("*.whl")), flags)
        if (ROOT / ".git").exists():
            check(folder, f"git+{ROOT.as_uri()}", flags)
