"""Files and dry runs, against a real server."""

import csv
import io
import json

import openpyxl

from tests import tiny
from tests.servers import problem
from tests.tiny import TICKETS

ROWS = [row for row in TICKETS if row["text"].isascii()][:40]
PAIRS = [[row["text"], row["label"]] for row in ROWS]


def saved(lines, **dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows(lines)
    return file.getvalue()


def codes(body):
    return [notice["code"] for notice in body["warnings"]]


def test_an_export_gives_the_same_fit_as_clean_rows(api):
    lines = [
        ["Tickets of März"],
        [],
        ["", "Sentence", "Category"],
        *([n, *pair] for n, pair in enumerate(PAIRS)),
    ]
    book, workbook = openpyxl.Workbook(), io.BytesIO()
    for line in lines:
        book.active.append(line)
    book.save(workbook)
    clean = api.post("/calibrators", json={"examples": ROWS}).json()
    for content in (saved(lines, delimiter=";").encode("cp1252"), workbook.getvalue()):
        created = api.post("/calibrators", files={"file": ("misleading.json", content)})
        fit = created.json()
        assert (fit["prompt"], fit["report"]["log_loss"]) == (clean["prompt"], clean["report"]["log_loss"])
        assert {"lines_skipped", "columns_guessed"} <= set(codes(fit))
        assert api.get(created.headers["Location"]).json() == fit
        evaluated = api.post(created.headers["Location"] + "/evaluate", files={"file": content}).json()
        assert (evaluated["report"]["n_rows"], "lines_skipped" in codes(evaluated)) == (40, True)


def test_unknown_columns_are_named_with_the_fix(api):
    message = problem(
        api.post("/calibrators", files={"file": saved([["Texto", "Equipo"], *PAIRS]).encode()}), 422
    )
    assert all(part in message for part in ("'Texto', 'Equipo'", "label_column"))


def test_a_dry_run_shows_what_a_fit_would_get(api, store_folder):
    config = {
        "prompt": {"template": "Ticket: {text}\nTeam: {label}", "shots": 0},
        "labels": {**{y: y for _, y in PAIRS}, "billing": "Money back"},
    }
    form = {"task_id": "never-stored", "config": json.dumps(config)}
    content = saved([["message", "team"], *PAIRS], delimiter="\t").encode("utf-16")
    response = api.post("/calibrators?dry_run=true", files={"file": content}, data=form)
    shown = response.json()
    assert response.status_code == 200
    assert shown["file"] == {
        "format": "csv",
        "encoding": "utf-16",
        "separator": "\t",
        "sheet": None,
        "n_rows": 40,
        "columns": ["message", "team"],
        "text_column": "message",
        "text_columns": ["message"],
        "label_column": "team",
        "label_columns": ["team"],
        "label_separator": None,
    }
    assert shown["examples"][0] == {"_row": "line 2", **ROWS[0]}
    assert sum(shown["label_counts"].values()) == shown["n_examples"] == 40
    assert shown["rendered"]["text"] == f"Ticket: {PAIRS[0][0]}\nTeam:"
    tokenizer = tiny.tokenizer()
    assert shown["rendered"]["label_tokens"]["Money back"] == [
        tokenizer.decode([t]) for t in tokenizer.encode(" Money back")
    ]
    assert "columns_guessed" in codes(shown)
    assert not list(store_folder.rglob("never-stored*"))
    assert api.get("/jobs", params={"task_id": "never-stored"}).json()["items"] == []


def test_a_dry_run_refuses_what_a_fit_would(api):
    for body in ({"examples": TICKETS, "labels": ["a", "b"]}, {"examples": TICKETS, "priors": {"x": 0.5}}):
        assert problem(api.post("/calibrators?dry_run=1", json=body), 422) == problem(
            api.post("/calibrators", json=body), 422
        )


def test_every_kind_has_a_dry_run(api):
    for body in (
        api.get("/openapi.json")
        .json()["paths"]["/calibrators"]["post"]["requestBody"]["content"]["application/json"]["examples"]
        .values()
    ):
        shown = api.post("/calibrators?dry_run=true", json=body["value"]).raise_for_status().json()
        assert (shown["rendered"] is None) == (shown["prompt"] is None)


def test_a_rows_own_line_key_is_harmless(api):
    assert (
        api.post(
            "/calibrators?dry_run=true", json={"examples": [row | {"_line": True} for row in ROWS]}
        ).status_code
        == 200
    )


def test_labels_a_slip_apart_are_pointed_out(api):
    rows = [*ROWS, {"text": "Refund me", "label": "billing."}]
    assert "similar_labels" in codes(api.post("/calibrators?dry_run=true", json={"examples": rows}).json())
