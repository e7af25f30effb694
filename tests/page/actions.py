"""What a user does in the page."""

import csv
import io
import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from urllib.parse import urljoin

import pytest
from playwright.sync_api import expect

KEY = "s3cret"
MARKUP = "<img src=x onerror=document.title='run'>"
# Each person's key is their name.
TEAM = {"Olga": "admin", "Ben": "label", "Lena": "label", "Service": "predict"}


def sign_in(page, key=KEY):
    expect(page.get_by_label("API key")).to_be_focused()
    page.keyboard.type(key)
    page.keyboard.press("Enter")


def section(page, title):
    return page.locator("section").filter(has=page.locator("h2", has_text=re.compile(re.escape(title))))


def button(page, name):
    return page.locator("button").and_(page.get_by_text(name, exact=True))


def unfold(page, title):
    page.locator("summary", has_text=title).first.click()


def as_csv(rows):
    file = io.StringIO()
    csv.writer(file).writerows(rows)
    return file.getvalue()


def choose(control, rows, name="rows.csv"):
    content = rows if isinstance(rows, bytes) else as_csv(rows).encode()
    control.set_input_files({"name": name, "mimeType": "application/octet-stream", "buffer": content})


def first_file(page):
    return page.locator(".drop input")


def drop(page, name, rows):
    script = (
        "([name, text]) => { const d = new DataTransfer(); d.items.add(new File([text], name)); return d; }"
    )
    page.dispatch_event(".drop", "drop", {"dataTransfer": page.evaluate_handle(script, [name, as_csv(rows)])})


def tab_to(page, target):
    element = target.element_handle()
    for _ in range(60):
        if element.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail("It cannot be reached by keyboard.")


def shows(page, status):
    expect(page.locator("h1 + .badge")).to_have_text(status)


def go_to(page, *parts):
    """Follow the links to a part of the task, and to a view of that part."""
    for part in parts:
        link = page.locator("main nav").get_by_role("link", name=part)
        link.click()
        expect(link).to_have_attribute("aria-current", "page")


def agree(page, action):
    """Answer the question that the page asks before a change, and return its text."""
    dialog = page.get_by_role("dialog")
    text = dialog.inner_text()
    button(dialog, action).click()
    return text


def make_live(page, name):
    button(page, name).first.click()
    return agree(page, "Make it live")


@contextmanager
def holding(page, pattern):
    """Hold back the requests to a route, and let them go when the block ends."""
    held = []
    page.route(pattern, lambda route: held.append(route))
    yield held
    for route in held:
        route.continue_()
    page.unroute(pattern)


def exchange(page, route, control):
    """Click a control, and return the request that it sends to a route with the answer."""
    with page.expect_response(lambda response: response.url.endswith(route)) as waiting:
        control.click()
    return waiting.value.request, waiting.value.json()


def predict(page):
    request, answer = exchange(page, "/predict", button(page, "Predict"))
    return request.post_data_json, answer["predictions"][0]


def run_snippet(page, language):
    """Copy the code, run it, and return what it prints. That is JSON for curl."""
    page.get_by_label(f"Copy {language}", exact=True).click()
    code = page.evaluate("navigator.clipboard.readText()")
    assert KEY not in code
    command = ["sh" if language == "curl" else sys.executable, "-c", code]
    keys = {"env": os.environ | {"QUADCAL_API_KEY": KEY}, "capture_output": True, "text": True}
    printed = subprocess.run(command, check=True, **keys).stdout
    return json.loads(printed) if language == "curl" else printed.strip()


def count_jobs(page, task_id):
    address = urljoin(page.url, f"jobs?task_id={task_id}")
    return len(page.request.get(address, headers={"Authorization": f"Bearer {KEY}"}).json()["items"])


def percent(share):
    """Write a share as the page does, which never rounds one to impossible or certain."""
    shown = f"{int(100 * share + 0.5)}%"
    return {"0%": "<1%", "100%": ">99%"}.get(shown, shown) if 0 < share < 1 - 1e-12 else shown
