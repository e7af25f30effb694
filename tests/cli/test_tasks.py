"""The commands that work on tasks, against a server and against a store."""

import csv
import json
import shlex
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from quadcal.bulk.parquet import Parquet
from quadcal.cli.printing import share
from quadcal.datasets import SAMPLE
from quadcal.server.access import Access
from quadcal.settings import ServerSettings
from tests import data
from tests.cli.calls import line_with, rows_of
from tests.files.saving import table
from tests.servers import Holding, running_api, until
from tests.tiny import TICKETS

COMMAND = sys.executable, "-m", "quadcal"
CSV = "".join(SAMPLE.read_text().splitlines(keepends=True)[:25])


@pytest.fixture(scope="module")
def server(api):
    api.post(
        "/calibrators", json={"task_id": "shell", "examples": TICKETS[:40], "method": "quadcal"}
    ).raise_for_status()
    return "--url", api.base_url


@pytest.mark.parametrize("local", [False, True])
def test_the_life_of_a_task(quadcal, local, server, model_folder, tmp_path):
    place = ("--store", tmp_path / "store") if local else server
    model = "--model", model_folder, "--encoder", "none"
    (held_out := tmp_path / "new.json").write_text(json.dumps(TICKETS[40:60]))
    fitted = json.loads(quadcal("fit", "-", "--task-id", "cli", *model, "--json", *place, given=CSV))
    # The task's own model is used, with no need to name it again.
    [row] = rows_of(quadcal("predict", "cli", *place, given="Where, is it?\n"))
    assert (row["text"], row["prediction"] in fitted["labels"]) == ("Where, is it?", True)
    assert "On 20 unseen rows" in quadcal("evaluate", "cli", held_out, *place)
    accuracy = f"{fitted['report']['accuracy']['value']:.0%}"
    assert accuracy in next(line for line in quadcal("list", *place).splitlines() if " cli " in line)
    assert json.loads(quadcal("show", "cli", "--json", *place)) == fitted
    assert quadcal("delete", "cli", *place) == "Deleted cli.\n"
    assert "There is no task 'cli'" in quadcal("show", "cli", *place, status=1)


def test_a_dry_run_and_a_report_keep_the_terminal_safe(quadcal, server):
    content = CSV.replace(",billing", ",[bold]\x1b]0;x\x07")
    for flags in (["--dry-run"], ["--config", '{"seed": 3}', "--task-id", "odd", "--method", "bc"]):
        shown = quadcal("fit", "-", *flags, *server, given=content)
        assert ("[bold]\\x1b]0;x\\x07" in shown, "\x1b" in shown) == (True, False)
    assert "1 active" in quadcal("activate", "odd", 1, *server)


def test_csv_keeps_its_columns_and_is_safe_in_a_spreadsheet(quadcal, server, api, tmp_path):
    texts = ["=1+1", " @cmd", "-5", 'two\nlines, "quoted"', "\tx", "é"]
    with (source := tmp_path / "in.csv").open("w", newline="", encoding="cp1252") as file:
        csv.writer(file, delimiter=";").writerows(
            [["=id", "Message", "prediction"], *(["007", text, "+x"] for text in texts)]
        )
    quadcal(
        "predict",
        "shell",
        source,
        "-o",
        tmp_path / "out.csv",
        "--max-error",
        0.3,
        "--batch-rows",
        2,
        "--parallel",
        2,
        *server,
    )
    rows = rows_of((tmp_path / "out.csv").read_text(encoding="utf-8-sig"), delimiter=";")
    assert list(rows[0])[:7] == [
        "'=id",
        "Message",
        "prediction",
        "prediction_",
        "confidence",
        "abstain",
        "atypical",
    ]
    assert list(rows[0])[7:] == [
        *(f"p_{label}" for label in api.get("/models/shell").json()["labels"]),
        "novelty",
        "truncated",
        "version",
    ]
    assert [row["Message"] for row in rows] == ["'=1+1", "' @cmd", "-5", texts[3], "'\tx", "é"]
    assert {(row["'=id"], row["prediction"]) for row in rows} == {("007", "'+x")}
    expected = api.post("/predict", json={"task_id": "shell", "inputs": texts}).json()["predictions"]
    assert [float(row["p_billing"]) for row in rows] == pytest.approx(
        [each["probabilities"]["billing"] for each in expected], abs=1e-3
    )


def test_a_predict_key_reads_the_layout_of_the_fit(quadcal, scorer, tmp_path, monkeypatch):
    cells = [[n, "Help", row["text"], row["label"]] for n, row in enumerate(TICKETS[:12])]
    export = table([["Case No", "First line", "Rest of it", "Desk"], *cells], delimiter=";")
    access = Access.from_settings(ServerSettings(), "boss", "app")
    with running_api(tmp_path, scorer, access=access) as client:
        url = "--url", client.base_url
        columns = "--text-column", "First line", "--text-column", "Rest of it", "--label-column", "Desk"
        quadcal(
            "fit", "-", "--task-id", "t", "--method", "bc", *columns, *url, "--api-key", "boss", given=export
        )
        shown = client.get("/models/t", headers={"Authorization": "Bearer app"}).json()
        assert (shown.pop("descriptions"), shown.pop("out_of_scope")) == ({}, [])
        assert set(shown) == {"task_id", "version", "kind", "labels", "fields", "columns", "has_student"}
        arguments = "predict", "t", *url, "--api-key", "app"
        rows = rows_of(quadcal(*arguments, given=export + "Total;;;12\n"), delimiter=";")
        assert [(row["Rest of it"], row["prediction"] in shown["labels"]) for row in rows] == [
            (own[2], True) for own in cells
        ]
        # A variable holds one name, whatever spaces it has.
        monkeypatch.setenv("QUADCAL_TEXT_COLUMN", "My note")
        lines = '{"First line": "a", "My note": "b"}\n{"First line": "a", "id": 2}'
        assert json.loads(quadcal(*arguments, given=lines).splitlines()[1])["My note"] is None
        assert "lack a key that the model reads, so its text is empty: line 2" in quadcal.errors


def test_json_typed_texts_and_a_closed_pipe(quadcal, server):
    [line] = quadcal("predict", "shell", *server, given='{"text": "=hi", "meta": {"a": [1]}}').splitlines()
    assert {key: value for key, value in json.loads(line).items() if key != "prediction"} == {
        "text": "=hi",
        "meta": {"a": [1]},
    }
    assert "confidence" in quadcal("predict", "shell", "--text", "one", "--text", "two", *server)
    script = f'yes hello | "$@" predict shell --url {server[1]} | head -2'
    piped = subprocess.run(
        ["sh", "-c", script, "sh", *COMMAND], capture_output=True, text=True, timeout=120, check=True
    )
    assert (len(piped.stdout.splitlines()), piped.stderr) == (2, "")


def test_a_killed_run_resumes_on_the_same_version(quadcal, scorer, tmp_path):
    model, source, output = Holding(scorer), tmp_path / "in.txt", tmp_path / "out.csv"
    source.write_text("\n".join("hold" if number == 25 else f"text {number}" for number in range(40)))
    with running_api(tmp_path / "store", model) as client:
        client.post("/calibrators", json={"task_id": "t", "examples": TICKETS[:12], "method": "bc"})
        arguments = "predict", "t", source, "--batch-rows", 10, "--url", client.base_url
        with subprocess.Popen([*COMMAND, *map(str, arguments), "-o", output]) as run:
            until(lambda: model.callers)
            run.kill()
        model.release.set()
        expected = quadcal(*arguments)
        assert len(rows_of(output.read_text())) == 20
        with output.open("a") as file:
            file.write('"half a row')
        client.post("/calibrators/t/refit", json={"method": "none"})
        assert "--restart" in quadcal(*arguments, "-o", output, "--coverage", 0.9, status=1)
        before = client.get("/calibrators/t/drift?version=1").json()["n_predictions"]
        source.write_text(source.read_text().replace("text 3\n", "changed\n"))
        assert "--restart" in quadcal(*arguments, "-o", output, status=1)
        source.write_text(source.read_text().replace("changed\n", "text 3\n"))
        quadcal(*arguments, "-o", output)
        assert client.get("/calibrators/t/drift?version=1").json()["n_predictions"] == before + 20
    assert (output.read_text(), list(tmp_path.glob("out.csv.*"))) == (expected, [])


def test_decisions_and_similar_examples(quadcal, server, api, tmp_path):
    (costs := tmp_path / "costs.json").write_text(
        '{"billing": {"account": 1e9, "shipping": 1e9, "technical": 1e9}}'
    )
    [row] = rows_of(quadcal("predict", "shell", "--costs", costs, "--explain", 2, *server, given="Hello\n"))
    assert list(row)[-5:] == ["novelty", "decision", "similar_examples", "truncated", "version"]
    assert (row["decision"], len(json.loads(row["similar_examples"]))) == ("billing", 2)
    assert 0 <= float(row["novelty"]) <= 1
    texts = [own["text"] for own in TICKETS[40:50]]
    for key in ("target_recall", "target_precision"):
        flags = "--" + key.replace("_", "-"), "billing=0.6"
        rows = rows_of(
            quadcal("predict", "shell", *flags, *server, given=table([["text"], *([own] for own in texts)]))
        )
        expected = api.post("/predict", json={"task_id": "shell", "inputs": texts, key: {"billing": 0.6}})
        assert [own["decision"] for own in rows] == [
            own["decision"] for own in expected.json()["predictions"]
        ]
    shown = quadcal("predict", "shell", "--text", "Hello", "--explain", 1, *server)
    assert json.loads(row["similar_examples"])[0]["text"][:30] in shown.partition("most like 'Hello'")[2]


def test_mistakes_are_one_line_each(quadcal, server, tmp_path):
    (file := tmp_path / "in.csv").write_text("a,b\nx,y\n")
    for arguments, message in (
        (["predict", "shell", "I was charged twice"], "use --text"),
        (["predict", "shell", file], "--text-column"),
        (["predict", "shell", file, "-o", file], "would be lost"),
        (["predict", "shell", file, "--text-column", "a", "-o", tmp_path / "no/out.csv"], "No such file"),
        (["predict", "shell", "--text", "a", "--max-error", 5, "-o", file], "max_error"),
        (["predict", "shell", "--text", "a", "--target-recall", "billing"], "as in spam=0.9"),
        (["predict", "shell", "--text", "a", "--target-precision", "a=b=0.5"], "'a=b'"),
        (["predict", "shell", "--text", "a", "--costs", "[1]"], "--costs must be a JSON object"),
        (["fit", tmp_path / "none.csv"], "Cannot read"),
        (["fit", file, "--config", "{"], "--config"),
    ):
        [line] = quadcal(*arguments, *server, status=1).splitlines()
        assert message in line
    with file.open("rb") as same:
        assert (
            b"would be lost"
            in subprocess.run(
                [*COMMAND, "predict", "shell", "-o", file], stdin=same, capture_output=True, check=False
            ).stderr
        )
    assert file.read_text() == "a,b\nx,y\n"


def test_feedback_and_a_refit_with_another_method(quadcal, scorer, tmp_path, monkeypatch):
    def table(numbers):
        return "text,label\n" + "".join(f"ticket {n} {7 + n % 2},Q{n % 2}\n" for n in numbers)

    with running_api(tmp_path, scorer) as client:
        url = "--url", client.base_url
        fitted = quadcal("fit", "-", "--task-id", "t", "--method", "quadcal", *url, given=table(range(20)))
        assert ("Raw model" in fitted, "QuadCal alone" in fitted) == (True, False)
        assert quadcal("refit", "t", "--method", "auto", *url).startswith("t, version 2: auto")
        stored = quadcal("feedback", "t", "-", *url, given=table(range(50, 56)))
        assert "Stored 6 rows" in stored
        learn = shlex.split(stored.splitlines()[-1].partition("run: quadcal")[2])
        refitted = json.loads(quadcal(*learn, "--json", "--no-activate"))
        assert (refitted["comparison"]["feedback"]["n_rows"], refitted["active"]) == (6, False)
        assert "6 rows of feedback, of which version 2 lacks 6" in quadcal("feedback", "t", *url)
        assert json.loads(quadcal("feedback", "t", "--clear", "--json", *url))["received"] == 0
        assert "Name one task" in quadcal("refit", "--method", "auto", *url, status=1)
        # Variables that were set for other commands do not change what a plain refit does.
        monkeypatch.setenv("QUADCAL_METHOD", "bc")
        monkeypatch.setenv("QUADCAL_URL", str(client.base_url))
        assert "Name the new model" in quadcal("refit", "t", "--store", tmp_path, "--model", "none", status=1)


def test_a_refit_on_a_store(quadcal, tmp_path):
    store = "--store", tmp_path
    quadcal("fit", "-", "--task-id", "t", "--model", "none", *store, given=json.dumps(data.rows([9, 9])))
    assert quadcal("refit", "t", "--method", "bc", *store).count("t, version 2: bc") == 1


def test_quadcals_own_accuracy_stands_beside_the_result(quadcal, server):
    rows = json.dumps(data.rows([9, 9], seed=1))
    quadcal("fit", "-", "--task-id", "beside", *server, given=json.dumps(data.rows([9, 9])))
    for command in (["show", "beside"], ["evaluate", "beside", "-"]):
        answer = json.loads(quadcal(*command, "--json", *server, given=rows))
        report = answer["report"]
        [alone] = (own["accuracy"] for own in report["methods"] if own["method"] == "quadcal")
        figures = " ".join(map(share, (report["accuracy"], alone, report["raw_accuracy"])))
        shown = quadcal(*command, *server, given=rows)
        assert (answer["method"], line_with("Accuracy", shown)) == ("auto", f"Accuracy {figures}")
        assert line_with("On 18", shown).endswith("QuadCal alone Raw model")


def test_history(quadcal, server, tmp_path):
    (past := tmp_path / "past.json").write_text(json.dumps(data.rows([7, 7], seed=1)))
    fit, trusted = ("fit", "--task-id", "past", "--method", "bc", *server), json.dumps(data.rows([6, 6]))
    assert "Read 14 rows" in quadcal(*fit, "--history", past, "--dry-run")
    alone = quadcal(*fit, "--history", past)
    assert ("It was fitted on 14 history rows." in alone, "Agreement" in alone) == (True, True)
    both = quadcal(*fit, "-", "--history", past, given=trusted)
    assert "on 12 labelled examples and 14 history rows." in both
    assert ("On 12 unseen rows" in both, "Agreement" in both) == (True, False)
    more = json.dumps([{"log_probs": own["log_probs"], "Team": "a"} for own in data.rows([2, 0], seed=2)])
    refit = "refit", "past", "--history", "-", "--label-column", "Team"
    assert "and 16 history rows." in quadcal(*refit, *server, given=more)
    assert len(quadcal("examples", "past", *server).splitlines()) == 12
    assert "leaves out 16 rows of history" in quadcal.errors
    for flags, message in (
        ([], "Give a file"),
        (["-", "--history", "-"], "not both"),
        ([past, "--config", '{"history": []}'], "--config"),
    ):
        assert message in quadcal(*fit, *flags, status=1)


def test_parquet_keeps_its_types_and_a_stopped_run_resumes(quadcal, server, api, tmp_path, monkeypatch):
    source, output = tmp_path / "in.parquet", tmp_path / "out.parquet"
    texts, times = [row["text"] for row in TICKETS[:25]], pa.array(range(25), pa.timestamp("ns"))
    pq.write_table(given := pa.table({"at": times, "text": texts, "version": range(25)}), source, 7)
    arguments = "predict", "shell", source, "--batch-rows", 10, "--coverage", 0.8, *server
    body, calls = Parquet.body, []

    def failing(*parts):
        calls.append(parts)
        if len(calls) == 2:
            raise OSError("The disk is full.")
        return body(*parts)

    monkeypatch.setattr(Parquet, "body", failing)
    quadcal(*arguments, "-o", output, status=1)
    assert not output.exists()
    quadcal(*arguments, "-o", output)
    assert "Resuming after 10 rows" in quadcal.errors
    found = pq.read_table(output)
    assert (found.select(given.column_names), list(tmp_path.glob("out.parquet.*"))) == (given, [])
    expected = [json.loads(line)["prediction"] for line in quadcal(*arguments, "--json").splitlines()]
    for column, key in ("prediction", "label"), ("prediction_set", "prediction_set"), ("version_", "version"):
        assert found[column].to_pylist() == [own[key] for own in expected]
    assert found["p_billing"].to_pylist() == pytest.approx(
        [own["probabilities"]["billing"] for own in expected]
    )


def test_parquet_is_written_from_a_table_and_for_examples(quadcal, server, tmp_path):
    quadcal(
        "predict", "shell", *server, "-o", output := tmp_path / "out.parquet", given="text,id\n=1+1,007\n"
    )
    assert pq.read_table(output, columns=["text", "id"]).to_pylist() == [{"text": "=1+1", "id": "007"}]
    quadcal("examples", "shell", *server, "-o", output)
    fitted = json.loads(quadcal("fit", output, "--method", "bc", "--json", *server))
    assert fitted["n_examples"] + len(fitted["prompt"]["demonstrations"]) == 40


@pytest.mark.parametrize("words", [["list"], ["show", "shell"]])
def test_reading_a_store_imports_neither_the_methods_nor_the_api(quadcal, server, store_folder, words):
    command = [sys.executable, "-X", "importtime", "-m", "quadcal", *words, "--json", "--store", store_folder]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(run.stdout) == json.loads(quadcal(*words, "--json", *server))
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert imported.isdisjoint({"sklearn", "fastapi", "sqlalchemy", "torch", "pyarrow"})
