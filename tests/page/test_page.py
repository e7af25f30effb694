"""The web page in real Chromium. The flows are long and few, because each fit takes seconds."""

import json
import os
import re
import zipfile

from playwright.sync_api import expect

from quadcal.jobs.runner import MAX_RUNNING
from quadcal.schemas.requests import FitRequest
from quadcal.service.fit import FitContext, fit
from quadcal.service.service import Service
from quadcal.store.folder import FolderStore
from tests import data, tiny
from tests.files.saving import workbook
from tests.page import labelling
from tests.page.actions import (
    MARKUP,
    as_csv,
    button,
    choose,
    count_jobs,
    drop,
    exchange,
    percent,
    predict,
    run_snippet,
    section,
    shows,
    sign_in,
    tab_to,
    unfold,
)
from tests.page.labelling import label_with, saved_labels, saving, shown_text
from tests.programs import ROOT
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
    assert page.title() == "my-tickets · QuadCal"
    button(page, "Delete task").click()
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
    page.get_by_role("radio", name="quadcal The").check()
    expect(prompt).to_contain_text("Team: Login")
    after = (
        before.replace("Text:", "Ticket:")
        .replace("Category:", "Team:")
        .replace("Team: account", "Team: Login")
    )
    assert prompt.text_content() == after.replace(", account,", ", Login,")
    button(page, "Fit").dblclick()

    shows(page, "version 1, active")
    info = client.get("my-tickets")
    assert count_jobs(page, "my-tickets") == 1
    assert (info["method"], info["label_words"]["account"]) == ("quadcal", ["Login"])
    assert info["out_of_scope"] == ["other"]
    expect(page.locator(".tile strong").first).to_have_text(percent(info["report"]["accuracy"]["value"]))
    for title in ("How much can be automated", "Reliability", "classes and boundary", "Learning curve"):
        expect(section(page, title).locator("svg").first).to_be_visible()
    expect(section(page, "classes and boundary").locator("polygon")).to_have_count(4)
    expect(section(page, "None of these")).to_contain_text("leave out 5 rows")
    cells = section(page, "Confusion matrix").locator("td").all_inner_texts()
    assert list(map(int, cells)) == [count for row in info["report"]["confusion"] for count in row]


def try_and_correct(page, client):
    box, feedback = page.get_by_label("Text", exact=True), section(page, "Feedback")
    box.fill("An earlier text")
    predict(page)
    expect(button(page, "Save as feedback")).to_be_visible()
    box.fill(text := f'It\'s $(broken) "now" \\ {MARKUP}')
    expect(button(page, "Save as feedback")).to_have_count(0)
    _, prediction = predict(page)
    expect(page.locator(".verdict")).to_have_text(prediction["label"])
    expect(section(page, "Try it")).to_contain_text("Novelty is")
    assert run_snippet(page, "curl")["predictions"] == [prediction]
    expect(section(page, "Drift")).to_contain_text("2 predictions")

    page.get_by_label("The right label is").select_option("other")
    button(page, "Save as feedback").click()
    expect(feedback).to_contain_text("1 row received")
    button(page, "Undo").click()
    expect(feedback).to_contain_text("None yet")
    page.get_by_label("The right label is").select_option("shipping")
    button(page, "Save as feedback").click()
    unfold(page, "Add feedback from a file")
    choose(page.get_by_label("A file of feedback"), [[MARKUP, "Equipo"], ["A mistake", "other"]])
    button(page, "Save the rows").click()
    expect(feedback).to_contain_text("2 rows received")
    unfold(page, "The rows, oldest first")
    button(feedback.locator("li", has_text="A mistake"), "Remove").click()
    expect(feedback).to_contain_text("1 row received")
    expect(feedback.locator("li")).to_contain_text([text])


def decide_and_explain(page, client):
    card, trying = section(page, "Precision and recall"), section(page, "Try it")
    [curve] = [
        own["curve"] for own in client.get("my-tickets")["report"]["per_class"] if own["label"] == "account"
    ]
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
    button(page, "Try this limit").click()
    request, prediction = predict(page)
    assert (request["costs"], request["max_error"]) == ({MARKUP: {"account": 5}, "account": {MARKUP: 5}}, 0.1)
    expect(trying.locator(".decision .badge")).to_have_text(prediction["decision"])
    expect(trying).to_contain_text("Leave this one to a person")
    _, answer = exchange(page, "/predict", button(page, "Why this answer?"))
    similar = [each["text"] for each in answer["predictions"][0]["similar_examples"]]
    expect(trying.locator("td .text")).to_have_text(similar)


def refit_and_check(page, client):
    button(page, "Refit with feedback").click()
    shows(page, "version 2, not active")
    expect(page.get_by_label("Accuracy on the same rows")).to_contain_text("Earlier examples")
    expect(section(page, "Feedback")).to_contain_text("0 would change version 2")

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
    gain = check.locator(".tile strong").first.inner_text()
    assert float(gain) == round(100 * found["comparison"]["gain"]["value"], 1)
    expect(check.get_by_label("Slices").locator("td:first-child")).to_have_text(list(found["slices"]))
    changed = [each["row"] for each in found["comparison"]["changed_rows"]]
    expect(check.get_by_label("Changed rows").locator("td:first-child")).to_have_text(changed)

    # Another tab rolls back while this one still shows version 2.
    button(section(page, "Versions"), "Promote version 2").click()
    shows(page, "version 2, active")
    client.activate("my-tickets", 1)
    predict(page)
    button(page, "Show version 1").click()
    shows(page, "version 1, active")


def change_labels(page, client):
    card, labels = (
        section(page, "Labels and examples"),
        page.get_by_label("Labels", exact=True).locator(".badge"),
    )
    unfold(page, "Labels and examples")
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
    button(page, "Make a new version").click()
    shows(page, "version 3, not active")
    expect(labels).to_have_text(["payments", "shipping", "sales", "technical"])
    for name, version in (("Promote version 3", 3), ("Roll back to version 1", 1)):
        button(section(page, "Versions"), name).click()
        shows(page, f"version {version}, active")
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
    button(page, "Fit").click()

    shows(page, "version 1, active")
    report = client.get("tags")["report"]
    figures = [percent(report[name]["value"]) for name in ("micro_f1", "macro_f1", "accuracy")]
    expect(page.locator("main > .tiles strong")).to_have_text(figures)
    expect(page.locator("nav a", has_text="tags")).to_have_text(f"tags{figures[0]}")
    expect(section(page, "Each label")).to_contain_text("Threshold")
    expect(section(page, "Confusion matrix")).to_have_count(0)

    pool = section(page, "Unlabelled texts")
    pool.get_by_label("paste texts").fill(f"{MARKUP}\n\nSecond\n")
    button(page, "Add to the pool").click()
    expect(pool).to_contain_text("holds 2 texts")
    choose(pool.get_by_label("Add a file"), b"Second\nThird\n", "more.txt")
    button(page, "Add to the pool").click()
    expect(pool).to_contain_text("Added 1 text, and left out 1 duplicate.")
    button(page, "Suggest texts to label").click()
    _, answer = exchange(page, "/predict", button(pool.locator("li", has_text="Third"), "Try it"))
    expect(page.locator(".verdict")).to_have_text(answer["predictions"][0]["labels"] or ["No label applies"])
    expect(section(page, "Drift")).to_contain_text("Largest shift in a label")
    for ticked in (True, False):
        predict(page)
        for name in ("late", MARKUP):
            page.get_by_role("group", name="The right labels").get_by_label(name).set_checked(ticked)
        button(page, "Save as feedback").click()
        expect(button(page, "Undo")).to_be_visible()
    unfold(page, "The rows, oldest first")
    expect(section(page, "Feedback").locator("li .badges")).to_have_text([f"{MARKUP}late", "no label"])
    button(page, "Try this target").click()
    _, prediction = predict(page)
    expect(page.locator(".decision .badges")).to_have_text("".join(prediction["decision"]) or "no label")

    button(page, "Distil a student").click()
    expect(page.get_by_role("alert")).to_contain_text("needs 200 unlabelled texts")
    client.add_to_pool("tags", [f"Ticket {number}" for number in range(200)])
    button(page, "Distil a student").click()
    shows(page, "version 2, active")
    expect(section(page, "Student")).to_contain_text("rows a second")
    with page.expect_download() as saved:
        button(page, "Download for ONNX Runtime").click()
    assert "model.onnx" in zipfile.ZipFile(saved.value.path()).namelist()
    check = section(page, "Check before release")
    button(page, "Compare them on a file").click()
    choose(check.locator("[type=file]"), [["text", "tags", "late", MARKUP], *rows[:12]])
    check.get_by_label("each value of").select_option("tags")
    _, found = exchange(page, "/evaluate", button(page, "Check version 2"))
    expect(check).to_contain_text("Points of micro-F1 gained")
    scores = [percent(own["micro_f1"]["value"]) for own in found["slices"].values()]
    expect(check.get_by_label("Slices").locator(".meter")).to_have_text(scores)
    button(page, "Clear the pool").click()
    expect(pool).to_contain_text("The pool is empty")


def test_labelling_from_unlabelled_texts_to_a_promoted_classifier(page, client):
    labelling.fit_from_names(page, client)
    given = labelling.correct_mistakes(page, client)
    other = page.context.new_page()
    other.goto(page.url)
    sign_in(other)
    labelling.label_together(page, other, client, given)
    labelling.promote(page, other, client)
    other.close()
    labelling.export_and_import(page, client)


def test_labelling_by_search(page, client):
    names = [f"queue_{number}" for number in range(77)]
    drop(page, "queues.csv", [["text", "label"], *zip([row["text"] for row in TICKETS], ["old", "new", ""])])
    button(page, "Keep them").click()
    expect(page.get_by_label("The labels, one on each line")).to_be_visible()
    page.get_by_label("This file has no labels yet").check()
    page.get_by_label("The labels, one on each line").fill("\n".join(names))
    page.get_by_label("Description of queue_70").fill("Cards that were stolen")
    page.keyboard.press("Tab")
    button(page, "Fit").click()
    page.get_by_role("link", name="Label texts").click()
    page.set_viewport_size({"width": 360, "height": 740})
    expect(page.get_by_role("option")).to_have_count(77)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    skipped = label_with(page, "ArrowRight")
    with saving(page):
        first = label_with(page, *"zz", "Enter", "Escape", *"stolen", "Enter")
    with saving(page):
        second = label_with(page, *"queue 1", "ArrowDown", "Enter")
    button(page, "Go back to 1 skipped text").click()
    assert shown_text(page) == skipped
    assert saved_labels(client, "queues") == sorted([(*first, "queue_70"), (*second, "queue_10")])


def test_labelling_several_labels_from_an_empty_pool(page, client):
    cells = ["Q1;Q2", "Q1", "Q2"] * 4
    drop(page, "codes.csv", [["text", "labels"], *([row["text"], cell] for row, cell in zip(TICKETS, cells))])
    page.get_by_role("radio", name="Any number of labels").check()
    expect(page.get_by_text("12 rows and 2 labels")).to_be_visible()
    unfold(page, "Describe the labels")
    page.get_by_label("Description of Q2").fill("Late parcels")
    button(page, "Fit").click()
    page.get_by_role("link", name="Label texts").click()
    expect(page.get_by_text("The pool is empty. Add some texts.")).to_be_visible()
    page.get_by_label("paste texts").fill("First\nSecond\nThird")
    button(page, "Add to the pool").click()
    expect(page.get_by_role("option", name="Q2")).to_contain_text("Late parcels")
    # A chosen text starts with its guess ticked.
    unticked = page.locator("[aria-selected=false] kbd").all_text_contents()
    with saving(page):
        both = label_with(page, *unticked, "Enter")
    with saving(page):
        neither = label_with(page, "1", "-")
    assert saved_labels(client, "codes") == sorted([(*both, ["Q1", "Q2"]), (*neither, [])])


def test_the_form_keeps_its_work(page, client, url, tmp_path):
    header = ["Ticket number", "Subject", "Body", MARKUP, "Team"]
    rows = [[n, f"Case {n} is open", row["text"], "web", row["label"]] for n, row in enumerate(TICKETS[:16])]
    found, name = section(page, "Confirm the columns"), page.get_by_label("Name", exact=True)
    sheets = {"Anna's": [header, *rows[:12]], "Last year": [header, *rows]}
    (file := tmp_path / "export.xlsx").write_bytes(workbook(**sheets))
    os.utime(file, (1e9, 1e9))  # Chromium notices a change only if the time differs by a second.
    tab_to(page, page.locator("input[type=file]"))
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Space")
    chooser.value.set_files(file)
    for sheet, lines in sheets.items():
        page.get_by_label("Sheet").select_option(sheet)
        expect(found).to_contain_text(f"{len(lines) - 1} rows and")
    expect(page.get_by_role("checkbox", name="Body")).to_be_checked()
    name.fill("kept")
    page.get_by_role("radio", name="quadcal The").check()
    unfold(page, "Edit the prompt")
    page.get_by_label("The word for account").fill("Login")
    page.get_by_label("Instruction").fill("Route it.")
    page.get_by_role("checkbox", name=MARKUP).check()
    expect(page.get_by_label("The prompt", exact=True)).to_contain_text(re.compile("^Route it.*: web", re.S))

    file.write_bytes(b"Saved again")
    button(page, "Fit").click()
    expect(page.get_by_role("alert")).to_contain_text("The file has changed")
    page.route("**/files", lambda route: route.abort())
    choose(page.locator("input[type=file]"), as_csv([header, *rows[1:]]).encode(), "mended.csv")
    expect(found.get_by_role("alert")).to_contain_text("cannot be reached")
    page.unroute("**/files")
    page.evaluate("sessionStorage.setItem(sessionStorage.key(0), 'rotated')")
    button(found, "Try again").click()
    sign_in(page)
    expect(found).to_contain_text("15 rows and")

    # These keep the fit waiting for long enough to be seen, left and cancelled.
    long = [{"text": f"{n} {row['text']}" * 9, "label": row["label"]} for n in range(4) for row in TICKETS]
    earlier = [client.start_fit(long, task_id="kept", method="bc") for _ in range(MAX_RUNNING)]
    button(page, "Fit").click()
    expect(page.locator("nav a", has_text="keptfitting")).to_have_count(MAX_RUNNING + 1)
    button(page, "Cancel").click()
    page.get_by_role("link", name="Back to the form").click()
    expect(page.get_by_text("A fit with this name is under way")).to_be_visible()
    for job in earlier:
        client.cancel(job["id"])

    # The first answer is lost on its way back, and the second attempt must join that job.
    page.route("**/calibrators", lambda route: route.fetch() and route.abort(), times=1)
    name.fill("kept-2")
    tab_to(page, button(page, "Fit"))
    page.keyboard.press("Enter")
    button(page, "Try again").click()
    shows(page, "version 1, active")
    info = client.get("kept-2")
    assert count_jobs(page, "kept-2") == 1
    assert (info["method"], info["label_words"]["account"]) == ("quadcal", ["Login"])
    assert info["prompt"]["instruction"] == "Route it.\n\n"

    tab_to(page, page.get_by_label("Subject", exact=True))
    page.keyboard.type("Refund")
    with page.expect_request("**/predict") as sent:
        page.keyboard.press("Control+Enter")
    assert sent.value.post_data_json["inputs"] == [{"Subject": "Refund", "Body": "", MARKUP: ""}]
    assert sent.value.post_data in page.locator("[data-language=curl]").inner_text().replace("'\\''", "'")
    expect(page.locator(".verdict")).to_be_visible()


def test_many_labels_on_a_narrow_screen(page, client, url):
    names = [f"a_rather_long_label_number_{number}" for number in range(77)]
    rows = data.rows([6] * 77, signal=9, names=names)
    rows[0]["log_probs"][rows[1]["label"]] += 20
    client.fit(data.rows([6] * 8, names=names), task_id="many", method="temperature")
    client.fit(rows, task_id="many", method="temperature")
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(url + "#/tasks/many")
    page.get_by_label("Show the label").select_option(names[76])
    expect(section(page, "classes and boundary").locator("polygon")).to_have_count(1)
    expect(section(page, "mislabelled")).to_contain_text("examples[0]")
    page.get_by_label("Scores", exact=True).fill(json.dumps(dict.fromkeys(names, -1) | {names[0]: None}))
    _, prediction = predict(page)
    expect(page.get_by_text("72 others")).to_be_visible()
    assert run_snippet(page, "Python") == prediction["label"]
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    back = button(page, "Roll back to version 1")
    assert back.evaluate("button => button.getBoundingClientRect().right") <= 360
    back.click()
    headers = section(page, "Confusion matrix").locator("tbody th")
    expect(headers).to_have_text([f"{number} {name}" for number, name in enumerate(names[:8], 1)])
    assert headers.evaluate_all("cells => cells.every((cell) => cell.scrollWidth <= cell.clientWidth)")


def test_tasks_that_need_attention(page, client, url, store):
    questions = [{"text": row["text"], "choices": ["yes", "no"], "label": "yes"} for row in TICKETS[:12]]
    client.fit(questions, task_id="pick", kind="choice")
    client.fit(task_id="bare", labels=["__proto__", "constructor"], method="cc")
    client.predict("bare", ["Hello"] * 30)
    client.fit(data.rows([20, 20], signal=9), task_id="moved", method="temperature")
    client.predict("moved", [{"log_probs": {"a": 0, "b": -30}}] * 60)
    client.fit(task_id="broken", labels=["a", "b"], method="none")
    next(store.glob("broken/**/manifest.json")).write_text("{")
    store_on_another_model(store, "foreign")
    job = client.start_fit(task_id="doomed", labels=["a b", "a c"], method="cc", scoring="first_token")

    page.goto(url + "#/tasks/pick")
    page.get_by_label("Choices").fill("only this")
    button(page, "Predict").click()
    expect(page.locator(".verdict")).to_have_text("only this")
    page.goto(url + "#/tasks/bare")
    expect(section(page, "Drift").locator(".badge")).to_have_text(["cannot be judged"] * 3)
    expect(page.locator("nav a", has_text="moved")).to_have_text("moveddrifted")
    page.locator("nav a", has_text="brokendamaged").click()
    expect(page.get_by_role("alert")).to_contain_text("Cannot read manifest.json")
    page.locator("nav a", has_text="doomedfailed").click()
    expect(page.get_by_role("alert")).to_contain_text("same first token")
    assert page.url.endswith(job["id"])
    button(page, "Remove it from the list").click()
    expect(page.locator("nav a", has_text="doomed")).to_have_count(0)
    page.goto(url + "#/tasks/none")
    expect(page.get_by_role("alert")).to_have_text("There is no task 'none'.")

    with zipfile.ZipFile(ROOT / "tests/registry/format-4.zip") as older:
        older.extractall(store, [name for name in older.namelist() if name.startswith("scores/")])
    page.goto(url + "#/tasks/scores")
    button(page, "Refit to draw them").click()
    expect(page.get_by_label("Curve of the label")).to_be_visible()

    client.fit(task_id="foreign", labels=["a", "b"], method="cc")
    page.goto(url + "#/tasks/foreign/1")
    expect(page.get_by_role("heading", name="foreign")).to_be_visible()
    unfold(page, "Export and import")
    with page.expect_download() as exported:
        button(page, "Export version 1").click()
    page.goto(url + "#/import/bare")
    choose(page.get_by_label("The exported zip"), exported.value.path().read_bytes(), "foreign.zip")
    page.get_by_label("Make it the active version").check()
    button(page, "Import").click()
    shows(page, "version 2, not active, needs a refit")
    expect(page.get_by_text("It was left inactive.")).to_be_visible()
    page.goto(url + "#/tasks/foreign")
    button(page, "Roll back to version 1").click()
    shows(page, "version 1, active, needs a refit")
    button(page, "Refit on this model").click()
    shows(page, "version 3, active")


def store_on_another_model(store, task_id):
    service = Service(FolderStore(store), tiny.scorer(revision="another"))
    request = FitRequest(task_id=task_id, labels=["a", "b"], method="cc")
    service.store.add(task_id, fit(service, request, FitContext(0)))


def test_addresses_and_signing_out(tab, url):
    page, answered = tab.context.new_page(), []
    page.on("response", lambda response: answered.append(response.url))
    for path, drawn in (("docs", ".opblock"), ("redoc", "[data-section-id]")):
        page.goto(url + path)
        expect(page.locator(drawn).first).to_be_visible()
    assert [each for each in answered if not each.startswith((url, "blob:"))] == []

    # Our gateway adds the final slash itself, so this stands in for one that does not.
    page.route(url.rstrip("/"), lambda route: route.fulfill(response=route.fetch(url=url)))
    page.goto(url.rstrip("/"))
    sign_in(page)
    expect(page.get_by_role("heading", name="New classifier")).to_be_visible()
    button(page, "Sign out").click()
    expect(page.get_by_label("API key")).to_be_focused()
    page.close()
