"""The shape that docs/architecture.md describes."""

import shutil
import subprocess
import sys
import threading
from pathlib import Path

import quadcal
from tests import data
from tests.servers import running_api

SOURCE = Path(quadcal.__file__).parent

NEW_KIND = """
from quadcal.pipeline.kinds.classification import Classification

class Routing(Classification):
    name = "routing"
    default_method = "lda"

    def accepts(self, method):
        return "classification" in method.kinds

KIND = Routing()
"""
USE_OF_NEW_KIND = """
import sys
from tests import data
from tests.servers import running_api

with running_api(__import__("pathlib").Path(sys.argv[1])) as client:
    rows = data.rows([10, 10])
    info = client.post("/calibrators", json={"task_id": "t", "kind": "routing", "examples": rows}).json()
    answer = client.post("/predict", json={"task_id": "t", "inputs": rows[:3]}).json()
    kinds = client.get("/methods").json()["items"][0]["kinds"]
print(info["kind"], answer["method"], len(answer["predictions"]), kinds)
"""


def test_a_new_kind_is_one_module_and_one_line(tmp_path):
    copy = shutil.copytree(SOURCE, tmp_path / "quadcal")
    (copy / "pipeline/kinds/routing.py").write_text(NEW_KIND)
    registry = copy / "task/task.py"
    registry.write_text(registry.read_text().replace('"generation"]', '"generation", "routing"]'))
    program = f"import sys; sys.path.insert(0, {str(tmp_path)!r})\n{USE_OF_NEW_KIND}"
    printed = subprocess.check_output(
        [sys.executable, "-c", program, tmp_path / "store"], cwd=Path(__file__).parents[1], text=True
    )
    assert printed == "routing lda 3 ['classification', 'multilabel', 'routing']\n"


def test_a_prediction_on_precomputed_scores_enters_few_files(tmp_path):
    def note(frame, event, _):
        if event == "call" and threading.current_thread().name not in ("leases", "traffic", "job", "cleanup"):
            entered.add(frame.f_code.co_filename)

    entered, rows = set(), data.rows([10, 10])
    threading.setprofile(note)
    try:
        with running_api(tmp_path) as client:
            client.post("/calibrators", json={"task_id": "t", "examples": rows}).raise_for_status()
            for _ in range(2):  # the first prediction loads the calibrator
                entered.clear()
                client.post("/predict", json={"task_id": "t", "inputs": rows[:1]}).raise_for_status()
            ours = sorted(name for name in set(entered) if Path(name).is_relative_to(SOURCE))
    finally:
        threading.setprofile(None)
    assert 10 < len(ours) <= 26, "\n".join(ours)
