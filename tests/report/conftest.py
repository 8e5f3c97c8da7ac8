import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.report.browsing import QUIET, Tab

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert chromium, "these tests need Chromium on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def tab(browser):
    """Fails the test if the page logs an error, or asks any other server for anything."""
    tab = Tab(browser)
    yield tab
    tab.page.close()
    assert not tab.errors
    assert not tab.foreign_requests
