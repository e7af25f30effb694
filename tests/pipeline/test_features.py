"""Numbers and categories as inputs, alone or beside a text."""

import io
import random
import zipfile

import numpy as np
import pytest

from quadcal import Classifier
from quadcal.client import Client
from quadcal.errors import InvalidInput
from quadcal.task.numbers import has_decimal_commas, read_number
from tests.servers import running_api
from tests.tiny import TICKETS


def judged(count, seed=0, share=0.6):
    """A strict judge, a lenient one, and an amount that says nothing."""
    draw, rows = random.Random(seed), []
    for number in range(count):
        passes = draw.random() < share
        strict = draw.choice([3, 3, 4, 4, 4, 5] if passes else [1, 1, 2, 2, 2, 3])
        lenient = "pass" if draw.random() < (0.95 if passes else 0.5) else "fail"
        row = {"id": f"{seed}-{number}", "strict": strict, "lenient": lenient, "amount": draw.random() * 100}
        rows.append(row | {"label": "pass" if passes else "fail"})
    return rows


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with running_api(tmp_path_factory.mktemp("store"), None) as api, Client(str(api.base_url)) as client:
        yield client


def chances(client, rows, task_id="t", **options):
    return [own["probabilities"]["pass"] for own in client.predict(task_id, rows, **options)["predictions"]]


def test_judges_alone_need_no_model_and_keep_the_guarantees(client):
    info = client.fit(judged(200), task_id="t")
    assert [own["read_as"] for own in info["features"]] == ["number", "category", "number"]
    assert (info["prompt"], info["report"]["raw"], info["report"]["n_rows"]) == (None, None, 200)
    strict, lenient, amount = info["report"]["columns"]
    assert (strict["agreement"], amount["agreement"]) == (None, None)
    assert lenient["agreement"]["value"] == np.mean([row["lenient"] == row["label"] for row in judged(200)])
    assert strict["log_loss_saved"] > 0.1 > abs(amount["log_loss_saved"])
    assert strict["accuracy_alone"]["value"] > 0.85 > amount["accuracy_alone"]["value"]

    fresh = judged(2000, seed=1)
    found = client.predict("t", fresh, max_error=0.1, coverage=0.9)["predictions"]
    wrong = [own["label"] != row["label"] for own, row in zip(found, fresh) if not own["abstain"]]
    assert (len(wrong) > 1500, np.mean(wrong) < 0.1) == (True, True)
    assert np.mean([row["label"] in own["prediction_set"] for own, row in zip(found, fresh)]) > 0.87
    assert (found[0]["raw"], client.drift("t")["drifted"]) == (None, False)
    assert client.evaluate("t", fresh, by="lenient")["report"]["accuracy"]["value"] > 0.9


def test_missing_values_and_unseen_categories_have_an_answer(client):
    client.fit(judged(100), task_id="t")
    sure = {"strict": 5, "lenient": "pass", "amount": 3}
    rows = [sure, {"strict": "5/5", "lenient": " PASS.", "amount": "$3.00"}, {"strict": 5}, {"strict": 99}]
    first, written, alone, huge, failing = chances(client, [*rows, {"strict": 1, "lenient": "maybe"}])
    assert (first, min(alone, huge) > 0.5 > failing) == (pytest.approx(written), True)
    for bad, message in ("A text", "has any of the features"), ({"strict": [5]}, "text or a number"):
        with pytest.raises(InvalidInput, match=message):
            client.predict("t", [bad])


def test_feedback_a_rename_an_export_and_an_erasure(client):
    client.fit(rows := judged(60), task_id="life")
    client.feedback("life", [rows[0] | {"label": "fail" if rows[0]["label"] == "pass" else "pass"}])
    client.feedback("life", [row | {"id": None} for row in judged(20, seed=2)], sampling="random")
    info = client.refit("life", feedback=True)
    assert (info["n_examples"], info["report"]["n_rows"]) == (80, 80)
    assert info["comparison"]["feedback"]
    before = chances(client, rows[:5], "life")
    assert client.predict("life", rows[:1], explain=1)["predictions"][0]["similar_examples"]
    client.refit("life", relabel={"fail": "bad"})
    client.import_version("copy", client.export_version("life"))
    assert chances(client, rows[:5], "copy") == pytest.approx(before, abs=0.02)
    assert client.fit(client.examples("life", flat=True), task_id="again")["n_examples"] == 80
    assert client.erase("life", ids=[rows[1]["id"]])["rows"] == 1
    assert client.refit("life")["n_examples"] == 79
    with pytest.raises(InvalidInput, match="cannot read features"):
        client.refit("life", method="quadcal")


def test_a_file_as_a_spreadsheet_saves_it_gives_the_same_fit(client, tmp_path):
    lines = ["Row ID;Strict judge;judge_label;Amount;Created;label"]
    for row in (rows := [row | {"amount": round(row["amount"] * 50, 2)} for row in judged(100)]):
        amount = f"{row['amount']:,.2f} €".translate(str.maketrans(",.", ".,"))
        lines.append(
            f"{row['id']};{row['strict']}/5;{row['lenient'].title()};{amount};2027-01-02;{row['label']}"
        )
    lines += [line.rpartition(";")[0] + ";" for line in lines[1:]] * 12
    (file := tmp_path / "judges.csv").write_text("\n".join(lines), encoding="utf-8-sig")
    preview, plain = client.dry_run(file), client.dry_run(rows)
    assert preview["file"]["feature_columns"] == ["Strict judge", "judge_label", "Amount"]
    for key in "read_as", "categories", "steps":
        assert [own[key] for own in preview["features"]] == [own[key] for own in plain["features"]]
    assert (
        client.fit(file, task_id="file", feature_column="strict JUDGE")["features"][0]["name"]
        == "Strict judge"
    )
    client.fit(file, task_id="file")
    written = [{"Strict judge": 3, "judge_label": "Pass", "Amount": own} for own in (12.345, "12,345")]
    assert len(set(chances(client, written, "file"))) == 1
    assert client.estimate("file", file, by="judge_label")["slices"].keys() == {"Pass", "Fail"}


def test_a_column_that_may_be_the_real_input_is_not_dropped_and_a_counter_is(client):
    rows = [{"n": n, "strict": row["strict"], "label": row["label"]} for n, row in enumerate(judged(40))]
    assert [own["name"] for own in client.dry_run(rows)["features"]] == ["strict"]
    assert "features" not in client.dry_run([row | {"url": f"https://x.test/{row['n']}"} for row in rows])
    with pytest.raises(InvalidInput, match="use no prompt"):
        client.fit(rows, features=["strict"], prompt={"shots": 2})


def test_an_erased_category_leaves_the_version(client):
    rows = [row | {"customer": "Jane Doe" if n < 3 else "Others"} for n, row in enumerate(judged(40))]
    client.fit(rows, task_id="named", features=["strict", "customer"])
    assert client.erase("named", texts=["Jane Doe"])["rows"] == 3
    with zipfile.ZipFile(io.BytesIO(client.export_version("named"))) as archive:
        assert [name for name in archive.namelist() if b"jane" in archive.read(name).lower()] == []
    assert len(chances(client, rows, "named")) == 40


def test_a_classifier_on_features_loads_no_model():
    rows = judged(60)
    fitted = Classifier("no such model").fit(
        [{"strict": row["strict"]} for row in rows], [row["label"] for row in rows]
    )
    assert fitted.predict([{"strict": 1}, {"strict": 5}]).tolist() == ["fail", "pass"]


def test_log_probs_may_be_of_ratings(client):
    rows = [
        {"log_probs": {str(n): -abs(n - row["strict"]) * 2.0 for n in range(1, 6)}, "label": row["label"]}
        for row in judged(100)
    ]
    [feature] = client.fit(rows, task_id="t")["features"]
    assert (feature["read_as"], feature["categories"]) == ("tokens", list("12345"))
    low, high = chances(client, [{"log_probs": {" 1": -0.1, "x": -3}}, {"log_probs": {"5": -0.1, "4": -2.5}}])
    assert low < 0.2 < 0.8 < high
    assert client.feedback("t", rows[:2])["accepted"] == 2


def test_beside_a_text_they_count_only_when_named(api):
    rows = [row | {"text": ticket["text"]} for row, ticket in zip(judged(80), TICKETS)]
    with Client(str(api.base_url)) as client:
        assert "features" not in client.dry_run(rows)
        info = client.fit(rows, task_id="beside", features=["strict"])
        assert (info["prompt"]["template"], info["report"]["accuracy"]["value"] > 0.75) == (
            "Text: {text}\nCategory: {label}",
            True,
        )
        low, _, high = chances(client, [{"text": "Hi", "strict": n} for n in (1, None, 5)], "beside")
        assert low < 0.5 < high
        client.add_to_pool("beside", [{"text": "Hello", "strict": 2}, "Bye"])
        assert len(client.to_label("beside", count=2)["items"]) == 2
        assert (
            client.refit("beside", examples=[rows[0] | {"text": "New"}])["n_examples"]
            == info["n_examples"] + 1
        )
        assert client.fit(rows, task_id="beside", features=["strict"], prompt={"slots": []})["prompt"] is None
        with pytest.raises(InvalidInput, match="features has 'strct'"):
            client.fit(rows, features=["strct"])
        client.delete("beside")


def test_numbers_are_read_as_people_write_them():
    same = ["1234.5", "1,234.50", "1.234,50 €", "$1 234.5", "1'234.5", "USD 1234,5", "1.2345e3", "1.2345k"]
    assert list(map(read_number, same)) == pytest.approx([1234.5] * len(same))
    others = {
        "45%": 0.45,
        "4/5": 4,
        "4 out of 5": 4,
        "(12)": -12,
        "\u22123": -3,
        "-$5": -5,
        ".5": 0.5,
        "0,125": 0.125,
    }
    assert {text: read_number(text) for text in others} == pytest.approx(others)
    assert list(map(read_number, ["", "yes", "1.2.3", "2027-01-02", "1e999", "nan", "1,2,3"])) == [None] * 7
    assert (read_number("1,250"), read_number("1,250", True), read_number("1.250", True)) == (
        1250,
        1.25,
        1250,
    )
    assert (has_decimal_commas(["1,250", "3,5"]), has_decimal_commas(["1,250", "3.5"])) == (True, False)
