"""Chromium, to look at pages as a reader would: `with chromium() as browser, visit(browser, path) as page`."""

import contextlib
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.support.services import program


@contextlib.contextmanager
def chromium():
    executable = program("chromium", "to test the HTML pages")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable)
        try:
            yield browser
        finally:
            browser.close()


@contextlib.contextmanager
def visit(browser, place, scheme="light", width=1100):
    """Open a file or a loopback URL. Fails if the page logs an error, opens a dialog, or fetches anything."""
    page = browser.new_page(color_scheme=scheme, viewport={"width": width, "height": 900})
    trouble = []
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or trouble.append(request.url))
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    try:
        page.goto(place.as_uri() if isinstance(place, Path) else place)
        yield page
        assert not trouble
    finally:
        page.close()


def is_on_screen(page, selector):
    """Whether the first line of the first match can be seen without scrolling anything."""
    return page.locator(selector).first.evaluate(
        """element => {
            const box = element.getClientRects()[0];
            return !!box && element.contains(document.elementFromPoint(box.left + 4, box.top + 10));
        }"""
    )
