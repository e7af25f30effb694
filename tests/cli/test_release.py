"""The check before release."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests import data
from tests.cli.calls import line_with
from tests.manual import blocks

pytestmark = pytest.mark.usefixtures("served")


def row(lead, label, channel="mail"):
    return {"log_probs": {"a": -5 + lead, "b": -5}, "label": label, "channel": channel}


# Version 1 gets eight of these right. Version 2 favours b, which breaks the first row and fixes none.
ROWS = [row(0.5, "a", "[red]\x1b[2Jchat"), *[row(9, "a")] * 3, *[row(-9, "b")] * 4, row(9, "b"), row(-9, "a")]


@pytest.fixture(scope="module")
def task(api):
    for method in ("none", "bc"):
        body = {"task_id": "gate", "examples": [row(3, "a"), row(-1, "b")], "method": method}
        api.post("/calibrators", json=body).raise_for_status()
    return "gate"


def test_checks_decide_the_status(quadcal, task):
    def evaluate(*flags, status=0):
        return quadcal("evaluate", task, "-", *flags, given=json.dumps(ROWS), status=status)

    evaluate("--min-accuracy", 0.7, "--baseline", 1, "--max-drop", 0.1, "--min-f1", 0.69)
    assert quadcal.errors.count("Check passed") == 3
    assert evaluate(
        "--min-accuracy", 0.8, "--baseline", 1, "--max-drop", 0.02, "--json", status=3
    ).splitlines() == [
        "Check failed: accuracy is 0.7000, which misses --min-accuracy 0.8 by 0.1.",
        "Check failed: accuracy is 0.1000 below that of version 1, which misses --max-drop 0.02 by 0.08.",
    ]
    assert json.loads(quadcal.output)["comparison"]["n_broken"] == 1
    assert "macro-F1 is 0.6970" in evaluate("--min-accuracy", 0.1, "--min-f1", 0.7, status=3)
    evaluate("--baseline", 2)
    assert "compared with itself" in quadcal.errors
    for flags, message in (
        (["--max-drop", 0.1], "needs --baseline"),
        (["--min-accuracy", 80], "from 0 to 1"),
        (["--min-f1", "nan"], "from 0 to 1"),
        (["--baseline", 9, "--max-drop", 0], "no version 9"),
        (["--by", "team", "--min-accuracy", 1], "'team'"),
    ):
        assert message in evaluate(*flags, status=1)


def test_every_part_of_an_evaluation_is_printed(quadcal, task):
    flags = "--baseline", 1, "--by", "channel", "--out-of-scope", "other", "--max-error", 0.5
    shown = quadcal("evaluate", task, "-", *flags, given=json.dumps([*ROWS, row(40, "other")]))
    assert "1 rows are out of scope" in shown
    assert "Out-of-scope rows that abstain" in shown.partition("With a max_error of 0.5")[2]
    assert "1 broke and 0 were fixed" in shown
    assert line_with("examples[0]", shown) == "examples[0] broken a a b"
    assert line_with("mail", shown).startswith("mail 9 78% (")
    assert ("-100.0" in line_with("[red]\\x1b[2Jchat", shown), "\x1b" in shown) == (True, False)


def test_a_task_without_labels_has_no_f1_and_no_abstention(quadcal, api, monkeypatch):
    api.post("/calibrators", json={"task_id": "quiz", "kind": "choice"}).raise_for_status()
    given = json.dumps([{"text": "Which?", "choices": ["one", "two"], "label": "one"}])
    assert "has no F1" in quadcal("evaluate", "quiz", "-", "--min-f1", 0.5, given=given, status=1)
    assert "max_error" in quadcal("evaluate", "quiz", "-", "--max-error", 0.1, given=given, status=1)
    monkeypatch.setenv("QUADCAL_MAX_ERROR", "0.1")
    assert "On 1 unseen rows" in quadcal("evaluate", "quiz", "-", given=given)


def test_the_manuals_job_activates_only_a_version_that_passes(api, tmp_path):
    def run(train):
        (tmp_path / "data/train.csv").write_text(json.dumps(train))
        result = subprocess.run(
            ["sh", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, check=False
        )
        return result.returncode, api.get("/calibrators/routing").json()["version"]

    [workflow] = blocks("release.md", "yaml")
    script = textwrap.dedent(workflow.partition("run: |\n")[2])
    environment = os.environ | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    }
    good, held_out = (data.rows([10, 10], seed, signal=9) for seed in (0, 1))
    (tmp_path / "data").mkdir()
    (tmp_path / "data/test.csv").write_text(json.dumps([own | {"channel": "mail"} for own in held_out]))
    api.post(
        "/calibrators", json={"task_id": "routing", "examples": good, "method": "quadcal"}
    ).raise_for_status()
    assert run([own | {"label": "ab"[own["label"] == "a"]} for own in good]) == (3, 1)
    assert run(good) == (0, 3)
