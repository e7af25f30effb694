"""From unlabelled texts to a promoted version, and on to another store, by the command line alone."""

import json

from tests.tiny import TICKETS


def test_label_promote_export_and_import(quadcal, served, api, tmp_path, monkeypatch):
    (file := tmp_path / "texts.txt").write_text(
        "\n".join(" ".join(row["text"].split())[:40] for row in TICKETS[:50])
    )
    labels = "--label", "billing=Charges, a=b", "--label", "shipping", "--label", "ships"
    assert "no accuracy to report" in quadcal("fit", file, "--task-id", "start", *labels)
    assert "no new labels" in quadcal("label", "start", given="<\n\n.\n")
    typed = ["ship", "nothing", "3", "<", "-", *["1", "SHIPP", "ships"] * 9]
    shown = quadcal("label", "start", "--promote", "--count", 26, given="\n".join(typed) + "\n")
    for line in (
        "Charges, a=b",
        "'ship' could be 'shipping', 'ships'",
        "No label matches 'nothing'",
        "Guess: ",
        "Accuracy",
    ):
        assert line in shown
    rows = api.get("/calibrators/start/feedback/rows").json()["items"]
    assert [row["label"] for row in rows] == [
        "none of these",
        *["billing", "shipping", "ships"] * 8,
        "billing",
    ]
    active = json.loads(quadcal("show", "start", "--json"))
    assert (active["out_of_scope"], active["n_examples"] - active["n_unlabelled"], active["version"] > 1) == (
        ["none of these"],
        26,
        True,
    )

    quadcal("export", "start", "-o", archive := tmp_path / "start.zip", "--no-examples")
    imported = json.loads(quadcal("import", "start", archive, "--no-activate", "--json"))
    assert (imported["version"], imported["active"], imported["report"]) == (
        active["version"] + 1,
        False,
        active["report"],
    )
    quadcal("delete", "start")
    monkeypatch.delenv("QUADCAL_URL")
    assert "this server runs no model" in quadcal(
        "import", "live", archive, "--store", tmp_path / "new", "--model", "none"
    )
