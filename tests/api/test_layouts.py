"""An export's own columns, from the fit to predictions, evaluation and feedback."""

import io
import json

import pandas as pd
import pytest

from quadcal.client import Client
from quadcal.jobs.runner import Runner
from quadcal.task.prompt import Prompt
from tests.files.saving import table
from tests.servers import problem, running_api, said
from tests.tiny import TICKETS

HEADER = ["Ticket ID", "Opened", "Ticket Subject", "विवरण और टिप्पणी", "Queue"]
FIELDS = HEADER[2:4]
CELLS = [
    [f"T-{n}", f"2025-03-{n + 1:02}", " ".join(row["text"].split()[:2]), row["text"][:60], row["label"]]
    for n, row in enumerate(TICKETS[:16])
]
EXPORT = table([HEADER, *CELLS]).encode()
RECORDS = [dict(zip(HEADER, cells)) for cells in CELLS]
PLAIN = [{"text": cells[3], "label": cells[4]} for cells in CELLS]


def warning(answer, code):
    return next((said(each) for each in answer["warnings"] if each["code"] == code), None)


def dry_run(api, content, config=None, **form):
    form |= {"config": json.dumps(config or {})}
    return api.post("/calibrators?dry_run=true", files={"file": content}, data=form)


@pytest.fixture(scope="module")
def client(api):
    with Client(str(api.base_url)) as client:
        yield client


def test_the_layout_of_a_fit_works_for_everything_after_it(client):
    fitted = client.fit(io.BytesIO(EXPORT), task_id="layout")
    columns = {"names": {**dict(zip(FIELDS, FIELDS)), "label": "Queue"}, "ignored": []}
    assert (fitted["prompt"]["slots"], fitted["columns"]) == (FIELDS, columns)
    assert client.refit("layout", method="none")["columns"] == columns
    assert client.interface("layout") == {
        "task_id": "layout",
        "version": 2,
        "kind": "classification",
        "labels": fitted["labels"],
        "descriptions": {},
        "out_of_scope": [],
        "fields": FIELDS,
        "columns": columns,
        "has_student": False,
    }
    answers = [client.evaluate("layout", own) for own in (io.BytesIO(EXPORT), RECORDS, pd.DataFrame(RECORDS))]
    assert [each["report"]["accuracy"] for each in answers] == [answers[0]["report"]["accuracy"]] * 3
    assert warning(answers[0], "columns_guessed") is None
    partly = table([HEADER, *CELLS[:2], [*CELLS[2][:4], ""]]).encode()
    receipt = client.feedback("layout", io.BytesIO(partly))
    assert (receipt["accepted"], "line 4" in warning(receipt, "unlabelled_rows")) == (2, True)
    assert client.feedback("layout", RECORDS[:3])["accepted"] == 3


def test_a_job_that_is_planned_again_from_the_store_keeps_the_layout(client, monkeypatch):
    enqueue = Runner.enqueue
    monkeypatch.setattr(Runner, "enqueue", lambda runner, job, plan=None: enqueue(runner, job))
    fitted = client.fit(io.BytesIO(EXPORT), method="none")
    assert (fitted["prompt"]["slots"], fitted["columns"]["names"]["label"]) == (FIELDS, "Queue")
    rows = [{"body": row["text"], "desk": row["label"][::-1], "label": row["label"]} for row in PLAIN]
    assert client.fit(rows, method="none")["prompt"]["template"] == "Body: {body}\nCategory: {label}"


def test_one_text_column_is_text_under_either_name(client):
    rows = [{"text": "unused", "Body": row["text"], "Team": row["label"]} for row in PLAIN]
    fitted = client.fit(rows, task_id="body", text_column="Body", label_column="Team", method="none")
    assert fitted["columns"] == {"names": {"text": "Body", "label": "Team"}, "ignored": ["text"]}
    text = rows[0]["Body"]
    inputs = [text, {"text": text}, {"Body": text}, rows[0]]
    first, *others = client.predict("body", inputs)["predictions"]
    assert (others, first != client.predict("body", "unused")["predictions"][0]) == ([first] * 3, True)
    # The fit's file had no column called label, so one that is added holds the correction.
    corrected = [{**row, "Team": "wrong", "label": row["Team"]} for row in rows[:2]]
    for examples in (corrected, pd.DataFrame(corrected)):
        assert client.feedback("body", examples)["accepted"] == 2
    other = [{"Body": "unused", "Note": row["Body"], "Team": row["Team"]} for row in rows]
    assert "16 rows" in warning(client.evaluate("body", other, text_column="Note"), "seen_examples")


@pytest.mark.parametrize("names", [["Opened", "Ticket ID"], '["opened", "ticket_id"]'])
def test_named_columns_become_fields_in_their_order(api, names):
    shown = dry_run(api, EXPORT, text_column=names).json()
    assert (shown["file"]["text_columns"], shown["file"]["text_column"]) == (["Opened", "Ticket ID"], None)
    assert shown["rendered"]["text"].endswith("Opened: 2025-03-01\nTicket id: T-0\nCategory:")


def test_a_columns_name_stays_text(api):
    names = ["{label} or {text}", "group", "text", "two\nlines"]
    content = table([[*names, "label"], *(["a", "b", "c", row["text"], row["label"]] for row in PLAIN)])
    shown = dry_run(api, content.encode(), text_column=names).json()
    expected = f"(label) or (text): a\nColumn group: b\nText: c\nTwo lines: {PLAIN[0]['text']}\nCategory:"
    assert shown["rendered"]["text"].endswith(expected)
    assert "limit is 32" in problem(dry_run(api, EXPORT, text_column=list(map(str, range(33)))), 422)


def test_braces_are_a_slot_only_if_they_name_a_column(api):
    template = '{ticket subject} {no such} {"a": 1}\n{विवरण और टिप्पणी}: {label}'
    shown = dry_run(api, EXPORT, {"prompt": {"template": template}}).json()
    rendered = f'{CELLS[0][2]} {{no such}} {{"a": 1}}\n{CELLS[0][3]}:'
    assert shown["rendered"]["text"] == rendered
    rows = [{"ticket subject": a, FIELDS[1]: b, "no such": "x", "label": y} for *_, a, b, y in CELLS]
    again = api.post("/calibrators?dry_run=true", json={"examples": rows, "prompt": shown["prompt"]}).json()
    assert (again["prompt"], again["rendered"]["text"]) == (shown["prompt"], rendered)
    assert Prompt(template="{Ticket Subject} {text} {label}").context({"text": "a"}) == "{Ticket Subject} a"


def test_json_rows_do_not_show_the_model_their_label(api):
    def fields(rows):
        shown = api.post("/calibrators?dry_run=true", json={"examples": rows}).json()
        return Prompt(**shown["prompt"]).fields

    rows = [{"body": row["text"], "label": row["label"]} for row in PLAIN]
    assert fields([row | {"label_text": "x", "desk": row["label"][::-1]} for row in rows]) == ["body"]
    assert fields([record | {"label": record["Queue"]} for record in RECORDS]) == FIELDS


def test_rows_with_no_label_are_left_out_if_asked(api):
    def send(**keys):
        rows = [*PLAIN, *({"text": "a", "label": own} for own in (float("nan"), [], " "))]
        body = json.dumps({"examples": [rows[0] | {"label": [rows[0]["label"]]}, *rows[1:]], **keys})
        return api.post(
            "/calibrators?dry_run=true", content=body, headers={"Content-Type": "application/json"}
        )

    assert "skip_unlabelled" in problem(send(method="quadcal"), 422)
    assert send().json()["n_examples"] == 19
    shown = send(skip_unlabelled=True).json()
    assert sum(shown["label_counts"].values()) == shown["n_examples"] == 16
    assert "examples[16], examples[17], examples[18]" in warning(shown, "unlabelled_rows")
    content = table([HEADER, *CELLS, [*CELLS[0][:3], "Not sorted yet", ""]]).encode()
    assert "line 18" in warning(dry_run(api, content).json(), "unlabelled_rows")
    assert dry_run(api, content, method="bc").json()["n_examples"] == 17


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (EXPORT.replace(b"Queue", b"Desk"), "label_column (--label-column), which could be 'Desk'"),
        (table([own[:2] + own[4:] for own in [HEADER, *CELLS]]), "Name one or more with text_column"),
        ('{"text": "a", "label": "x"}\n{"text": "b", "label": ["x", "y"]}', "line 2: label must be one"),
    ],
)
def test_one_message_names_the_fix(api, content, message):
    assert message in problem(dry_run(api, content), 422)


@pytest.mark.parametrize(
    "pair",
    [
        *[("1", "1.0"), ("01", "1"), ("spam", "sp\u200bam"), ("ok", "ok\ufe0f"), ("Return", "Returns")],
        *[
            ("log_in", "login"),
            ("Hot-fixes", "hotfix"),
            ("query", "queries"),
            ("R&D", "RandD"),
            ("cafe", "café"),
        ],
    ],
)
def test_labels_that_look_alike_are_pointed_out(api, pair):
    rows = [{"text": "a", "label": label} for label in (*pair, "10", "1.05", "1-0", "-1", "B", "B-", "B+")]
    detail = warning(api.post("/calibrators?dry_run=true", json={"examples": rows}).json(), "similar_labels")
    assert (detail.count(" and "), repr(pair[1]) in detail) == (1, True)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"message": "2024-01-02 10:11:0{n} ERROR 50{n} db{n} after 30s"}, ["message"]),
        ({"date": "2024-01-{n}", "description": "SHOP*K{n} 12{n} LU", "amount": "{n}.50"}, ["description"]),
        ({"question": "{n} + 9 = ?"}, ["question"]),
        ({"url": "https://x.example/{n}/a"}, ["url"]),
        ({"Log line": "E{n} 40{n} db{n}"}, ["Log line"]),
        ({"row_id": "{n}", "age": "2{n}", "income": "{n}00"}, ["age", "income"]),
        ({"question": "Is the number {n} a large one?", "answer": "{yes}"}, ["question", "answer"]),
        ({"Ticket": "T-{n}", "Body": "My order {n} has not come yet"}, ["Body"]),
    ],
)
def test_texts_full_of_digits_and_short_answers_are_read(api, columns, expected):
    rows = [
        [*(cell.format(n=n, yes=["yes", "no"][n % 3 > 0]) for cell in columns.values()), "ab"[n % 2]]
        for n in range(1, 25)
    ]
    answer = api.post("/calibrators?dry_run=true", files={"file": table([[*columns, "label"], *rows])})
    file = answer.json()["file"]
    assert (file.get("feature_columns") if "age" in columns else file["text_columns"]) == expected


def test_rows_may_keep_a_headers_padding_and_its_reserved_names(client):
    header = [" Subject ", "choices", "Team "]
    rows = [[f"About order {n}", row["text"], row["label"]] for n, row in enumerate(TICKETS[:24])]
    content = table([header, *rows])
    upload = io.BytesIO(content if isinstance(content, bytes) else content.encode())
    client.fit(upload, task_id="padded", method="bc", text_column=["Subject", "choices"])
    records = [dict(zip(header, row)) for row in rows]
    assert client.evaluate("padded", records)["report"]["n_rows"] == 24
    client.delete("padded")


def test_a_job_that_is_planned_again_has_the_same_warnings(tmp_path, scorer, monkeypatch):
    rows = [{"Created on": "2024-01-02", "Body Text": r["text"], "label": r["label"]} for r in TICKETS[:24]]
    with running_api(tmp_path, scorer) as server:
        body = {"examples": rows, "method": "bc"}
        direct = server.post("/calibrators", json=body).json()["warnings"]
        enqueue = Runner.enqueue
        monkeypatch.setattr(Runner, "enqueue", lambda self, job, plan=None: enqueue(self, job))
        assert server.post("/calibrators", json=body).json()["warnings"] == direct
    assert "fields_guessed" in [warning["code"] for warning in direct]
