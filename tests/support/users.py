"""Serving tests/server/users/guarded.py, and calling it as one of its users."""

import json
from pathlib import Path

import httpx
from support.serving import Server
from support.warm import TESTS

PROJECT = TESTS / "server" / "users" / "guarded.py"
PROOF = "knows-the-word"


def write_project(folder, **http):
    project = {
        "graphs": {name: f"{PROJECT}:{name}" for name in ("who", "spends")},
        "auth": {"path": f"{PROJECT}:auth"},
        "http": {"app": f"{PROJECT}:app", **http},
    }
    (path := Path(folder) / "langgraph.json").write_text(json.dumps(project))
    return str(path)


class Guarded(Server):
    """Its own `http` and `client` are the operator's."""

    def __init__(self, folder, *options, db=None, **http):
        super().__init__(
            folder, write_project(folder, **http), *options, token="the-token-of-the-tests", db=db
        )
        self._users = {}

    def user(self, name):
        """With None, a stranger."""
        if name not in self._users:
            headers = {"Authorization": f"Bearer {name}-{PROOF}"} if name else {}
            self._users[name] = httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False)
        return self._users[name]

    def __exit__(self, *error):
        for client in self._users.values():
            client.close()
        super().__exit__(*error)


def ok(reply):
    assert reply.is_success, reply.text
    return reply.json() if reply.content else None


def run(user, thread, how="/wait", *, headers=None, **body):
    body = {
        "assistant_id": "who",
        "if_not_exists": "create",
        **({} if "command" in body else {"input": {}}),
        **body,
    }
    return user.post(f"/threads/{thread}/runs{how}", json=body, headers=headers)
