"""The page in real Chromium when things are awkward: faults, narrow screens, damaged tasks and addresses."""

import json
import os
import re
import zipfile

from playwright.sync_api import expect

from quadcal.jobs.runner import MAX_RUNNING
from quadcal.schemas.requests import FitRequest
from quadcal.service.fit import fit
from quadcal.service.service import Service
from quadcal.service.versions import FitContext
from quadcal.store.folder import FolderStore
from tests import data, tiny
from tests.files.saving import workbook
from tests.page.actions import (
    MARKUP,
    agree,
    as_csv,
    button,
    choose,
    count_jobs,
    first_file,
    go_to,
    make_live,
    predict,
    run_snippet,
    section,
    shows,
    sign_in,
    tab_to,
    unfold,
)
from tests.programs import ROOT
from tests.tiny import TICKETS


def test_the_form_keeps_its_work(page, client, url, tmp_path):
    header = ["Ticket number", "Subject", "Body", MARKUP, "Team"]
    rows = [[n, f"Case {n} is open", row["text"], "web", row["label"]] for n, row in enumerate(TICKETS[:16])]
    found, name = section(page, "Confirm the columns"), page.get_by_label("Name", exact=True)
    sheets = {"Anna's": [header, *rows[:12]], "Last year": [header, *rows]}
    (file := tmp_path / "export.xlsx").write_bytes(workbook(**sheets))
    os.utime(file, (1e9, 1e9))  # Chromium notices a change only if the time differs by a second.
    tab_to(page, first_file(page))
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Space")
    chooser.value.set_files(file)
    for sheet, lines in sheets.items():
        page.get_by_label("Sheet").select_option(sheet)
        expect(found).to_contain_text(f"{len(lines) - 1} rows and")
    expect(page.get_by_role("checkbox", name="Body")).to_be_checked()
    name.fill("kept")
    page.get_by_role("radio", name="QuadCal alone").check()
    unfold(page, "Edit the prompt")
    page.get_by_label("The word for account").fill("Login")
    page.get_by_label("Instruction").fill("Route it.")
    page.get_by_role("checkbox", name=MARKUP).check()
    expect(page.get_by_label("The prompt", exact=True)).to_contain_text(re.compile("^Route it.*: web", re.S))

    file.write_bytes(b"Saved again")
    button(page, "Fit").click()
    expect(page.get_by_role("alert")).to_contain_text("The file has changed")
    page.route("**/files", lambda route: route.abort())
    choose(first_file(page), as_csv([header, *rows[1:]]).encode(), "mended.csv")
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
    expect(page.get_by_role("heading", name="Fitting kept")).to_be_visible()
    page.reload()
    expect(page.locator("#tasks a", has_text="kept")).to_have_text(["keptfitting"])
    button(page, "Cancel").click()
    expect(page.locator("h1")).to_have_text("The fit for kept was cancelled")
    button(page, "Back to the form").click()
    expect(found).to_contain_text("15 rows and")
    expect(name).to_have_value("kept")
    expect(page.get_by_text("A fit with this name is under way")).to_be_visible()
    for job in earlier:
        client.cancel(job["id"])

    # The first answer is lost on its way back, and the second attempt must join that job.
    page.route("**/calibrators", lambda route: route.fetch() and route.abort(), times=1)
    name.fill("kept-2")
    tab_to(page, button(page, "Fit"))
    page.keyboard.press("Enter")
    button(page, "Try again").click()
    shows(page, "version 1, live")
    info = client.get("kept-2")
    assert count_jobs(page, "kept-2") == 1
    assert (info["method"], info["label_words"]["account"]) == ("quadcal", ["Login"])
    assert info["prompt"]["instruction"] == "Route it.\n\n"

    tab_to(page, page.get_by_label("Subject", exact=True))
    page.keyboard.type("Refund")
    with page.expect_request("**/predict") as sent:
        page.keyboard.press("Control+Enter")
    assert sent.value.post_data_json["inputs"] == [{"Subject": "Refund", "Body": "", MARKUP: ""}]
    expect(page.locator(".verdict")).to_be_visible()
    go_to(page, "Connect")
    assert sent.value.post_data in page.locator("[data-language=curl]").inner_text().replace("'\\''", "'")


def is_whole(element):
    """Return whether an element can be seen from edge to edge on a phone."""
    box = element.bounding_box()
    return box["x"] >= 0 and box["x"] + box["width"] <= 360


def test_many_labels_on_a_narrow_screen(page, client, url):
    names = [f"a_rather_long_label_number_{number}" for number in range(77)]
    rows = data.rows([6] * 77, signal=9, names=names)
    rows[0]["log_probs"][rows[1]["label"]] += 20
    client.fit(data.rows([6] * 8, names=names), task_id="many", method="temperature")
    client.fit(rows, task_id="many", method="temperature")
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(url + "#/tasks/many/charts")
    page.get_by_label("Show the label").select_option(names[76])
    expect(section(page, "classes and boundary").locator("polygon")).to_have_count(1)
    go_to(page, "Summary")
    expect(section(page, "mislabelled")).to_contain_text("examples[0]")
    assert is_whole(section(page, "Each label").locator("table"))
    assert is_whole(section(page, "Confusion matrix").get_by_role("img"))
    go_to(page, "Improve")
    unfold(page, "Change the labels")
    box = page.get_by_label(f"New name for {names[76]}")
    assert is_whole(box)
    assert box.evaluate("box => box.scrollWidth <= box.clientWidth")
    go_to(page, "Overview")
    page.get_by_label("Scores", exact=True).fill(json.dumps(dict.fromkeys(names, -1) | {names[0]: None}))
    _, prediction = predict(page)
    expect(page.get_by_text("72 others")).to_be_visible()
    go_to(page, "Connect")
    assert run_snippet(page, "Python") == prediction["label"]
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    go_to(page, "Versions")
    assert is_whole(button(page, "Roll back to version 1"))
    make_live(page, "Roll back to version 1")
    shows(page, "version 1, live")
    go_to(page, "Report")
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
    page.goto(url + "#/tasks/bare/traffic")
    expect(section(page, "Drift").locator(".badge")).to_have_text(["cannot be judged"] * 3)
    expect(page.locator("#tasks a", has_text="moved")).to_have_text("moveddrifted")
    page.locator("#tasks a", has_text="brokendamaged").click()
    expect(page.get_by_role("alert")).to_contain_text("Cannot read manifest.json")
    page.locator("#tasks a", has_text="doomedfailed").click()
    expect(page.get_by_role("alert")).to_contain_text("same first token")
    assert page.url.endswith(job["id"])
    button(page, "Remove it from the list").click()
    expect(page.locator("#tasks a", has_text="doomed")).to_have_count(0)
    page.goto(url + "#/tasks/none")
    expect(page.get_by_role("alert")).to_have_text("There is no task 'none'.")

    with zipfile.ZipFile(ROOT / "tests/registry/format-4.zip") as older:
        older.extractall(store, [name for name in older.namelist() if name.startswith("scores/")])
    page.goto(url + "#/tasks/scores/charts")
    button(page, "Fit a new version to draw them").click()
    expect(section(page, "Next step")).to_be_visible()
    go_to(page, "Report", "Charts for specialists")
    expect(page.get_by_label("Curve of the label")).to_be_visible()

    client.fit(task_id="foreign", labels=["a", "b"], method="cc")
    page.goto(url + "#/tasks/foreign/1/versions")
    expect(page.get_by_role("heading", name="foreign")).to_be_visible()
    unfold(page, "Export and import")
    with page.expect_download() as exported:
        button(page, "Export version 1").click()
    page.goto(url + "#/import/bare")
    choose(page.get_by_label("The exported zip"), exported.value.path().read_bytes(), "foreign.zip")
    page.get_by_label("Make it live at once").check()
    button(page, "Import").click()
    shows(page, "version 2, not live, needs another model")
    expect(page.get_by_text("It was left inactive.")).to_be_visible()
    page.goto(url + "#/tasks/foreign/versions")
    make_live(page, "Roll back to version 1")
    shows(page, "version 1, live, needs another model")
    button(page, "Fit it on this model").click()
    assert "goes live in place of version 1" in agree(page, "Fit it and make it live")
    shows(page, "version 3, live")


def store_on_another_model(store, task_id):
    service = Service(FolderStore(store), tiny.scorer(revision="another"))
    request = FitRequest(task_id=task_id, labels=["a", "b"], method="cc")
    service.store.add(task_id, fit(service, task_id, request, FitContext(0)))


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


def test_the_advice_on_a_doubtful_or_nested_column_can_be_followed(page):
    found, control = section(page, "Confirm the columns"), first_file(page)
    rows = [[row["text"], f"See page {n} of it", row["label"]] for n, row in enumerate(TICKETS[:16])]
    tags = [["a"], ["b"], ["a", "b"], ["b"]] * 2
    choose(control, [["text", "labels"], *([row[0], *own] for row, own in zip(rows, tags))])
    button(page, "Allow any number of labels").click()
    expect(found).to_contain_text("8 rows and 2 labels")
    page.get_by_role("radio", name="Exactly one label").check()
    choose(control, [["question", "answer", "label"], *rows])
    expect(found.get_by_role("alert")).to_contain_text("'answer' may have been written after the label")
    page.get_by_role("checkbox", name="question").check()
    expect(found).to_contain_text("16 rows and")
    lines = (json.dumps({"text": text, "meta": {"desk": label}}) for text, _, label in rows[:12])
    choose(control, "\n".join(lines).encode(), "nested.jsonl")
    page.get_by_label("Label column").select_option("meta.desk")
    expect(found).to_contain_text("12 rows and")
