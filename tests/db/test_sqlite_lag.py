"""Some commits reach the disk a moment late. Nobody acts on those, or is told of them, before they have."""

import asyncio
import threading
from contextlib import suppress
from functools import wraps
from types import SimpleNamespace
from typing import Annotated, TypedDict

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from pydantic import BaseModel
from support.driving import config
from support.placing import GO, beside, chain
from support.scripted import calling

from retoma import END, START, StateGraph, effect, open_checkpointer
from retoma._db.sqlite import lag
from retoma._running.action import only_looks
from retoma.cache.memory import InMemoryCache
from retoma.errors import GraphRecursionError
from retoma.graph import MessagesState, add_messages
from retoma.prebuilt import ToolNode, tools_condition
from retoma.types import CachePolicy, Send


@pytest.fixture
def disk(tmp_path):
    """Follows the writer's own statements, and counts the rows that a power cut would lose."""
    disk = SimpleNamespace(at_risk=0, written=False, commits=0, syncs=0, lags=False)
    disk.synced = threading.Event()

    def follow(sql):
        if sql.startswith("PRAGMA synchronous"):
            disk.lags = sql.endswith("NORMAL")
        elif sql.startswith(("INSERT", "UPDATE", "PRAGMA user_version =")):
            disk.written = True
        elif sql == "COMMIT" and disk.written:
            disk.written = False
            disk.commits += 1
            disk.at_risk = disk.at_risk + 1 if disk.lags else 0
            if not disk.lags:
                disk.syncs += 1
                disk.synced.set()

    with open_checkpointer(tmp_path / "runs.db") as disk.saver:
        disk.saver._backend._writer.read(lambda conn: conn.set_trace_callback(follow))
        yield disk


def test_a_routed_step_syncs_once_and_before_anything_follows(disk, drive, monkeypatch):
    monkeypatch.setattr(lag, "LAG_SECONDS", 60)
    seen = []

    def work(state):
        seen.append(disk.at_risk)
        return {"out": len(seen)}

    app = chain(work).add_conditional_edges("work", lambda state: "work" if state["out"] < 20 else END)
    drive.invoke(app.compile(disk.saver), GO, config())
    assert (seen, disk.at_risk) == ([0] * 20, 0)
    assert 20 <= disk.syncs < 25


def test_an_effect_in_a_router_and_a_chunk_wait_for_the_disk(disk, monkeypatch):
    monkeypatch.setattr(lag, "LAG_SECONDS", 60)
    seen = []

    def route(state):
        seen.append(disk.at_risk)
        effect(lambda: seen.append(disk.at_risk))()
        return END

    app = chain(lambda state: {"out": 1}).add_conditional_edges("<lambda>", route).compile(disk.saver)
    seen += [disk.at_risk for _ in app.stream(GO, config())]
    assert seen == [1, 0, 0]


def test_a_slow_router_does_not_keep_its_nodes_result_off_the_disk(disk):
    def work(state):
        disk.synced.clear()

    def route(state):
        assert disk.synced.wait(30)
        return END

    beside(work).add_conditional_edges("work", route).compile(disk.saver).invoke(GO, config())
    assert disk.at_risk == 0


def test_rows_that_went_with_a_lagging_commit_are_synced_for_whoever_needs_that(disk, monkeypatch):
    from retoma._io.drivers import run
    from retoma._journal.log import holding
    from retoma._journal.records import Warned

    monkeypatch.setattr(lag, "LAG_SECONDS", 60)

    def work(log):
        log.append(Warned("mine", None))
        yield log.flush(may_lag=True)
        before = disk.at_risk
        yield log.flush()
        return before, disk.at_risk

    assert run(holding(disk.saver._backend, "t", work)) == (1, 0)


def agent(disk, seen, *, turns, router=tools_condition):
    def model(state):
        seen.append(("model", disk.at_risk))
        return {"messages": [calling("act") if len(state["messages"]) < 2 * turns else "done"]}

    def act():
        """Act."""
        seen.append(("tool", disk.at_risk))

    builder = StateGraph(MessagesState).add_node(model).add_node("tools", ToolNode([act]))
    builder.add_edge(START, "model").add_conditional_edges("model", router).add_edge("tools", "model")
    return builder.compile(disk.saver)


def test_an_agents_turn_syncs_twice_and_before_its_model_and_its_tool_act(disk, drive, monkeypatch):
    monkeypatch.setattr(lag, "LAG_SECONDS", 60)
    seen = []
    drive.invoke(agent(disk, seen, turns=20), {"messages": ["go"]}, config())
    assert (seen, disk.at_risk) == ([("model", 0), ("tool", 0)] * 20 + [("model", 0)], 0)
    assert 40 <= disk.syncs < 45


def test_the_step_before_a_tool_node_with_no_calls_is_committed_before_a_reducer_runs(disk):
    def reducer(old, new):
        if committed_before_model and not new:
            seen.append(disk.commits - committed_before_model[0])
        return old + new

    def model(state):
        committed_before_model.append(disk.commits)
        return {"messages": [AIMessage("No tool is needed.")]}

    seen, committed_before_model = [], []
    builder = StateGraph(TypedDict("Chat", {"messages": Annotated[list, reducer]}))
    builder.add_sequence([model, ("tools", ToolNode([]))]).add_edge(START, "model")
    builder.compile(disk.saver).invoke({"messages": ["go"]}, config())
    assert seen == [1]


@pytest.mark.parametrize("between", ["validator", "cache key", "callback", "caller"])
def test_the_step_before_a_tool_node_is_committed_if_users_code_comes_between(disk, between):
    seen = []

    def look(*args, **keywords):
        if committed_before_model:
            seen.append(disk.commits - committed_before_model[0])
        return "key"

    class Checked(BaseModel):
        messages: Annotated[list, add_messages]

        def model_post_init(self, context):
            look()

    class Listener(BaseCallbackHandler):
        def on_chain_start(self, *args, name=None, **keywords):
            if name == "tools":
                look()

    def model(state):
        committed_before_model.append(disk.commits)
        return {"messages": [calling("act")]}

    def act():
        """Act."""

    def caller(state):
        with suppress(GraphRecursionError):
            builder.compile().invoke(state, {"recursion_limit": 1})
        look()

    committed_before_model = []
    builder = StateGraph(Checked if between == "validator" else MessagesState).add_node(model)
    policy = CachePolicy(key_func=look) if between == "cache key" else None
    builder.add_node("tools", ToolNode([act]), cache_policy=policy)
    builder.add_edge(START, "model").add_edge("model", "tools")
    outer = StateGraph(MessagesState).add_node(caller).add_edge(START, "caller")
    app = (outer if between == "caller" else builder).compile(disk.saver, cache=InMemoryCache())
    app.invoke({"messages": ["go"]}, config() | {"callbacks": [Listener()] if between == "callback" else []})
    assert seen[0] == 1


@pytest.mark.parametrize("case", ["one call", "two calls", "two sends", "timeout", "sent timeout"])
def test_no_other_coroutine_runs_while_the_step_before_a_tool_node_is_unsent(disk, case):
    sent, unsent = [], []
    backend = disk.saver._backend
    append = backend.append
    backend.append = lambda *args: sent.append(True) or append(*args)

    async def model(state):
        sent.clear()
        asyncio.get_running_loop().call_soon(lambda: unsent.append(not sent))
        if len(state["messages"]) > 36:  # long enough for a run to give the loop a turn of its own accord
            return {"messages": ["done"]}
        ids = ["a", "b"] if case.startswith("two") else ["a"]
        return {"messages": [AIMessage("", tool_calls=[{"name": "act", "args": {}, "id": id} for id in ids])]}

    @only_looks
    def route(state):
        calls = getattr(state["messages"][-1], "tool_calls", ())
        if case in ("two sends", "sent timeout"):
            return [Send("tools", [call], timeout=60 if case == "sent timeout" else None) for call in calls]
        return "tools" if calls else END

    async def act():
        """Act."""

    builder = StateGraph(MessagesState).add_node(model).add_node("first", lambda state: None)
    builder.add_node("tools", ToolNode([act]), timeout=60 if case == "timeout" else None)
    builder.add_edge(START, "first").add_edge("first", "model").add_edge("tools", "model")
    app = builder.add_conditional_edges("model", route).compile(disk.saver)
    asyncio.run(app.ainvoke({"messages": ["go"]}, config()))
    assert len(unsent) > 12
    assert not any(unsent)


def test_an_agents_chunks_wait_for_the_disk(disk, monkeypatch):
    monkeypatch.setattr(lag, "LAG_SECONDS", 60)
    chunks = agent(disk, [], turns=2).stream({"messages": ["go"]}, config())
    assert [disk.at_risk for _ in chunks] == [0] * 5


def test_a_node_that_calls_a_tool_node_gets_its_result_from_the_disk(disk, monkeypatch):
    monkeypatch.setattr(lag, "LAG_SECONDS", 60)

    def act():
        """Act."""

    def work(state):
        ToolNode([act]).invoke([calling("act")])
        return {"out": disk.at_risk}

    assert chain(work).compile(disk.saver).invoke(GO, config()) == {"out": 0}


@pytest.mark.parametrize("where", ["async durability", "subgraph with no checkpointer"])
def test_a_tools_result_waits_for_the_disk_if_its_step_does_not(disk, drive, monkeypatch, where):
    monkeypatch.setattr(lag, "LAG_SECONDS", 60)

    def act():
        """Act."""

    def tell(state):
        seen.append(disk.at_risk)

    seen = []
    builder = StateGraph(MessagesState).add_sequence([("tools", ToolNode([act])), tell])
    builder.add_edge(START, "tools")
    if where == "async durability":
        app, durability = builder.compile(disk.saver), "async"
    else:
        outer = StateGraph(MessagesState).add_node("inner", builder.compile(checkpointer=False))
        app, durability = outer.add_edge(START, "inner").compile(disk.saver), "sync"
    drive.invoke(app, {"messages": [calling("act")]}, config(), durability=durability)
    assert seen == [0]


def test_a_router_that_wraps_one_of_ours_finds_its_nodes_result_committed(disk):
    @wraps(tools_condition)
    def router(state):
        results.append(app.get_state(config()).tasks[0].result)
        return tools_condition(state)

    results = []
    app = agent(disk, [], turns=0, router=router)
    app.invoke({"messages": ["go"]}, config())
    assert results == [{"messages": ["done"]}]
