"""Chromium, for tests that look at a page as a reader would."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from playwright.sync_api import Browser, Page, sync_playwright


@dataclass
class Visit:
    page: Page
    requests: list[str] = field(default_factory=list)  # Other than for the page itself.
    errors: list[str] = field(default_factory=list)

    def overflows(self) -> bool:
        return self.page.evaluate("document.documentElement.scrollWidth > innerWidth")

    def unfold(self) -> None:
        self.page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")


@contextmanager
def chromium() -> Iterator[Browser]:
    """The system's if there is one, or else Playwright's own."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def visit(browser: Browser, url: str, width: int = 1280) -> Iterator[Visit]:
    with browser.new_page(viewport={"width": width, "height": 900}) as page:
        seen = Visit(page)
        page.on("request", lambda request: request.url == url or seen.requests.append(request.url))
        page.on("console", lambda message: message.type == "error" and seen.errors.append(message.text))
        page.on("pageerror", lambda error: seen.errors.append(str(error)))
        page.goto(url)
        yield seen
