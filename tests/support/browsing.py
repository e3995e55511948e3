"""What the inspector's browser tests share. Their fixtures are in tests/server/inspector/conftest.py."""

from urllib.parse import quote

import pytest
from playwright.sync_api import expect

TOKEN = "a-token-for-these-tests-only"
HTML = '<img src=x onerror="document.title=1"><b id=live>bold</b><script>document.title=1</script>'

on_both = pytest.mark.parametrize("server", ["sqlite", "postgres"], indirect=True)


def run(server, graph, thread, value):
    """Until it pauses, fails or ends."""
    body = {"assistant_id": graph, "input": {"value": value}, "if_not_exists": "create"}
    server.http.post(f"/threads/{quote(thread, safe='')}/runs/wait", json=body).raise_for_status()


def values(server, thread):
    return server.client.threads.get_state(thread)["values"]


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def shows(page, status):
    expect(page.locator(".title .badge")).to_have_text(status)


def card_of(page, thread):
    """In the inbox."""
    return page.get_by_role("article").filter(has=page.get_by_role("link", name=thread, exact=True))
