"""The labelling screen in real Chromium, from unlabelled texts to a promoted classifier."""

import zipfile

from playwright.sync_api import expect

from tests.page.actions import (
    MARKUP,
    agree,
    button,
    choose,
    drop,
    exchange,
    first_file,
    go_to,
    percent,
    section,
    shows,
    sign_in,
    tab_to,
    unfold,
)
from tests.tiny import TICKETS

LABELS = [MARKUP, "account", "shipping", "technical"]
TRUTH = {f"{MARKUP} {row['text']}": row["label"].replace("billing", MARKUP) for row in TICKETS[:80]}


def specimen(page):
    return page.get_by_role("group", name="The text")


def shown_text(page):
    """Return the text on the screen and its sampling, having checked that a random one shows no guess."""
    expect(specimen(page)).to_be_visible()
    text, screen, marked = page.get_by_label("Labelling", exact=True).evaluate(
        """(card) => [
            card.querySelector(".specimen").textContent,
            card.textContent,
            card.querySelectorAll(".highlighted, [aria-selected=true], [aria-activedescendant]").length,
        ]"""
    )
    is_random = "drawn at random" in screen
    assert ("Its guess" in screen) != is_random
    assert not (is_random and marked)
    return text, "random" if is_random else "selected"


def label_with(page, *keys):
    """Press keys for the text on the screen, and return that text with its sampling."""
    shown = shown_text(page)
    for key in keys:
        page.keyboard.press(key)
    return shown


def saved_labels(client, task_id):
    rows = client.feedback_rows(task_id)
    return sorted((row["fields"]["text"], row["sampling"], row["label"] or row["labels"]) for row in rows)


def saving(page):
    return page.expect_response(lambda response: response.url.endswith("/feedback") and response.ok)


def erasing(page):
    return page.expect_response(lambda response: response.request.method == "DELETE")


def fit_from_names(page, client):
    choose(first_file(page), "\n".join(TRUTH).encode(), "inbox.txt")
    expect(page.get_by_label("This file has no labels yet")).to_be_checked()
    page.get_by_label("The labels", exact=True).fill("\n".join(LABELS))
    page.get_by_label("Description of account").fill(f"Signing in {MARKUP}")
    page.get_by_label("Share of shipping").fill("120")
    page.keyboard.press("Tab")
    expect(page.get_by_role("alert").first).to_contain_text("between 0 and 100")
    page.get_by_label("Share of shipping").fill("30")
    page.keyboard.press("Tab")
    expect(page.get_by_text("80 rows and 4 labels")).to_be_visible()
    button(page, "Fit").click()
    shows(page, "version 1, live")
    info = client.get("inbox")
    assert info["descriptions"] == {"account": f"Signing in {MARKUP}"}
    assert percent(info["priors"]["shipping"]) == "30%"
    expect(page.get_by_text("it has no accuracy to report")).to_be_visible()
    page.get_by_role("link", name="Label texts").click()
    expect(page.get_by_role("option", name="account")).to_contain_text(f"Signing in {MARKUP}")


def correct_mistakes(page, client):
    skipped = label_with(page, "ArrowRight")
    assert shown_text(page) != skipped
    page.keyboard.press("ArrowLeft")
    with saving(page):
        assert label_with(page, "2") == skipped
    with erasing(page):
        page.keyboard.press("Control+z")
    expect(specimen(page)).to_have_text(skipped[0])
    assert saved_labels(client, "inbox") == []

    # The server is away, and the next text does not wait for it.
    page.route("**/feedback", lambda route: route.abort())
    page.keyboard.press("-")
    expect(page.get_by_role("alert")).to_contain_text("is not saved yet")
    assert shown_text(page) != skipped
    page.unroute("**/feedback")
    expect(page.get_by_role("alert")).to_have_count(0)
    return [(*skipped, "none of these")]


def label_together(page, other, client, given):
    def label(tab):
        text, sampling = shown_text(tab)
        with saving(tab):
            tab.keyboard.press(str(LABELS.index(TRUTH[text]) + 1))
        given.append((text, sampling, TRUTH[text]))

    label(other)
    while sum(sampling == "random" for _, sampling, _ in given[1:]) < 10:
        label(page)
    assert saved_labels(client, "inbox") == sorted(given)
    assert {sampling for _, sampling, _ in given} == {"random", "selected"}
    expect(section(page, "How good it is").locator(".badge")).to_have_text("draft")
    button(page, "Fit a draft now").click()
    expect(section(page, "How good it is")).to_contain_text("The next draft comes after 10 more texts")
    expect(page.locator(".tile")).to_be_visible()
    expect(section(page, "Learning curve").locator("svg")).to_be_visible()
    first, draft = client.versions("inbox")
    assert (first["active"], draft["draft"], draft["out_of_scope"]) == (True, True, ["none of these"])
    accuracy = draft["report"]["accuracy"]
    expect(page.locator(".tile")).to_contain_text(
        f"{percent(accuracy['low'])} to {percent(accuracy['high'])}"
    )
    expect(section(page, "How good it is")).not_to_contain_text("does not clearly show")


def promote(page, other, client):
    """The other person's draft replaces the one on the screen, which is then not promoted in its place."""
    card = section(page, "How good it is")
    button(other, "Fit a draft now").click()
    expect(other.locator(".tile")).to_be_visible()
    tab_to(page, card.get_by_role("button", name="Promote"))
    page.keyboard.press("Enter")
    expect(card).to_contain_text("so nothing was promoted")
    assert client.get("inbox")["version"] == 1
    page.keyboard.press("Enter")
    agree(page, "Make it live")
    expect(card).to_contain_text("is now live")
    expect(card.locator(".tile strong")).to_have_text(
        percent(client.get("inbox")["report"]["accuracy"]["value"])
    )


def export_and_import(page, client):
    version, texts = client.get("inbox")["version"], list(TRUTH)[:2]
    page.get_by_role("link", name="Back to the task").click()
    go_to(page, "Versions")
    unfold(page, "Export and import")
    page.get_by_label("Include the examples").uncheck()
    with page.expect_download() as download:
        button(page, f"Export version {version}").click()
    exported = download.value.path()
    with zipfile.ZipFile(exported) as archive:
        assert not any(TICKETS[0]["text"].encode() in archive.read(name) for name in archive.namelist())

    page.get_by_role("link", name="Import into this task").click()
    choose(page.get_by_label("The exported zip"), b"Not a zip", "inbox.zip")
    button(page, "Import").click()
    expect(page.get_by_role("alert")).to_contain_text("zip")
    choose(page.get_by_label("The exported zip"), exported.read_bytes(), "inbox.zip")
    button(page, "Import").click()
    shows(page, f"version {version + 1}, not live")
    page.get_by_role("link", name="Import", exact=True).click()
    choose(page.get_by_label("The exported zip"), exported.read_bytes(), "Copy-v7.zip")
    button(page, "Import").click()
    shows(page, "version 1, live")
    assert client.predict("copy", texts)["predictions"] == client.predict("inbox", texts)["predictions"]


def test_labelling_from_unlabelled_texts_to_a_promoted_classifier(page, client):
    fit_from_names(page, client)
    given = correct_mistakes(page, client)
    other = page.context.new_page()
    other.goto(page.url)
    sign_in(other)
    label_together(page, other, client, given)
    promote(page, other, client)
    other.close()
    export_and_import(page, client)


def test_labelling_by_search(page, client):
    names = [f"queue_{number}" for number in range(77)]
    drop(page, "queues.csv", [["text", "label"], *zip([row["text"] for row in TICKETS], ["old", "new", ""])])
    button(page, "Keep them").click()
    expect(page.get_by_label("The labels", exact=True)).to_be_visible()
    page.get_by_label("This file has no labels yet").check()
    page.get_by_label("The labels", exact=True).fill("\n".join(names))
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
    go_to(page, "Improve")
    page.get_by_role("link", name="Label texts").click()
    expect(page.get_by_text("The task has no unlabelled texts. Add some to go on.")).to_be_visible()
    page.get_by_label("paste texts").fill("First\nSecond\nThird")
    button(page, "Add the texts").click()
    expect(page.get_by_role("option", name="Q2")).to_contain_text("Late parcels")
    # A chosen text starts with its guess ticked.
    unticked = page.locator("[aria-selected=false] kbd").all_text_contents()
    with saving(page):
        both = label_with(page, *unticked, "Enter")
    with saving(page):
        neither = label_with(page, "1", "-")
    assert saved_labels(client, "codes") == sorted([(*both, ["Q1", "Q2"]), (*neither, [])])


def test_history_is_learned_from_and_confirmed(page, client):
    def rows(start, end):
        return [["text", "label"], *([f"Ticket {n}", LABELS[n % 2]] for n in range(start, end))]

    found, tiles = section(page, "Confirm the columns"), page.locator("main > .tiles .tile")
    drop(page, "past.csv", rows(0, 4))
    unfold(page, "labels may be wrong")
    choose(page.get_by_label("A second file"), [["Note", "Desk", "When"], ["1", "2", "3"]])
    expect(found.get_by_role("alert")).to_contain_text("In history:")
    choose(page.get_by_label("A second file"), rows(4, 24))
    expect(found).to_contain_text("To fit on, with the history")
    _, job = exchange(page, "/calibrators", button(page, "Fit"))
    shows(page, "version 1, live")
    info = client.wait(job["id"])
    [alone] = (own["accuracy"] for own in info["report"]["methods"] if own["method"] == "quadcal")
    assert (info["method"], info["n_history"] > 0) == ("auto", True)
    expect(section(page, "What is live")).to_contain_text(f"{info['n_history']} history rows")
    expect(section(page, "How good it is")).to_contain_text("how well it agrees with the history")
    expect(section(page, "Next step").get_by_role("link")).to_have_text("Confirm a sample")
    go_to(page, "Report")
    expect(tiles.first).to_contain_text("Agreement with the history")
    expect(tiles.nth(1)).to_contain_text(f"A simpler method{percent(alone['value'])}")
    page.get_by_role("link", name="Confirm a sample").click()
    assert shown_text(page)[0] in [text for text, _ in rows(4, 24)]
    expect(section(page, "How good it is").locator(".tile")).to_contain_text("Agreement with the history")

    page.get_by_role("link", name="New classifier").click()
    drop(page, "only.csv", rows(0, 16))
    unfold(page, "labels may be wrong")
    page.get_by_label("I have only history").check()
    page.get_by_role("radio", name="QuadCal alone").check()
    button(page, "Fit").click()
    shows(page, "version 1, live")
    go_to(page, "Report")
    expect(tiles.nth(1)).to_contain_text("Raw model")
    before = client.get("only")
    assert before["n_history"] == before["n_examples"]
    go_to(page, "Improve")
    unfold(page, "Change the labels")
    choose(page.get_by_label("Add examples from a file"), rows(30, 33))
    page.get_by_label("The file is history").check()
    button(page, "Fit a new version").click()
    shows(page, "version 2, not live")
    assert client.get("only", 2)["n_history"] == before["n_history"] + 3
