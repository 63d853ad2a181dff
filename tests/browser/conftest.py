"""A browser, and real servers for it. A script error or a request to another host fails any test."""

from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser.designer import PATIENCE_MILLISECONDS, Designer, launch, missing_part, new_context
from tests.support.server import Server
from tests.support.services import unavailable


# Playwright holds this thread's event loop while it is open, so it must not outlive a module.
@pytest.fixture(scope="module")
def window():
    """One for a whole module, since opening it costs more than most tests."""
    if reason := missing_part():
        unavailable(reason)
    expect.set_options(timeout=PATIENCE_MILLISECONDS)
    faults = []
    with sync_playwright() as playwright, launch(playwright) as browser:
        context = new_context(browser)
        context.new_page()  # A window closes with its last tab.
        context.on("weberror", lambda thrown: faults.append(thrown.error))
        context.on(
            "console", lambda line: "Content Security Policy" in line.text and faults.append(line.text)
        )
        context.on("request", lambda request: is_foreign(request.url) and faults.append(request.url))
        yield context, faults


def is_foreign(url):
    return urlsplit(url).hostname not in ("127.0.0.1", None)


@pytest.fixture
def page(window):
    context, faults = window
    faults.clear()
    context.clear_cookies()
    yield context.new_page()
    for tab in context.pages[1:]:
        tab.close()
    assert faults == []


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("served")) as running:
        yield running


@pytest.fixture
def empty_server(tmp_path):
    with Server(tmp_path / "project") as running:
        yield running


@pytest.fixture
def ui(page, server):
    return Designer(page, server).sign_in()
