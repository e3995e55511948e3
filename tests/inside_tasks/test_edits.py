"""Edits and deploys that meet Sends and subgraphs under way."""

import operator
from typing import Annotated, TypedDict

import pytest
from support.driving import config
from support.placing import GO, State, chain

from retoma.cache.memory import InMemoryCache
from retoma.checkpoint.memory import InMemorySaver
from retoma.effects import effect
from retoma.errors import ResumeError, RetomaWarning
from retoma.func import entrypoint, task
from retoma.graph import START, StateGraph
from retoma.types import CachePolicy, Command, Send, interrupt


class Fan(TypedDict):
    items: list
    done: Annotated[list, operator.add]


def fanning(calls, **settings):
    def work(item):
        calls.append(item)
        if item == "bad":
            raise ValueError(item)
        return {"done": [item]}

    builder = StateGraph(Fan).add_node("plan", lambda state: None).add_node(work).add_edge(START, "plan")
    builder.add_conditional_edges("plan", lambda state: [Send("work", item) for item in state["items"]])
    return builder.compile(InMemorySaver(), **settings)


def asking(state):
    return {"out": interrupt("?")}


def around(inner, saver):
    return StateGraph(State).add_node("outer", inner).add_edge(START, "outer").compile(saver)


def test_sends_chosen_again_after_an_edit_write_in_the_routers_order(drive):
    app = fanning([], interrupt_before=["work"])
    drive.invoke(app, {"items": ["a", "c"]}, config())
    app.update_state(config(), {"items": ["a", "b", "c"]})
    assert drive.invoke(app, None, config())["done"] == ["a", "b", "c"]


def test_a_failed_send_is_replaced_without_repeating_its_finished_sibling(drive):
    app = fanning(calls := [])
    with pytest.raises(ValueError, match="bad"):
        drive.invoke(app, {"items": ["a", "bad"]}, config())
    with pytest.warns(RetomaWarning, match="does not reach the failed Sends to 'work'"):
        app.update_state(config(), {"items": ["a", "good"]})
    app.update_state(config(), None, as_node="plan")
    assert drive.invoke(app, None, config())["done"] == ["a", "good"]
    assert sorted(calls) == ["a", "bad", "good"]


def test_an_edit_warns_of_the_keys_that_a_called_subgraph_has_its_own_copy_of(drive):
    inner = chain(asking).compile()
    app = around(lambda state: inner.invoke(state), InMemorySaver())
    drive.invoke(app, GO, config())
    app.update_state(config(), {"other": 1})
    with pytest.warns(RetomaWarning, match="'outer' has a subgraph under way.* copy of 'out'"):
        app.update_state(config(), {"out": 1})


def test_a_deploy_that_lacks_a_subgraphs_pending_node_does_not_spend_the_answer(drive):
    old = around(chain(asking).compile(), saver := InMemorySaver())
    drive.invoke(old, GO, config())
    new = around(StateGraph(State).add_node("renamed", asking).add_edge(START, "renamed").compile(), saver)
    with pytest.raises(ResumeError, match="pending work for node 'asking'"):
        drive.invoke(new, Command(resume="first"), config())
    assert drive.invoke(old, Command(resume="second"), config()) == {"out": "second"}


def test_a_breakpoint_that_can_never_be_passed_is_warned_about(drive):
    app = around(chain(asking).compile(False, interrupt_before=["asking"]), InMemorySaver())
    with pytest.warns(RetomaWarning, match="stops at the same breakpoint"):
        drive.invoke(app, GO, config())


@pytest.mark.parametrize("form", ["node", "task"])
def test_an_answer_does_not_reach_another_thread_through_the_cache(drive, form):
    def flow(state):
        return task(asking, cache_policy=CachePolicy())(state).result()

    if form == "node":
        app = chain(asking, cache_policy=CachePolicy()).compile(InMemorySaver(), cache=InMemoryCache())
    else:
        app = entrypoint(InMemorySaver(), cache=InMemoryCache())(flow)
    drive.invoke(app, GO, config("first"))
    assert drive.invoke(app, Command(resume="yes"), config("first")) == {"out": "yes"}
    assert "__interrupt__" in drive.invoke(app, GO, config("second"))


class Bill(TypedDict):
    amount: int
    note: str
    paid: Annotated[list, operator.add]


def pay(state):
    return {"paid": [state["amount"]] if interrupt("Pay?", response_schema=bool) else []}


def within(node, saver=None):
    return StateGraph(Bill).add_node("bill", node).add_edge(START, "bill").compile(saver)


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("with_the_answer", [False, True])
def test_an_edit_reaches_a_subgraph_that_is_a_node(drive, depth, with_the_answer):
    app = within(within(pay) if depth == 1 else within(within(pay)), InMemorySaver())
    (question,) = drive.invoke(app, {"amount": 900}, config())["__interrupt__"]
    if not with_the_answer:
        app.update_state(config(), {"amount": 90})
    command = Command(resume={question.id: True}, update={"amount": 90} if with_the_answer else None)
    assert drive.invoke(app, command, config()) == {"amount": 90, "paid": [90]}


def test_an_edit_that_falls_with_its_answer_leaves_the_subgraph_too(drive):
    app = within(within(pay), InMemorySaver())
    drive.invoke(app, {"amount": 900}, config())
    with pytest.raises(ValueError, match="boolean"):
        drive.invoke(app, Command(resume="perhaps", update={"amount": 90}), config())
    assert drive.invoke(app, Command(resume=True), config()) == {"amount": 900, "paid": [900]}


@pytest.mark.parametrize("nested", [False, True])
def test_an_answer_that_its_node_failed_on_can_be_taken_back(drive, nested):
    calls = []

    def ask(state):
        effect(lambda: calls.append("quote"), name="quote")()
        return {"amount": int(interrupt("How much?"))}

    app = within(within(ask) if nested else ask, InMemorySaver())
    (question,) = drive.invoke(app, {"note": ""}, config())["__interrupt__"]
    with pytest.raises(ResumeError, match="none to take back"):
        app.update_state(config(), None, "__reopen__")
    with pytest.raises(ValueError, match="ninety"):
        drive.invoke(app, Command(resume="ninety"), config())
    with pytest.raises(ResumeError, match="__reopen__"):
        drive.invoke(app, Command(resume={question.id: "90"}), config())
    app.update_state(config(), None, "__reopen__")
    assert app.get_state(config()).interrupts == (question,)
    assert drive.invoke(app, Command(resume="90"), config())["amount"] == 90
    assert calls == ["quote"]
