"""From a judge's file to a pass rate, in real Chromium."""

from playwright.sync_api import expect

from tests.page.actions import button, first_file, go_to, section, unfold
from tests.pipeline.test_features import judged


def test_a_judges_file_is_fitted_tried_and_estimated(page, client, tmp_path):
    rows = [row | {"label": row["label"] * (n < 100)} for n, row in enumerate(judged(600))]
    lines = [",".join(map(str, row)) for row in [rows[0], *(own.values() for own in rows)]]
    (file := tmp_path / "judged.csv").write_text("\n".join(lines))
    first_file(page).set_input_files(file)
    prompt = page.get_by_label("The prompt", exact=True)
    expect(prompt).to_contain_text("strict is read as a number (1 to 5), with 0 missing")
    page.get_by_role("group", name="Columns of numbers").get_by_role("checkbox", name="amount").uncheck()
    expect(prompt).not_to_contain_text("amount")
    page.get_by_label("Name", exact=True).fill("judged")
    page.get_by_role("button", name="Fit").click()
    go_to(page, "Report")
    expect(section(page, "Each column")).to_contain_text("lenient", timeout=60_000)

    go_to(page, "Overview")
    page.get_by_label("Strict").fill("5")
    page.get_by_label("Lenient").fill("pass")
    button(page, "Predict").click()
    expect(section(page, "What is live")).to_contain_text("1 prediction")
    go_to(page, "Report", "Live traffic")
    expect(section(page, "Drift")).to_contain_text("1 prediction")

    unfold(page, "Estimate the true shares")
    page.get_by_label("The batch to estimate").set_input_files(file)
    page.get_by_label("This task's examples were drawn").check()
    page.get_by_label("Estimate for each value of").select_option("lenient")
    button(page, "Estimate").click()
    expect(page.get_by_text("100 labelled rows are a random sample of the batch")).to_be_visible()
    expect(page.get_by_role("group", name="The shares in each slice")).to_contain_text("a shift in shares")
    client.delete("judged")
