"""The inspector's read routes, on a server with no graph: all that they show comes from the journal."""

import sqlite3
import threading

import pytest
from fastapi import FastAPI
from starlette.testclient import TestClient
from support.small_graphs import chain, counting, fails_once, nodes, says, side_by_side, talkers

from retoma import START, Command, effect, interrupt, open_checkpointer, record_usage
from retoma.server import _errors
from retoma.server._context import Context
from retoma.server._inspector import lists, mount
from retoma.server._inspector.diffs import changes
from retoma.server._inspector.state import LARGE
from retoma.types import RetryPolicy


def on(thread="t"):
    return {"configurable": {"thread_id": thread}, "recursion_limit": 1000}


class Inspector:
    def __init__(self, saver):
        app = FastAPI()
        _errors.install(app)
        mount(app, Context(saver, {}, "runs.db"))
        self.saver, self.http = saver, TestClient(app)

    def get(self, route, **query):
        query = {name: value for name, value in {"thread": "t", **query}.items() if value is not None}
        return self.http.get(f"/inspector/{route}", params=query)

    def __call__(self, route, **query):
        return self.get(route, **query).raise_for_status().json()

    def statuses(self):
        return {node: found["status"] for node, found in self("thread")["nodes"].items()}


@pytest.fixture
def inspect(tmp_path):
    with open_checkpointer(tmp_path / "runs.db") as saver:
        yield Inspector(saver)


def asks(state):
    return {"log": [interrupt("Sure?")]}


def test_threads_are_paged_and_filtered(saver, monkeypatch):
    monkeypatch.setattr(lists, "THREADS_PER_PAGE", 2)
    inspect = Inspector(saver)
    for name in "abcde":
        chain(work=asks if name in "bd" else says("x")).compile(saver).invoke({}, on(name))
    pages = [inspect("threads")]
    while pages[-1]["next"]:
        pages.append(inspect("threads", before=pages[-1]["next"]))
    assert ["".join(row["thread"] for row in page["threads"]) for page in pages] == ["ed", "cb", "a"]
    paused = inspect("threads", status="paused")
    assert ([row["thread"] for row in paused["threads"]], paused["next"]) == (["d", "b"], None)
    assert paused["waiting"] == 2
    assert [row["questions"][0]["value"] for row in inspect("inbox")["threads"]] == ["Sure?", "Sure?"]


def test_nodes_show_what_they_are_doing_as_the_run_goes_on(inspect):
    seen = []

    def flaky(state):
        seen.append(inspect.statuses())
        if len(seen) < 3:
            raise ConnectionError("down")

    graph = chain(a=says("a")).add_edge("a", "b")
    graph.add_node("b", flaky, retry_policy=RetryPolicy(max_attempts=2, initial_interval=0, jitter=False))
    app = graph.compile(inspect.saver)
    with pytest.raises(ConnectionError):
        app.invoke({}, on())
    assert inspect.statuses() == {"a": "done", "b": "failed"}
    app.invoke(None, on())
    assert [found["b"] for found in seen] == ["running", "retrying", "running"]
    assert inspect.statuses() == {"a": "reused", "b": "done"}


def test_a_node_is_not_retrying_once_its_run_has_stopped(inspect):
    errors = [KeyboardInterrupt(), ConnectionError("down")]

    def flaky(state):
        raise errors.pop()

    graph = nodes().add_node("a", flaky, retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    with pytest.raises(KeyboardInterrupt):
        graph.add_edge(START, "a").compile(inspect.saver).invoke({}, on())
    assert inspect.statuses() == {"a": "next"}


def test_a_poll_reads_only_new_records(inspect, monkeypatch):
    app = chain(a=says("a"), b=asks).compile(inspect.saver)
    app.invoke({}, on())
    version = inspect("thread")["version"]
    assert inspect.get("thread", unless=version).status_code == 204
    backend, read = inspect.saver._backend, []
    known, rows = backend.thread("t").seq, backend.rows
    app.invoke(Command(resume="yes"), on())
    monkeypatch.setattr(backend, "rows", lambda *args: read.extend(found := rows(*args)) or found)
    assert inspect("thread", unless=version)["status"] == "done"
    assert [seq for seq, _ in read if seq <= known] == [1]  # the first record, to notice pruning


def test_the_timeline_has_attempts_effects_and_their_cost(inspect):
    reply = fails_once(lambda _: record_usage(input_tokens=7, output_tokens=3, usd=0.5))
    model = effect(
        reply, name="model", model_call=True, retry_policy=RetryPolicy(initial_interval=0, jitter=False)
    )
    chain(a=lambda state: model(1), b=says("b")).compile(inspect.saver).invoke({}, on())
    rows = inspect("timeline", node="a")["rows"][::-1]
    assert [(r["effect"], r["attempt"], r["outcome"], r["kind"], r.get("usd")) for r in rows] == [
        ("model", 1, "retry", "transient", None),
        ("model", 2, "finished", None, 0.5),
        (None, 1, "finished", None, None),
    ]
    assert [row["message"] for row in inspect("timeline", errors=True)["rows"]] == ["down"]


def test_an_effect_is_running_and_then_in_doubt_if_it_is_cut_off(inspect):
    seen = []

    @effect
    def charge():
        seen.extend(row["outcome"] for row in inspect("timeline")["rows"][:2])
        raise KeyboardInterrupt

    quote = effect(lambda: 1, name="quote")
    with pytest.raises(KeyboardInterrupt):
        chain(a=says("a"), b=lambda state: quote() and charge()).compile(inspect.saver).invoke({}, on())
    assert seen == ["running", "running"]
    assert [row["outcome"] for row in inspect("timeline", node="b")["rows"][:2]] == ["cut_off", "in_doubt"]
    cut = inspect("thread")["cut"]
    assert (cut["reuse"], cut["run"]) == ({"a": 1}, {"b": 1})
    assert [[e["name"] for e in cut[part]] for part in ("reuse_effects", "in_doubt")] == [
        ["quote"],
        ["charge"],
    ]


def test_a_long_run_is_read_a_page_at_a_time(inspect):
    counting(lambda state: {}, 250).compile(inspect.saver).invoke({"value": 0}, on())
    pages = [inspect("timeline")]
    while pages[-1]["start"]:
        pages.append(inspect("timeline", end=pages[-1]["start"]))
    assert [len(page["rows"]) for page in pages] == [100, 100, 52]
    assert [row["step"] for page in pages for row in page["rows"] if "step" in row] == [*range(250, 0, -1)]
    at = inspect("step", step=120)["checkpoint"]
    assert [c["step"] for c in inspect("checkpoints", checkpoint=at)["checkpoints"]] == [*range(169, 69, -1)]
    assert inspect("state", checkpoint=at)["changes"] == [
        {"path": "value", "change": "changed", "before": 119, "after": 120}
    ]


def test_the_graph_is_inferred_with_its_subgraphs(inspect):
    inner = chain(x=says("x"), y=says("y")).compile()
    graph = side_by_side(a=says("a"), b=says("b")).add_node("sub", inner).add_edge(["a", "b"], "sub")
    graph.compile(inspect.saver).invoke({}, on())
    found = inspect("thread")
    assert {(edge["source"], edge["target"]) for edge in found["shape"]["edges"]} == {
        *[("__start__", "a"), ("__start__", "b"), ("a", "sub/__start__"), ("b", "sub/__start__")],
        *[
            ("sub/__start__", "sub/x"),
            ("sub/x", "sub/y"),
            ("sub/y", "sub/__end__"),
            ("sub/__end__", "__end__"),
        ],
    }
    assert {"id": "sub/x", "name": "x", "parent": "sub", "group": False} in found["shape"]["nodes"]
    assert not found["served"]
    last = next(c for c in inspect("checkpoints")["checkpoints"] if c["subgraph"] == "sub")
    assert inspect("state", checkpoint=last["checkpoint"])["changes"][0]["after"] == ["y"]


def test_a_large_value_is_sent_only_when_asked_for(inspect):
    chain(a=lambda state: {"value": "x" * LARGE}).compile(inspect.saver).invoke({}, on())
    response = inspect.get("state")
    assert len(response.content) < 1000
    assert inspect("value", checkpoint=response.json()["checkpoint"], key="value")["value"] == "x" * LARGE


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({"a": 1}, {"a": True}, [("a", "changed")]),
        ({"a": [1], "b": "x"}, {"a": [1, 2], "b": "xy"}, [("a", "appended"), ("b", "appended")]),
        ({"a": [{"b": 1}, 2]}, {"a": [{"c": 1}, 2]}, [("a[0].b", "removed"), ("a[0].c", "added")]),
        ({"a": [1, 2, 3]}, {"a": [1, 3]}, [("a", "removed")]),
        ({"a": [1, 3]}, {"a": [1, 2, 3]}, [("a", "inserted")]),
        ({"a": [{"b": 1, "c": 2}]}, {"a": [{"c": 2, "b": 1}]}, []),
    ],
)
def test_changes_name_the_smallest_part_that_differs(before, after, expected):
    assert [(change["path"], change["change"]) for change in changes(before, after)] == expected


def test_a_thread_that_is_pruned_or_made_again_is_read_afresh(inspect):
    chain(**talkers("abc")).compile(inspect.saver).invoke({}, on())
    assert inspect("checkpoints")["total"] == 5
    inspect.saver.prune(["t"])
    assert (inspect("checkpoints")["total"], inspect("state")["compared"]) == (1, False)
    inspect.saver.delete_thread("t")
    assert inspect.get("thread").status_code == 404
    chain(**talkers("z")).compile(inspect.saver).invoke({}, on())
    assert inspect.statuses() == {"z": "done"}


def test_a_running_thread_is_not_listed_as_crashed(inspect):
    entered, leave = threading.Event(), threading.Event()
    app = chain(a=lambda state: (entered.set(), leave.wait(), {})[2]).compile(inspect.saver)
    runner = threading.Thread(target=app.invoke, args=({}, on()))
    runner.start()
    try:
        entered.wait()
        assert [len(inspect("threads", status=s)["threads"]) for s in ("running", "crashed")] == [1, 0]
    finally:
        leave.set()
        runner.join()


def test_a_damaged_thread_says_so_and_spoils_no_list(inspect, tmp_path):
    chain(a=says("a"), b=asks).compile(inspect.saver).invoke({}, on())
    with sqlite3.connect(tmp_path / "runs.db") as db:
        db.execute(
            "UPDATE retoma_records SET data = x'00' WHERE place = (SELECT max(place) FROM retoma_records)"
        )
    db.close()
    assert inspect("inbox")["threads"][0]["error"] == "Its journal is damaged."
    assert "last good checkpoint" in inspect.get("thread").json()["detail"]


def test_bad_requests_are_refused(inspect):
    chain(a=says("a")).compile(inspect.saver).invoke({}, on())
    assert inspect.get("threads", before="9" * 30).status_code == 422
    assert inspect.get("thread", thread="\0").status_code == 422
    assert inspect.get("state", checkpoint="nonsense").status_code == 404
    assert inspect.get("step", step=99).status_code == 404
    assert inspect.http.get("/static/..%2Froutes.py").status_code == 404


def test_the_page_may_load_and_call_nothing_but_its_own_server(inspect):
    policy = inspect.http.get("/").headers["content-security-policy"]
    sources = {word for rule in policy.split("; ") for word in rule.split()[1:]}
    assert policy.startswith("default-src 'none'")
    assert sources == {"'none'", "'self'", "'script'"}
    assert "Permission is hereby granted" in inspect.http.get("/static/vendor/dagre.LICENSE.txt").text
