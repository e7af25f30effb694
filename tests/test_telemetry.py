"""No dependency reports on the user, or fetches code, unless the user's own variable asks for it."""

import json
import re
import subprocess
import sys

import pytest
from fastapi import FastAPI, Request, Response

import quadcal
from tests.programs import ROOT
from tests.servers import serving

DOWNLOAD = """
import huggingface_hub
assert huggingface_hub.file_exists("a/b", "config.json")
"""


def run(program, home, **variables):
    """Runs it with no other variables, since this process has already set the ones that are tested."""
    own = {"HOME": str(home), "TMPDIR": str(home), "PYTHONPATH": str(ROOT / "app")}
    return subprocess.check_output([sys.executable, "-c", program], env=own | variables, text=True)


def test_onnx_runtime_makes_no_device_id_and_queues_no_event(tmp_path):
    run("import quadcal.student.network, onnxruntime", tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("start", "variables", "reports"),
    [
        ("import quadcal", {}, False),
        ("import huggingface_hub.constants, quadcal", {}, False),
        ("import huggingface_hub.constants, quadcal", {"HF_HUB_DISABLE_TELEMETRY": "0"}, True),
    ],
)
def test_the_hub_is_asked_only_for_the_file(start, variables, reports, tmp_path):
    hub, asked = FastAPI(), []

    @hub.api_route("/{path:path}", methods=["GET", "HEAD"])
    def anything(path: str, request: Request):
        asked.append((path, request.headers["User-Agent"]))
        return Response("{}", headers={"X-Repo-Commit": "0" * 40, "ETag": '"1"'})

    with serving(hub) as url:
        run(start + DOWNLOAD, tmp_path, HF_ENDPOINT=url, **variables)
    others = [path for path, _ in asked if path != "a/b/resolve/main/config.json"]
    assert (bool(others), "torch/" in asked[-1][1]) == (reports, reports)


def test_a_variable_that_the_user_set_is_kept(tmp_path):
    found = json.loads(
        run("import json, os, quadcal; print(json.dumps(dict(os.environ)))", tmp_path, USE_HUB_KERNELS="YES")
    )
    assert found.items() >= (quadcal._ENVIRONMENT | {"USE_HUB_KERNELS": "YES"}).items()


def test_the_pinned_libraries_obey_their_variables():
    from torch._native.common_utils import check_native_jit_disabled
    from transformers.integrations.hub_kernels import _kernels_enabled

    assert (check_native_jit_disabled(), _kernels_enabled()) == (True, False)


def test_the_manual_lists_each_variable():
    listed = re.findall(r"^\| `(\w+)=(\w+)` \|", (ROOT / "docs/configuration.md").read_text(), re.MULTILINE)
    assert dict(listed) == quadcal._ENVIRONMENT
