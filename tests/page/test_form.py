"""The form for a new classifier fits what it shows, and says what is wrong where the user is looking."""

import pytest
from playwright.sync_api import expect

from tests.page.actions import button, choose, drop, first_file, go_to, section, shows, unfold
from tests.tiny import TICKETS


def test_a_template_and_the_ticks_agree_on_what_is_read(page, client):
    rows = [[f"T-{n}", f"Case {n} is open", row["text"], row["label"]] for n, row in enumerate(TICKETS[:16])]
    drop(page, "cases.csv", [["Ticket number", "Subject", "Body", "Team"], *rows])
    expect(page.get_by_label("Name", exact=True)).to_have_accessible_description(
        "Use up to 64 lower-case letters, digits, dots, hyphens and underscores, "
        "and start with a letter or a digit."
    )
    ticks = page.get_by_role("group", name="Columns that the model reads")
    prompt, template = page.get_by_label("The prompt", exact=True), page.get_by_label("Template")
    unfold(page, "Edit the prompt")
    expect(section(page, "The prompt")).to_contain_text("It now reads {Subject} and {Body}")
    ticks.get_by_label("Subject").uncheck()
    ticks.get_by_label("Ticket number").check()
    expect(prompt).to_contain_text("Ticket number: T-")

    template.fill("Title: {Subjcet}\nTeam: {label}")
    expect(section(page, "The prompt").get_by_role("alert")).to_contain_text("Subjcet")
    expect(section(page, "The prompt").get_by_role("alert")).to_be_in_viewport()
    expect(button(page, "Fit")).to_be_disabled()
    template.fill("Title: {Subject}\n{Body}\nTeam: {label}")
    expect(prompt).to_contain_text("Title: Case")
    expect(prompt).not_to_contain_text("T-")
    assert [box.input_value() for box in ticks.locator(":checked").all()] == ["Subject", "Body"]
    expect(ticks.get_by_label("Ticket number")).to_be_disabled()

    button(page, "Give up my template").click()
    expect(prompt).to_contain_text("Ticket number: T-")
    expect(ticks.get_by_label("Ticket number")).to_be_enabled()
    page.get_by_role("radio", name="QuadCal alone").check()
    # The fit takes the template as it stands, although it has not been checked yet.
    template.fill("Title: {Subject}\nTeam: {label}")
    button(page, "Fit").click()
    shows(page, "version 1, live")
    assert all(row["Subject"].startswith("Case") for row in client.examples("cases", flat=True))


@pytest.mark.parametrize(
    ("choice", "n_examples"), [("No label applies to those", 17), ("Nobody has labelled", 12)]
)
def test_rows_without_tags_are_counted_and_learned_only_on_request(page, client, choice, n_examples):
    cells = ["late;money", "late", "money"] * 4 + [""] * 5
    name = f"half-{n_examples}"
    drop(
        page, f"{name}.csv", [["text", "labels"], *([row["text"], cell] for row, cell in zip(TICKETS, cells))]
    )
    page.get_by_role("radio", name="Any number of labels").check()
    expect(page.get_by_text("5 rows have no labels.")).to_be_visible()
    button(page, "Fit").click()
    expect(page.get_by_label("Nobody has labelled")).to_be_focused()
    expect(page.get_by_label(choice)).to_be_in_viewport()
    assert name not in [job["task_id"] for job in client.jobs()]
    page.get_by_label(choice).check()
    button(page, "Fit").click()
    shows(page, "version 1, live")
    assert client.get(name)["n_examples"] == n_examples
    go_to(page, "Report")
    expect(section(page, "Each label")).to_be_visible()
    expect(page.locator("main")).not_to_contain_text("skip_untagged")


def test_labels_can_be_typed_with_commas(page):
    choose(first_file(page), "\n".join(row["text"] for row in TICKETS[:12]).encode(), "plain.txt")
    box = page.get_by_label("The labels", exact=True)
    box.click()
    box.press_sequentially("billing, account, shipping, technical")
    expect(page.get_by_text("12 rows and 4 labels")).to_be_visible()
    expect(button(page, "Fit")).to_be_enabled()
    expect(box).to_be_focused()
    box.fill("lost, or stolen\nother")
    expect(page.get_by_label("Description of lost, or stolen")).to_be_visible()
    expect(page.get_by_text("12 rows and 2 labels")).to_be_visible()
