"""The inspector in Chromium, on real servers that want a token. The tests share one of each."""

import os
import re
import shutil
from pathlib import Path
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright
from support import postgres
from support.browsing import TOKEN
from support.serving import Server

BROWSERS = ["chromium-headless-shell", "chromium", "chromium-browser"]  # the first is the cheapest
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="package")
def browser():
    if not (path := next(filter(None, map(shutil.which, BROWSERS)), None)):
        lacking = pytest.fail if os.environ.get("RETOMA_REQUIRE_SERVERS") == "1" else pytest.skip
        lacking("These tests need chromium on PATH. On Debian: apt-get install chromium")
    with sync_playwright() as playwright:
        expect.set_options(timeout=30_000)
        launched = playwright.chromium.launch(executable_path=path, args=QUIET)
        yield launched.new_context(viewport={"width": 1280, "height": 800}, reduced_motion="reduce")
        launched.close()


def _serve(folder, db):
    """Every graph that a `flows*.py` beside this file lists in its SERVED."""
    targets = []
    for file in sorted(Path(__file__).parent.glob("flows*.py")):
        shutil.copy(file, folder)
        names = re.findall(r"\w+", file.read_text().rpartition("SERVED = ")[2])
        targets += [f"{file.name}:{name}" for name in names]
    with Server(folder, *targets, token=TOKEN, db=db) as running:
        yield running


@pytest.fixture(scope="package")
def on_sqlite(browser, tmp_path_factory):
    yield from _serve(tmp_path_factory.mktemp("inspector"), None)


@pytest.fixture(scope="package")
def on_postgres(browser, tmp_path_factory):
    yield from _serve(tmp_path_factory.mktemp("inspector"), postgres.shared().new_database())


@pytest.fixture
def server(request):
    """On SQLite, unless the test is marked `on_both`."""
    return request.getfixturevalue(f"on_{getattr(request, 'param', 'sqlite')}")


@pytest.fixture
def visit(browser, server):
    """Opens a page. An uncaught error, a breach of the policy or a request elsewhere fails the test."""
    problems = []

    def open_page(token=TOKEN, **place):
        page = browser.new_page()
        page.on("pageerror", problems.append)
        page.on("console", lambda said: "Content Security Policy" in said.text and problems.append(said.text))
        page.on("request", lambda sent: sent.url.startswith(server.url) or problems.append(sent.url))
        if token:
            page.add_init_script(f"sessionStorage.setItem('retoma.token', '{token}')")
        page.goto(f"{server.url}/#{urlencode(place)}")
        return page

    yield open_page
    for page in browser.pages:
        page.close()
    assert problems == []
