import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.support.needs import need


@pytest.fixture(scope="module")
def browser():
    need(path := shutil.which("chromium"), "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])


@pytest.fixture
def visit(browser):
    """Opens a page, which must raise no error, log nothing and fetch nothing."""
    pages, problems = [], []

    def open_page(path, **device):
        pages.append(page := browser.new_page(offline=True, **device))
        for event in ("pageerror", "console", "dialog"):
            page.on(event, lambda problem: problems.append(problem))
        page.on("request", lambda sent: sent.is_navigation_request() or problems.append(sent))
        page.goto(path.as_uri())
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not problems
