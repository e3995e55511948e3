"""A replay runs new code against a recorded thread, calls nothing, and names the first difference."""

import asyncio
import operator
import time
from contextlib import suppress
from datetime import timedelta
from itertools import count
from typing import Annotated, TypedDict
from uuid import uuid4

import pytest
from langchain_core.messages import AIMessage, RemoveMessage
from pydantic import BaseModel, Field
from support import postgres
from support.driving import config
from support.provider import Provider
from support.scripted import Scripted, calling

import retoma
from retoma import START, Command, RateLimit, RetryPolicy, Send, StateGraph, effect, interrupt
from retoma._running.hooks import EVERYWHERE, Hook
from retoma.cache.memory import InMemoryCache
from retoma.checkpoint.memory import InMemorySaver
from retoma.diagnostics import areplay, replay
from retoma.errors import ResumeError
from retoma.func import entrypoint, task
from retoma.graph import MessagesState
from retoma.models import durable
from retoma.prebuilt import create_react_agent
from retoma.store.memory import InMemoryStore
from retoma.store.postgres import PostgresStore
from retoma.testing import skip_time
from retoma.types import CachePolicy

YES = Command(resume="yes")
CALLS = []


@pytest.fixture(autouse=True)
def no_calls_yet():
    CALLS.clear()


@effect
def pay(cents):
    CALLS.append(cents)
    return f"receipt {len(CALLS)}"


@effect
def refund(cents):
    CALLS.append(-cents)


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    total: int


def line(*nodes, **named):
    steps = [*((node.__name__, node) for node in nodes), *named.items()]
    return StateGraph(State).add_sequence(steps).add_edge(START, steps[0][0])


def charge(state):
    return {"log": [pay(5)]}


def review(state):
    return {"log": [pay(7), interrupt("ship it?")]}


def ship(state):
    return {"log": [pay(9)]}


def recorded(builder, *inputs, saver=None, **options):
    saver = saver or InMemorySaver()
    app = builder.compile(saver, **options)
    for input in inputs or [{}]:
        app.invoke(input, config())
    return saver


def replayed(graph, saver, **options):
    """The report, having checked that no effect was called and nothing was written."""
    before = list(CALLS), saver._backend.thread("t")
    report = replay(graph, saver, "t", **options)
    assert (list(CALLS), saver._backend.thread("t")) == before
    return report


def found(graph, saver, **options):
    return [(finding.code, finding.node) for finding in replayed(graph, saver, **options).findings]


def passes(graph, saver, **options):
    report = replayed(graph, saver, **options)
    assert (report.ok, report.notes) == (True, ()), str(report)
    return report


def test_unchanged_code_passes_at_every_stage_of_a_thread(saver):
    builder = line(charge, review, ship)
    for input, steps in [({}, 2), (YES, 4), ({"total": 1}, 6), (YES, 8)]:
        assert passes(builder, recorded(builder, input, saver=saver)).steps == steps


EDITS = {
    "arguments-differ": lambda state: {"log": [pay(8), interrupt("ship it?")]},
    "new-call": lambda state: {"log": [pay(7), refund(1), interrupt("ship it?")]},
    "call-dropped": lambda state: {"log": ["free", interrupt("ship it?")]},
    "question-differs": lambda state: {"log": [pay(7), interrupt("delete it?")]},
    "replay-failed": lambda state: state["missing"],
}


@pytest.mark.parametrize("answers", [[], [YES]], ids=["paused", "finished"])
@pytest.mark.parametrize("code", EDITS)
def test_an_edit_of_a_node_is_named(code, answers):
    saver = recorded(line(charge, review, ship), {}, *answers)
    assert found(line(charge, review=EDITS[code], ship=ship), saver) == [(code, "review")]


def test_findings_have_diffs():
    saver = recorded(line(charge, review), {}, YES)

    def diff(**nodes):
        (finding,) = replayed(line(**{"charge": charge, "review": review, **nodes}), saver).findings
        assert finding.diff in str(finding)
        return finding.diff

    assert '-"ship it?"\n+"delete it?"' in diff(review=EDITS["question-differs"])
    assert '+"pay(8)"' in diff(review=EDITS["arguments-differ"])
    assert '-  * "receipt 1"\n+  * "RECEIPT 1"' in diff(charge=lambda state: {"log": [pay(5).upper()]})
    assert (
        '-* "review"\n+* "extra"' in replayed(line(charge, extra=ship, review=review), saver).findings[0].diff
    )


def test_code_past_the_cut_is_not_run_and_may_change():
    saver = recorded(line(charge, review, ship), interrupt_before=["review"])
    passes(line(charge, review=lambda state: CALLS.append("ran"), other=ship), saver)


def test_what_a_resume_would_repeat_is_not_hidden_by_an_earlier_difference():
    saver = recorded(line(charge, review))
    edited = line(charge=lambda state: {"log": [pay(5), "more"]}, review=EDITS["arguments-differ"])
    assert found(edited, saver) == [("state-differs", "charge"), ("arguments-differ", "review")]


def test_a_renamed_node_needs_renamed():
    def fan(first):
        builder = StateGraph(State).add_node(first, lambda state: {"total": len(pay(1))}).add_node(review)
        return builder.add_edge(START, first).add_edge(START, "review")

    saver = recorded(fan("add"), {}, YES)
    assert found(fan("sum"), saver) == [("missing-node", "add")]
    passes(fan("sum").compile(renamed={"add": "sum"}), saver)  # although the tasks now come in another order
    assert found(line(charge, check=review), recorded(line(charge, review))) == [("missing-node", "review")]


def test_sends_are_compared_by_their_input():
    def fan(*amounts):
        builder = StateGraph(State).add_node(
            "pay", lambda cents: {"total": len(pay(cents))} if cents == 1 else None
        )
        return builder.add_conditional_edges(START, lambda state: [Send("pay", cents) for cents in amounts])

    saver = recorded(fan(1, 2))
    passes(fan(2, 1), saver)
    assert found(fan(1, 3), saver) == [("route-differs", START)]


def test_a_sibling_that_finished_beside_a_question_is_compared():
    def fan(node):
        builder = StateGraph(State).add_node("charge", node).add_node(review)
        return builder.add_edge(START, "charge").add_edge(START, "review")

    saver = recorded(fan(charge))
    passes(fan(charge), saver)
    assert found(fan(lambda state: {"log": [pay(5), 1]}), saver) == [("state-differs", "charge")]


@pytest.mark.parametrize("checkpointer", [None, True, False])
@pytest.mark.parametrize("is_node", [True, False], ids=["node", "called"])
@pytest.mark.parametrize("answers", [[], [YES, {}, YES]], ids=["paused", "finished"])
def test_subgraphs_are_replayed_step_by_step(checkpointer, is_node, answers):
    def nested(node):
        inner = line(charge, review=node).compile(checkpointer)
        return line(inner=inner if is_node else lambda state: inner.invoke({}), ship=ship)

    saver = recorded(nested(review), {}, *answers)
    passes(nested(review), saver)
    where = "inner" if checkpointer is False else "inner/review"
    assert found(nested(EDITS["arguments-differ"]), saver) == [("arguments-differ", where)]


def test_a_handoff_to_the_parent_is_replayed():
    def nested(target):
        inner = line(go=lambda state: Command(graph=Command.PARENT, goto=target, update={"log": [pay(1)]}))
        builder = StateGraph(State).add_node("inner", inner.compile()).add_edge(START, "inner")
        return builder.add_node(charge).add_node(ship)

    saver = recorded(nested("ship"))
    passes(nested("ship"), saver)
    assert found(nested("charge"), saver) == [("route-differs", "inner")]


@pytest.mark.filterwarnings("ignore::retoma.errors.RetomaWarning")
def test_edits_forks_and_pruning(saver):
    def quote(state):
        return {"log": [pay(state["total"]), interrupt(f"pay {state['total']}?")]}

    builder = line(charge, quote, ship)
    edited = line(charge, quote=lambda state: quote({"total": 0}), ship=ship)
    app = builder.compile(saver)
    app.invoke({"total": 1}, config())
    past = next(state.config for state in app.get_state_history(config()) if state.next == ("charge",))
    for act in [
        lambda: app.update_state(config(), {"total": 2}),
        lambda: app.invoke(Command(resume="yes", update={"total": 3}), config()),
        lambda: app.invoke(None, app.update_state(past, {"total": 4})),
        lambda: saver.prune(["t"]),
        lambda: app.invoke(YES, config()),
    ]:
        act()
        passes(builder, saver)
        assert found(edited, saver)[0] == ("arguments-differ", "quote")
    app.fork(config(), thread_id="copy")
    assert replay(builder, saver, "copy").ok


def test_an_error_that_the_node_caught_is_raised_again():
    class DeclinedError(Exception):
        pass

    tries = count()

    @effect
    def flaky():
        CALLS.append("flaky")
        if (number := next(tries)) < 2:
            raise DeclinedError(f"try {number}")
        return "ok"

    def insist(state):
        said = []
        while "ok" not in said:
            try:
                said.append(flaky())
            except DeclinedError as error:
                said.append(str(error))
        return {"log": said}

    passes(line(insist), recorded(line(insist)))


def test_back_offs_and_rate_limits_are_not_waited_for():
    def shaky(state, runtime):
        if runtime.execution_info.node_attempt == 1:
            raise ConnectionError
        return {"log": [pay(1)]}

    def build(seconds):
        options = {"retry_policy": RetryPolicy.fixed(3, seconds), "rate_limit": RateLimit(1, per=seconds)}
        return StateGraph(State).add_node(shaky, **options).add_edge(START, "shaky")

    passes(build(3600), recorded(build(0.001)))


def test_a_failed_thread_passes_until_its_finished_work_would_be_repeated():
    def broken(state):
        raise ValueError(pay(5))

    saver = InMemorySaver()
    with pytest.raises(ValueError, match="receipt"):
        recorded(line(broken), saver=saver)
    passes(line(broken), saver)
    passes(line(broken=lambda state: {"log": [pay(5), pay(6)]}), saver)  # mended, and then past the cut
    assert found(line(broken=lambda state: {"log": [pay(6)]}), saver) == [("arguments-differ", "broken")]


def test_async_calls_that_raced_come_in_their_recorded_order():
    @effect
    async def quote(seconds):
        CALLS.append(seconds)
        await asyncio.sleep(seconds)
        return seconds

    async def race(state):
        return {"log": [await done for done in asyncio.as_completed([quote(0.03), quote(0)])]}

    saver = InMemorySaver()
    asyncio.run(line(race).compile(saver).ainvoke({}, config()))
    passes(line(race), saver)
    assert asyncio.run(areplay(line(race), saver, "t")).ok


def test_the_tasks_of_an_entrypoint_are_served():
    double = task(lambda number: CALLS.append(number) or 2 * number)

    def flow(numbers):
        @entrypoint(saver)
        def flow(input, previous=None):
            return [previous, [future.result() for future in [double(n) for n in numbers]], interrupt("ok?")]

        return flow

    saver = InMemorySaver()
    for input in (1, YES, 2):
        flow([1, 2]).invoke(input, config())
    passes(flow([1, 2]), saver)
    flow([1, 2]).invoke(YES, config())
    assert found(flow([1, 3]), saver) == [("arguments-differ", "flow")]


def test_later_steps_see_the_recorded_ids_of_messages_and_of_default_factories():
    class Inner(BaseModel):
        id: str = Field(default_factory=lambda: uuid4().hex)

    inner = StateGraph(Inner).add_node("use", lambda state: {"id": pay(state.id)}).add_edge(START, "use")
    nodes = {
        "say": lambda state: {"messages": [AIMessage("one"), ("ai", "two")]},
        "cite": lambda state: {"messages": [pay([message.id for message in state["messages"]])]},
        "drop": lambda state: {"messages": [RemoveMessage(state["messages"][1].id)]},
        "inner": inner.compile(),
    }
    builder = StateGraph(MessagesState).add_sequence(list(nodes.items())).add_edge(START, "say")
    passes(builder, recorded(builder, {"messages": ["hi"]}))


def test_the_recorded_config_is_restored_and_a_context_can_be_given():
    def greet(state, config, runtime):
        return {"log": [config["configurable"]["user"], runtime.context["tone"]]}

    saver = InMemorySaver()
    line(greet).compile(saver).invoke({}, config(user="ana"), context={"tone": "warm"})
    passes(line(greet), saver, context={"tone": "warm"})
    assert found(line(greet), saver) == [("replay-failed", "greet")]


def test_a_thread_may_be_longer_than_the_recursion_limit():
    builder = line(add=lambda state: {"total": state["total"] + 1})
    builder.add_conditional_edges("add", lambda state: "add" if state["total"] < 9 else "__end__")
    assert (
        passes(builder.compile().with_config(recursion_limit=3), recorded(builder, {"total": 0})).steps == 10
    )


# Versions


def test_an_older_thread_is_compared_through_its_migrations():
    def priced(total):
        return line(price=lambda state: {"total": total}, review=review)

    def to_cents(state):
        return {**state, "total": state["total"] * 100} if "total" in state else state

    saver = recorded(priced(3))
    assert passes(priced(300).compile(version=2, migrations={1: to_cents}), saver).steps == 2
    assert found(priced(3).compile(version=2, migrations={1: to_cents}), saver) == [
        ("state-differs", "price")
    ]
    assert found(priced(300).compile(version=2), saver) == [("missing-migration", START)]

    only_the_latest = priced(300).compile(
        version=2, migrations={1: lambda s: {**s, "total": s["total"] * 100}}
    )
    report = replayed(only_the_latest, saver)
    assert report.ok
    assert "migrations do not fit" in report.notes[0]

    recorded(priced(300), YES, saver=saver, version=2, migrations={1: to_cents})
    passes(priced(300).compile(version=2, migrations={1: to_cents}), saver)
    assert found(priced(3), saver) == [("newer-thread", START)]


def test_a_renamed_key_needs_renamed():
    class Renamed(TypedDict, total=False):
        sum: int

    saver = recorded(line(price=lambda state: {"total": 3}))
    builder = StateGraph(Renamed).add_node("price", lambda state: {"sum": 3}).add_edge(START, "price")
    assert ("state-unfit", START) in found(builder, saver)
    passes(builder.compile(renamed={"total": "sum"}), saver)


def test_a_renamed_key_is_renamed_in_a_recorded_send_too():
    def fan(key):
        schema = TypedDict("Schema", {key: int})
        builder = StateGraph(schema).add_node("price", lambda state: {key: state[key] + 1})
        return builder.add_conditional_edges(START, lambda state: Send("price", {key: 1}))

    passes(fan("sum").compile(renamed={"total": "sum"}), recorded(fan("total"), {"total": 0}))


# Waits


def test_sleeps_deadlines_and_events_come_from_the_journal():
    def wait(state, event="paid"):
        retoma.sleep(timedelta(days=1))
        return {"log": [retoma.wait_for(event), interrupt("ok?", timeout=60, default="late"), pay(1)]}

    saver = InMemorySaver()
    app = line(wait).compile(saver)
    with skip_time() as clock:
        for act in (lambda: None, lambda: app.send(config(), "paid", 12), lambda: clock.advance(61)):
            act()
            result = app.invoke(None if saver._backend.thread("t") else {}, config())
            passes(line(wait), saver)
    assert result["log"] == [12, "late", "receipt 1"]
    passes(line(wait), saver)
    assert found(line(wait=lambda state: wait(state, "sent")), saver) == [("question-differs", "wait")]


# What must not be touched


def test_a_model_that_is_not_durable_is_not_called_and_the_rest_is_still_replayed():
    def agent(cents):
        def look():
            """Look it up."""
            return pay(1)

        return line(
            agent=lambda s: {"log": [len(inner.invoke({"messages": "go"})["messages"])]}, ship=cents
        ), look

    model = Scripted(replies=[calling("look"), "ok"])
    builder, look = agent(ship)
    inner = create_react_agent(model, [look])
    saver = recorded(builder)
    report = replayed(builder, saver)
    assert report.ok
    assert "chat model that is not durable" in report.notes[0]
    assert found(agent(charge)[0], saver) == [("arguments-differ", "ship")]
    assert len(model.asked) == 2


def test_a_tool_that_is_paused_is_not_entered():
    def approve():
        """Ask first."""
        CALLS.append("entered")
        return interrupt("sure?")

    saver = InMemorySaver()
    agent = create_react_agent(Scripted(replies=[calling("approve")]), [approve], checkpointer=saver)
    agent.invoke({"messages": "go"}, config())
    report = replayed(agent, saver)
    assert report.ok
    assert any("inside 'approve'" in note for note in report.notes)


@pytest.mark.parametrize("caller", ["tool", "task"])
@pytest.mark.parametrize("keeps", ["no subgraph", None, False])
def test_on_request_the_call_that_a_thread_is_paused_in_is_entered(drive, caller, keeps):
    def build(node):
        def work():
            """Pay, and ask."""
            return str(
                node({}) if keeps == "no subgraph" else line(charge, review=node).compile(keeps).invoke({})
            )

        if caller == "tool":
            return create_react_agent(durable(model), [work], checkpointer=saver)
        return entrypoint(saver)(lambda input: task(work)().result())

    saver, model = InMemorySaver(), Scripted(replies=[calling("work")])
    drive.invoke(build(review), {"messages": "go"}, config())
    assert not replayed(build(review), saver).complete
    passes(build(review), saver, enter_paused=True)
    for code, node in EDITS.items():
        if code != "replay-failed":
            assert [kind for kind, _ in found(build(node), saver, enter_paused=True)] == [code]
    assert found(build(lambda state: {}), saver, enter_paused=True)


def test_a_part_that_a_resume_would_repeat_and_a_replay_cannot_is_a_finding():
    model = Scripted(replies=["draft"])
    builder = line(draft=lambda state: {"log": [interrupt(model.invoke("write").content)]})
    assert found(builder, recorded(builder)) == [("not-replayed", "draft")]
    assert len(model.asked) == 1


def test_a_replay_is_not_traced(monkeypatch):
    from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
    from langsmith import tracing_context
    from langsmith.utils import tracing_is_enabled

    seen, spans, collector = [], [], RunCollectorCallbackHandler()
    builder = line(look=lambda state: seen.append(tracing_is_enabled()))
    saver = recorded(builder)
    monkeypatch.setattr(Hook, "noted", lambda hook, record: spans.append(type(hook)))
    EVERYWHERE.append(Hook())
    try:
        with tracing_context(enabled="local"):
            passes(builder.compile().with_config(callbacks=[collector]), saver)
    finally:
        EVERYWHERE.pop()
    assert (seen, collector.traced_runs, Hook in spans) == ([False, False], [], False)


def test_the_store_is_read_as_it_was_and_never_written():
    def remember(state, store):
        known = [item.key for item in store.search(("notes",))]
        store.put(("notes",), f"note {len(known)}", {"replay": len(CALLS)})
        return {"log": [sorted(known), pay(1)]}

    store = InMemoryStore()
    store.put(("notes",), "seed", {})
    time.sleep(0.001)  # so that the seed is older than the thread, by any clock
    saver = recorded(line(remember), {}, {}, {}, store=store)
    before = store.search(("notes",))
    passes(line(remember).compile(store=store), saver)
    assert store.search(("notes",)) == before

    stand_in = InMemoryStore()
    stand_in.put(("notes",), "seed", {})
    passes(line(remember).compile(store=stand_in), saver)
    assert len(stand_in.search(("notes",))) == 1


def test_a_store_on_postgres_is_read_although_the_network_is_blocked():
    def greet(state, store):
        return {"log": [store.get(("users",), "ana").value]}

    url = postgres.shared().emptied_database().replace("127.0.0.1", "localhost")
    with PostgresStore(url) as store:
        store.put(("users",), "ana", {"tone": "warm"})
        saver = recorded(line(greet), store=store)
    with PostgresStore(url) as unopened:
        passes(line(greet).compile(store=unopened), saver)


def test_a_node_cannot_reach_a_store_or_a_thread_of_its_own():
    store, saver = InMemoryStore(), InMemorySaver()
    other = line(charge).compile(saver)
    builder = line(
        put=lambda state: store.put(("a",), "k", {}), run=lambda state: other.invoke({}, config("other"))
    )
    recorded(builder, saver=saver)
    store.delete(("a",), "k")
    saver.delete_thread("other")
    report = replayed(builder, saver)
    assert (report.ok, len(report.notes)) == (True, 2)
    assert (store.search(("a",)), saver._backend.thread("other")) == ([], None)


def test_the_cache_is_left_alone_and_a_cached_result_is_no_finding():
    builder = StateGraph(State).add_node(charge, cache_policy=CachePolicy()).add_edge(START, "charge")
    cache, saver = InMemoryCache(), InMemorySaver()
    app = builder.compile(saver, cache=cache)
    app.invoke({}, config("first"))
    app.invoke({}, config())
    cache.clear()
    assert replayed(app, saver).ok
    assert replay(app, saver, "first").ok
    app.invoke({}, config("third"))
    assert CALLS == [5, 5]


@pytest.mark.parametrize("way", ["plain", "swallowed", "in a pool", "async"])
def test_the_network_is_blocked_unless_it_is_allowed(way):
    from concurrent.futures import ThreadPoolExecutor
    from urllib.request import ProxyHandler, build_opener

    def get():
        build_opener(ProxyHandler({})).open(provider.url).close()

    def fetch(state):
        with suppress(*[OSError] * (way == "swallowed")), ThreadPoolExecutor(1) as pool:
            pool.submit(get).result() if way == "in a pool" else get()

    async def afetch(state):
        await asyncio.to_thread(get)

    builder, saver = line(fetch=afetch if way == "async" else fetch), InMemorySaver()
    with Provider() as provider:
        asyncio.run(builder.compile(saver).ainvoke({}, config()))
        assert found(builder, saver) == [("network-blocked", "fetch")]
        assert len(provider.requests) == 1
        passes(builder, saver, allow_network=True)
        get()
        assert len(provider.requests) == 3


def test_a_connection_that_is_open_already_is_blocked_too():
    import socket

    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as link,
    ):
        builder = line(send=lambda state: link.sendall(b"x"))
        assert found(builder, recorded(builder)) == [("network-blocked", "send")]
        link.shutdown(socket.SHUT_WR)
        with server.accept()[0] as peer, peer.makefile("rb") as received:
            assert received.read() == b"x"


def test_bad_arguments():
    with pytest.raises(ResumeError, match="no thread 'nobody'"):
        replay(line(charge), InMemorySaver(), "nobody")
    with pytest.raises(TypeError, match="checkpointer"):
        replay(line(charge), "runs.db", "t")
    with pytest.raises(TypeError, match="StateGraph"):
        replay(charge, InMemorySaver(), "t")
