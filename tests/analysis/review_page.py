"""The review page, served on a free loopback port and opened in Chromium."""

import json
import shutil
import threading
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from newsim.analysis.review.server import create_app, create_server

requires_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
expect.set_options(timeout=60_000)


@contextmanager
def open_review_page(output_directory, locale="en-US"):
    """Yield a Playwright page that shows the queue of `output_directory`. A script error fails the test."""
    server, errors = create_server(create_app(str(output_directory), "Asia/Shanghai"), 0), []
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(base_url=f"http://{server.host}:{server.port}", locale=locale)
            page.set_default_timeout(60_000)
            page.on("pageerror", lambda error: errors.append(error))
            page.goto("/")
            yield page
    finally:
        server.shutdown()
    assert errors == []


def press_keys(page, *keys):
    """Press `keys`, and wait until what they started is saved and shown."""
    for key in keys:
        page.keyboard.press(key)
    expect(page.locator("body")).not_to_have_attribute("aria-busy", "true")
    page.wait_for_load_state()


def list_shown_ids(page):
    return page.locator("article:visible").evaluate_all("cards => cards.map(card => JSON.parse(card.dataset.id))")


def decide(page, comment_id, action):
    """Apply `action`, which is keep or confirm, to a comment that the page shows."""
    page.locator(f"article[data-id={json.dumps(json.dumps(comment_id), ensure_ascii=False)}] .text").click()
    press_keys(page, {"keep": "k", "confirm": "c"}[action])
