from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from playwright.sync_api import Page, sync_playwright

from lab.programs import chromium
from lab.servers import Missing


@contextmanager
def open_page(**options: Any) -> Iterator[tuple[Page, list[str]]]:
    """A page, and the errors that its console has shown. `options` are Playwright's, like `color_scheme`."""
    if not chromium():
        raise Missing("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium(), args=["--disable-gpu", "--disable-quic"])
        page = browser.new_page(**{"viewport": {"width": 1400, "height": 900}, **options})
        errors: list[str] = []
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
        yield page, errors
        browser.close()


def log_in(page: Page, url: str, name: str, password: str) -> None:
    page.context.clear_cookies()
    page.goto(url)
    page.fill("[name=username]", name)
    page.fill("[name=password]", password)
    page.click("[type=submit]")
    page.wait_for_selector("#menu")
