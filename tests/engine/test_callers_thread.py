"""`max_concurrency=1` keeps a sync run on the caller's thread."""

import threading

import pytest
from support.driving import config
from support.small_graphs import chain, fails_once, says, side_by_side, talkers

from retoma import START, Send
from retoma.checkpoint.memory import InMemorySaver

ONE = config(max_concurrency=1)


def where(state):
    return {"log": [threading.get_ident()]}


def test_siblings_sends_and_subgraphs_stay_on_it(saver):
    inner = side_by_side(a=where, b=where).compile()
    graph = side_by_side(a=where, inner=inner).add_node("sent", where)
    app = graph.add_conditional_edges(START, lambda _: [Send("sent", {})] * 2).compile(saver)
    assert app.invoke({}, ONE)["log"] == [threading.get_ident()] * 5


def test_each_update_is_streamed_before_the_next_task_starts():
    calls = []
    app = side_by_side(**talkers("abc", calls)).compile(InMemorySaver())
    chunks = app.stream({}, ONE)
    assert (next(chunks), calls) == ({"a": {"log": ["a"]}}, ["a"])
    chunks.close()
    assert (app.invoke(None, ONE)["log"], calls) == (list("abc"), list("abc"))


def test_a_failure_starts_no_further_task():
    calls = []
    app = side_by_side(a=fails_once(says("a")), b=says("b", calls)).compile(InMemorySaver())
    with pytest.raises(ConnectionError):
        app.invoke({}, ONE)
    assert calls == []
    assert app.invoke(None, ONE)["log"] == ["a", "b"]


def test_a_custom_chunk_still_arrives_while_its_node_runs():
    heard = threading.Event()

    def talk(state, writer):
        writer("now")
        return {"value": heard.wait(20)}

    app = chain(talk=talk).compile(InMemorySaver())
    for _ in app.stream({}, ONE, stream_mode="custom"):
        heard.set()
    assert app.get_state(ONE).values["value"]
