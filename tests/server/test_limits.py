"""Connections that ask for nothing, bodies that would cost too much, and the metrics."""

import asyncio
import json
import resource
import socket
import tracemalloc
from contextlib import ExitStack

import pytest
import uvicorn
from prometheus_client.parser import text_string_to_metric_families
from starlette.responses import PlainTextResponse
from support.serving import Server, until
from support.users import ok, run

from retoma.server import _connections
from retoma.server._json_cost import costs_more

HEAD = b"POST /threads HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
STALLED = [b"", HEAD, HEAD + b"Content-Length: 100\r\n\r\n{"]


def test_more_stalled_connections_than_descriptors_do_not_stop_the_server(tmp_path, served):
    if resource.getrlimit(resource.RLIMIT_NOFILE)[0] < 1000:
        pytest.skip("this process needs the descriptors too")
    (tmp_path / "sitecustomize.py").write_text(
        "import resource as r; r.setrlimit(r.RLIMIT_NOFILE, (400, 400))"
    )
    server = Server(tmp_path, *served("gated"))
    server._env["PYTHONPATH"] += f":{tmp_path}"
    with server, ExitStack() as stack:
        body = {"assistant_id": "gated", "input": {"name": "held"}}
        answered = stack.enter_context(server.http.stream("POST", "/runs/wait", json=body))
        for number in range(600):
            link = stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            link.sendall(STALLED[number % 3])
        assert ok(server.http.get("/ok")) == {"ok": True}
        server.release("held")
        assert b"wait" in answered.read()
        assert "Too many open files" not in server.log and "Traceback" not in server.log


def test_a_stalled_request_is_closed_and_a_slow_reply_is_not(monkeypatch):
    monkeypatch.setattr(_connections, "HEAD_SECONDS", 0.3)
    monkeypatch.setattr(_connections, "BODY_SECONDS", 0.3)

    async def main(listener):
        others_closed = asyncio.Event()

        async def app(scope, receive, send):
            await others_closed.wait()
            await PlainTextResponse("at last")(scope, receive, send)

        async def reply_to(sent):
            reader, writer = await asyncio.open_connection(*listener.getsockname())
            writer.write(sent)
            try:
                return await reader.read()
            finally:
                writer.close()

        config = uvicorn.Config(app, http=_connections.protocol(100), lifespan="off", log_config=None)
        server = uvicorn.Server(config)
        serving = asyncio.create_task(server.serve([listener]))
        whole = asyncio.create_task(reply_to(HEAD + b"Connection: close\r\n\r\n"))
        assert await asyncio.gather(*map(reply_to, STALLED)) == [b""] * 3
        others_closed.set()
        assert (await whole).endswith(b"at last")
        server.should_exit = True
        await serving

    with socket.create_server(("127.0.0.1", 0)) as listener:
        asyncio.run(main(listener))


@pytest.mark.parametrize("more", [b"", b"Expect: 100-continue\r\n"])
def test_a_declared_oversize_body_is_refused_before_it_is_sent(guarded, more):
    with socket.create_connection(("127.0.0.1", guarded.port)) as link:
        link.sendall(HEAD + more + b"Content-Length: 5000000000\r\n\r\n")
        assert link.recv(100).startswith(b"HTTP/1.1 413")


def test_a_body_is_judged_by_its_memory_and_not_by_the_signs_in_its_text(guarded):
    def search(value):
        return guarded.http.post("/threads/search", json={"ids": [], "metadata": {"a": value}})

    refused = search([[]] * 250_000)
    assert refused.status_code == 413 and "over 16 MiB of memory" in refused.text
    assert ok(search('\\"{{{{' * 100_000)) == ok(search([1] * 300_000)) == []


@pytest.mark.parametrize(
    "item",
    [
        lambda n: n % 10,
        lambda n: -9,
        lambda n: n / 7,
        lambda n: f"{n}",
        lambda n: [],
        lambda n: [[[[n / 3, "\\"]]]],
        lambda n: {"id": n, "name": f'"{n}'},
        lambda n: {f"key {n}": None},
    ],
)
def test_a_texts_memory_is_estimated_within_a_third(item):
    text = json.dumps([item(n) for n in range(5000)], indent=1)
    tracemalloc.start()
    try:
        parsed = json.loads(text)
        taken = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert len(parsed) == 5000
    assert costs_more(text, taken * 2 // 3) and not costs_more(text, taken * 3 // 2)


def test_metrics_count_runs_retries_tokens_and_cost(guarded, name):
    def read():
        families = text_string_to_metric_families(guarded.http.get("/metrics").text)
        return {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}

    ok(run(guarded.user("alice"), name, assistant_id="spends"))
    until(lambda: read()["retoma_runs_ended_total", "spends", "success"] == 1)
    ok(run(guarded.user("alice"), name, "", assistant_id="spends", after_seconds=3600))
    found = read()
    assert found["retoma_runs", "spends", "scheduled"] == found["retoma_retries_total",] == 1
    assert found["retoma_queue_depth", "spends"] == 0
    assert found["retoma_tokens_total", "input", "small"] == 7
    assert found["retoma_cost_usd_total", "small"] == 0.25
    assert guarded.user("alice").get("/metrics").status_code == 403
