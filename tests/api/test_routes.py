"""The routes, against a real server."""

import json

import numpy as np
import pytest

from quadcal.datasets import SAMPLE
from quadcal.methods.registry import METHODS
from tests import data, oracle, tiny
from tests.servers import problem
from tests.tiny import TICKETS

JSON = {"Content-Type": "application/json"}
CSV = b"".join(SAMPLE.read_bytes().splitlines(keepends=True)[:41])


def test_the_life_of_a_task(api):
    created = api.post("/calibrators", files={"file": ("t.csv", CSV)})
    assert created.status_code == 201
    info, location = created.json(), created.headers["Location"]
    assert (info["version"], info["method"], info["model"]["dtype"]) == (1, "auto", "float32")
    assert info["n_examples"] + len(info["prompt"]["demonstrations"]) == 40
    for name in ("accuracy", "raw_accuracy"):
        assert (
            0
            <= info["report"][name]["low"]
            <= info["report"][name]["value"]
            <= info["report"][name]["high"]
            <= 1
        )
    assert api.get(location).json() == info
    assert info in api.get("/calibrators").json()["items"]

    body = {
        "task_id": info["task_id"],
        "inputs": ["Why two charges?", {"text": "It will not start", "id": 7}],
    }
    first, second = api.post("/predict", json=body).json()["predictions"]
    assert ("id" in first, second["id"]) == (False, 7)
    assert list(first["probabilities"]) == list(first["raw"]["probabilities"]) == info["labels"]
    assert (
        first["confidence"] == first["probabilities"][first["label"]] == max(first["probabilities"].values())
    )

    assert api.post(location + "/refit", json={"method": "quadcal"}).json()["version"] == 2
    assert api.post(location + "/evaluate", files={"file": ("t.csv", CSV)}).json()["report"]["n_rows"] == 40
    assert "unknown_label" in problem(
        api.post("/calibrators", json={"task_id": info["task_id"], "examples": TICKETS, "labels": [1, 2]}),
        422,
    )
    assert api.post("/predict", json=body).json()["version"] == 2
    assert "unknown_version" in problem(api.post("/predict", json=body | {"version": 3}), 404)

    assert api.delete(location).status_code == 204
    for response in (api.get(location), api.delete(location), api.post("/predict", json=body)):
        assert "unknown_task" in problem(response, 404)


def test_a_file_and_json_give_the_same_fit(api):
    lines = "\n".join(json.dumps({"body": row["text"], "team": row["label"]}) for row in TICKETS[:40])
    form = {
        "text_column": "body",
        "label_column": "team",
        "method": "lda",
        "task_id": "",
        "config": '{"seed": 3}',
    }
    uploaded = api.post("/calibrators", files={"file": ("t.jsonl", lines)}, data=form).json()
    posted = api.post("/calibrators", json={"examples": TICKETS[:40], "method": "lda", "seed": 3}).json()
    assert (uploaded["prompt"], uploaded["report"]["log_loss"]) == (
        posted["prompt"],
        posted["report"]["log_loss"],
    )


def test_labels_are_spelled_as_they_came(api):
    spellings = ['"None"', '"N/A"', '"01"', "1.0", "1.50", "1", "true"]
    rows = ",".join(f'{{"text": "text {n}", "label": {label}}}' for n, label in enumerate(spellings))
    body = f'{{"method": "none", "examples": [{rows}], "labels": [{",".join(spellings)}]}}'
    expected = [label.strip('"') for label in spellings]
    assert api.post("/calibrators", content=body, headers=JSON).json()["labels"] == expected
    table = "text,label\n" + "".join(f"text {n},{label}\n" for n, label in enumerate(expected))
    assert api.post("/calibrators", files={"file": table.encode()}, data={"method": "none"}).json()[
        "labels"
    ] == sorted(expected)


def test_score_is_the_models_own_log_probability(api):
    body = {
        "prompt": {"template": "T: {text}\nL: {label}"},
        "labels": ["refund request", "bug"],
        "inputs": ["hi", ""],
    }
    expected = [
        [
            sum(oracle.continuation(tiny.model(), tiny.tokenizer(), f"T: {text}\nL:", f" {label}"))
            for label in body["labels"]
        ]
        for text in body["inputs"]
    ]
    np.testing.assert_allclose(api.post("/score", json=body).json()["log_probs"], expected, atol=1e-3)
    assert api.post("/score", json=body | {"inputs": []}).json()["log_probs"] == []


def test_half_an_emoji_is_replaced(api):
    body = r'{"labels": ["a\udc00", "b"], "inputs": ["x \ud83d", "x \ufffd"]}'
    answer = api.post("/score", content=body, headers=JSON).json()
    assert (answer["labels"][0], answer["log_probs"][0]) == ("a\ufffd", answer["log_probs"][1])


def test_listing_pages(api):
    for name in ("zz1", "zz2", "zz3"):
        api.post("/calibrators", json={"task_id": name, "examples": data.rows([2, 2]), "method": "none"})
    first = api.get("/calibrators", params={"cursor": "zz", "limit": 2}).json()
    second = api.get("/calibrators", params={"cursor": first["next"], "limit": 2}).json()
    assert ([item["task_id"] for item in first["items"] + second["items"]], second["next"]) == (
        ["zz1", "zz2", "zz3"],
        None,
    )


def test_methods_lists_needs_and_options(api):
    methods = {item["name"]: item for item in api.get("/methods").json()["items"]}
    assert set(methods) == set(METHODS)
    assert [methods[name]["needs"] for name in ("cc", "proca", "quadcal")] == ["nothing", "texts", "labels"]
    assert methods["quadcal"]["options"]["shrinkage"]["default"] == "auto"
    assert all(option["description"] for method in methods.values() for option in method["options"].values())


def test_every_openapi_example_works(api):
    tried = 0
    for path, operations in api.get("/openapi.json").json()["paths"].items():
        content = operations.get("post", {}).get("requestBody", {}).get("content", {})
        for example in (
            content["application/json"]["examples"].values() if "application/json" in content else []
        ):
            if path.endswith("/distill"):
                texts = [f"Ticket {number}" for number in range(200)]
                api.post("/calibrators/example/pool", json={"inputs": texts}).raise_for_status()
            assert api.post(path.replace("{task_id}", "example"), json=example["value"]).is_success, example
            tried += 1
    assert tried >= 12


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [
        ("/calibrators", b"{", "not valid JSON"),
        ("/calibrators", b"", "not valid JSON"),
        ("/calibrators", b"[" * 100_000, "nested too deeply"),
        ("/calibrators", b"[]", "must be a JSON object"),
        ("/calibrators", b'{"a": "\xff"}', "not UTF-8"),
        ("/calibrators", b'{"exmples": []}', "exmples: unknown key"),
        ("/calibrators", b'{"prompt": {"shot": 1}}', "prompt.shot: unknown key"),
        ("/calibrators", b'{"task_id": "../x"}', "task_id"),
        ("/calibrators", b'{"task_id": "a\\n"}', "task_id"),
        ("/calibrators", b'{"examples": [3]}', "examples[0]"),
        ("/calibrators", b'{"seed": -1}', "seed"),
        ("/calibrators", b'{"options": {"shrinkage": NaN}}', "shrinkage"),
        ("/calibrators", b"{}", "too_few_labels"),
        ("/predict", b'{"task_id": "t"}', "inputs: required"),
        ("/predict", b'{"task_id": "t", "inputs": "hi"}', "inputs"),
        ("/predict", b'{"task_id": "t", "inputs": [], "coverage": 1}', "coverage"),
        ("/score", b'{"labels": [], "inputs": ["a"]}', "labels is empty"),
        ("/score", b'{"labels": [null], "inputs": ["a"]}', "labels"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_json_is_a_422_that_names_the_cause(api, path, body, message):
    assert message in problem(api.post(path, content=body, headers=JSON), 422)


@pytest.mark.parametrize(
    ("request_keys", "message"),
    [
        ({"content": CSV}, "curl -F"),
        ({"files": {"upload": CSV}}, "'upload' is unknown"),
        ({"files": {"task_id": (None, "a")}}, "no part named file"),
        ({"files": {"file": (None, "tickets.csv")}}, "file=@"),
        ({"files": {"file": CSV}, "data": {"config": "{"}}, "config is not valid JSON"),
        (
            {
                "files": {"file": CSV + b"unlabelled,\n"},
                "data": {"method": "lda", "config": '{"skip_unlabelled": false}'},
            },
            "line 42",
        ),
        ({"content": b"junk", "headers": {"Content-Type": "multipart/form-data"}}, "form cannot be read"),
        (
            {"content": b"junk", "headers": {"Content-Type": "multipart/form-data; boundary=x"}},
            "form cannot be read",
        ),
    ],
)
def test_bad_uploads_are_a_422_that_names_the_cause(api, request_keys, message):
    assert message in problem(api.post("/calibrators", **request_keys), 422)


def test_routing_errors_are_problems_too(api):
    assert "not_found" in problem(api.get("/nowhere"), 404)
    assert "method_not_allowed" in problem(api.get("/predict"), 405)
    assert "task_id" in problem(api.get("/calibrators/UPPER"), 422)
