"""A server with keys, under a prefix where nginx is installed, and a Chromium for each test file."""

import json
import re
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from quadcal.cli.launch import launch
from quadcal.client import Client
from tests.deploy.stack import gateway, services
from tests.page.actions import KEY, TEAM, sign_in
from tests.programs import program

QUIET = [
    "--no-first-run",
    *(f"--disable-{name}" for name in ("gpu", "quic", "background-networking", "component-update", "sync")),
]
# These show that a value was missing, or that a message still speaks of the API's options.
LEAKS = re.compile(
    r"NaN|undefined|\[object|\bnull\b|\bfalse\b|_column|_separator|per_class|_curve|POST |PUT "
)

expect.set_options(timeout=60_000)


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("page-store")


@pytest.fixture(scope="session")
def url(model_folder, encoder_folder, store, tmp_path_factory):
    flags = "--model", model_folder, "--encoder", encoder_folder, "--store", str(store), "--api-key", KEY
    keys = [{"name": name, "key": name, "role": role, "tasks": ["team-*"]} for name, role in TEAM.items()]
    (keys_file := tmp_path_factory.mktemp("keys") / "keys.json").write_text(json.dumps(keys))
    flags += "--keys-file", str(keys_file)
    program("chromium")
    try:
        program("nginx")
        service = services(QUADCAL_ROOT_PATH="/ml")["gateway"]
    except pytest.skip.Exception:
        service = None
    with launch("serve", *flags, "--root-path", "/ml" if service else "") as api, ExitStack() as stack:
        if service:
            front = stack.enter_context(gateway(service, api.url, tmp_path_factory.mktemp("gateway")))
        yield str(front.base_url.join("/ml/")) if service else api.url + "/"


@pytest.fixture(scope="module")
def client(url):
    """A client. Afterwards, the file's tasks are deleted, so that the next file's are in sight."""
    with Client(url, KEY) as client:
        yield client
        for task in client.calibrators():
            client.delete(task["task_id"])


@pytest.fixture(scope="module")
def tab(url):
    """A tab that has signed in by keyboard, after one wrong key."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)
        page = browser.new_context(permissions=["clipboard-read", "clipboard-write"]).new_page()
        page.set_default_timeout(60_000)
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(url)
        sign_in(page, "wrong")
        expect(page.get_by_role("alert")).to_have_text("The key is not valid.")
        sign_in(page)
        expect(page.get_by_role("heading", name="New classifier")).to_be_visible()
        yield page


@pytest.fixture
def page(tab, url):
    """The tab. Afterwards: no script failed, no text became markup, and no other address was asked."""
    faults, asked = [], []
    listeners = {
        "pageerror": lambda error: faults.append(str(error)),
        "console": lambda message: "Content Security" in message.text and faults.append(message.text),
        "request": lambda request: asked.append(request.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.set_viewport_size({"width": 1280, "height": 720})
    tab.goto(url + "#/")
    expect(tab.get_by_role("heading", name="New classifier")).to_be_visible()
    if (clear := tab.get_by_role("button", name="Clear the form")).is_visible():
        clear.click()
        expect(clear).to_be_hidden()
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    tab.unroute_all()
    assert not LEAKS.findall(tab.inner_text("body"))
    assert tab.locator("main img, nav img").count() == 0
    assert (faults, [each for each in asked if not each.startswith(url)]) == ([], [])
