"""From keeping live inputs to their accuracy, and to trying a version on them."""

from playwright.sync_api import expect

from tests.page.actions import (
    MARKUP,
    agree,
    button,
    choose,
    exchange,
    go_to,
    percent,
    run_snippet,
    section,
    shows,
    unfold,
)
from tests.tiny import TICKETS

TRAFFIC = [{"id": f"T-{n}", "text": MARKUP + row["text"]} for n, row in enumerate(TICKETS[30:70])]
TRUTHS = [[f"T-{n}", row["label"]] for n, row in enumerate(TICKETS[30:70])]


def send_labels(page, rows):
    choose(page.get_by_label("A file of labelled texts"), [["id", "label"], *rows])
    return exchange(page, "/feedback", button(page, "Save the rows"))[1]


def test_live_traffic_is_kept_labelled_and_tried_on(page, client, url):
    client.fit(TICKETS[:24], task_id="served", method="none", prompt={"shots": 0})
    page.goto(f"{url}#/tasks/served/improve")
    unfold(page, "Add labelled texts from a file")
    send_labels(page, TRUTHS[:1])
    expect(page.get_by_role("alert")).to_contain_text("has kept no inputs")
    expect(page.get_by_role("alert")).not_to_contain_text("/logging")
    go_to(page, "Versions")
    unfold(page, "Try it on live traffic")
    button(page, "Try version 1 on them").click()
    expect(page.get_by_role("alert")).to_contain_text("has kept no inputs")
    go_to(page, "Report", "Live traffic")
    page.get_by_role("link", name="Keep some inputs").click()
    keeping = section(page, "Keep live inputs")
    expect(keeping).to_contain_text("This is off")
    page.get_by_label("Days to keep each one").fill("7")
    button(page, "Start keeping inputs").click()
    assert "will store their whole texts" in agree(page, "Keep them")
    expect(keeping).to_contain_text("It keeps 100% of inputs for 7 days.")

    client.predict("served", TRAFFIC)
    go_to(page, "Improve")
    expect(section(page, "Unlabelled texts")).to_contain_text("holds 40 texts")
    assert send_labels(page, [*TRUTHS[:20], ["T-999", "billing"]])["accepted"] == 20
    expect(page.get_by_text("No logged row has 1 of these 21 IDs")).to_be_visible()
    page.get_by_label("How were these rows chosen?").select_option("selected")
    assert send_labels(page, TRUTHS[20:25])["accepted"] == 5
    live = client.live("served")
    assert live["n_labelled"] == 20
    accuracy = percent(live["accuracy"]["value"])
    go_to(page, "Overview")
    expect(section(page, "What is live")).to_contain_text(f"On live traffic it is right {accuracy}")
    go_to(page, "Report", "Live traffic")
    expect(page.get_by_label("Live accuracy by version").locator("td")).to_contain_text(
        ["Version 1", "40", "20", accuracy]
    )
    expect(page.get_by_label("Live accuracy by day").locator("td").first).to_have_text(*live["by_day"])

    client.refit("served", method="bc", activate=False)
    page.goto(f"{url}#/tasks/served/2/versions")
    shows(page, "version 2, not live")
    unfold(page, "Try it on live traffic")
    shadow = exchange(page, "/evaluate", button(page, "Try version 2 on them"))[1]["shadow"]
    assert shadow["n_changed"] > 0
    expect(page.get_by_text(f"would change {shadow['n_changed']} of 40 answers")).to_be_visible()
    texts = [row["text"] for row in shadow["changed_rows"]]
    expect(page.get_by_label("Changed rows").locator(".text")).to_have_text(texts)

    page.goto(f"{url}#/tasks/served/connect")
    unfold(page, "Send back the right answers")
    run_snippet(page, "Python, with an ID")
    assert client.live("served")["n_labelled"] == 21
    button(page, "Stop keeping inputs").click()
    agree(page, "Stop")
    expect(keeping).to_contain_text("This is off")
    assert client.logging("served")["share"] == 0
