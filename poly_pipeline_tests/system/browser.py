"""Chromium on one local server, and nothing else."""

import os
from contextlib import contextmanager
from pathlib import Path

from poly_pipeline_tests.system.processes import program

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextmanager
def page_on(url):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.set_default_timeout(60_000)
        page.route("**/*", lambda route: route.continue_() if route.request.url.startswith(url) else route.abort())
        try:
            yield page
        finally:
            browser.close()


def see(page, text, picture):
    """Waits for a text. The picture is kept in the folder that SCREENSHOTS names, if any."""
    try:
        page.get_by_text(text).first.wait_for()
    finally:
        if folder := os.environ.get("SCREENSHOTS"):
            page.wait_for_timeout(3000)
            page.screenshot(path=Path(folder, f"{picture}.png"))
