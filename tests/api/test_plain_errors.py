"""Requests that are unusual or wrong get an answer or a plain message, and never a 500."""

import numpy as np
import pytest
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import make_pipeline

from quadcal import Classifier
from tests import data
from tests.servers import problem, running_api
from tests.tiny import TICKETS

ROWS = data.rows([8, 8])


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    for method in ("quadcal", "none"):
        Classifier(method=method, report=False).fit(ROWS, [row["label"] for row in ROWS]).save(method, folder)
    with running_api(folder) as client:
        yield client


def test_a_version_that_was_saved_with_no_report(client):
    for task_id in ("quadcal", "none"):
        evaluation = client.post(f"/calibrators/{task_id}/evaluate", json={"examples": data.rows([5, 5], 1)})
        assert evaluation.json()["report"]["n_rows"] == 10
    assert client.get("/calibrators/quadcal/plane").status_code == 200
    assert "Refit" in problem(client.get("/calibrators/none/plane"), 422)
    client.post("/calibrators/none/refit", json={}).raise_for_status()
    assert client.get("/calibrators/none/plane").status_code == 200


@pytest.mark.parametrize("version", ["0", "-1", '"x"'])
def test_an_upload_that_names_an_impossible_version(client, version):
    client.post("/calibrators", json={"task_id": "idle", "examples": ROWS, "activate": False})
    parts = {"files": {"file": b"text,label\nhi,a\n"}, "data": {"config": f'{{"version": {version}}}'}}
    assert "version" in problem(client.post("/calibrators/idle/evaluate", **parts), 422)


@pytest.mark.parametrize(
    ("path", "body", "expected"),
    [
        (
            "/calibrators",
            {"labels": {"a": {"description": "x"}}},
            "labels: must be a list of names, or a map",
        ),
        ("/score", {"labels": [["a"]], "inputs": []}, "labels: must be a list of names, or a map"),
        (
            "/calibrators",
            {"method": "quadcal", "options": {"shrinkage": "x"}},
            "options.shrinkage: Input should be",
        ),
        ("/models/none", {"inputs": 3}, "inputs: Input should be"),
    ],
)
def test_a_message_names_the_key_and_none_of_our_types(client, path, body, expected):
    message = problem(client.post(path, json=body), 422)
    assert (expected in message, "function-" in message, "constrained" in message) == (True, False, False)


def test_a_target_recall_for_an_unknown_label(client):
    client.post("/calibrators", json={"task_id": "t", "examples": ROWS})
    body = {"task_id": "t", "inputs": ROWS, "target_recall": {"z": 0.9}}
    assert problem(client.post("/predict", json=body), 422).startswith("unknown_label")


def test_the_classifier_takes_one_column_from_a_column_transformer(model_folder):
    table = np.array([[n, row["text"]] for n, row in enumerate(TICKETS[:24])], dtype=object)
    y = [row["label"] for row in TICKETS[:24]]
    classifier = Classifier(model=model_folder, method="bc", report=False)
    pipeline = make_pipeline(ColumnTransformer([("text", "passthrough", [1])]), classifier).fit(table, y)
    np.testing.assert_allclose(pipeline.predict_proba(table[:3]), classifier.predict_proba(table[:3, 1]))
