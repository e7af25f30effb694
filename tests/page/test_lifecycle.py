"""A classifier's life in real Chromium. The flows are long and few, because each fit takes seconds."""

import json
import zipfile

from playwright.sync_api import expect

from tests.page.actions import (
    MARKUP,
    agree,
    button,
    choose,
    count_jobs,
    drop,
    exchange,
    go_to,
    make_live,
    percent,
    predict,
    run_snippet,
    section,
    shows,
    unfold,
)
from tests.tiny import TICKETS

OFF_TOPIC = [[f"What is {number} times {number + 7}?", "other"] for number in range(8)]


def ticket_rows(start, end):
    return [[MARKUP + row["text"], row["label"].replace("billing", MARKUP)] for row in TICKETS[start:end]]


def test_the_life_of_a_classifier(page, client):
    fit_from_a_file(page, client)
    try_and_correct(page, client)
    decide_and_explain(page, client)
    refit_and_check(page, client)
    change_labels(page, client)
    assert page.title() == "Overview · my-tickets · QuadCal"
    go_to(page, "Versions")
    unfold(page, "Delete the task")
    button(page, "Delete task").click()
    agree(page, "Delete it")
    expect(page.get_by_role("heading", name="New classifier")).to_be_visible()
    assert "my-tickets" not in [each["task_id"] for each in client.calibrators()]


def fit_from_a_file(page, client):
    drop(page, "My Tickets.csv", [[MARKUP, "Equipo"], *ticket_rows(0, 48), *OFF_TOPIC[:5], ["No label", ""]])
    expect(section(page, "Confirm the columns")).to_contain_text("choose where the labels are")
    expect(page.get_by_role("alert")).to_have_count(0)
    page.get_by_role("checkbox", name=MARKUP).check()
    page.get_by_label("Label column").select_option("Equipo")
    expect(page.get_by_text("54 rows and 5 labels")).to_be_visible()
    expect(section(page, "Confirm the columns")).to_contain_text("line 55")
    unfold(page, "none of these")
    page.get_by_role("checkbox", name="other").check()
    prompt = page.get_by_label("The prompt", exact=True)
    expect(prompt).not_to_contain_text("other, shipping")
    before = prompt.text_content()
    unfold(page, "Edit the prompt")
    page.get_by_label("Template").fill("Ticket: {text}\nTeam: {label}")
    page.get_by_label("The word for account").fill("Login")
    page.get_by_role("radio", name="QuadCal alone").check()
    expect(prompt).to_contain_text("Team: Login")
    after = (
        before.replace("Text:", "Ticket:")
        .replace("Category:", "Team:")
        .replace("Team: account", "Team: Login")
    )
    assert prompt.text_content() == after.replace(", account,", ", Login,")
    button(page, "Fit").dblclick()

    shows(page, "version 1, live")
    info = client.get("my-tickets")
    assert count_jobs(page, "my-tickets") == 1
    assert (info["method"], info["label_words"]["account"]) == ("quadcal", ["Login"])
    assert info["out_of_scope"] == ["other"]
    accuracy = percent(info["report"]["accuracy"]["value"])
    expect(section(page, "How good it is").locator(".figure")).to_have_text(accuracy)
    go_to(page, "Report", "Charts for specialists")
    for title in ("Reliability", "classes and boundary", "Learning curve"):
        expect(section(page, title).locator("svg").first).to_be_visible()
    expect(section(page, "classes and boundary").locator("polygon")).to_have_count(4)
    expect(section(page, "The methods, ranked")).to_contain_text("Logistic regression (logistic)")
    go_to(page, "Summary")
    expect(page.locator(".tile strong").first).to_have_text(accuracy)
    expect(section(page, "How much can be automated").locator("svg")).to_be_visible()
    expect(section(page, "None of these")).to_contain_text("leave out 5 rows")
    # What the form said about the file is a note on how the version was made, and no longer a warning.
    expect(page.locator(".note", has_text="line 55")).to_have_count(0)
    expect(section(page, "How it was made")).to_contain_text("line 55")
    cells = section(page, "Confusion matrix").locator("td").all_inner_texts()
    assert list(map(int, cells)) == [count for row in info["report"]["confusion"] for count in row]


def try_and_correct(page, client):
    box, feedback = page.get_by_label("Text", exact=True), section(page, "Labelled texts")
    go_to(page, "Overview")
    box.fill("An earlier text")
    predict(page)
    expect(button(page, "Save the right answer")).to_be_visible()
    box.fill(text := f'It\'s $(broken) "now" \\ {MARKUP}')
    expect(button(page, "Save the right answer")).to_have_count(0)
    _, prediction = predict(page)
    expect(page.locator(".verdict")).to_have_text(prediction["label"])
    expect(section(page, "Try it")).to_contain_text("Novelty is")
    go_to(page, "Connect")
    assert run_snippet(page, "curl")["predictions"] == [prediction]
    go_to(page, "Overview")
    expect(section(page, "What is live")).to_contain_text("predictions in the last day")

    page.get_by_label("The right label is").select_option("other")
    button(page, "Save the right answer").click()
    expect(section(page, "Next step")).to_contain_text("1 labelled text is not in version 1 yet")
    button(page, "Undo").click()
    expect(section(page, "Next step")).not_to_contain_text("is not in version 1")
    page.get_by_label("The right label is").select_option("shipping")
    button(page, "Save the right answer").click()
    expect(button(page, "Undo")).to_be_visible()
    go_to(page, "Improve")
    unfold(page, "Add labelled texts from a file")
    choose(page.get_by_label("A file of labelled texts"), [[MARKUP, "Equipo"], ["A mistake", "other"]])
    button(page, "Save the rows").click()
    expect(feedback).to_contain_text("2 texts have been labelled")
    unfold(page, "See them, oldest first")
    button(feedback.locator("li", has_text="A mistake"), "Remove").click()
    agree(page, "Take it back")
    expect(feedback).to_contain_text("1 text has been labelled")
    expect(feedback.locator("li")).to_contain_text([text])


def decide_and_explain(page, client):
    card, trying = section(page, "Precision and recall"), section(page, "Try it")
    [curve] = [
        own["curve"] for own in client.get("my-tickets")["report"]["per_class"] if own["label"] == "account"
    ]
    go_to(page, "Report", "Charts for specialists")
    card.get_by_label("Curve of the label").select_option("account")
    card.get_by_label("Threshold").press("End")
    expect(card).to_contain_text(f"and recall is {percent(curve[-1]['recall'])}")
    card.locator(".dot").hover(force=True)
    page.mouse.down()
    edge = card.locator("polyline.line").evaluate(
        "line => { const { x, y } = line.points[0].matrixTransform(line.getScreenCTM()); return [x, y]; }"
    )
    page.mouse.move(*edge)
    page.mouse.up()
    expect(card).to_contain_text(f"precision is {percent(curve[0]['precision'])} and recall is 100%")
    card.get_by_label("Ask for").select_option("recall")
    assert json.loads(card.locator("pre").inner_text())["target_recall"] == {"account": 0.99}
    button(page, "Try this target").click()
    assert predict(page)[0]["target_recall"] == {"account": 0.99}
    expect(trying.locator(".decision")).to_have_text("Decision:account")
    expect(trying).to_contain_text("every decision is 'account'")

    page.get_by_label("Decide by").select_option("target_precision")
    assert predict(page)[0]["target_precision"] == {MARKUP: 0.9}
    expect(trying).to_contain_text("cannot show a precision of 0.9")
    page.get_by_label("Decide by").select_option("costs")
    button(page, "Add another").click()
    go_to(page, "Report")
    button(page, "Try this limit").click()
    request, prediction = predict(page)
    assert (request["costs"], request["max_error"]) == ({MARKUP: {"account": 5}, "account": {MARKUP: 5}}, 0.1)
    expect(trying.locator(".decision .badge")).to_have_text(prediction["decision"])
    expect(trying).to_contain_text("Leave this one to a person")
    _, answer = exchange(page, "/predict", button(page, "Why this answer?"))
    similar = [each["text"] for each in answer["predictions"][0]["similar_examples"]]
    expect(trying.locator("td .text")).to_have_text(similar)


def refit_and_check(page, client):
    button(section(page, "Next step"), "Fit a new version").click()
    shows(page, "version 2, not live")
    expect(section(page, "Before you promote")).to_contain_text("Allowing for chance, it is anywhere from")
    go_to(page, "Improve")
    expect(section(page, "Labelled texts")).to_contain_text("Version 2 has nothing more to learn from them")
    go_to(page, "Versions")
    expect(page.get_by_label("Accuracy on the same rows")).to_contain_text("All random rows")

    check = section(page, "Check before release")
    button(page, "Compare them on a file").click()
    rows = [[*row, ["web", MARKUP][n % 2]] for n, row in enumerate(ticket_rows(48, 68) + OFF_TOPIC[5:])]
    choose(check.locator("[type=file]"), [[MARKUP, "Equipo", "Channel"], *rows, ["Hello", "chat", "web"]])
    check.get_by_label("each value of").select_option("Channel")
    unfold(check, "a limit on errors")
    check.get_by_label("under this percentage").fill("50")
    button(page, "Check version 2").click()
    expect(check.get_by_role("alert")).to_contain_text("'chat'")
    _, found = exchange(page, "/evaluate", button(page, "Count them as none of these"))
    expect(check).to_contain_text("Against version 1, on the same 20 rows")
    expect(check).to_contain_text("leave out 4 rows")
    expect(check).to_contain_text("against a limit of 50%" if found["abstention"]["error"] else "no row was")
    new, old = (percent(found["comparison"][f"{side}_accuracy"]["value"]) for side in ("new", "old"))
    if found["comparison"]["n_changed"]:
        expect(check).to_contain_text(f"it scores {new} against {old}")
    expect(check.get_by_label("Slices").locator("td:first-child")).to_have_text(list(found["slices"]))
    changed = [each["text"] for each in found["comparison"]["changed_rows"]]
    expect(check.get_by_label("Changed rows").locator("td:first-child")).to_have_text(changed)

    # Another tab rolls back while this one still shows version 2.
    assert "in place of version 1" in make_live(page, "Promote version 2")
    shows(page, "version 2, live")
    go_to(page, "Overview")
    client.activate("my-tickets", 1)
    predict(page)
    button(page, "Show version 1").click()
    shows(page, "version 1, live")


def change_labels(page, client):
    card, labels = (
        section(page, "Change the labels"),
        page.get_by_label("Labels", exact=True).locator(".badge"),
    )
    go_to(page, "Improve")
    unfold(page, "Change the labels")
    with page.expect_download() as saved:
        button(page, "Download the examples").click()
    shown = client.dry_run(saved.value.path(), method="quadcal", prompt={"shots": 0})
    assert (shown["n_examples"], len(shown["label_counts"])) == (53, 5)

    card.get_by_label(f"New name for {MARKUP}").fill("payments")
    card.get_by_label("New name for account").fill("payments")
    card.get_by_label("Use of other").select_option("drop")
    card.get_by_label("Use of technical").select_option("outside")
    expect(card.locator(".plan")).to_contain_text("“account” is merged into “payments”.")
    choose(card.locator("[type=file]"), [["text", "label"], *([f"Price of {n}?", "sales"] for n in range(4))])
    button(page, "Fit a new version").click()
    shows(page, "version 3, not live")
    expect(labels).to_have_text(["payments", "shipping", "sales", "technical"])
    assert "Predictions will start to give “payments” and “sales”." in make_live(page, "Promote version 3")
    shows(page, "version 3, live")
    go_to(page, "Versions")
    assert "Predictions will no longer give “payments”" in make_live(page, "Roll back to version 1")
    shows(page, "version 1, live")
    go_to(page, "Overview")
    expect(labels).to_have_text([MARKUP, "account", "shipping", "technical", "other"])
    assert client.get("my-tickets")["version"] == 1


def test_several_labels_for_a_text(page, client):
    def flags(row):
        return {"late": row["label"] == "shipping", "money": row["label"] in ("billing", "shipping")}

    found, tickets = section(page, "Confirm the columns"), TICKETS[:24]
    cells = ["late money", "late", "money"] * 8
    drop(page, "tags.csv", [["text", "labels"], *([row["text"], cell] for row, cell in zip(tickets, cells))])
    page.get_by_role("radio", name="Any number of labels").check()
    expect(found.get_by_role("alert")).to_contain_text("Choose the separator “space” to split it")
    page.get_by_label("Separator between").select_option("space")
    expect(found).to_contain_text("24 rows and 2 labels")

    page.get_by_role("radio", name="Exactly one label").check()
    rows = [
        [row["text"], "a, b"[: 1 + 3 * (n % 2)] if n % 3 else "b", *map(int, flags(row).values())]
        for n, row in enumerate(tickets)
    ]
    drop(page, "tags.csv", [["text", "tags", "late", MARKUP], *rows])
    button(page, "Allow any number of labels").click()
    expect(found.get_by_role("alert")).to_contain_text("Tick the one, or each of the others.")
    for name in ("late", MARKUP):
        page.get_by_role("group", name="Columns of labels").get_by_label(name).check()
    expect(found).to_contain_text("24 rows and 2 labels")
    page.get_by_label("No label applies to those texts").check()
    button(page, "Fit").click()

    shows(page, "version 1, live")
    go_to(page, "Report")
    report = client.get("tags")["report"]
    figures = [percent(report[name]["value"]) for name in ("micro_f1", "macro_f1", "accuracy")]
    expect(page.locator("main > .tiles strong")).to_have_text(figures)
    expect(page.locator("#tasks a", has_text="tags")).to_have_text(f"tags{figures[0]}")
    expect(section(page, "Each label")).to_contain_text("Threshold")
    expect(section(page, "Confusion matrix")).to_have_count(0)

    go_to(page, "Improve")
    pool = section(page, "Unlabelled texts")
    pool.get_by_label("paste texts").fill(f"{MARKUP}\n\nSecond\n")
    button(page, "Add the texts").click()
    expect(pool).to_contain_text("holds 2 texts")
    choose(pool.get_by_label("Add a file"), b"Second\nThird\n", "more.txt")
    button(page, "Add the texts").click()
    expect(pool).to_contain_text("Added 1 text, and left out 1 duplicate.")
    button(page, "Suggest texts to label").click()
    _, answer = exchange(page, "/predict", button(pool.locator("li", has_text="Third"), "Try it"))
    expect(page.locator(".verdict")).to_have_text(answer["predictions"][0]["labels"] or ["No label applies"])
    go_to(page, "Report", "Live traffic")
    expect(section(page, "Drift")).to_contain_text("Largest shift in a label")
    go_to(page, "Overview")
    for ticked in (True, False):
        predict(page)
        for name in ("late", MARKUP):
            page.get_by_role("group", name="The right labels").get_by_label(name).set_checked(ticked)
        button(page, "Save the right answer").click()
        expect(button(page, "Undo")).to_be_visible()
    go_to(page, "Improve")
    unfold(page, "See them, oldest first")
    # The second row also shows the labels that it contradicts.
    both = f"{MARKUP}late"
    expect(section(page, "Labelled texts").locator("li .badges")).to_have_text([both, "no label", both])
    go_to(page, "Report", "Charts for specialists")
    button(page, "Try this target").click()
    page.get_by_label("keep errors under this percentage").fill("20")
    _, prediction = predict(page)
    expect(section(page, "Try it")).to_contain_text("sure enough for your limit on errors")
    expect(page.locator(".decision .badges")).to_have_text("".join(prediction["decision"]) or "no label")

    go_to(page, "Improve")
    unfold(page, "Make it faster")
    button(page, "Distil a student").click()
    expect(page.get_by_role("alert")).to_contain_text("needs 200 unlabelled texts")
    client.add_to_pool("tags", [f"Ticket {number}" for number in range(200)])
    button(page, "Distil a student").click()
    shows(page, "version 2, not live")
    assert client.get("tags")["version"] == 1
    go_to(page, "Improve")
    alone = percent(client.get("tags", 2)["student"]["agreement_alone"])
    expect(page.get_by_text("The download answers every text itself")).to_contain_text(f"on {alone} of texts")
    with page.expect_download() as saved:
        button(page, "Download for ONNX Runtime").click()
    assert "model.onnx" in zipfile.ZipFile(saved.value.path()).namelist()
    go_to(page, "Versions")
    check = section(page, "Check before release")
    button(page, "Compare them on a file").click()
    choose(check.locator("[type=file]"), [["text", "tags", "late", MARKUP], *rows[:12]])
    unfold(check, "A limit on errors")
    check.get_by_label("under this percentage").fill("50")
    check.get_by_label("each value of").select_option("tags")
    _, found = exchange(page, "/evaluate", button(page, "Check version 2"))
    expect(check).to_contain_text("Overall score (micro-F1)")
    expect(check).to_contain_text("With unsure rows left to a person")
    scores = [percent(own["micro_f1"]["value"]) for own in found["slices"].values()]
    expect(check.get_by_label("Slices").locator(".meter")).to_have_text(scores)
    go_to(page, "Improve")
    button(page, "Remove them all").click()
    agree(page, "Remove them")
    expect(pool).to_contain_text("has no unlabelled texts")
    button(page, "Fit a new version with them").click()
    shows(page, "version 3, not live")
    go_to(page, "Versions")
    page.get_by_label("Compare version 3 with").select_option("2")
    expect(page.get_by_label("(micro-F1) on the same rows")).to_contain_text("All random rows")
