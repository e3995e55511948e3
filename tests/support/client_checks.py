"""The register of checks for the official client's methods, and the project that they are run against.

@checks("threads.count")          # in a file tests/server/client_methods/checks_*.py
def counts(client, served): ...   # `served` is the `Server`, which all checks share, so use ids of your own
"""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

import httpx
import pytest
from support.serving import Server
from support.warm import TESTS

FOLDER = TESTS / "server" / "client_methods"
GRAPHS = "echo looks asks gated pays nested made managed"
CHECKS = []
KEY = "a2V5IG9mIHRoZSB0ZXN0cywgMzIgYnl0ZXMgbG9uZyE="


def checks(*methods):
    def register(check):
        CHECKS.append((check, methods))
        return check

    return register


def unique():
    return uuid4().hex


@contextmanager
def refused(status, words=""):
    with pytest.raises(httpx.HTTPStatusError) as caught:
        yield
    assert caught.value.response.status_code == status, caught.value.response.text
    assert words in caught.value.response.json()["detail"]


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.posts.append(
            (self.path, json.loads(self.rfile.read(int(self.headers["content-length"]))))
        )
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def serving(folder, db):
    """With an encryption key. `server.hooks` is an address for webhooks, and `server.posts` what it got."""
    project = {
        "graphs": {name: f"{FOLDER / 'project.py'}:{name}" for name in GRAPHS.split()},
        "checkpointer": {"ttl": {"default_ttl": 600, "strategy": "delete", "sweep_interval_minutes": 60}},
    }
    (folder / "langgraph.json").write_text(json.dumps(project))
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        threading.Thread(target=receiver.serve_forever, daemon=True).start()
        hooks, env = f"http://127.0.0.1:{receiver.server_port}/hooks", {"RETOMA_ENCRYPTION_KEYS": KEY}
        try:
            with Server(folder, "langgraph.json", "--allow-webhook", hooks, db=db, env=env) as server:
                server.hooks = hooks
                server.posts = receiver.posts = []
                yield server
                assert "Traceback" not in server.log, server.log
        finally:
            receiver.shutdown()
