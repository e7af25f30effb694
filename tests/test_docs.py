"""The manual's examples run, and it names all that there is."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from quadcal.cli.main import app
from quadcal.limits import Limits
from quadcal.settings import DEFAULT_MODEL
from tests.manual import blocks
from tests.programs import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def run(api, model_folder, tmp_path):
    """Runs an example in a copy of the clone's layout, on the tests' server and model."""
    (tmp_path / "app").symlink_to(ROOT / "app")
    # Errors of HTTP must fail the example.
    (tmp_path / ".curlrc").write_text("fail-with-body\nsilent\nnoproxy=*\n")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {
        "PATH": path,
        "CURL_HOME": str(tmp_path),
        "HF_HUB_OFFLINE": "0",
        "HF_TOKEN": "none",
    }

    def run(code, *command):
        code = code.replace("localhost:8000", api.base_url.netloc.decode()).replace(
            DEFAULT_MODEL, model_folder
        )
        result = subprocess.run(
            [*command, code], cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
        )
        assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-2000:]
        return result.stdout

    return run


def test_the_shell_examples_run(run):
    _, fitting, predicting = blocks("../README.md", "sh")
    fitted, answer = (json.loads(run(code, "sh", "-ec")) for code in (fitting, predicting))
    excerpt, shown = map(json.loads, blocks("../README.md", "json"))
    assert excerpt.keys() <= fitted.keys()
    assert excerpt["report"].keys() <= fitted["report"].keys()
    assert (answer.keys(), answer["predictions"][0].keys()) == (shown.keys(), shown["predictions"][0].keys())
    for page in ("files.md", "after-launch.md", "clients.md"):
        run(blocks(page, "sh")[0], "sh", "-ec")


def test_a_judges_file_gives_a_pass_rate(run):
    printed = " ".join(run(blocks("judges.md", "sh")[0], "sh", "-ec").split())
    *_, share, assumption = filter(None, blocks("judges.md", "text")[0].splitlines())
    assert printed.endswith(" ".join(f"{share} {assumption}".split()))


@pytest.mark.parametrize("page", ["papers.md", "clients.md", "api.md"])
def test_the_python_examples_run(run, page):
    examples = blocks(page, "python")
    assert examples
    assert all("assert" in code for code in examples)
    run("\n".join(examples), sys.executable, "-c")


def test_the_requests_in_the_api_page_work(api):
    paths = ["/calibrators", "/calibrators/tickets/refit", "/predict"]
    responses = [
        api.post(path, json=json.loads(body))
        for path, body in zip(paths, blocks("api.md", "json"), strict=True)
    ]
    assert [response.status_code for response in responses] == [201, 201, 200]
    api.delete("/calibrators/tickets")
    for page in ("multilabel.md", "no-labels.md"):
        [body] = map(json.loads, blocks(page, "json"))
        assert api.post("/calibrators", json=body).status_code == 201
        api.delete(f"/calibrators/{body['task_id']}")


def test_every_route_flag_limit_and_metric_is_documented(api):
    manual = "".join(page.read_text() for page in PAGES)
    routes = list(api.get("/openapi.json").json()["paths"])
    flags = [f"`{flag.opts[0]}`" for flag in typer.main.get_command(app).commands["serve"].params]
    limits = [f"`--{name.replace('_', '-')}` | {value:,.0f} |" for name, value in vars(Limits()).items()]
    metrics = [f"`{name}`" for name in re.findall(r"# TYPE quadcal_(\w+)", api.get("/metrics").text)]
    assert [name for name in routes + flags + limits + metrics if name not in manual] == []


def test_the_readme_links_to_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []


def test_links_lead_somewhere():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
