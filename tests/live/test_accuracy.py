"""Live accuracy and the shadow test measure the answers that were really given."""

import io
import json
import re

import numpy as np
import pytest

from quadcal.errors import InvalidInput
from tests import data
from tests.calls import copies
from tests.live.traffic import TEXTS, labels, traffic
from tests.tiny import TICKETS


def share_right(answers, rows, key="label"):
    return pytest.approx(np.mean([own[key] == row["label"] for own, row in zip(answers, rows)]))


def test_live_measures_the_answers_that_each_version_gave(scores):
    first, second = traffic(300), traffic(300, 2)
    old = scores.predict("t", first, max_error=0.25)["predictions"]
    scores.refit("t", method="none")
    new = scores.predict("t", second)["predictions"]
    receipt = scores.feedback("t", [*labels(first + second[:150]), {"id": "nobody", "label": "a"}])
    assert (receipt["accepted"], receipt["unknown_ids"]) == (450, ["nobody"])

    found = scores.live("t")
    one, two = found["by_version"].values()
    assert (found["n_rows"], found["labelled_share"], two["labelled_share"]) == (600, 0.75, 0.5)
    assert (one["accuracy"]["value"], two["accuracy"]["value"]) == (
        share_right(old, first),
        share_right(new[:150], second),
    )
    answered = [(own, row) for own, row in zip(old, first) if not own["abstain"]]
    assert (1 - one["answered_error"]["value"], len(answered) < 300) == (share_right(*zip(*answered)), True)
    assert one["calibration_error"]["value"] < 0.1 < two["calibration_error"]["low"]
    assert sum(own["n_labelled"] for own in found["by_day"].values()) == 450
    gauge = re.search(r'quadcal_live_accuracy\{part="value",task="t"\} (.*)', scores.metrics())
    assert float(gauge[1]) == found["accuracy"]["value"]
    scores.delete("t")
    assert 'part="value",task="t"' not in scores.metrics()


def test_a_decision_is_the_answer_that_was_given(scores):
    rows = traffic(90)
    answers = scores.predict("t", rows, costs={"a": {"b": 50, "c": 50}})["predictions"]
    scores.feedback("t", labels(rows))
    assert any(own["decision"] != own["label"] for own in answers)
    assert scores.live("t")["accuracy"]["value"] == share_right(answers, rows, "decision")


def test_an_answer_keeps_its_meaning_when_labels_swap_names_and_a_correction_replaces_a_label(scores):
    rows = traffic(90)
    answers = scores.predict("t", rows)["predictions"]
    scores.feedback("t", [{"id": row["id"], "label": "c"} for row in rows])
    scores.refit("t", relabel={"a": "b", "b": "a"})
    scores.feedback(
        "t", [own | {"label": {"a": "b", "b": "a"}.get(own["label"], "c")} for own in labels(rows)]
    )
    assert scores.live("t")["accuracy"]["value"] == share_right(answers, rows)
    assert scores.evaluate("t")["shadow"]["n_changed"] == 0


def test_picked_rows_are_not_measured_and_reported_mistakes_are_pointed_out(scores):
    rows = traffic(600)
    wrong = [
        row
        for row, own in zip(rows, scores.predict("t", rows)["predictions"])
        if own["label"] != row["label"]
    ]
    scores.feedback("t", wrong)
    scores.feedback("t", labels(wrong), sampling="selected")
    assert scores.live("t")["accuracy"] is None
    scores.feedback("t", labels(wrong))
    assert [own["code"] for own in scores.live("t")["warnings"]] == ["labels_not_random"]
    assert scores.refit("t", feedback=True)["report"]["n_rows"] == 120
    scores.feedback("t", labels(rows), sampling="random")
    assert (scores.live("t")["warnings"], scores.refit("t", feedback=True)["report"]["n_rows"]) == ([], 720)


def test_the_shadow_test_lists_what_would_change(scores):
    rows = traffic(150)
    with pytest.raises(InvalidInput, match="no logged rows"):
        scores.evaluate("t")
    old = scores.predict("t", rows)["predictions"]
    scores.set_logging("t", 0)
    scores.refit("t", method="none", activate=False)
    new = scores.predict("t", rows, version=2)["predictions"]
    changed = {
        row["id"]: (a["label"], b["label"]) for row, a, b in zip(rows, old, new) if a["label"] != b["label"]
    }
    found = scores.evaluate("t", version=2)
    assert {own["id"]: (own["old"], own["new"]) for own in found["shadow"]["changed_rows"]} == changed
    assert (found["report"], found["shadow"]["changed_share"]["value"]) == (None, len(changed) / 150)

    scores.feedback("t", labels(rows[:90]))
    found, plain = scores.evaluate("t", version=2), scores.evaluate("t", rows[:90], version=2, baseline=1)
    assert found["report"]["accuracy"] == plain["report"]["accuracy"]
    assert [found["shadow"][key] for key in ("n_broken", "n_fixed")] == [
        plain["comparison"][key] for key in ("n_broken", "n_fixed")
    ]
    assert scores.evaluate("t", version=2, limit=10)["shadow"]["n_rows"] == 20
    scores.refit("t", feedback=True, activate=False)
    found = scores.evaluate("t", version=3)
    assert (found["report"], found["shadow"]["n_labelled"], found["warnings"][0]["code"]) == (
        None,
        0,
        "seen_examples",
    )


def test_a_multilabel_answer_is_right_if_every_label_is(client):
    rows = [
        {"text": row["text"], "labels": [row["label"]] * (n % 4 > 0)} for n, row in enumerate(TICKETS[:40])
    ]
    client.fit(rows, task_id="t", kind="multilabel")
    client.set_logging("t", 1)
    answers = client.predict("t", TEXTS[20:])["predictions"]
    truths = [
        {"id": own["id"], "labels": own["labels"] if n < 15 else [*{"billing"} ^ {*own["labels"]}]}
        for n, own in enumerate(answers)
    ]
    lines = "id,labels\n" + "".join(f"{own['id']},{'|'.join(own['labels']) or '[]'}\n" for own in truths)
    assert client.feedback("t", io.BytesIO(lines.encode()))["accepted"] == 20
    assert (client.live("t")["accuracy"]["value"], client.evaluate("t")["report"]["accuracy"]["value"]) == (
        0.75,
        0.75,
    )


def test_the_command_line_closes_the_loop_on_a_store(quadcal, tmp_path):
    def file(name, rows):
        (tmp_path / name).write_text("\n".join(map(json.dumps, rows)))
        return tmp_path / name

    def run(*words, **options):
        return quadcal(*words, "--store", tmp_path / "store", **options)

    run("fit", file("fit", data.rows([20, 20, 20])), "--task-id", "t", "--model", "none", "--note", "First")
    assert "logs nothing" in run("logging", "t")
    assert "100%" in run("logging", "t", "--share", 1, "--days", 3)
    rows = traffic(60)
    run(
        "predict",
        "t",
        file(
            "inputs",
            [{"customer_id": 5, "ticket_id": row["id"], "log_probs": row["log_probs"]} for row in rows],
        ),
    )
    assert "None of the 60" in run("live", "t")
    assert "Stored 60" in run("feedback", "t", file("truth", labels(rows)))
    assert "100% of the recent" in run("live", "t")
    run("refit", "t", "--method", "none", "--no-activate")
    assert "would change" in run("evaluate", "t", "--version", 2)
    assert "Check failed" in run("evaluate", "t", "--version", 2, "--min-accuracy", 0.99, status=3)
    assert re.search("fit .* First.*logging .* days 3", run("events", "t"), re.DOTALL)
    run("logging", "t", "--days", 1e-9)
    run("predict", "t", file("more", [{"id": "latecomer", "log_probs": rows[0]["log_probs"]}]))
    assert copies(tmp_path / "store", "latecomer") == 0
    assert "from version 1. Its method is none instead of auto." in run("show", "t")


def test_live_treats_rows_that_are_out_of_scope_or_repeated_as_an_evaluation_does(scores):
    rows = traffic(90)
    scores.predict("t", rows)
    scores.feedback(
        "t",
        [*labels(rows[:60]), *({"id": own["id"], "label": "junk"} for own in rows[60:])],
        out_of_scope="junk",
    )
    found = scores.live("t")
    assert (found["n_out_of_scope"], found["accuracy"]) == (
        30,
        pytest.approx(scores.evaluate("t", rows[:60])["report"]["accuracy"]),
    )
    assert found["answered_error"]["value"] == pytest.approx(1 - found["accuracy"]["value"] * 60 / 90)
    scores.predict("t", rows * 9)
    assert scores.live("t")["accuracy"] == pytest.approx(found["accuracy"])
    scores.refit("t", relabel={"a": "b"})
    scores.feedback("t", [{"id": own["id"], "label": "b"} for own in rows])
    assert [own["code"] for own in scores.live("t")["warnings"]] == ["labels_merged_since"]
