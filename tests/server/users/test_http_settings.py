"""The `http` of a langgraph.json, and the keys that are refused."""

import json
import signal

import pytest
from support.users import Guarded, ok, run

from retoma.graph._targets import TargetError
from retoma.server import _project


def test_the_projects_routes_are_mounted_behind_the_same_check(guarded):
    alice = guarded.user("alice")
    assert ok(alice.post("/greet", content="not JSON")) == ["hello", "alice", "not JSON"]
    assert ok(alice.get("/some/page")) == "the front end"
    assert ok(alice.get("/info"))["server"] == "retoma"
    assert "/greet" in ok(alice.get("/openapi.json"))["paths"]
    assert alice.post("/greet", content=iter([b" " * 600_000] * 2)).status_code == 413
    for path in ("/greet", "/threads"):
        refused = guarded.user(None).post(path)
        assert (refused.status_code, refused.headers["x-signed"]) == (401, "yes")


def test_cors_is_honoured(guarded):
    reply = guarded.http.get("/info", headers={"Origin": "https://a.shop.example"})
    assert reply.headers["access-control-allow-origin"] == "https://a.shop.example"
    assert reply.headers["access-control-allow-credentials"] == "true"
    assert guarded.http.get("/info", headers={"Origin": "https://a.shop.example.org"}).status_code == 403


def test_routes_can_be_opened_and_turned_off(tmp_path):
    http = {"enable_custom_route_auth": False, "middleware_order": "auth_first"}
    with Guarded(tmp_path, **http, disable_threads=True, disable_store=True, disable_meta=True) as server:
        assert ok(server.user(None).post("/greet")) == ["hello", None, ""]
        refused = server.user(None).post("/runs")
        assert refused.status_code == 401 and "x-signed" not in refused.headers
        assert run(server.user("alice"), "t").headers["x-signed"] == "yes"
        for path in ("/threads", "/threads/t/history", "/threads/t%2Fruns/history", "/store/namespaces"):
            assert "turned off" in server.http.post(path, json={}).text
        assert server.http.get("/openapi.json").status_code == 404
        assert server.http.get("/inspector/threads").json() == "the front end"
        server.kill(signal.SIGTERM)
        assert (tmp_path / "closed").exists()


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"auth": {}}, '"auth.path"'),
        ({"auth": {"path": "json:loads"}}, "not a langgraph_sdk.Auth"),
        ({"auth": {"path": "a.py:b", "new_rule": 1}}, '"auth.new_rule" .* not supported'),
        ({"http": {"disable_anything": True}}, '"http.disable_anything" .* not supported'),
        ({"http": {"middleware_order": "last"}}, '"http.middleware_order"'),
        ({"http": {"app": "json:loads"}}, "Starlette or FastAPI"),
        ({"webhooks": {"url": {"require_https": True}}}, "--allow-webhook"),
    ],
)
def test_what_cannot_be_honoured_is_refused(tmp_path, settings, reason):
    (path := tmp_path / "langgraph.json").write_text(json.dumps({"graphs": {"a": "a.py:b"}, **settings}))
    with pytest.raises(TargetError, match=reason):
        _project.load([str(path)])
