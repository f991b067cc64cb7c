import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.rig import program

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=90_000)
    chromium = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def visit(browser):
    """Opens a page, and fails the test if it has an error, breaks its own policy or asks for anything elsewhere."""
    contexts, faults = [], []

    def open_page(url, **options):
        contexts.append(browser.new_context(**{"viewport": {"width": 1200, "height": 800}} | options))
        page, origin = contexts[-1].new_page(), url.partition("?")[0]
        page.set_default_timeout(90_000)
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: request.url.startswith(origin) or faults.append(request.url))
        page.goto(url)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not faults
