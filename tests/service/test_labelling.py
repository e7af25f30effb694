"""A task starts from its labels' names, and its pool is labelled into drafts."""

import json
from dataclasses import replace

import pytest

from quadcal import Client
from quadcal.errors import InvalidInput, Unavailable
from quadcal.limits import DEFAULT_LIMITS
from quadcal.schemas.requests import FeedbackRequest, LabellingRequest, PoolRequest
from quadcal.service.feedback import add_feedback, clear_feedback
from quadcal.service.labelling import texts_to_label
from quadcal.service.pool import add_inputs
from quadcal.task.descriptions import is_code
from tests import data
from tests.calls import evaluate, fit, predict, probabilities, refit, warnings
from tests.servers import running_api
from tests.tiny import TICKETS

ROWS = [{"text": " ".join(row["text"].split())[:40].strip(), "label": row["label"]} for row in TICKETS]
TRUTH, TEXTS = {row["text"]: row["label"] for row in ROWS}, [row["text"] for row in ROWS[:80]]
DESCRIBED = {
    "account": "Logins and {text}",
    "billing": "Charges\nand refunds",
    "shipping": "",
    "technical": "Bugs",
}


def test_with_no_labels_there_is_a_classifier_but_no_report_and_no_guarantee(service):
    info = fit(service, examples=[*TEXTS, " "], descriptions=DESCRIBED, estimate_size=50)
    assert (info.method, info.labels, info.report, info.n_examples) == ("auto", list(DESCRIBED), None, 50)
    assert "no accuracy to report" in warnings(info)["no_labels"]
    assert (
        "Text: Logins and {text}\nCategory: account\n\nText: Charges and refunds\n" in info.prompt.instruction
    )
    assert not info.prompt.demonstrations
    before = probabilities(predict(service, TEXTS[:5]))
    with pytest.raises(InvalidInput, match="max_error rests on labelled examples"):
        predict(service, TEXTS[:1], max_error=0.1)
    assert evaluate(service, ROWS[100:110]).report.n_rows == 10
    assert refit(service, relabel={"billing": "payments"}).descriptions["payments"] == "Charges and refunds"
    assert probabilities(predict(service, TEXTS[:5])) == pytest.approx(before, abs=1e-4)
    assert "Bugs" not in refit(service, relabel={"technical": None}).prompt.instruction


def test_only_random_labels_give_a_report_and_enough_labels_end_the_guessing(service):
    rows = data.rows([100, 100], signal=3)
    fit(
        service,
        method="auto",
        labels=["a", "b"],
        examples=[row | {"label": None} for row in data.rows([20, 20], 1)],
    )
    for start, stop, sampling, measured, is_guess in [
        (0, 12, "selected", None, True),
        (12, 40, "random", 28, True),
        (40, 200, "random", 188, False),
    ]:
        add_feedback(service, "t", FeedbackRequest(examples=rows[start:stop], sampling=sampling))
        report, blend = (info := refit(service, feedback=True)).report, info.chosen["blend"]
        assert (report and report.n_rows, blend.get("guess", 0) > 0.5) == (measured, is_guess)
        assert not report or "quadcal" in {own.method for own in report.methods}
        if measured == 28:
            assert (report.learning_curve.points[0].rows, report.accuracy.value > 0.85) == (0, True)
            assert predict(service, rows[:1], coverage=0.8).predictions[0].prediction_set
    assert refit(service, method="lda").report.n_rows == 188


def test_descriptions_give_codes_a_word_and_reach_the_encoder(service, scorer, monkeypatch):
    embedded, embed = [], scorer.embed
    monkeypatch.setattr(scorer, "embed", lambda query: embedded.extend(query.inputs) or embed(query))
    rows = [row | {"label": "Q17" if row["label"] == "billing" else "other team"} for row in ROWS[:16]]
    info = fit(
        service,
        examples=rows,
        descriptions={"q17": "Charges and refunds. Also invoices", "other team": "The rest"},
    )
    assert info.label_words == {"Q17": ["Charges and refunds"], "other team": ["other team"]}
    assert {"Charges and refunds. Also invoices", "other team: The rest"} <= set(embedded)
    assert [
        is_code(name) for name in ("7", "T2-EU", "HR", "queue_12", "B", "no", "SPAM", "tier1 support", "払い")
    ] == [True] * 5 + [False] * 4


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"labels": ["a", "b"], "descriptions": {"c": "x"}}, "descriptions names 'c'"),
        ({"descriptions": {"a": "x"}}, "two labels or more"),
        ({"kind": "generation", "descriptions": {"a": "x"}}, "fixed set of answers"),
        (
            {
                "examples": [{"text": name, "labels": [name]} for name in "abcd"] + ["unlabelled"],
                "kind": "multilabel",
            },
            "To learn from those too, declare labels",
        ),
    ],
)
def test_a_bad_start_is_refused(service, keys, message):
    with pytest.raises(InvalidInput, match=message):
        fit(service, **{"examples": TEXTS} | keys)


@pytest.mark.parametrize(
    ("content", "labelled"),
    [
        (
            "".join(
                f"My card was charged, {n} times,{'billing' if n % 2 else 'account'}\n".replace(", ", " ")
                for n in range(8)
            ),
            8,
        ),
        ("".join(f'Hello, "my card{", it was charged" * (n % 3)} {n} times\n' for n in range(8)), 0),
        (
            "Description,Category\n"
            + "".join(f"My card was charged {n} times,{'EU' if n % 2 else 'US'}\n" for n in range(8)),
            0,
        ),
        (
            "text,label\n"
            + "".join(f"My card was charged {n} times,{'billing' * (n < 2)}\n" for n in range(8)),
            2,
        ),
    ],
)
def test_a_file_has_labels_only_if_a_column_holds_the_declared_ones(api, content, labelled):
    form = {"method": "auto", "config": json.dumps({"labels": ["account", "billing"]})}
    answer = api.post("/calibrators?dry_run=true", files={"file": ("upload", content)}, data=form).json()
    assert (answer["n_examples"], sum(answer["label_counts"].values())) == (8, labelled)


def test_a_label_column_with_other_labels_is_not_passed_over(api):
    content = "text,Label\n" + "".join(f"My card was charged {n} times,{n % 2}\n" for n in range(8))
    form = {"method": "auto", "config": json.dumps({"labels": ["account", "billing"]})}
    answer = api.post("/calibrators?dry_run=true", files={"file": ("upload.csv", content)}, data=form)
    assert (answer.status_code, answer.json()["code"]) == (422, "unknown_label")


def test_examples_of_another_scheme_than_the_descriptions_get_a_warning(service):
    rows = [{"text": text, "label": ("Bug", "billing")[n % 2]} for n, text in enumerate(TEXTS[:8])]
    info = fit(service, examples=[*rows, TEXTS[9]], descriptions=DESCRIBED)
    assert "add the labels 'Bug'" in warnings(info)["labels_added"]


def test_a_few_random_labels_give_no_report(service):
    rows = [row | {"label": row["label"] if n < 9 else None} for n, row in enumerate(data.rows([10, 10]))]
    info = fit(service, method="auto", labels=["a", "b"], examples=rows)
    assert (info.report, "Only 9 labelled rows" in warnings(info)["few_random_rows"]) == (None, True)


def test_a_fit_is_refused_if_the_pool_has_no_room_for_its_texts(tmp_path, scorer):
    def fitted(texts):
        examples = [{"text": text, "labels": None} for text in texts]
        return api.post(
            "/calibrators", json={"task_id": "t", "descriptions": DESCRIBED, "examples": examples}
        )

    with running_api(tmp_path, scorer, replace(DEFAULT_LIMITS, max_pool_rows=6)) as api:
        assert [fitted(TEXTS[start : start + 4]).status_code for start in (0, 1)] == [201, 201]
        assert "The pool would hold 8 rows" in fitted(TEXTS[4:8]).json()["detail"]
        assert api.get("/calibrators/t/pool").json()["size"] == 5


def test_a_fits_texts_join_the_pool_even_if_the_store_fails_just_after_it(tmp_path, scorer, monkeypatch):
    def fail(*_):
        raise Unavailable("store_failed", "The store is away.")

    with running_api(tmp_path, scorer) as api:
        with monkeypatch.context() as patched:
            patched.setattr("quadcal.registry.log_files.write_state", fail)
            for start in (0, 2):
                body = {"task_id": "t", "descriptions": DESCRIBED, "examples": TEXTS[start : start + 4]}
                assert api.post("/calibrators", json=body).status_code == 201
        assert api.get("/calibrators/t/pool").json()["size"] == 6


def test_a_draft_does_not_outlast_what_it_was_made_from(service):
    fit(service, examples=TEXTS[:8], descriptions=DESCRIBED)
    add_inputs(service, "t", PoolRequest(inputs=TEXTS[:8]))
    refit(service, relabel={"billing": "payments"})
    add_feedback(service, "t", FeedbackRequest(examples=[{"text": "Hi", "label": "x"}], out_of_scope=["x"]))
    assert refit(service, feedback=True, pool=False, relabel={"shipping": "post"}).out_of_scope == ["x"]
    assert refit(service, feedback=True, draft=True, out_of_scope=["X"]).n_examples == 9
    assert texts_to_label(service, "t", LabellingRequest()).version == 4
    service.registry.history("t").activate(1)
    assert texts_to_label(service, "t", LabellingRequest()).version == 1
    clear_feedback(service, "t")
    assert refit(service, feedback=True, draft=True).n_examples == 8


def test_marked_rows_count_for_abstention_while_most_texts_have_no_label(service):
    others = [{"log_probs": {"a": -30.0 - n / 7, "b": -33.0 + n / 9}, "label": "other"} for n in range(6)]
    rows = [row | {"label": row["label"] if n < 14 else None} for n, row in enumerate(data.rows([50, 50]))]
    report = fit(
        service, method="auto", labels=["a", "b"], examples=rows + others, out_of_scope=["other"]
    ).report
    assert (report.n_rows, report.out_of_scope.n_rows, report.out_of_scope.auroc > 0.9) == (14, 6, True)


def test_two_people_label_into_one_draft_and_production_stays_until_it_is_promoted(
    tmp_path, scorer, monkeypatch
):
    def label(items):
        for item in items:
            client.feedback(
                "t", [item["fields"] | {"label": TRUTH[item["fields"]["text"]]}], sampling=item["sampling"]
            )

    def versions():
        return [(own["version"], own["active"], "draft" in own) for own in client.versions("t")]

    scored, score = [], scorer.score
    monkeypatch.setattr(scorer, "score", lambda query: scored.extend(query.inputs) or score(query))
    with running_api(tmp_path, scorer) as api, Client(str(api.base_url)) as client:
        form = {"task_id": "t", "config": json.dumps({"descriptions": DESCRIBED, "estimate_size": 60})}
        api.post(
            "/calibrators", files={"file": ("texts.txt", "\n".join(TEXTS))}, data=form
        ).raise_for_status()
        assert [own["fields"]["text"] for own in client.pool("t")["items"]] == TEXTS
        scored.clear()
        first, second = (client.to_label("t", count=14)["items"] for _ in range(2))
        assert (len({item["fields"]["text"] for item in first + second}), scored) == (28, [])
        assert {(item["sampling"], item["guess"] is None) for item in first} == {
            ("random", True),
            ("selected", False),
        }
        label(first + second)
        # The second person's draws may hit texts that were chosen for the first, which makes those random.
        assert 14 <= (measured := client.refit("t", feedback=True, draft=True)["report"]["n_rows"]) <= 21

        # The next draft scores only what is new, and forgets a label that was taken back.
        taken_back = next(row for row in client.feedback_rows("t") if row["sampling"] == "random")
        client.remove_feedback("t", taken_back["row"])
        client.feedback("t", [{"text": "A recipe", "label": "None"}], out_of_scope="None")
        scored.clear()
        info = client.refit("t", feedback=True, draft=True, out_of_scope="None")
        assert 13 <= (left := info["report"]["n_rows"]) < measured
        assert (scored, versions()) == ([{"text": "A recipe"}], [(1, True, False), (3, False, True)])

        client.activate("t", 3)
        client.activate("t", 1)
        rest = client.to_label("t", count=100)
        assert (len(rest["items"]), rest["n_random"], rest["n_selected"]) == (53, left, 28 - left)
        label(rest["items"][:2])
        client.refit("t", feedback=True, draft=True)
        assert versions() == [(1, True, False), (3, False, False), (4, False, True)]
        suggested = client.suggest("t", count=8)
        assert len({own["prediction"]["label"] for own in suggested}) > 1
