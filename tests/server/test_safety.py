"""The token, Host and Origin, limits on a body, and what a request's config may hold."""

import json

import httpx
import pytest
from langgraph_sdk.errors import UnprocessableEntityError

from retoma._runs.graphs import Served
from retoma.server._errors import Refusal
from retoma.server._settings import check_state


@pytest.fixture
def server(sqlite_server):
    return sqlite_server


def test_everything_with_data_needs_the_token(server):
    with httpx.Client(base_url=server.url, trust_env=False) as stranger:
        for path, methods in server.http.get("/openapi.json").json()["paths"].items():
            for method in methods if path not in ("/ok", "/") else ():
                assert stranger.request(method, path).status_code == 401, path
        assert stranger.get("/openapi.json", headers={"Authorization": "Bearer wrong"}).status_code == 401
        assert stranger.get("/ok").json() == {"ok": True}
        assert stranger.get("/").headers["content-type"].startswith("text/html")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "agents.example", "Origin": "https://agents.example"}, 200),
        ({"Origin": "http://localhost:3000"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "localhost.other.example"}, 403),
        ({"Host": "[broken"}, 403),
        ({"Origin": "http://localhost:3001"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_host_and_origin_are_checked(server, headers, status):
    assert server.http.post("/threads/search", json={}, headers=headers).status_code == status


def test_only_an_allowed_site_gets_cors(server):
    def preflight(origin):
        headers = {"Origin": origin, "Access-Control-Request-Method": "POST"}
        return server.http.options("/threads", headers=headers).headers.get("access-control-allow-origin")

    assert preflight("http://localhost:3000") == "http://localhost:3000"
    assert preflight("http://localhost:3001") is None


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (lambda: json.dumps({"metadata": {"a": "x" * 200_000}}), 413),
        (lambda: iter([b" " * 150_000] * 2), 413),
        (lambda: '{"metadata": {"a": ' + "[" * 63 + "]" * 63 + "}}", 422),
        (lambda: '{"metadata": {"a": ' + "[" * 62 + "]" * 62 + "}}", 200),
        (lambda: "[" * 100_000, 422),
        (lambda: '{"metadata": {"a": NaN}}', 400),
        (lambda: b"\xff{", 400),
        (lambda: "[]", 422),
        (lambda: '{"thread_id": "a\\u0000"}', 422),
        (lambda: '{"thread_id": "\\ud800"}', 422),
        (lambda: '{"metadata": {"a": "\\ud800\\u0000"}}', 200),
    ],
)
def test_a_body_is_limited_in_size_and_nesting(server, body, status):
    reply = server.http.post("/threads", content=body(), headers={"Content-Type": "application/json"})
    assert reply.status_code == status, reply.text
    assert status == 200 or set(reply.json()) == {"code", "detail"}


def test_a_form_cannot_post(server):
    assert (
        server.http.post("/threads", content="{}", headers={"Content-Type": "text/plain"}).status_code == 415
    )


@pytest.mark.parametrize(
    ("request_", "reason"),
    [
        (lambda url: {"webhook": url}, "--allow-webhook"),
        (lambda url: {"config": {"configurable": {"__retoma_target": "a.py:b"}}}, "retoma's own"),
        (lambda url: {"metadata": {"__x": 1}}, "retoma's own"),
        (lambda url: {"config": {"__retoma_claim": 1}}, "not supported"),
        (lambda url: {"config": {"callbacks": ["a.b"]}}, "not supported"),
        (lambda url: {"config": {"configurable": {"model": {"lc": 1, "id": ["a", "B"]}}}}, "names code"),
        (lambda url: {"config": {"configurable": {"tools": [{"at": url}]}}}, "names an address"),
        (lambda url: {"context": {"base_url": url.removeprefix("http://")}}, "names an address"),
    ],
)
def test_a_request_cannot_name_code_an_address_or_retomas_keys(server, name, request_, reason):
    with pytest.raises(UnprocessableEntityError, match=reason):
        server.begin("plain", name, **request_(f"{server.url}/ok"))
    assert server.client.threads.search(ids=[name]) == []


def test_config_cannot_move_a_run_to_another_thread(server, name):
    run = server.begin("plain", name, config={"configurable": {"thread_id": f"{name}-other"}})
    assert server.client.runs.join(name, run)["log"] == ["a", "b"]
    assert server.client.threads.search(ids=[f"{name}-other"]) == []


def test_secrets_reach_the_graph_and_not_the_disk(server, name):
    secrets = [
        "first-hidden-value",
        "second-hidden-value",
        "sk-ant-third0hidden0value",
        "fourth-hidden-value",
    ]
    given = {
        "config": {"configurable": {"tone": "dry", "api_key": secrets[0], "deep": [{"plain": secrets[2]}]}},
        "context": {"password": secrets[1]},
        "metadata": {"access_token": secrets[3]},
    }
    server.client.threads.create(thread_id=name, metadata={"secret": secrets[3]})
    assert server.client.runs.wait(name, "configured", input={}, **given) == {"log": ["dry", 18, 19]}
    with pytest.raises(Exception, match=r"Refused \*\*\* and \*\*\*"):
        server.client.runs.wait(name, "configured", input={"name": "leak"}, **given)
    run = server.client.runs.list(name)[0]
    assert run["metadata"] == {"access_token": "***"} and "context.password" in run["withheld"]
    written = b"".join(file.read_bytes() for file in server.folder.iterdir() if file.is_file())
    assert b"dry" in written and not [secret for secret in secrets if secret.encode() in written]


def test_the_state_of_retomas_own_applications_cannot_name_an_address():
    state = {"update": [("base_url", "http://localhost/v1")]}
    check_state(Served("mine", "mine.py:graph", None), state)
    with pytest.raises(Refusal, match="base_url"):
        check_state(Served("tutor", "retoma.apps.tutor:graph", None), [None, state])


@pytest.mark.parametrize(
    ("thread", "body"),
    [
        ("t", ""),
        ("t", "null"),
        ("t", "[]"),
        ("t", '{"metadata": 1}'),
        ("t", '{"unheard_of": 1}'),
        ("t" * 501, '{"metadata": 1}'),
    ],
    ids=["no body", "null", "a list", "a wrong type", "an unknown field", "a long id"],
)
def test_the_busiest_routes_refuse_a_body_as_the_others_do(server, thread, body):
    def refusal(method, path):
        reply = server.http.request(method, path, content=body, headers={"Content-Type": "application/json"})
        return reply.status_code, reply.json()

    assert refusal("POST", "/threads") == refusal("PATCH", "/threads/t")
    status, problem = refusal("POST", f"/threads/{thread}/runs/wait")
    if thread == "t":
        assert (status, problem) == refusal("POST", "/runs/wait")
    else:
        assert problem["detail"].startswith(refusal("GET", f"/threads/{thread}")[1]["detail"])
