"""Opens reports in headless Chromium."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest
import tpuc
from playwright.sync_api import Browser, Page, sync_playwright
from programs import BLOCK, Show, layers


@pytest.fixture(scope="session")
def browser() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def show(browser: Browser, tmp_path: Path) -> Iterator[Show]:
    """Opens a report's page, which must raise no error and ask for no other file. The test moves its clock."""
    page, errors, requests = browser.new_page(viewport={"width": 1366, "height": 768}), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    page.clock.install(time=0)
    page.clock.pause_at(1)
    path = tmp_path / "report.html"

    def show(report: tpuc.Report) -> Page:
        report.write_html(path)
        page.goto(path.as_uri())
        return page

    yield show
    page.close()
    assert (errors, requests) == ([], [path.as_uri()])


@pytest.fixture(scope="session")
def block() -> tpuc.Program:
    return tpuc.compile(BLOCK)


@pytest.fixture(scope="session")
def unrolled() -> tpuc.Report:
    return tpuc.compile(layers(30), opt_level=0).report
