"""A team's keys: an owner of some tasks, and two people who may only label them."""

import pytest
from playwright.sync_api import expect

from quadcal.client import Client
from tests.page.actions import MARKUP, agree, button, drop, go_to, section, shows, sign_in, unfold
from tests.page.test_labelling import erasing, label_with, saving
from tests.tiny import TICKETS


@pytest.fixture
def visit(page, url):
    """Open a browser of someone's own, and sign in. Afterwards, no script has failed in any."""
    tabs, faults = [], []

    def visit(key, address="#/"):
        tabs.append(tab := page.context.browser.new_context().new_page())
        tab.set_default_timeout(60_000)
        tab.on("pageerror", lambda error: faults.append(str(error)))
        tab.goto(url + address)
        sign_in(tab, key)
        return tab

    yield visit
    for tab in tabs:
        assert tab.locator("main img").count() == 0
        tab.context.close()
    assert faults == []


def test_an_owner_keeps_to_their_tasks_and_leaves_a_record(visit, client, url):
    client.fit(TICKETS[:12], task_id="elsewhere", method="bc")
    page = visit("Service")
    expect(page.get_by_role("alert")).to_be_visible()
    sign_in(page, "Olga")
    expect(page.get_by_text("Signed in as Olga")).to_be_visible()
    drop(page, "routing.csv", [["text", "label"], *([row["text"], row["label"]] for row in TICKETS[:24])])
    page.get_by_role("radio", name="QuadCal alone").check()
    expect(page.get_by_text("Your key may use only names that match “team-*”.")).to_be_visible()
    button(page, "Fit").click()
    expect(page.get_by_role("alert")).to_contain_text("team-*")
    expect(page.get_by_role("dialog")).to_have_count(0)
    page.get_by_label("Name", exact=True).fill("team-routing")
    page.get_by_label("A note on why").fill(f"First & {MARKUP}")
    button(page, "Fit").click()
    expect(section(page, "What is live")).to_contain_text("It was made by Olga")
    expect(page.locator("#tasks a")).to_contain_text(["team-routing"])
    expect(page.locator("#tasks")).not_to_contain_text("elsewhere")

    go_to(page, "Improve")
    unfold(page, "Change the labels")
    page.get_by_label("New name for billing").fill("payments")
    page.get_by_label("A note on why").fill("The team has a new name")
    button(page, "Fit a new version").click()
    expect(section(page, "Before you promote")).to_contain_text("Renamed the label 'billing' to 'payments'.")
    button(page, "Promote version 2").click()
    page.get_by_role("dialog").get_by_label("A note on why").fill("Agreed on Monday")
    agree(page, "Make it live")
    shows(page, "version 2, live")
    go_to(page, "Versions")
    newest, first = (page.locator(".versions > li").nth(place) for place in range(2))
    for said in ("Renamed the label", "The team has a new name", "It was made from version 1 by Olga"):
        expect(newest).to_contain_text(said)
    expect(first).to_contain_text(f"First & {MARKUP}")
    expect(section(page, "Activity").locator("li")).to_contain_text(
        [
            "Agreed on Monday",
            "Olga fitted version 2 from version 1.",
            "Olga fitted version 1, and made it live.",
        ]
    )

    # A version that someone has rolled back from is not offered as the next step.
    with Client(url, "Olga") as own:
        own.activate("team-routing", 1)
    go_to(page, "Overview")
    expect(section(page, "Next step").locator(".primary")).to_be_visible()
    expect(section(page, "Next step")).not_to_contain_text("Version 2")
    go_to(page, "Versions")
    page.get_by_label("Delete version 2").click()
    agree(page, "Delete it")
    expect(page.locator(".versions > li")).to_have_count(1)
    unfold(page, "Delete the task")
    button(page, "Delete task").click()
    agree(page, "Delete it")
    expect(page.get_by_role("heading", name="New classifier")).to_be_visible()
    page.goto(f"{url}#/tasks/team-routing")
    expect(section(page, "Activity").locator("li")).to_contain_text(
        ["Olga deleted the task.", "Olga deleted version 2."]
    )
    page.goto(f"{url}#/tasks/elsewhere")
    expect(page.get_by_role("alert")).to_have_text("There is no task 'elsewhere'.")


def test_two_people_who_may_only_label(visit, page, client, url):
    client.fit(TICKETS[:24], task_id="team-inbox", method="bc", prompt={"shots": 0})
    client.add_to_pool("team-inbox", [f"{MARKUP} {number}" for number in range(60)])
    ben, refused = visit("Ben"), []
    ben.on("response", lambda response: response.status == 403 and refused.append(response.url))
    expect(ben.locator("#tasks a")).to_have_text(["team-inbox"])
    for name in ("New classifier", "Import"):
        expect(ben.get_by_role("link", name=name)).to_have_count(0)
    ben.get_by_role("link", name="Label texts").click()
    progress = ben.get_by_role("group", name="Progress")
    expect(progress).to_have_text("24 texts have a label, and 60 are left.")
    with saving(ben):
        label_with(ben, "1")
    expect(progress).to_contain_text("25 texts have a label, and 59 are left. You have labelled 1")
    with erasing(ben):
        ben.keyboard.press("ArrowLeft")
    expect(progress).to_have_text("24 texts have a label, and 60 are left.")
    ben.keyboard.press("ArrowRight")

    lena, given = visit("Lena", "#/tasks/team-inbox/versions"), {}
    for _ in range(11):
        for name, tab in (("Ben", ben), ("Lena", lena)):
            with saving(tab):
                given[label_with(tab, "2")[0]] = name
    assert len(given) == 22
    assert {row["fields"]["text"]: row["by"] for row in client.feedback_rows("team-inbox")} == given
    assert (len(client.versions("team-inbox")), refused) == (1, [])
    expect(ben.get_by_text("draft")).to_have_count(0)
    ben.reload()
    expect(progress).to_have_text("46 texts have a label, and 38 are left.")

    page.goto(f"{url}#/tasks/team-inbox/improve")
    unfold(page, "See them, oldest first")
    expect(section(page, "Labelled texts").locator("li")).to_contain_text(["by Ben", "by Lena"])
