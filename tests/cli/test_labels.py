"""Multilabel tasks, changes of labels, the download of examples and the rows of feedback."""

import json
import shlex

import pytest

from quadcal.schemas.versions import CalibratorInfo
from quadcal.service.upgrade import _quality
from tests import data
from tests.cli.calls import line_with, rows_of
from tests.files.saving import table
from tests.tiny import TICKETS

pytestmark = pytest.mark.usefixtures("served")

TAGS = ["late, lost", "money back"]
TAGGED = [
    {"text": row["text"], "labels": [tag for bit, tag in enumerate(TAGS) if n >> bit & 1]}
    for n, row in enumerate(TICKETS[:24])
]


def examples_of(quadcal, task_id):
    return sorted(map(json.loads, quadcal("examples", task_id).split("\n")[:-1]), key=json.dumps)


def fit_again(quadcal, task_id, *flags):
    """Download a task's examples, and fit a copy with the command that the download prints."""
    written = quadcal("examples", task_id, *flags)
    command = shlex.split(line_with("To fit", quadcal.errors).partition("run: quadcal")[2])
    return json.loads(quadcal(*command, "--task-id", f"{task_id}-copy", "--json", given=written))


def test_a_multilabel_task(quadcal, api, tmp_path):
    cells = [[row["text"], 1, *(int(tag in row["labels"]) for tag in TAGS)] for row in TAGGED]
    flags = table([["text", "other", *TAGS], *cells])
    fit = "fit", "-", "--kind", "multilabel", "--task-id", "tags"
    columns = "--label-column", TAGS[0], "--label-column", TAGS[1]
    assert f"label_columns {TAGS}" in quadcal(*fit, *columns, "--dry-run", given=flags)
    shown = quadcal(*fit, *columns, given=flags)
    info = api.get("/calibrators/tags").json()
    f1 = f"{info['report']['micro_f1']['value']:.0%}"
    assert line_with("Micro-F1", shown).startswith(f"Micro-F1 {f1}")
    assert (shown.index("Micro-F1") < shown.index("Every label right"), "Raw model" in shown) == (True, False)
    assert f"micro-F1 {f1}" in line_with("tags ", quadcal("list"))
    assert _quality(CalibratorInfo(**info)) == f" (micro-F1 {f1})"

    texts = [row["text"] for row in TICKETS[24:40]]
    answers = api.post("/predict", json={"task_id": "tags", "inputs": texts}).json()["predictions"]
    unlabelled = table([["text"], *([text] for text in texts)])
    rows = rows_of(predicted := quadcal("predict", "tags", given=unlabelled))
    assert list(rows[0]) == [
        "text",
        "prediction",
        "atypical",
        *(f"p_{tag}" for tag in TAGS),
        "novelty",
        "truncated",
        "version",
    ]
    assert [json.loads(row["prediction"]) for row in rows] == [own["labels"] for own in answers]
    # Its own answers, read back as labels, are all right.
    checks = "--min-accuracy", 1, "--min-f1", 1, "--baseline", 1, "--max-drop", 0
    quadcal("evaluate", "tags", "-", "--label-column", "prediction", *checks, given=predicted)
    assert quadcal.errors.count("Check passed: micro-F1") == 2
    [best] = json.loads(quadcal("suggest", "tags", "-", "--count", 1, "--json", given=unlabelled))
    suggested = quadcal("suggest", "tags", "-", "--count", 1, given=unlabelled)
    assert json.dumps(best["prediction"]["labels"]) in suggested

    quadcal(
        "feedback", "tags", "-", "--label-separator", "+", given='text,labels\nHi,"late, lost+money back"\n'
    )
    assert quadcal("feedback", "tags", "--list").count(json.dumps(TAGS)) == 2
    assert fit_again(quadcal, "tags", "-o", tmp_path / "tags.csv")["kind"] == "multilabel"
    assert examples_of(quadcal, "tags-copy") == examples_of(quadcal, "tags") == sorted(TAGGED, key=json.dumps)


def test_examples_are_read_back_as_they_were(quadcal, api, tmp_path):
    notes = ["=1+1", 'a, "b"\nc', "é\u2028\x9b", "N/A", "007", "x"]
    rows = [
        {"text": own["text"], "note": note, "label": "ab"[n % 2]}
        for n, (own, note) in enumerate(zip(TICKETS, notes))
    ]
    prompt = {"template": "{text} {note}: {label}", "demonstrations": rows[:1]}
    body = {"task_id": "odd-rows", "examples": rows[1:], "prompt": prompt, "method": "bc"}
    api.post("/calibrators", json=body).raise_for_status()
    for flags in ((), ("-o", tmp_path / "rows.json")):
        fit_again(quadcal, "odd-rows", *flags)
        assert examples_of(quadcal, "odd-rows-copy") == sorted(rows, key=json.dumps)
    quadcal("examples", "odd-rows", "-o", tmp_path / "rows.tsv")
    assert "1 cells got a leading '" in quadcal.errors
    assert rows_of((tmp_path / "rows.tsv").read_text("utf-8-sig"), delimiter="\t")[0]["note"] == "'=1+1"
    assert "not .xlsx" in quadcal("examples", "odd-rows", "-o", tmp_path / "rows.xlsx", status=1)


def test_a_task_with_few_labels_is_read_back_with_its_descriptions(quadcal, api, tmp_path):
    rows = [{"text": own["text"], "label": f"Q{n}" if n < 2 else None} for n, own in enumerate(TICKETS[:6])]
    body = {"task_id": "begun", "examples": rows, "descriptions": {"Q0": "Late parcels", "Q1": ""}}
    first = api.post("/calibrators", json=body).json()
    copy = fit_again(quadcal, "begun", "-o", tmp_path / "rows.csv")
    for key in ("n_examples", "label_words", "descriptions", "prompt"):
        assert copy[key] == first[key]


def test_the_fit_command_keeps_the_method_the_prompt_and_the_settings(quadcal, api):
    prompt = {
        "instruction": "Route it's ticket.\x9b",
        "template": "Ticket: {text}\nTeam: {label}",
        "shots": 2,
    }
    words = {"billing": "money", "account": "login", "shipping": "parcel", "technical": "bug"}
    body = {
        "task_id": "kept",
        "examples": TICKETS[:24],
        "prompt": prompt,
        "labels": words,
        "method": "quadcal",
    }
    body |= {"priors": {"billing": 0.7}, "scoring": "mean", "seed": 3}
    first, copy = api.post("/calibrators", json=body).json(), fit_again(quadcal, "kept")
    for key in ("method", "prompt", "label_words", "scoring", "seed", "options", "n_examples"):
        assert copy[key] == first[key]
    assert copy["priors"] == pytest.approx(first["priors"])


@pytest.mark.parametrize(("name", "header"), [("inbox.txt", []), ("inbox.csv", ["text"])])
def test_a_multilabel_task_starts_from_descriptions(quadcal, tmp_path, name, header):
    texts = [f"Ticket {number}" + ", please" * (not header) for number in range(12)]
    (file := tmp_path / name).write_text("\n".join(header + texts))
    labels = "--label", "late=A parcel is late", "--label", "money=About a charge"
    shown = quadcal("fit", file, "--task-id", "described", "--kind", "multilabel", *labels)
    assert "It was fitted on 12 unlabelled texts." in shown
    assert sorted(row["text"] for row in examples_of(quadcal, "described")) == sorted(texts)
    quadcal("label", "described", "--promote", given="1,2\n-\n")
    assert "2 labelled examples and 10 unlabelled texts" in line_with("described", quadcal("list"))
    copy = fit_again(quadcal, "described")
    assert (copy["n_examples"], copy["n_unlabelled"]) == (12, 10)
    quadcal("delete", "described")


def test_a_refit_changes_labels(quadcal, tmp_path, monkeypatch):
    rows = data.rows([6] * 5, names=["a", "a=b", "c=d", "old team", "e"])
    quadcal("fit", "-", "--task-id", "teams", "--method", "lda", given=json.dumps(rows))
    for flags, message in (
        (["--rename", "a=b=c"], "could rename any of 'a', 'a=b'"),
        (["--rename", "x=y=z"], "does not begin with one of the labels"),
        (["--rename", "a"], "OLD=NEW"),
        (["--rename", "a=x", "--drop", "a"], "in two ways"),
        (["--drop", "a", "--config", '{"relabel": {}}'], "not both"),
        (["--feedback", "--label-column", "Team"], "--label-column applies to the file of --examples"),
        (["--pool"], "no pool"),
    ):
        assert message in quadcal("refit", "teams", *flags, status=1)

    # These variables were set for other commands, and there is no file for them to apply to.
    monkeypatch.setenv("QUADCAL_LABEL_COLUMN", "The team")
    monkeypatch.setenv("QUADCAL_OUT_OF_SCOPE", "old team")
    merge = "--rename", "c=d=x=y", "--rename", "a=x=y"
    changed = json.loads(quadcal("refit", "teams", *merge, "--drop", "e", "--json"))
    assert (sorted(changed["labels"]), sorted(changed["out_of_scope"])) == (["a=b", "x=y"], ["e", "old team"])
    (more := tmp_path / "more.json").write_text(
        json.dumps(
            [
                {"log_probs": own["log_probs"], "The team": "a=b"}
                for own in data.rows([1] * 5, 1, names=list(rows[0]["log_probs"]))
            ]
        )
    )
    assert "12 rows are out of scope" in quadcal("refit", "teams", "--examples", more)
    for name in ("QUADCAL_LABEL_COLUMN", "QUADCAL_OUT_OF_SCOPE"):
        monkeypatch.delenv(name)
    copy = fit_again(quadcal, "teams")
    assert (copy["n_examples"], sorted(copy["out_of_scope"])) == (35, ["e", "old team"])
    assert examples_of(quadcal, "teams-copy") == examples_of(quadcal, "teams")
    assert "Write a .jsonl file" in quadcal("examples", "teams", "-o", tmp_path / "teams.csv", status=1)


def test_feedback_is_listed_and_removed(quadcal):
    quadcal("fit", "-", "--task-id", "listed", "--method", "bc", given=json.dumps(data.rows([4, 4])))
    assert quadcal("feedback", "listed", "--list") == "There is no feedback.\n"
    quadcal("feedback", "listed", "-", given=json.dumps(data.rows([3, 0], seed=1)))
    quadcal("refit", "listed", "--rename", "a=z")
    first, second, third = (
        own["row"] for own in json.loads(quadcal("feedback", "listed", "--list", "--json"))
    )
    assert line_with(first, quadcal("feedback", "listed", "--list")).endswith("selected a z")
    assert "has 1 rows" in quadcal("feedback", "listed", "--remove", first, "--remove", third)
    assert [own["row"] for own in json.loads(quadcal("feedback", "listed", "--list", "--json"))] == [second]
    assert first in quadcal("feedback", "listed", "--remove", first, status=1)
    for flags in (["-", "--list"], ["-", "--remove", second], ["--clear", "--remove", second]):
        assert "not both" in quadcal("feedback", "listed", *flags, status=1)
