"""`retoma serve` itself: what it refuses to start with, read-only mode, the webhook and --temporal."""

import base64
import hashlib
import hmac
import json
import queue
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from langgraph_sdk.errors import PermissionDeniedError, UnprocessableEntityError
from support import postgres
from support.cli import Cli
from support.serving import Server
from support.temporal import Temporal, Workers

from retoma.cli._errors import UsageError
from retoma.cli.serve import _safety, _webhooks
from retoma.graph._targets import TargetError
from retoma.server import _graphs

KEY = b"twenty-four-bytes-of-key"


@pytest.mark.parametrize(
    ("host", "hosts", "origins", "token", "reason"),
    [
        ("0.0.0.0", [], [], "", "needs a token"),
        ("127.0.0.1", ["agents.example"], [], "", "needs a token"),
        ("127.0.0.1", [], [], "short", "16 or more"),
        ("127.0.0.1", [], ["*"], "", "one site"),
        ("127.0.0.1", [], ["http://[x"], "", "one site"),
    ],
)
def test_unsafe_options_are_refused(monkeypatch, host, hosts, origins, token, reason):
    monkeypatch.setenv("RETOMA_TOKEN", token)
    with pytest.raises(UsageError, match=reason):
        _safety(host, hosts, origins, 1)


def test_a_webhook_needs_a_secret(monkeypatch):
    monkeypatch.delenv("RETOMA_WEBHOOK_SECRET", raising=False)
    with pytest.raises(UsageError, match="RETOMA_WEBHOOK_SECRET"):
        _webhooks("http://localhost/hook", [])
    with pytest.raises(UsageError, match="takes an http"):
        _webhooks("http://localhost:99999/hook", [])
    with pytest.raises(UsageError, match="--allow-webhook takes"):
        _webhooks(None, ["https://*.example/hooks"])


def test_a_listed_webhook_allows_only_its_own_site(monkeypatch):
    monkeypatch.delenv("RETOMA_WEBHOOK_SECRET", raising=False)
    allows = _webhooks(None, ["https://app.example"]).allows
    assert allows("HTTPS://App.Example:443/any?key=1")
    others = ("http://app.example", "https://app.example:8443", "https://app.example.other.example", "/any")
    assert not any(map(allows, [*others, "https://app.example@other.example"]))


@pytest.mark.parametrize(
    ("project", "reason"),
    [
        ({}, "names no graph"),
        ({"graphs": {"a": "a.py:b"}, "env": {"A": "\0"}}, "Cannot load"),
        ({"graphs": {"a": "a.py:b"}, "encryption": {"path": "x"}}, "RETOMA_ENCRYPTION_KEYS"),
        ({"graphs": {"a": "a.py:b"}, "checkpointer": {"serde": {"allowed_json_modules": []}}}, "serde"),
    ],
)
def test_a_project_file_that_cannot_be_honoured_is_refused(tmp_path, project, reason):
    (tmp_path / "langgraph.json").write_text(json.dumps(project))
    with pytest.raises(TargetError, match=reason):
        _graphs.load([str(tmp_path / "langgraph.json")])


def test_a_graph_in_a_package_keeps_its_relative_imports(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    cli = Cli(tmp_path)
    cli.write("src/served_package/__init__.py", "")
    cli.write("src/served_package/parts.py", "from retoma import START, StateGraph")
    flow = 'from .parts import *\ngraph = StateGraph(dict).add_node("n", dict).add_edge(START, "n")'
    cli.write("src/served_package/flow.py", flow)
    project = cli.write(
        "langgraph.json", '{"graphs": {"agent": {"path": "./src/served_package/flow.py:graph"}}}'
    )
    assert _graphs.load([str(project)])["agent"].graph.invoke({"x": 1}) == {"x": 1}


def test_a_graph_imports_from_the_local_dependencies_of_its_project(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    cli = Cli(tmp_path)
    cli.write("served_parts.py", "from retoma import START, StateGraph")
    flow = 'from served_parts import *\ngraph = StateGraph(dict).add_node("n", dict).add_edge(START, "n")'
    cli.write("flows/served_flow.py", flow)
    project = {"dependencies": [".", "numpy"], "graphs": {"agent": "./flows/served_flow.py:graph"}}
    graphs = _graphs.load([str(cli.write("langgraph.json", json.dumps(project)))])
    assert graphs["agent"].graph.invoke({"x": 1}) == {"x": 1}


def test_a_missing_extra_says_what_to_install(tmp_path):
    script = (
        "import sys; sys.modules['uvicorn'] = None; from retoma.cli import main; sys.exit(main(['serve']))"
    )
    ended = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 1 and "`server` extra" in " ".join(ended.stderr.split())


def test_with_no_graph_it_reads_and_changes_nothing(tmp_path, served):
    with Cli(tmp_path) as cli:
        assert "no journal" in cli("serve", "--port", 0, "--db", "runs.db", code=2).err
        cli("run", *served("approval"), "--thread", "t", "--db", "runs.db", code=3)
    with Server(tmp_path) as server:
        (thread,) = server.client.threads.search()
        assert (thread["status"], thread["values"]) == ("interrupted", {"log": ["a"]})
        assert [state["next"] for state in server.client.threads.get_history("t", limit=2)] == [
            ["ask"],
            ["a"],
        ]
        assert server.client.runs.list("t") == server.client.assistants.search() == []
        for change in (server.client.threads.delete, server.client.threads.copy):
            with pytest.raises(PermissionDeniedError, match="read-only"):
                change("t")
        assert server.http.get("/ok", headers={"Host": "192.0.2.1"}).status_code == 403
    with closing(sqlite3.connect(server.db)) as conn:
        assert conn.execute("SELECT component FROM retoma_formats").fetchall() == [("journal",)]
        conn.execute("INSERT INTO retoma_formats VALUES ('server', 99)")
        conn.commit()
    with Cli(tmp_path) as cli:
        assert "format 99" in " ".join(cli("serve", "--port", 0, "--db", "runs.db", code=1).err.split())


class Receiver(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.status, self.received = 500, queue.Queue()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body, status = self.rfile.read(int(self.headers["content-length"])), self.server.status
            self.server.received.put((status, self.headers, body))
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass

    def next(self, wanted):
        """The next notice that was given this status, with its signature checked."""
        while (post := self.received.get(timeout=60))[0] != wanted:
            pass
        _, headers, body = post
        signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
        signature = base64.b64encode(hmac.new(KEY, signed, hashlib.sha256).digest()).decode()
        assert headers["webhook-signature"] == f"v1,{signature}"
        return json.loads(body)


def test_the_webhook_is_signed_outlives_a_kill_and_can_be_answered_by_one_post(tmp_path, served):
    with Receiver() as receiver:
        threading.Thread(target=receiver.serve_forever, args=[0.05], daemon=True).start()
        options = ("--webhook", f"http://127.0.0.1:{receiver.server_port}/hook")
        env = {"RETOMA_WEBHOOK_SECRET": f"whsec_{base64.b64encode(KEY).decode()}"}
        with Server(tmp_path, *served("approval"), *options, env=env) as server:
            server.begin("approval", "a/b")
            refused = receiver.next(500)
            server.kill()
            receiver.status = 204
            server.start()
            assert receiver.next(204) == refused and refused["type"] == "run.waiting"
            data = refused["data"]
            answer = {
                "assistant_id": data["assistant_id"],
                "command": {"resume": {data["interrupts"][0]["id"]: "y"}},
            }
            run = server.http.post(data["answer_path"], json=answer).json()
            last = receiver.next(204)
            assert (last["type"], last["data"]["run_id"]) == ("run.finished", run["run_id"])
        receiver.shutdown()


def test_with_temporal_runs_go_to_the_workers(tmp_path, served):
    db, targets = postgres.shared().new_database(), served("approval", "configured", "gated")
    (elsewhere := tmp_path / "worker").mkdir()
    with (
        Temporal() as temporal,
        Workers(elsewhere, "--db", db, "--temporal", temporal.address) as workers,
        Server(tmp_path, *targets, "--temporal", temporal.address, db=db) as server,
    ):
        runs = server.client.runs
        asking, waiting = server.begin("approval", "t"), server.begin("gated", "unwanted")
        runs.cancel("unwanted", waiting, wait=True)
        workers.start(*targets[:2], ready=False)
        server.kill()
        server.start()
        assert runs.join("t", asking)["__interrupt__"][0]["value"] == "Send it?"
        parts = runs.stream("t", "approval", command={"resume": "yes"}, stream_mode="updates")
        assert [[*part.data] for part in parts][1:] == [["ask"], ["b"]]
        assert (elsewhere / "marks").read_text() == "t a\nt acted on yes\nt b\n" and not server.marks("t")
        assert runs.get("unwanted", waiting)["status"] == "interrupted"
        with pytest.raises(UnprocessableEntityError, match=r"context\.password"):
            server.begin("approval", "u", context={"password": "hidden"})

        assert runs.join("u", server.begin("approval", "u", interrupt_before=["ask"]))["log"] == ["a"]
        start = server.client.threads.get_history("u")[1]["checkpoint"]
        assert runs.wait("u", "approval", checkpoint=start, interrupt_after=["a"])["log"] == ["a"]
        assert (elsewhere / "marks").read_text().count("u a") == 2
        assert runs.wait(None, "configured", input={}, context={"tone": "dry"})["log"] == ["dry", 0, 0]
