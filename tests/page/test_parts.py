"""The parts of a task: their addresses, what they say, and the work that they keep."""

import pytest
from playwright.sync_api import expect

from quadcal.jobs.runner import MAX_RUNNING
from tests import data
from tests.page.actions import (
    agree,
    button,
    choose,
    go_to,
    holding,
    make_live,
    predict,
    section,
    shows,
    unfold,
)
from tests.tiny import TICKETS

VIEWS = {
    "": ("Overview", "Try it"),
    "/report": ("Report", "Each label"),
    "/traffic": ("Report", "Drift"),
    "/charts": ("Report", "Reliability"),
    "/improve": ("Improve", "Change the labels"),
    "/versions": ("Versions", "Check before release"),
    "/connect": ("Connect", "Call it from your code"),
}


@pytest.fixture
def task(client, request):
    """The name of a new task."""
    task = request.node.name[5:65]
    client.fit(TICKETS[:24], task_id=task, method="temperature", prompt={"shots": 0})
    yield task
    client.delete(task)


def test_each_part_has_an_address(page, client, url, task):
    client.refit(task, method="bc", activate=False)
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 720})
        for address, (part, title) in VIEWS.items():
            page.goto(f"{url}#/tasks/{task}/2{address}")
            expect(page.get_by_role("heading", name=title)).to_be_visible()
            expect(page.locator(".parts [aria-current]")).to_have_text(part)
            shows(page, "version 2, not live")
            assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.get_by_role("link", name="Show the live version").click()
    shows(page, "version 1, live")
    assert page.url == f"{url}#/tasks/{task}/connect"

    page.set_viewport_size({"width": 1280, "height": 720})
    go_to(page, "Overview")
    expect(section(page, "Next step")).to_contain_text("Version 2 is newer than the live one")
    for title in ("How good it is", "What is live", "Next step"):
        expect(section(page, title)).to_be_in_viewport(ratio=1)
    unfold(page, "What the words on this page mean")
    expect(page.locator("dt")).to_contain_text(["Label", "Example", "Fit", "Pool", "F1", "Points"])


def test_older_versions_are_folded_away(page, client, url):
    for _ in range(8):
        client.fit(data.rows([5, 5]), task_id="long-lived", method="bc")
    client.activate("long-lived", 1)
    page.goto(f"{url}#/tasks/long-lived/versions")
    names = section(page, "Versions").get_by_role("link")
    expect(names).to_have_text([f"Version {number}" for number in (8, 7, 6, 5, 4, 1)])
    unfold(page, "Show 2 older versions")
    expect(names).to_have_count(8)


def test_labelled_texts_are_never_left_out_unannounced(page, client, url):
    labels = ["account", "billing", "shipping", "technical"]
    client.fit([{"text": row["text"]} for row in TICKETS[:24]], task_id="drafted", labels=labels)
    client.feedback("drafted", TICKETS[:4])
    page.goto(f"{url}#/tasks/drafted")
    expect(section(page, "What is live")).to_contain_text("4 texts have been labelled")
    expect(section(page, "Next step")).to_contain_text("4 labelled texts are not in version 1 yet")

    client.refit("drafted", feedback=True, draft=True)
    client.feedback("drafted", TICKETS[4:7])
    page.goto(f"{url}#/tasks/drafted/2")
    button(page, "Promote version 2").click()
    assert "Version 2 has not learned from 3 labelled texts" in agree(page, "Cancel")
    assert client.get("drafted")["version"] == 1

    client.refit("drafted", feedback=True, draft=True)
    page.reload()
    expect(page.get_by_text("it was a draft that a newer one has replaced")).to_be_visible()
    page.get_by_role("link", name="Show the latest draft").click()
    assert "has not learned" not in make_live(page, "Promote version 3")
    shows(page, "version 3, live")


def test_a_changed_question_is_sent_while_the_first_one_waits(page, url, task):
    page.goto(f"{url}#/tasks/{task}")
    box = page.get_by_label("Text", exact=True)
    with holding(page, "**/predict") as held:
        for text in ("First", "Second"):
            box.fill(text)
            with page.expect_request("**/predict"):
                button(page, "Predict").dblclick()
        expect(section(page, "Try it")).to_contain_text("Predicting…")
    expect(page.locator(".verdict")).to_be_visible()
    assert [route.request.post_data_json["inputs"] for route in held] == [["First"], ["Second"]]

    go_to(page, "Versions")
    unfold(page, "Check before release")
    with holding(page, "**/evaluate"):
        for count in (5, 7):
            rows = [["text", "label"], *([row["text"], row["label"]] for row in TICKETS[30 : 30 + count])]
            choose(section(page, "Check before release").locator("[type=file]"), rows)
            with page.expect_request("**/evaluate"):
                button(page, "Check version 1").click()
    expect(section(page, "Check before release")).to_contain_text("on 7 rows")
    go_to(page, "Overview")
    expect(box).to_have_value("Second")
    go_to(page, "Versions")
    expect(section(page, "Check before release")).to_contain_text("on 7 rows")


def test_an_explanation_that_is_refused_costs_nothing(page, client, url, task):
    client.import_version(task, client.export_version(task, examples=False))
    page.goto(f"{url}#/tasks/{task}")
    page.get_by_label("Text", exact=True).fill("Hello")
    _, first = predict(page)
    button(page, "Why this answer?").click()
    expect(page.get_by_role("alert")).to_contain_text("examples")
    expect(page.locator(".verdict")).to_have_text(first["label"])
    assert predict(page)[1] == first


def test_a_limit_on_errors_is_not_said_of_a_decision(page, url, task):
    page.goto(f"{url}#/tasks/{task}")
    page.get_by_label("Text", exact=True).fill("Hello")
    label = predict(page)[1]["label"]
    unfold(page, "Decisions and other options")
    page.get_by_label("Decide by").select_option("target_precision")
    page.get_by_label("For the label").select_option(label)
    page.get_by_label("keep errors under this percentage").fill("99")
    assert predict(page)[1]["decision"] != label
    expect(page.get_by_text("sure enough for your limit")).to_contain_text(f"The answer “{label}” is")
    expect(section(page, "Try it")).to_contain_text("your limit on errors says nothing about it")


def test_a_rename_keeps_its_form_and_the_texts_that_fit_no_label(page, client, url, task):
    client.feedback(task, [{"text": "What is two and two?", "label": "other"}], out_of_scope=["other"])
    page.goto(f"{url}#/tasks/{task}/improve")
    unfold(page, "Change the labels")
    page.get_by_label("New name for billing").fill("payments")
    choose(page.get_by_label("Add examples from a file"), [["text", "label"], ["My parcel", "shipping"]])
    page.get_by_label("Also learn from the texts").check()

    # These keep the refit waiting for long enough to be cancelled.
    long = [{"text": f"{n} {row['text']}" * 9, "label": row["label"]} for n in range(4) for row in TICKETS]
    earlier = [client.start_fit(long, task_id=task, method="bc") for _ in range(MAX_RUNNING)]
    button(page, "Fit a new version").click()
    expect(page.locator("h1")).to_contain_text("Fitting")
    page.reload()
    expect(page.locator("#tasks a", has_text=task)).to_have_text([f"{task}fitting"])
    button(page, "Cancel").click()
    button(page, "Back to the form").click()
    expect(page.get_by_text("A new version is being fitted.")).to_be_visible()
    for job in earlier:
        client.cancel(job["id"])
    expect(page.get_by_text("The fit has ended")).to_be_visible()
    expect(page.locator(".plan")).to_have_text("“billing” is renamed “payments”.")
    button(page, "Fit a new version").click()
    shows(page, "version 2, not live")
    info = client.get(task, 2)
    assert ("payments" in info["labels"], info["out_of_scope"]) == (True, ["other"])
    texts = {row["text"] for row in client.examples(task, version=2, flat=True)}
    assert {"My parcel", "What is two and two?"} <= texts


def test_feedback_from_a_merged_label_is_explained_after_a_rollback(page, client, url, task):
    client.refit(task, relabel={"account": "technical"})
    client.feedback(task, [{"text": "It crashes", "label": "technical"}, {"text": "Pay", "label": "billing"}])
    client.activate(task, 1)
    page.goto(f"{url}#/tasks/{task}")
    button(section(page, "Next step"), "Fit a new version").click()
    shows(page, "version 3, not live")
    expect(page.get_by_text("1 labelled text was left out")).to_contain_text(
        "no label of this version means what 'technical' meant"
    )
