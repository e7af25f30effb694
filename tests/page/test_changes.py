"""The page while other people change the task: pauses, renames, stale tabs and erasures."""

import pytest
from playwright.sync_api import expect

from tests.page.actions import (
    MARKUP,
    agree,
    button,
    choose,
    first_file,
    make_live,
    predict,
    section,
    shows,
    sign_in,
    unfold,
)
from tests.page.test_labelling import erasing, label_with, saving, shown_text, specimen
from tests.tiny import TICKETS

ROWS = [row | {"id": f"T-{number}"} for number, row in enumerate(TICKETS[:24])]
POOL = [f"{MARKUP} {number}" for number in range(14)]
SWAP = {"billing": "account", "account": "billing"}


@pytest.fixture
def task(client, request):
    """The name of a new task with a pool."""
    task = request.node.name
    client.fit(ROWS, task_id=task, method="bc", prompt={"shots": 1})
    client.add_to_pool(task, POOL)
    yield task
    client.delete(task)


def answer(page, label):
    text, _ = shown_text(page)
    with page.expect_response(lambda response: response.url.endswith("/feedback") and response.ok):
        page.get_by_role("option", name=label).click()
    return text


def meanings(client, task):
    return [row["current_label"] for row in client.feedback_rows(task)]


def test_two_people_label_and_one_pauses(page, client, url, task):
    # A clock belongs to a whole context, so the person who pauses has their own.
    slow = page.context.browser.new_context().new_page()
    slow.clock.install()
    slow.goto(f"{url}#/tasks/{task}/label")
    sign_in(slow)
    first, _ = shown_text(slow)
    client.feedback(task, [{"text": first, "label": "account"}])
    answer(slow, "billing")
    expect(slow.get_by_text("An earlier answer for this text was")).to_contain_text("account")
    client.feedback(task, [{"text": first, "label": "billing"}])
    mine = client.feedback_rows(task)[1]
    with erasing(slow) as removal:
        slow.keyboard.press("ArrowLeft")
    assert removal.value.url.endswith(mine["row"])

    slow.clock.fast_forward("12:00")
    expect(specimen(slow)).to_be_hidden()
    page.goto(f"{url}#/tasks/{task}/label")
    taken = {first, *(answer(page, "shipping") for _ in range(9))}
    button(slow, "Continue with fresh texts").click()
    assert {label_with(slow, "ArrowRight")[0] for _ in range(4)} == set(POOL) - taken
    slow.context.close()

    page.goto(f"{url}#/tasks/{task}/improve")
    unfold(page, "See them, oldest first")
    expect(page.locator("li", has_text="It contradicts an earlier answer")).to_contain_text(["account"])


def test_answers_follow_a_rename_and_are_stored_once(page, client, url, task):
    page.goto(f"{url}#/tasks/{task}/label")
    expect(specimen(page)).to_be_visible()
    client.refit(task, relabel=SWAP | {"shipping": "parcels"})
    page.route("**/feedback", lambda route: (route.fetch(), route.abort()), times=1)
    answer(page, "billing")
    assert meanings(client, task) == ["account"]
    client.delete_version(task, 1)
    answer(page, "shipping")
    # With that version gone, nothing says for sure what a swapped name meant.
    page.get_by_role("option", name="billing").click()
    expect(page.get_by_role("alert")).to_contain_text("the labels have changed")
    button(page, "Discard it").click()
    assert meanings(client, task) == ["account", "parcels"]
    for _ in range(5):
        label_with(page, "ArrowRight")
    button(page, "Show the new labels").click()
    expect(page.get_by_role("option", name="parcels")).to_be_visible()


def test_a_stale_tab(page, client, url, task):
    client.refit(task, relabel=SWAP, activate=False)
    page.goto(f"{url}#/tasks/{task}/2")
    page.get_by_label("Text", exact=True).fill("Hello")
    predict(page)
    page.get_by_label("The right label is").select_option("billing")
    with saving(page):
        button(page, "Save the right answer").click()
    assert meanings(client, task) == ["account"]

    client.refit(task, method="cc")
    make_live(page, "Promote version 2")
    expect(page.get_by_text("Version 3 is live now, and this page last saw version 1.")).to_be_visible()
    assert client.get(task)["version"] == 3
    button(page, "Make version 2 live anyway").click()
    shows(page, "version 2, live")


def test_an_erasure(page, client, url, task):
    shown = client.get(task)["prompt"]["demonstrations"][0]["text"]
    other = next(row for row in ROWS if row["text"] != shown)
    page.goto(f"{url}#/tasks/{task}/versions")
    unfold(page, "Erase texts")
    button(page, "Erase").click()
    expect(page.get_by_role("alert")).to_have_text("Give a text or an ID first.")
    page.get_by_label("One whole text to erase").fill("\n".join(shown.split()))
    page.get_by_label("IDs of rows to erase").fill(other["id"])
    button(page, "Erase").click()
    asked = agree(page, "Erase them")
    assert asked.startswith(f"Erase 1 text and 1 ID from {task}")
    assert "goes live at once" in asked
    expect(section(page, "What was erased").locator("p")).to_contain_text(
        ["Erased 2 rows", "Version 1 showed an erased text", "Version 2 was fitted"]
    )
    page.get_by_role("link", name="Go to the task").click()
    shows(page, "version 2, live")
    assert not {shown, other["text"]} & {row["text"] for row in client.examples(task, flat=True)}


def test_several_labels_from_descriptions(page, client, url):
    choose(first_file(page), "\n".join(POOL).encode(), "untagged.txt")
    page.get_by_label("The labels", exact=True).fill("late\nmoney")
    page.get_by_role("radio", name="Any number of labels").check()
    expect(page.get_by_label("Share of late")).to_have_count(0)
    page.get_by_label("Description of late").fill("A parcel is late")
    page.keyboard.press("Tab")
    button(page, "Fit").click()
    shows(page, "version 1, live")
    client.feedback("untagged", [{"text": text, "labels": ["late"]} for text in POOL[:2]])
    client.refit("untagged", feedback=True)
    page.goto(f"{url}#/tasks/untagged")
    expect(page.get_by_text("2 labelled examples and 12 unlabelled texts")).to_be_visible()
