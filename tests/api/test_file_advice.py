"""A file that could mean two things gets one message, and following it works."""

import json

import pytest

from quadcal.client import Client
from quadcal.errors import InvalidInput
from tests.cli.calls import rows_of
from tests.files.saving import table
from tests.tiny import TICKETS

ROWS = TICKETS[:16]
NAMES = ["refund", "login", "parcel"]
TAGS = [["refund"], ["login"], ["refund", "parcel"], ["parcel"]] * 4
JOINED = table([["text", "label"], *((row["text"], ", ".join(own)) for row, own in zip(ROWS, TAGS))])
BITS = table(
    [
        ["text", "labels"],
        *((r["text"], ",".join("01"[y in own] for y in NAMES)) for r, own in zip(ROWS, TAGS)),
    ]
)
RAGGED = table([row["text"], *own] for row, own in zip(ROWS, TAGS))
NESTED = "\n".join(json.dumps({"text": row["text"], "meta": {"desk": row["label"]}}) for row in ROWS)
WRAPPED = NESTED.replace('"meta"', '"label"')
ANSWERED = table(
    [
        ["question", "answer", "label"],
        *([r["text"], f"See page {n} of it", r["label"]] for n, r in enumerate(ROWS)),
    ]
)
SEVERAL, DESKS = {"kind": "multilabel"}, sorted({row["label"] for row in ROWS})


@pytest.fixture(scope="module")
def client(api):
    with Client(str(api.base_url)) as client:
        yield client


@pytest.mark.parametrize(
    ("content", "given", "message", "advised", "labels"),
    [
        (JOINED, {}, "kind=multilabel", SEVERAL, NAMES),
        (JOINED, {}, "kind=classification", {"kind": "classification"}, [*NAMES, "refund, parcel"]),
        (RAGGED, {}, "--kind multilabel", SEVERAL, NAMES),
        (BITS, SEVERAL, "declare the 3 labels in that order", SEVERAL | {"labels": NAMES}, NAMES),
        (NESTED, {}, "which could be 'meta.desk'", {"label_column": "meta.desk"}, DESKS),
        (WRAPPED, {}, "name one of 'label.desk'", {"label_column": "label.desk"}, DESKS),
        (ANSWERED, {}, "name only 'question'", {"text_column": "question"}, DESKS),
    ],
    ids=["joined", "whole", "ragged", "bits", "nested", "wrapped", "answered"],
)
def test_the_advice_works(client, api, quadcal, tmp_path, content, given, message, advised, labels):
    def command(keys):
        flags = [f"--{key.replace('_', '-')}={value}" for key, value in keys.items() if key != "labels"]
        config = json.dumps({key: value for key, value in keys.items() if key == "labels"})
        return "fit", file, f"--url={api.base_url}", "--dry-run", "--json", f"--config={config}", *flags

    (file := tmp_path / "rows").write_text(content, newline="")
    with pytest.raises(InvalidInput, match=message):
        client.dry_run(file, **given)
    assert message in " ".join(quadcal(*command(given), status=1).split())
    for shown in (client.dry_run(file, **advised), json.loads(quadcal(*command(advised)))):
        assert (shown["file"]["n_rows"], sorted(shown["label_counts"])) == (16, sorted(labels))


def test_rows_that_are_sent_as_json_are_warned_of_joined_labels(client):
    rows = [{"text": row["text"], "label": str(own)} for row, own in zip(ROWS, TAGS)]
    assert "joined_labels" in [own["code"] for own in client.dry_run(rows)["warnings"]]
    paths = ["Card, lost", "Card, stolen", "Loan"] * 5
    rows = [{"text": row["text"], "label": own} for row, own in zip(ROWS, paths)]
    assert "joined_labels" not in [own["code"] for own in client.dry_run(rows)["warnings"]]


def test_a_version_remembers_what_the_places_of_a_list_stand_for(client, tmp_path):
    (file := tmp_path / "bits.csv").write_text(BITS, newline="")
    assert client.fit(file, task_id="bits", labels=NAMES, **SEVERAL)["columns"]["positions"] == NAMES
    client.feedback("bits", file)
    stored = {own["text"]: sorted(own["labels"]) for own in client.examples("bits", flat=True)}
    assert stored == {row["text"]: sorted(own) for row, own in zip(ROWS, TAGS)}
    assert client.evaluate("bits", file)["report"]["n_rows"] == 16
    (named := tmp_path / "named.csv").write_text(JOINED, newline="")
    client.fit(named, task_id="bits", **SEVERAL)
    with pytest.raises(InvalidInput, match="do not say which label each place stands for"):
        client.evaluate("bits", file)


def test_a_chat_is_read_alike_by_every_route(client, api, quadcal, tmp_path):
    rows = [
        {"messages": [{"role": "user", "content": r["text"]}, {"role": "assistant", "content": r["label"]}]}
        for r in ROWS
    ]
    (file := tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert client.fit(file, task_id="chats", method="none")["labels"] == DESKS
    expected = [own["label"] for own in client.predict("chats", [r["text"] for r in ROWS])["predictions"]]
    assert [own["label"] for own in client.predict("chats", rows)["predictions"]] == expected
    quadcal("predict", "chats", file, f"--url={api.base_url}", "-o", tmp_path / "out.csv")
    written = rows_of((tmp_path / "out.csv").read_text())
    assert [(own["messages.prompt"], own["prediction"]) for own in written] == [
        (row["text"], label) for row, label in zip(ROWS, expected)
    ]
    assert client.feedback("chats", file)["accepted"] == client.feedback("chats", rows)["accepted"] == 16
    assert client.add_to_pool("chats", file)["file"]["text_columns"] == ["messages.prompt"]


@pytest.mark.parametrize("name", ["texts.txt", "TEXTS.TXT"])
def test_a_text_file_has_a_text_on_each_line(client, api, quadcal, tmp_path, name):
    lines = ["Feedback, as promised", "Sorry, it broke", "Thanks, it works"]
    (file := tmp_path / name).write_text("\n".join(lines))
    client.fit(ROWS, task_id="lines", method="none")
    assert [
        row["text"] for row in rows_of(quadcal("predict", "lines", file, f"--url={api.base_url}"))
    ] == lines
    client.add_to_pool("lines", file)
    assert [own["fields"]["text"] for own in client.pool("lines")["items"]] == lines
    client.delete("lines")
