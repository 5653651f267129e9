"""A real Chromium, which fails any test that logs an error or asks for anything outside this machine."""

import importlib
import os
import shutil
from urllib.parse import urlsplit

import pytest

REQUIRED = bool(os.environ.get("REQUIRE_BROWSER"))  # CI sets it, so that these tests cannot be skipped there

if not REQUIRED and not importlib.util.find_spec("playwright"):
    collect_ignore_glob = ["test_*.py"]


# Not for the whole session: Playwright keeps an event loop running, which other tests would trip over.
@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    chromium = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if chromium is None:
        (pytest.fail if REQUIRED else pytest.skip)("there is no Chromium on the PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    context = browser.new_context(viewport={"width": 1400, "height": 1100})
    context.grant_permissions(["clipboard-read", "clipboard-write"])
    complaints = []

    def refuse(route):
        complaints.append(f"request for {route.request.url}")
        route.abort()

    def note(text, origin):
        if "/static/notebook/" not in origin:  # Notebook 7 logs errors of its own on every page
            complaints.append(text)

    context.route(lambda url: urlsplit(url).hostname not in (None, "127.0.0.1"), refuse)
    page = context.new_page()
    page.on("pageerror", lambda error: note(str(error), error.stack or ""))
    page.on("console", lambda message: message.type == "error" and note(message.text, message.location["url"]))
    yield page
    pwned = page.evaluate("window.pwned")
    seen = list(complaints)
    context.close()
    assert (seen, pwned) == ([], None)
