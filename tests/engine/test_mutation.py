"""A node that starts again finds the state that its step found, at any size."""

import asyncio
import operator
import threading
import warnings
from typing import Annotated, TypedDict

import pytest
from support.driving import config
from support.small_graphs import chain, fails_once, side_by_side

from retoma import END, START, Command, Send, StateGraph
from retoma._engine import mutations
from retoma.channels import UntrackedValue
from retoma.checkpoint.memory import InMemorySaver
from retoma.errors import RetomaWarning, StrictModeError
from retoma.graph import MessagesState
from retoma.prebuilt import tools_condition
from retoma.types import RetryPolicy, interrupt

AT_ONCE = RetryPolicy(initial_interval=0, jitter=False)


class Bank(TypedDict, total=False):
    account: dict
    ledger: Annotated[list, operator.add]
    client: Annotated[object, UntrackedValue]


@pytest.fixture(params=[1, 5000], ids=["small", "large"])
def opening(request):
    return {"account": {"balance": 100, "notes": "x" * request.param}, "ledger": [{"n": "x" * request.param}]}


def withdraws(stop):
    def node(state):
        state["account"]["balance"] -= 10
        stop(state)
        return {"account": state["account"]}

    return node


def fails(times):
    errors = [ConnectionError("down") for _ in range(times)]

    def stop(state):
        if errors:
            raise errors.pop()

    return stop


def idle(state):
    return None


def ask(state):
    interrupt("?")


def deposit(state):
    state["account"]["balance"] += 1000


def test_a_pause_undoes_the_paused_nodes_mutation(opening, drive, saver):
    app = chain(Bank, idle=idle, take=withdraws(ask)).compile(saver)
    assert drive.invoke(app, opening, config())["account"]["balance"] == 100
    assert drive.invoke(app, Command(resume=1), config())["account"]["balance"] == 90


def test_each_failure_undoes_it(opening, drive):
    app = chain(Bank, idle=idle, take=withdraws(fails(2))).compile(InMemorySaver())
    for input in (opening, None):
        with pytest.raises(ConnectionError):
            drive.invoke(app, input, config())
    assert drive.invoke(app, None, config())["account"]["balance"] == 90


@pytest.fixture(params=[InMemorySaver, lambda: None], ids=["journal", "no journal"])
def maybe_saver(request):
    return request.param()


@pytest.mark.parametrize("sent", [False, True])
def test_each_retry_undoes_it(sent, maybe_saver, opening, drive):
    graph = StateGraph(Bank).add_node("take", withdraws(fails(2)), retry_policy=AT_ONCE)
    graph.add_conditional_edges(START, lambda state: Send("take", state) if sent else "take")
    result = drive.invoke(graph.compile(maybe_saver), opening | {"client": object()}, config())
    assert result["account"]["balance"] == 90


@pytest.mark.parametrize("sent", [False, True])
def test_an_error_handler_does_not_see_the_failed_nodes_mutation(sent, maybe_saver, opening, drive):
    def handler(state):
        return {"ledger": [state["account"]["balance"]]}

    graph = StateGraph(Bank).add_node("take", withdraws(fails(1)), error_handler=handler)
    graph.add_conditional_edges(START, lambda state: Send("take", state) if sent else "take")
    result = drive.invoke(graph.compile(maybe_saver), opening, config())
    assert (result["account"]["balance"], result["ledger"][-1]) == (100, 100)


@pytest.mark.parametrize("stop", ["pause", "retry"])
def test_an_earlier_nodes_mutation_is_kept_and_the_restarted_nodes_is_not(stop, opening, drive):
    graph = chain(Bank, idle=idle, deposit=deposit).add_edge("deposit", "take")
    graph.add_node("take", withdraws(ask if stop == "pause" else fails(1)), retry_policy=AT_ONCE)
    app = graph.compile(InMemorySaver())
    with pytest.warns(RetomaWarning, match="'account' was mutated.*is stored"):
        result = drive.invoke(app, opening, config())
    if stop == "pause":
        result = drive.invoke(app, Command(resume=1), config())
    assert result["account"]["balance"] == 1090


def test_beside_a_sibling_a_pause_undoes_it_and_says_so(opening, drive):
    app = side_by_side(Bank, idle=idle, take=withdraws(ask)).compile(InMemorySaver())
    with pytest.warns(RetomaWarning, match="'account'.*undone.*'take'"):
        drive.invoke(app, opening, config())
    assert drive.invoke(app, Command(resume=1), config())["account"]["balance"] == 90


def test_beside_a_sibling_a_retry_undoes_it_and_says_so(maybe_saver, opening, drive):
    def note(state):
        if errors:
            state["ledger"].append("failed attempt")
            raise errors.pop()
        return {"ledger": ["take"]}

    errors = [ConnectionError("down") for _ in range(2)]
    graph = side_by_side(Bank, a=lambda _: {"ledger": ["a"]}).add_conditional_edges("a", lambda _: END)
    graph.add_node("take", note, retry_policy=AT_ONCE).add_edge(START, "take")
    with pytest.warns(RetomaWarning, match="'ledger'.*undone"):
        result = drive.invoke(graph.compile(maybe_saver), opening, config())
    assert result["ledger"][1:] == ["a", "take"]


def test_strict_stops_where_a_siblings_mutation_would_be_lost(opening, drive):
    app = side_by_side(Bank, deposit=deposit, ask=ask).compile(InMemorySaver(), strict=True)
    with pytest.raises(StrictModeError, match="'account'"):
        drive.invoke(app, opening, config())


def test_a_mutation_is_kept_if_its_waiting_sibling_did_not_run(opening, drive):
    app = side_by_side(Bank, a=lambda state: ask(state) or deposit(state), b=ask).compile(InMemorySaver())
    first, _ = drive.invoke(app, opening, config())["__interrupt__"]
    with pytest.warns(RetomaWarning, match="is stored"):
        drive.invoke(app, Command(resume={first.id: 1}), config())
    assert drive.invoke(app, Command(resume=1), config())["account"]["balance"] == 1100


def test_a_mutation_is_stored_before_the_nodes_router_runs(opening, drive):
    graph = chain(Bank, deposit=deposit).add_conditional_edges("deposit", fails_once(lambda _: END))
    app = graph.compile(InMemorySaver())
    with pytest.warns(RetomaWarning, match="is stored"), pytest.raises(ConnectionError):
        drive.invoke(app, opening, config())
    assert drive.invoke(app, None, config())["account"]["balance"] == 1100


def test_a_mutation_is_stored_although_a_router_that_only_looks_fails(drive):
    class Chat(MessagesState):
        account: dict

    def reply(state):
        deposit(state)
        return {"messages": ["done"]}

    def app(*ends):
        return chain(Chat, reply=reply).add_conditional_edges("reply", tools_condition, ends).compile(saver)

    saver = InMemorySaver()
    with pytest.warns(RetomaWarning, match="is stored"), pytest.raises(Exception, match="among its targets"):
        drive.invoke(app("reply"), {"account": {"balance": 100}}, config())
    assert drive.invoke(app(END), None, config())["account"]["balance"] == 1100


def test_a_routers_mutation_of_a_new_value_is_not_taken_for_the_next_nodes(opening, drive):
    graph = chain(Bank, open=lambda _: opening).add_node(ask)
    graph.add_conditional_edges("open", lambda state: deposit(state) or "ask")
    with pytest.warns(RetomaWarning, match="is stored"):
        assert drive.invoke(graph.compile(InMemorySaver()), {}, config())["account"]["balance"] == 1100


def marks(place):
    return lambda state: state["ledger"][place].update(paid=True)


def adds(state):
    return {"ledger": [{}]}


def test_a_mutation_of_a_lists_newest_item_is_kept_across_a_pause(opening, drive):
    app = chain(Bank, add=adds, mark=lambda s: marks(-1)(s) or adds(s), ask=ask).compile(InMemorySaver())
    with pytest.warns(RetomaWarning, match="is stored"):
        drive.invoke(app, opening, config())
    assert drive.invoke(app, Command(resume=1), config())["ledger"][1:] == [{"paid": True}, {}]


def test_a_mutation_of_an_older_item_is_kept_at_the_end_and_reported_at_a_pause(opening, drive):
    app = chain(Bank, add=adds, mark=marks(0), ask=ask).compile(InMemorySaver())
    with pytest.warns(RetomaWarning, match="'ledger'.*it is lost"):
        drive.invoke(app, {"ledger": [dict(opening["ledger"][0])]}, config())
    app = chain(Bank, add=adds, mark=marks(0), idle=idle).compile(InMemorySaver())
    with pytest.warns(RetomaWarning, match="is stored"):
        drive.invoke(app, opening, config())
    assert drive.state(app, config()).values["ledger"][0]["paid"]


def test_a_mutation_of_an_older_item_is_kept_when_the_stream_is_closed(opening):
    app = chain(Bank, add=adds, mark=marks(0), idle=idle).compile(InMemorySaver())
    chunks = app.stream(opening, config())
    assert [next(chunks), next(chunks)][1] == {"mark": None}
    with pytest.warns(RetomaWarning, match="is stored"):
        chunks.close()
    assert app.invoke(None, config())["ledger"][0]["paid"]


def test_a_cancelled_nodes_mutation_is_not_made_twice(opening):
    entered = threading.Event()

    async def take(state):
        state["account"]["balance"] -= 10
        if not entered.is_set():
            entered.set()
            await asyncio.Event().wait()
        return state

    async def scenario():
        run = asyncio.create_task(app.ainvoke(opening, config()))
        await asyncio.to_thread(entered.wait)
        run.cancel()
        await asyncio.wait([run])
        return await app.ainvoke(None, config())

    app = chain(Bank, take=take).compile(InMemorySaver())
    assert asyncio.run(scenario())["account"]["balance"] == 90


def test_a_subgraphs_node_restarts_on_the_state_that_it_found(opening, drive):
    inner = chain(Bank, idle=idle, take=withdraws(ask)).compile()
    app = chain(Bank, inner=inner).compile(InMemorySaver())
    drive.invoke(app, opening, config())
    assert drive.invoke(app, Command(resume=1), config())["account"]["balance"] == 90


def test_a_step_of_a_long_chat_does_not_encode_the_history(monkeypatch):
    sizes, encode = [], mutations.encode
    monkeypatch.setattr(mutations, "encode", lambda *args: sizes.append(len(data := encode(*args))) or data)
    graph = chain(Bank, idle_first=idle, talk=lambda _: {"ledger": [{"text": "x" * 100}]}, idle=idle)
    graph.add_conditional_edges("idle", lambda state: "talk" if len(state["ledger"]) < 500 else END)
    app = graph.compile(InMemorySaver())
    for _ in range(2):  # the second run loads the history
        app.invoke({}, config())
    assert sum(size > 1000 for size in sizes) == 2  # when each run ends


@pytest.mark.parametrize("mutates", [False, True])
def test_a_reducer_that_works_in_place_is_told_from_a_mutation(mutates, drive):
    class State(TypedDict):
        ledger: Annotated[list, operator.iadd]

    graph = chain(State, add=lambda state: (mutates and marks(0)(state)) or adds(state))
    app = graph.add_conditional_edges("add", lambda state: ask(state) or END).compile(InMemorySaver())
    with warnings.catch_warnings(record=True, action="always") as caught:
        drive.invoke(app, {"ledger": [{}]}, config())
    assert ["undone" in str(warning.message) for warning in caught] == [True] * mutates
    assert drive.invoke(app, Command(resume=1), config()) == {"ledger": [{}, {}]}


def test_a_mutation_after_a_siblings_router_has_run_is_kept():
    class State(TypedDict):
        account: Annotated[dict, operator.or_]

    graph = side_by_side(State, a=lambda _: {"account": {"open": True}}, b=deposit)
    app = graph.add_conditional_edges("a", lambda _: END).compile(InMemorySaver())
    result = app.invoke({"account": {"balance": 0}}, config(max_concurrency=1))
    assert result == app.get_state(config()).values == {"account": {"balance": 1000, "open": True}}


def test_a_mutation_of_a_value_that_a_sibling_had_returned_is_not_lost_in_silence(opening):
    app = side_by_side(Bank, a=withdraws(idle), b=deposit, c=ask).compile(InMemorySaver())
    with pytest.warns(RetomaWarning, match="'account'.*it is lost"):
        app.invoke(opening, config(max_concurrency=1))
