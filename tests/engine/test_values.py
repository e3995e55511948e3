"""Values come back as they were stored or are refused, and mutation does not diverge in silence."""

import datetime
import threading
from collections import Counter, OrderedDict, deque
from decimal import Decimal
from typing import Annotated, TypedDict

import pydantic
import pytest
from support.driving import config
from support.small_graphs import chain, fails_once, says

from retoma.errors import RetomaWarning, SerializationError
from retoma.graph import START, StateGraph
from retoma.types import Command, RetryPolicy, Send, interrupt

AT_ONCE = RetryPolicy(initial_interval=0, jitter=False)
VALUES = [
    *(
        [1, 0],
        [True, False],
        [1.0, -0.0],
        (1, (2,)),
        {1: "a", (2, 3): None},
        {"b": 1, "a": 2},
        {"a": 2, "b": 1},
    ),
    *(
        2**200,
        float("nan"),
        b"\0",
        "\ud800",
        {1},
        frozenset({1}),
        Counter(a=2),
        OrderedDict(a=1),
        deque([1], 3),
    ),
    *(Decimal("1.10"), datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC), None),
]


def test_every_checkpoint_has_exactly_what_was_written(drive, saver):
    class State(TypedDict):
        value: object
        reduced: Annotated[list, lambda old, new: [new, "padding" * 50]]

    actions = {f"n{n}": lambda _, v=value: {"value": v, "reduced": v} for n, value in enumerate(VALUES)}
    app = chain(State, **actions).compile(saver)
    drive.invoke(app, {}, config())
    stored = [(s.values["value"], s.values["reduced"][0]) for s in drive.history(app, config())[:-2]]
    assert repr(stored[::-1]) == repr([(value, value) for value in VALUES])


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_value_that_cannot_be_stored_is_refused_before_the_next_node(durability, drive, saver):
    calls, values = [], ["fine", [threading.Lock()]]
    app = chain(a=says("a", calls), bad=lambda _: {"value": values.pop()}, c=says("c", calls)).compile(saver)
    with pytest.raises(SerializationError, match=r"'bad'.*'value'.*lock"):
        drive.invoke(app, {}, config(), durability=durability)
    assert calls == ["a"]
    assert drive.invoke(app, None, config()) == {"log": ["a", "c"], "value": "fine"}


def test_refused_input_leaves_the_thread_as_it_was(drive, saver):
    app = chain(a=says("a")).compile(saver)
    drive.invoke(app, {}, config())
    before = drive.history(app, config())
    with pytest.raises(SerializationError, match=r"input.*'value'"):
        drive.invoke(app, {"value": object()}, config())
    with pytest.raises(TypeError):
        drive.invoke(app, {"log": "not a list"}, config())
    assert drive.history(app, config()) == before


def test_a_send_that_cannot_be_stored_names_both_nodes(drive, saver):
    graph = chain(a=lambda _: Command(goto=Send("b", object()))).add_node("b", says("b"))
    with pytest.raises(SerializationError, match=r"'a'.*'b'"):
        drive.invoke(graph.compile(saver), {}, config())


def test_a_pydantic_secret_is_refused_with_a_way_out(drive, saver):
    app = chain(a=lambda _: {"value": pydantic.SecretStr("hunter2")}).compile(saver)
    with pytest.raises(SerializationError, match="UntrackedValue") as caught:
        drive.invoke(app, {}, config())
    assert "context" in str(caught.value) and "hunter2" not in str(caught.value)


def test_without_a_checkpointer_any_value_will_do(drive):
    lock = threading.Lock()
    assert drive.invoke(chain(a=lambda _: {"value": lock}).compile(), {})["value"] is lock


class Plain(TypedDict, total=False):
    value: list
    other: int


def test_a_node_may_mutate_its_state_and_return_it(drive, saver):
    def grow(state):
        state["value"].append("x" * 200)
        return state

    app = chain(Plain, a=grow, b=grow).compile(saver)
    drive.invoke(app, {"value": []}, config())
    assert [len(s.values["value"]) for s in drive.history(app, config())[:-1]] == [2, 1, 0]


def test_mutating_a_result_or_a_snapshot_does_not_reach_the_journal(drive, saver):
    app = chain(a=says("a")).compile(saver)
    drive.invoke(app, {}, config())["log"].append("caller")
    drive.state(app, config()).values["log"].append("reader")
    assert drive.state(app, config()).values == {"log": ["a"]}


@pytest.mark.parametrize("size", [1, 5000])
@pytest.mark.parametrize("key", ["log", "value"])
@pytest.mark.parametrize("deep", [False, True])
def test_a_mutation_that_is_not_returned_is_stored_with_one_warning(size, key, deep, drive, saver):
    def sneak(state):
        (state[key][0] if deep else state[key]).append("sneaked")

    app = chain(a=sneak, b=sneak, c=says("c")).compile(saver)
    with pytest.warns(RetomaWarning, match=f"'{key}' was mutated") as caught:
        result = drive.invoke(app, {key: [["x" * size]]}, config())
    assert len(caught) == 1
    assert repr(result).count("sneaked") == 2
    assert drive.state(app, config()).values == result


def append_then(stop):
    def node(state):
        state["value"].append("once")
        stop(state)
        return {"value": state["value"]}

    return node


@pytest.mark.parametrize("size", [1, 5000])
def test_a_mutation_before_a_pause_is_not_made_twice(size, drive, saver):
    app = chain(Plain, a=append_then(lambda _: interrupt("?"))).compile(saver)
    drive.invoke(app, {"value": ["x" * size]}, config())
    assert drive.invoke(app, Command(resume=1), config())["value"][1:] == ["once"]


def test_a_mutation_before_a_failure_is_not_made_twice(drive, saver):
    app = chain(Plain, a=append_then(fails_once(len))).compile(saver)
    with pytest.raises(ConnectionError):
        drive.invoke(app, {"value": []}, config())
    assert drive.invoke(app, None, config())["value"] == ["once"]


def test_a_mutation_before_a_retry_is_not_made_twice(drive, saver):
    graph = StateGraph(Plain).add_node("a", append_then(fails_once(len)), retry_policy=AT_ONCE)
    assert drive.invoke(graph.add_edge(START, "a").compile(saver), {"value": []}, config())["value"] == [
        "once"
    ]


def count_then_ask(state):
    state["value"][0]["tries"] += 1
    interrupt("?")
    return state


def test_a_deep_mutation_before_a_pause_is_not_made_twice(drive, saver):
    app = chain(Plain, ask=count_then_ask).compile(saver)
    drive.invoke(app, {"value": [{"tries": 0}]}, config())
    assert drive.invoke(app, Command(resume=1), config())["value"] == [{"tries": 1}]


def test_a_retried_send_gets_its_argument_as_it_was_sent(drive, saver):
    graph = StateGraph(Plain).add_node("a", append_then(fails_once(len)), retry_policy=AT_ONCE)
    app = graph.add_conditional_edges(START, lambda _: Send("a", {"value": []})).compile(saver)
    assert drive.invoke(app, {}, config())["value"] == ["once"]
