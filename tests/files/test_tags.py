"""Files in which a row has any number of labels."""

import json
import time
from dataclasses import replace

import pytest

from quadcal.errors import InvalidInput, TooLarge
from quadcal.files.reading import Tagging
from quadcal.files.tag_separators import parse_separator
from quadcal.limits import DEFAULT_LIMITS
from tests.files.saving import opened, table, texts, workbook
from tests.servers import problem
from tests.tiny import TICKETS

NAMES = ["billing", "login", "refund"]
LABELS = [["billing", "refund"], ["billing"], [], ["login", "refund"], ["login"], ["refund"]] * 2
TEXTS = [row["text"] for row in TICKETS[: len(LABELS)]]
ROWS = list(zip(TEXTS, LABELS))
COMMA = "Billing, refunds and credits"


def labels_of(content, remembered=None, **tagging):
    rows = opened(content, tagging=Tagging(**tagging), remembered=remembered).examples()
    return [row["labels"] and sorted(row["labels"]) for row in rows]


def refusal(content, **tagging):
    with pytest.raises(InvalidInput) as caught:
        labels_of(content, **tagging)
    return f"{caught.value.code}: {caught.value}"


def warnings_of(content, remembered=None, **tagging):
    found = opened(content, tagging=Tagging(**tagging), remembered=remembered)
    found.examples()
    return {notice.code: str(notice) for notice in found.notices()}


def cells(*values):
    return table([["text", "labels"], *zip(TEXTS, values)])


def tagged(write, name="Tags"):
    return [["Message", name], *([text, write(own)] for text, own in ROWS)]


def flagged(yes=1, no=0, names=NAMES):
    body = (
        [7 * n + 3, text, *(yes if y in own else no for y in names)] for n, (text, own) in enumerate(ROWS)
    )
    return [["id", "comment_text", *names], *body]


def repeated(*names):
    return [["Summary", "Votes", *names], *([text, 0, *own, "", ""][:4] for text, own in ROWS)]


def jsonl(write):
    return "\n".join(json.dumps(write(text, own)) for text, own in ROWS)


def studio(text, own):
    answers = [{"result": [{"value": {"choices": order}}] if own else []} for order in (own, own[::-1])]
    return {"data": {"text": text, "labels": "old"}, "annotations": answers, "total_annotations": 1}


LAYOUTS = {
    "commas": table(tagged(", ".join)),
    "semicolons": table(tagged(";".join, "Categories")),
    "commas between semicolons": table(tagged(",".join), delimiter=";"),
    "pipes in TSV": table(tagged(" | ".join, "label"), delimiter="\t"),
    "lines in a workbook": workbook(data=tagged("\n".join)),
    "trailing commas": table(tagged(lambda own: "".join(f"{name}, " for name in own))),
    "JSON lists": table(tagged(json.dumps)),
    "Python lists": table(tagged(repr)),
    "Python tuples": table(tagged(lambda own: repr(tuple(own)))),
    "Python sets": table(tagged(lambda own: f"{{{repr(own)[1:-1]}}}" if own else "set()")),
    "Python objects": table(tagged(lambda own: repr([{"name": y, "default": True} for y in own]))),
    "NumPy arrays": table(tagged(lambda own: repr(own).replace(",", "\n"))),
    "PostgreSQL arrays": table(tagged(lambda own: "{" + ",".join(own) + "}")),
    "Label Studio CSV": table(tagged(lambda own: json.dumps({"choices": own}) if own[1:] else "".join(own))),
    "Jira": table(repeated("Labels", "Labels")),
    "numbered columns": table(repeated("Tag 1", "Tag 2")),
    "0 and 1": table(flagged()),
    "0.0 and 1.0": table(flagged(1.0, 0.0)),
    "exponents": table(flagged("1.000e+00", "0E+00")),
    "a constant beside 0 and 1": table([*own, "1" if n else "Seen"] for n, own in enumerate(flagged())),
    "Y and N": table(flagged("Y", "N")),
    "yes and no": table(flagged("Yes", "no"), delimiter=";"),
    "x and blank": table(flagged("x", "")),
    "booleans in a workbook": workbook(data=flagged(True, False)),
    "a cell for each label": table([text, *own, "", ""][:3] for text, own in ROWS),
    "0 and 1, and their list": jsonl(
        lambda text, own: (
            {"text": text, "labels": [int(y in own) for y in NAMES]} | {y: y in own for y in NAMES}
        )
    ),
    "booleans in JSON": jsonl(lambda text, own: {"text": text} | {name: name in own for name in NAMES}),
    "doccano": jsonl(lambda text, own: {"text": text, "label": own, "Comments": []}),
    "tags": jsonl(lambda text, own: {"body": text, "tags": own}),
    "GitHub": jsonl(
        lambda text, own: {
            "title": text,
            "locked": not own,
            "draft": bool(own),
            "labels": [{"name": y} for y in own],
        }
    ),
    "spaCy": jsonl(lambda text, own: {"text": text, "cats": {name: float(name in own) for name in NAMES}}),
    "Prodigy": jsonl(lambda text, own: {"text": text, "accept": own, "answer": "accept"}),
    "Label Studio": json.dumps([studio(*row) for row in ROWS]),
    "fastText": "\n".join("".join(f"__label__{y} " for y in own) + text for text, own in ROWS),
}


@pytest.mark.parametrize("content", LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_gives_the_same_rows_then_and_later(content):
    found = opened(content, tagging=Tagging())
    assert [(row["text"], row["labels"]) for row in found.examples()] == ROWS
    assert found.fields == ["text"]
    assert labels_of(content, found.layout(), labels=NAMES, is_closed=True) == LABELS
    assert list(texts(content, remembered=found.layout())) == TEXTS


def test_the_file_info_says_how_labels_were_read():
    for name, expected in {
        "semicolons": ("Categories", ["Categories"], ";"),
        "Jira": ("Labels", ["Labels", "Labels (2)"], None),
        "0 and 1": (None, NAMES, None),
    }.items():
        found = opened(LAYOUTS[name], tagging=Tagging())
        found.examples()
        assert (found.info.label_column, found.info.label_columns, found.info.label_separator) == expected


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (["a, b", "a", "b,c"], [["a", "b"], ["a"], ["b", "c"]]),
        (["a, b", "a", "rare, rarer", "a, other"], [["a", "b"], ["a"], ["rare", "rarer"], ["a", "other"]]),
        (["a|b", "a|b", "c"], [["a", "b"], ["a", "b"], ["c"]]),
        (["a, b; c", "c", "a, b"], [["a, b", "c"], ["c"], ["a, b"]]),
        ([f'"{COMMA}",c', "c", "c,d"], [[COMMA, "c"], ["c"], ["c", "d"]]),
        ([repr([COMMA, "it's"]), COMMA], [[COMMA, "it's"], [COMMA]]),
        (["[3, 12]", "[ 3  7]", "3,7", "12"], [["12", "3"], ["3", "7"], ["3", "7"], ["12"]]),
        (["[old] a", "#N/A", " ", "C#"], [["[old] a"], None, [], ["C#"]]),
    ],
)
def test_cells_that_can_be_read_in_one_way(given, expected):
    assert labels_of(cells(*given)) == expected


@pytest.mark.parametrize(
    ("given", "separator", "expected"),
    [
        ([COMMA, "Login", COMMA], "none", [COMMA]),
        ([COMMA, "Login, Sales", "Login", "Billing"], "none", [COMMA]),
        (["Parts (mouse, cable)", "a, b", "a"], "none", ["Parts (mouse, cable)"]),
        (["c, d", "a, b", "a", "c, d"], "comma", ["c", "d"]),
        (["a, b", "a; c", "b"], "any", ["a", "b"]),
        (["a, b; c", "a", "c"], ";", ["a, b", "c"]),
        (["a;b", "c|d", "e"], "pipe", ["a;b"]),
        (["a b", "a", "b"], "space", ["a", "b"]),
        (["a#b", "a", "b"], "#", ["a", "b"]),
    ],
)
def test_a_cell_that_can_be_read_in_two_ways_is_asked_about(given, separator, expected):
    assert refusal(cells(*given)).startswith("ambiguous_labels: line 2: ")
    assert repr(given[0]) in refusal(cells(*given))
    assert labels_of(cells(*given), separators=parse_separator(separator))[0] == expected


def test_known_labels_are_matched_before_a_cell_is_split():
    content = cells(f"Login, {COMMA}", "billing,refunds and credits", "[x]", "Login; Sales")
    expected = [[COMMA, "Login"], [COMMA], ["[x]"], ["Login", "Sales"]]
    assert labels_of(content, labels=[COMMA, "Login", "Sales", "[x]"], is_closed=True) == expected
    for separator in (" ", " / ", "#"):
        assert labels_of(table(tagged(separator.join)), labels=NAMES, is_closed=True) == LABELS


def test_a_refit_may_bring_labels_but_not_columns_that_the_fit_passed_over():
    assert labels_of(cells(f"{COMMA}, New"), labels=[COMMA]) == [[COMMA, "New"]]
    assert "ambiguous_labels" in refusal(cells("Returns, swaps and repairs"), labels=[COMMA])
    content = LAYOUTS["0 and 1"]
    assert labels_of(content, labels=["billing"]) == LABELS
    layout = opened(content, tagging=Tagging(columns=["billing", "login"])).layout()
    assert labels_of(content, layout, labels=["billing", "login"])[0] == ["billing"]


def test_a_tag_column_beside_flags_is_asked_about_once():
    content = table([*line, tag] for line, tag in zip(flagged(), ["Tags", *["vip", "vip, new", ""] * 4]))
    assert "'Tags', where line 2 has 'vip', or in the columns 'billing', 'login'" in refusal(content)
    tags = [["vip"], ["new", "vip"], []] * 4
    assert labels_of(content, separators=[","]) == tags
    for columns, names, expected in ((NAMES, NAMES, LABELS), (["tags"], ["new", "vip"], tags)):
        assert labels_of(content, columns=columns) == expected
        assert labels_of(content, labels=names, is_closed=True) == expected
        layout = opened(content, tagging=Tagging(columns=columns)).layout()
        assert labels_of(content, layout, labels=names) == expected


def test_flags_with_the_names_of_texts_and_labels_are_still_flags():
    content = table([["id", "Details", "question", "team", "date"], *flagged("yes", "no")[1:]])
    found = opened(content, tagging=Tagging())
    assert (found.info.text_columns, found.info.label_columns) == (["Details"], ["question", "team", "date"])
    assert set(found.examples()[0]) == {"id", "text", "labels", "_line"}


def test_a_row_of_y_and_n_is_not_taken_for_the_header():
    content = "Message,a,b,c\nMy card was charged,Y,N,N\nI cannot sign in today,N,Y,Y\nWhere is it now,Y,N,N"
    assert labels_of(content) == [["a"], ["b", "c"], ["a"]]


def test_columns_that_do_not_match_the_labels_are_reported():
    assert "'threat'" in warnings_of(table(flagged(names=[*NAMES, "threat"])))["label_columns_skipped"]
    known = {"labels": ["Billing", "login", "sales"], "is_closed": True}
    found = warnings_of(LAYOUTS["0 and 1"], **known)
    assert "'refund'" in found["label_columns_skipped"]
    assert "'sales'" in found["label_columns_missing"]
    assert labels_of(LAYOUTS["0 and 1"], **known)[0] == ["Billing"]


def test_a_row_of_blanks_is_unlabelled_only_where_others_spell_out_no():
    assert labels_of(table([*flagged(), [99, "Nobody has read this yet", "", "", ""]]))[-1] is None
    assert labels_of(jsonl(lambda text, own: {"text": text, "tags": own or None}))[2] is None


@pytest.mark.parametrize("options", [{}, {"columns": NAMES}, {"labels": NAMES, "is_closed": True}])
def test_a_flag_that_is_neither_yes_nor_no_is_named(options):
    lines = flagged("x", "")
    lines[4][3] = "maybe"
    assert "invalid_row: line 5: the column 'login' holds 'maybe'" in refusal(table(lines), **options)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (cells("['a', 'b'", "a"), "invalid_row: line 2: \"['a', 'b'\" begins like a list"),
        (cells("[0, 1, 0]", "[1, 1, 0]"), "ambiguous_labels: The column 'labels' holds lists such as"),
        (cells("a" * 70_000), "over_limit: The labels of line 2 have 70,000 characters"),
        (jsonl(lambda text, _: {"text": text, "cats": {"a": 0.4}}), "line 1: the label 'a' has 0.4"),
        (jsonl(lambda text, _: {"text": text, "label": [[0, 4, "ORG"]]}), "labels must be a list of names"),
    ],
    ids=["unclosed", "vectors", "long", "scores", "spans"],
)
def test_labels_that_cannot_be_read_are_refused(content, message):
    assert message in refusal(content)


@pytest.mark.parametrize(
    "form", ["{},{},{}", "{} {} {}", "{}|{}|{}", "[{}. {}. {}.]", "({}, {}, {})", "{}{}{}"]
)
def test_zeros_and_ones_are_labels_only_by_their_declared_places(form):
    content = cells(*(form.format(*(int(name in own) for name in NAMES)) for own in LABELS))
    assert "declare the 3 labels in that order" in refusal(content)
    assert "declare the 3 labels in that order" in refusal(content, labels=NAMES[:2], positions=NAMES[:2])
    assert labels_of(content, labels=NAMES, positions=NAMES) == LABELS


@pytest.mark.parametrize("header", [[], [["text", "labels"]]])
def test_a_row_may_end_with_as_many_cells_as_it_has_labels(header):
    content = table([*header, *([text, *own] for text, own in ROWS)])
    found = opened(content, tagging=Tagging())
    assert [(row["text"], row["labels"]) for row in found.examples()] == ROWS
    assert labels_of(content, found.layout(), labels=NAMES, is_closed=True) == LABELS


def test_labels_may_be_numbers_or_codes():
    assert labels_of(cells("0,1", "1", "2,0")) == [["0", "1"], ["1"], ["0", "2"]]
    assert labels_of(cells("0,1"), labels=["0", "1", "2"], is_closed=True) == [["0", "1"]]
    assert labels_of(cells("101", "110"), separators=()) == [["101"], ["110"]]


@pytest.mark.parametrize("first", ["login|billing", "sales|billing", "parcel"])
def test_a_first_row_whose_cell_of_labels_is_unique_is_not_a_header(first):
    tags = [first, *["billing", "login", "refund|parcel"] * 3]
    assert labels_of(table(zip(tags, TEXTS))) == [sorted(own.split("|")) for own in tags]


@pytest.mark.parametrize(
    "line",
    ["Hello, world,billing", "Hello,world,billing", "I paid 1,200,billing", "Well,that is not it.,login"],
)
def test_an_unquoted_comma_does_not_make_a_label(line):
    assert "has 3 cells" in refusal(cells("billing", "login", "billing") + line)


def test_labels_count_towards_the_limit_on_values():
    found = opened(cells(*["a," * 30_000] * 4), replace(DEFAULT_LIMITS, max_body_mb=1), tagging=Tagging())
    with pytest.raises(TooLarge):
        found.examples()


def test_a_label_that_first_occurs_after_the_sample_is_found():
    lines = [["text", "a", "late"], *([TEXTS[n % 12], "x" * (n % 2), "x" * (n == 1200)] for n in range(1201))]
    assert labels_of(table(lines))[-1] == ["late"]


def test_many_distinct_cells_take_linear_time():
    body = ([TEXTS[n % 12], f"a{n % 997}, b{n % 991}"] for n in range(10_000))
    content, start = table([["text", "tags"], *body]), time.process_time()
    assert labels_of(content)[-1] == ["a29", "b89"]
    assert time.process_time() - start < 10


@pytest.mark.parametrize("tagging", [None, Tagging()])
@pytest.mark.parametrize("by", ["customer note", "vip", "group", "ID", "Category", "text"])
def test_the_column_to_slice_by_reaches_the_rows_and_not_the_model(by, tagging):
    header = ["ID", "Details", "Customer Note", "vip", "group", "Category", "text"]
    body = [[n, text, TEXTS[-n], n % 2, f"g{n}", "ab"[n % 2], "old"] for n, text in enumerate(TEXTS)]
    named = {"text_columns": ["Details"]} if by != "customer note" else {}
    width = 7 if named else 6
    found = opened(table(line[:width] for line in [header, *body]), by=by, tagging=tagging, **named)
    place = [name.lower() for name in header].index(by.lower())
    assert [row[found.by_key] for row in found.examples()] == [str(line[place]) for line in body]
    assert (found.info.text_columns, found.info.label_columns) == (["Details"], ["Category"])


def test_the_column_to_slice_by_is_a_label_only_if_the_task_has_it():
    found = opened(LAYOUTS["0 and 1"], by="login", tagging=Tagging())
    assert found.info.label_columns == ["billing", "refund"]
    found = opened(LAYOUTS["0 and 1"], by="login", tagging=Tagging(labels=NAMES, is_closed=True))
    assert [(row["labels"], row[found.by_key]) for row in found.examples()][4] == (["login"], "1")
    with pytest.raises(InvalidInput, match="by is 'channel', but the columns are 'id', 'comment_text'"):
        opened(LAYOUTS["0 and 1"], by="channel")


def upload(api, path, content, **parts):
    return api.post(path, files={"file": ("rows.csv", content)}, data=parts)


def test_a_form_says_how_several_labels_are_read(api):
    path = "/calibrators?dry_run=true"
    content = table(
        [["id", "comment_text", "billing", "login", "threat"], *flagged(names=["billing", "login", ""])[1:]]
    )
    found = upload(api, path, content, kind="multilabel").json()
    assert found["file"]["label_columns"] == ["billing", "login", "threat"]
    assert sorted(found["label_counts"]) == ["billing", "login"]
    named = upload(api, "/files", LAYOUTS["0 and 1"], kind="multilabel", label_column=NAMES[:2]).json()
    assert (named["label_columns"], named["text_columns"]) == (NAMES[:2], ["comment_text"])
    content = cells(*[COMMA, "Login", ""] * 4)
    assert "ambiguous_labels" in problem(upload(api, path, content, kind="multilabel"), 422)
    declared = {"config": json.dumps({"kind": "multilabel", "labels": [COMMA, "Login"]})}
    for parts in ({"kind": "multilabel", "label_separator": "none"}, declared):
        assert sorted(upload(api, path, content, **parts).json()["label_counts"]) == [COMMA, "Login"]


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({}, "'billing', 'login', 'refund' hold yes and no. If each is a label"),
        ({"label_column": NAMES}, "label_column is repeated, but this kind of task has one label"),
        ({"label_separator": ","}, "use kind multilabel"),
        ({"kind": "multi-label"}, "invalid_request: kind: "),
        ({"kind": "multilabel", "label_separator": "," * 17}, "the limit is 16"),
        (
            {"kind": "multilabel", "label_column": json.dumps(list(map(str, range(1001))))},
            "the limit is 1,000",
        ),
    ],
)
def test_a_form_that_does_not_fit_its_kind_is_refused(api, parts, message):
    assert message in problem(upload(api, "/calibrators?dry_run=true", LAYOUTS["0 and 1"], **parts), 422)


def test_a_task_reads_its_layout_again(api):
    content = table([*line, team] for line, team in zip(flagged(), ["group", *"ab" * 6]))
    assert upload(api, "/calibrators", content, task_id="tag-files", kind="multilabel").status_code == 201
    path = "/calibrators/tag-files"
    answer = upload(api, path + "/evaluate", content, by="Group")
    assert answer.status_code == 200, answer.text
    assert "missing_column: by is" in problem(upload(api, path + "/evaluate", content, by="channel"), 422)
    for route in ("feedback", "pool"):
        for layout in ("x and blank", "commas", "tags"):
            assert upload(api, f"{path}/{route}", LAYOUTS[layout]).status_code == 201
    answer = upload(api, path + "/refit", table(tagged(lambda own: "; ".join(own or ["sales"]))))
    assert "sales" in answer.json().get("labels", ()), answer.text


@pytest.mark.parametrize("skips", [False, True])
def test_a_file_that_is_not_labelled_to_its_end(api, quadcal, tmp_path, skips):
    cells = ["billing;refund", "billing", "login", "refund"] * 3 + [""] * 8
    (file := tmp_path / "half.csv").write_text(
        "text,labels\n" + "".join(f"Text {n},{own}\n" for n, own in enumerate(cells))
    )
    flags = "--kind", "multilabel", "--dry-run", "--json", "--url", api.base_url, *["--skip-untagged"] * skips
    shown = json.loads(quadcal("fit", file, *flags))
    codes = {own["code"] for own in shown["warnings"]} & {"untagged_rows", "unlabelled_rows"}
    assert (shown["file"]["n_untagged"], shown["n_examples"], codes) == (
        (8, 12, {"unlabelled_rows"}) if skips else (8, 20, {"untagged_rows"})
    )
