"""What a build needs where no image registry may be used: a stand-in for the base image, and the wheels."""

import os
import shutil
import subprocess
import sys

from tests.programs import ROOT, program

PYTHON, DEBIAN = "3.11", "bookworm"
BASE = f"docker.io/library/python:{PYTHON}-slim"
# Where a build finds the folder of wheels. torch has an index of its own there, as its CPU build really has.
WHEELS = "/wheels"
TORCH_INDEX = f"file://{WHEELS}/index"
PIP = {"PIP_INDEX_URL": f"file://{WHEELS}/nothing", "PIP_FIND_LINKS": WHEELS}


def make_base(folder):
    """Fill the folder with Debian and its Python, with pip in /usr/local as in the real base image."""
    packages = "--include=python3,python3-venv,ca-certificates"
    shutil.rmtree(folder, ignore_errors=True)
    command = [program("debootstrap"), "--variant=minbase", packages, DEBIAN, folder]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    subprocess.run(["chroot", folder, "sh", "-c", "python3 -m venv /usr/local && apt-get clean"], check=True)


def fetch_wheels(folder):
    """Download what the Dockerfiles install, with this machine's settings for pip."""
    wanted = ["-r", "docker/api-requirements.txt", "obstore", "psycopg[binary]"]
    wanted += ["torch", "sentence-transformers", "hatchling"]
    if index := os.environ.get("TORCH_INDEX_URL"):
        wanted += ["--extra-index-url", index]
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--quiet", "--dest", folder]
    target = ["--python-version", PYTHON, "--only-binary", ":all:"]
    subprocess.run([*pip, *target, "-c", "constraints.txt", *wanted], check=True, cwd=ROOT)
    (own := folder / "index/torch").mkdir(parents=True, exist_ok=True)
    for wheel in folder.glob("torch-*.whl"):
        wheel.replace(own / wheel.name)
    links = (f'<a href="{wheel.name}">{wheel.name}</a>' for wheel in own.glob("*.whl"))
    (own / "index.html").write_text("<!DOCTYPE html>" + "".join(links))
