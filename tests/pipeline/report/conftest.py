import re
import shutil

import pytest

from tests.pipeline.report.reader import Reader

CHROMIUM_FLAGS = ["--disable-background-networking", "--disable-component-update", "--enable-unsafe-swiftshader"]


@pytest.fixture(scope="package")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)


@pytest.fixture
def visit(browser):
    """Opens a page offline; any error in it, or any request beyond it, fails the test."""
    tab, faults = browser.new_page(offline=True), []
    tab.set_default_timeout(120_000)
    tab.on("pageerror", faults.append)
    tab.on("console", lambda message: message.type == "error" and faults.append(message.text))
    tab.on("request", lambda request: re.match("file:|data:|blob:", request.url) or faults.append(request.url))

    def open_page(page, width=1280, height=720):
        tab.set_viewport_size({"width": width, "height": height})
        tab.goto(page.as_uri())
        return Reader(tab).wait()

    yield open_page
    tab.close()
    assert not faults
