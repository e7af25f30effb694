"""Exports of helpdesks, trackers, survey tools and annotation tools, in layouts modelled on theirs."""

import json

import pytest

from quadcal.errors import InvalidInput
from tests.files.saving import opened, read, table, texts, workbook
from tests.tiny import TICKETS

ROWS = TICKETS[:24]
FIRST, LAST = ["Ana", "Tom", "Mei", "Ravi", "Ola", "Ines"], ["de Souza", "Baker", "van der Berg", "Khan"]
VALUES = {
    "text": [row["text"] for row in ROWS],
    "label": [row["label"] for row in ROWS],
    "subject": [" ".join(row["text"].split()[:3]) for row in ROWS],
    "chinese": [f"我的第{n}个订单还没有发货请帮我查一下" for n in range(24)],
    "hindi": [f"मेरा ऑर्डर {n} अभी तक नहीं पहुँचा है" for n in range(24)],
    "number": [str(4100 + n) for n in range(24)],
    "key": [f"SUP-{n}" for n in range(24)],
    "date": [f"{n + 1}/Mar/25 10:{n + 10} AM" for n in range(24)],
    "long date": [f"{n + 1} de marzo de 2025 a las 10:{n + 10}" for n in range(24)],
    "person": [f"{first} {last}" for first in FIRST for last in LAST],
    "sender": [f"{first} {last} <{first}@example.com>" for first in FIRST for last in LAST],
    "url": [f"https://example.com/tickets/{n}" for n in range(24)],
    "status": ["Waiting on customer", "In progress", "Closed by the agent"] * 8,
    "scale": ["Neither agree nor disagree", "I strongly agree with this"] * 12,
    "tags": [f"vip region {word} follow up" for word in "abcdefghijklmnopqrstuvwx"],
    "meaning": [f"Requests for the {row['label']} team to handle" for row in ROWS],
    "rare": ["I would rather not say why"] + [""] * 23,
    "duration": [f"{n} hours {n + 2} minutes" for n in range(24)],
    "few tags": ["vip", "", "outage", ""] * 6,
    "empty": [""] * 24,
}


def lines(columns):
    return [list(columns), *zip(*(VALUES[kind] for kind in columns.values()))]


# Each layout has its columns, those that are read as the text, and the one that is read as the label.
LAYOUTS = {
    "helpdesk": (
        {"Id": "number", "Requester": "person", "Subject": "subject", "Description": "text", "Tags": "tags"}
        | {
            "Status": "status",
            "Created at": "date",
            "URL": "url",
            "Time tracked": "duration",
            "Department": "label",
        },
        ["Subject", "Description"],
        "Department",
    ),
    "tracker": (
        {"Summary": "subject", "Issue key": "key", "Status Category": "status", "Labels": "empty"}
        | {"Description": "text", "Environment": "empty", "Team": "label"},
        ["Summary", "Description"],
        "Team",
    ),
    "crm": (
        {
            "Case Number": "number",
            "Case Owner": "person",
            "Case Comments": "text",
            "Labels": "few tags",
            "Case Reason": "label",
        },
        ["Case Comments"],
        None,
    ),
    "form": (
        {"Marca temporal": "long date", "Remitente": "sender", "¿Qué ha pasado?": "text"}
        | {"¿Está de acuerdo?": "scale", "Otro motivo": "rare", "Categoría": "label"},
        ["¿Qué ha pasado?"],
        "Categoría",
    ),
    "chinese": (
        {"编号": "key", "客户": "person", "问题详情": "chinese", "分类": "label"},
        ["问题详情"],
        "分类",
    ),
    "hindi": (
        {"क्रमांक": "number", "विषय": "subject", "शिकायत": "hindi", "श्रेणी": "label"},
        ["विषय", "शिकायत"],
        None,
    ),
    "a column that restates the label": (
        {"Request": "text", "Routing note": "meaning", "Description": "meaning", "Queue": "label"},
        ["Request"],
        "Queue",
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize(
    "save", [table, lambda rows: table(rows, delimiter=";"), lambda rows: workbook(A=rows)]
)
def test_only_free_text_is_read(name, save):
    columns, text_columns, label_column = LAYOUTS[name]
    found = opened(save(lines(columns)))
    assert (found.info.text_columns, found.info.label_column) == (text_columns, label_column)
    assert len(found.examples()) == 24


def test_a_date_does_not_stand_in_for_a_text_that_is_missing():
    rows = ([f"2025-03-{n + 1:02}", "", label] for n, label in enumerate(VALUES["label"]))
    assert opened(table([["Opened", "Description", "Category"], *rows])).info.text_columns == []


def test_an_unclear_label_is_not_guessed_but_suggested():
    columns = {
        "Key": "key",
        "Status Category": "status",
        "Summary": "text",
        "Reporter": "person",
        "Kind": "label",
    }
    found = opened(table(lines(columns)))
    assert (found.info.label_column, found.label_candidates()) == (None, ["Kind", "Status Category"])


SURVEY = lines({"StartDate": "date", "ResponseId": "key", "Q1": "text", "Q2": "label"})
QUESTIONS = ["Start Date", "Response ID", "What went wrong?", "Pick a team"]
IMPORT_IDS = [json.dumps({"ImportId": name}, separators=(",", ":")) for name in SURVEY[0]]


@pytest.mark.parametrize(
    "extra",
    [
        [QUESTIONS, IMPORT_IDS],
        [QUESTIONS],
        [["Startdatum", "Antwort-ID", "Was ist passiert", "Bereich"]],
        [["", "", "Open-Ended Response", "Response"]],
        [["", "", "Réponse ouverte", "Réponse"]],
    ],
)
def test_extra_header_rows_are_not_rows(extra):
    content = table([SURVEY[0], *extra, *SURVEY[1:]])
    rows, codes = read(content, label_column="Q2")
    assert ([(row["text"], row["label"]) for row in rows], codes[0]) == (
        list(zip(VALUES["text"], VALUES["label"])),
        "lines_skipped",
    )
    assert list(texts(content)) == VALUES["text"]


def test_a_question_above_the_labels_is_not_a_class():
    content = table([["Q1", "Q2"], ["What went wrong?", "Which team?"], *(row[2:] for row in SURVEY[1:])])
    assert [row["label"] for row in read(content, label_column="Q2")[0]] == VALUES["label"]


@pytest.mark.parametrize(
    "first",
    [["", "", "It has no date or ID", "billing"], [*SURVEY[1][:2], "Is this label unique?", "legal"]],
)
def test_an_unusual_first_row_is_still_a_row(first):
    assert read(table([SURVEY[0], first, *SURVEY[1:]]), label_column="Q2")[0][0]["text"] == first[2]


@pytest.mark.parametrize("header", [["text", "label"], ["label", "text"]])
def test_a_reports_footer_is_not_a_row(header):
    body = [[row[name] for name in header] for row in ROWS]
    content = table([header, *body, [], ["Confidential"], ["Generated by Ana"]])
    assert read(content) == (ROWS, ["unlabelled_rows"])
    assert list(texts(content)) == VALUES["text"]


def test_merged_cells_and_errors_mean_what_the_sheet_shows():
    cells = [["Tickets"], ["text", "label"], ["a", "x"], ["b"], ["c"], ["d", "#N/A"], ["#REF!", "N/A"], ["e"]]
    rows, _ = read(workbook(merged=["A1:B1", "B3:B5"], A=cells))
    assert [tuple(row.values()) for row in rows] == [
        *[("a", "x"), ("b", "x"), ("c", "x")],
        *[("d", ""), ("", "N/A"), ("e", "")],
    ]
    assert [row["label"] for row in read("text,label\na,#N/A\nb,N/A\nc,NaN\n")[0]] == [None, "N/A", "NaN"]


def labels_of(content, **options):
    rows, codes = read(content if isinstance(content, str) else json.dumps(content), **options)
    return [(row["text"], row["label"]) for row in rows], codes


def test_prodigy_rows_count_only_if_accepted():
    rows = [
        {"text": "a", "label": "x", "answer": "accept"},
        {"text": "b", "label": "x", "answer": "reject"},
        {"text": "c", "options": [{"id": "y"}], "accept": ["y"], "answer": "accept"},
        {"text": "d", "accept": ["y"], "answer": "ignore"},
    ]
    assert labels_of(rows) == ([("a", "x"), ("b", None), ("c", ["y"]), ("d", None)], ["annotations_rejected"])
    assert list(texts(json.dumps(rows))) == list("abcd")
    assert labels_of(rows[:2], label_column="answer")[0] == [("a", "accept"), ("b", "reject")]


@pytest.mark.parametrize(
    "columns", [("text", "label", "answer"), ("label", "text", "answer"), ("answer", "text", "label")]
)
def test_prodigy_rows_in_a_table_may_have_their_columns_in_any_order(columns):
    rows = [{"text": "a", "label": "x", "answer": "accept"}, {"text": "b", "label": "x", "answer": "reject"}]
    content = table([columns, *([row[name] for name in columns] for row in rows)])
    assert labels_of(content) == ([("a", "x"), ("b", None)], ["annotations_rejected"])


def test_label_studio_tasks_take_the_choice_that_stands():
    def task(text, *annotations):
        return {"id": text, "data": {"text": text}, "annotations": list(annotations)}

    def chose(label, **keys):
        return {"result": [{"type": "choices", "value": {"choices": [label]}}], **keys}

    tasks = [
        task("a", chose("x"), chose("x")),
        task("b", chose("x", was_cancelled=True), chose("y")),
        task("c", chose("x"), chose("y", ground_truth=True)),
        task("d", chose("x"), chose("y")),
        task("e"),
    ]
    expected = [("a", ["x"]), ("b", ["y"]), ("c", ["y"]), ("d", None), ("e", None)]
    assert labels_of(tasks) == (expected, ["annotations_rejected"])
    assert list(texts(json.dumps(tasks))) == list("abcde")
    with pytest.raises(InvalidInput, match=r"examples\[0\] is a Label Studio task"):
        labels_of([task("a", {"result": [{"value": {"start": 0, "end": 1, "labels": ["x"]}}]})])


def test_fasttext_lines_have_their_label_at_either_end():
    content = "__label__x Hello, there\n\n__label__2 , a, b\nno thanks __label__y\n"
    assert labels_of(content) == ([("Hello, there", "x"), ("a, b", "2"), ("no thanks", "y")], [])
    assert labels_of("text,label\nhi,__label__x\n")[0] == [("hi", "__label__x")]


def test_trackers_nest_their_fields_and_name_their_labels():
    issues = [{"number": 1, "body": "It fails to start", "user": {"login": "a"}, "labels": [{"name": "bug"}]}]
    assert labels_of(issues)[0] == [("It fails to start", ["bug"])]
    search = {
        "total": 1,
        "issues": [{"key": "A-1", "fields": {"summary": "It fails", "type": {"name": "Bug"}}}],
    }
    assert labels_of(search, label_column="type")[0] == [("It fails", "Bug")]


@pytest.mark.parametrize(
    "content",
    [
        "Where is it\nIt broke again\n",
        "7,Where is it\n8,It broke again\n",
        "text\nWhere is it\nIt broke again",
    ],
)
def test_no_text_is_taken_for_a_header(content):
    assert list(texts(content)) == ["Where is it", "It broke again"]


@pytest.mark.parametrize(
    "row",
    [
        {"log_probs": {"0": -0.1, "1": -3.0}},
        {"log_probs": [{"token": "a", "logprob": -0.1}]},
        {"spans": [{"start": 0}], "text": "hi"},
    ],
)
def test_one_json_line_is_read_as_it_would_be_among_others(row):
    assert read(json.dumps(row))[0] == [row] == read(f"{json.dumps(row)}\n" * 2)[0][:1]


@pytest.mark.parametrize("text", ["Dear team,\nit broke.\nThanks,\nAna", "I paid 1,200\nand then 3,400"])
def test_commas_in_running_text_are_not_mistaken_for_rows(text):
    assert read(table([["text", "label"], [text, "a"], ["b", "c"]]))[1] == []
