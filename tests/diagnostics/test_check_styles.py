"""`retoma check` on the many ways in which one node or router can be written."""

import enum
import operator
from functools import partial
from typing import Annotated, Literal, TypedDict

import pytest
from langchain_core.runnables import RunnableLambda
from pydantic import BaseModel
from support.graphs_to_check import Bare, State, ask, codes, count, graph, keyed, note

from retoma import END, START, Command, Send, effect, interrupt
from retoma.types import Overwrite

A, B = "a", "b"


class Model(BaseModel):
    n: int = 0
    log: Annotated[list, operator.add] = []


class Way(enum.StrEnum):
    LEFT = "a"


class Doing:
    """A node that is an object, and leaves the work to a method."""

    def __init__(self, key):
        self.key = key

    def __call__(self, state):
        return self.work()

    def work(self):
        return {self.key: 1}


def undecorated(fn):
    return lambda state: fn(state)


def alarms(builder, **options):
    return codes(builder, **options) - {"plain-function", "measure-cycle", "no-budget"}


def built_up(state):
    update = {}
    update["n"] = 1
    return update


@pytest.mark.parametrize(
    "node",
    [
        built_up,
        Doing("n"),
        undecorated(count),
        RunnableLambda(count),
        partial(lambda key, state: {key: 1}, "n"),
        lambda state: State(n=1),
        lambda state: [Command(update=dict(n=1))],  # noqa: C408
    ],
)
def test_a_write_is_seen(node):
    assert alarms(graph("S>a S>b", a=count, b=node)) == {"write-conflict"}
    assert alarms(graph("S>a S>b", a=Doing("log"), b=node)) == set()


def copied(state):
    new = state.copy()
    new["n"] = 1
    return new


def extended(state):
    log = state["log"]
    log.append("x")
    return {"log": log}


@pytest.mark.parametrize(
    ("schema", "node"),
    [
        (State, copied),
        (State, extended),
        (State, lambda state: state | {"n": 1}),
        (State, lambda state: {"log": [*state.get("log", []), "x"]}),
        (State, undecorated(lambda state: state)),
        (Model, lambda state: state.model_copy(update={"n": 1})),
        (Model, lambda state: {"log": state.log + ["x"]}),  # noqa: RUF005
        (TypedDict("Own", {"log": Annotated[list, lambda old, new: old + new]}), lambda state: state),
    ],
)
def test_an_old_list_is_returned(schema, node):
    assert alarms(graph("S>a", schema, a=node)) == {"whole-state"}


def rebound(state):
    state = {"n": 1}
    return state  # noqa: RET504


def popped(state):
    state.pop("log")
    return state


def updated(state):
    state.update(log=["x"])
    return state


@pytest.mark.parametrize(
    "node",
    [
        rebound,
        popped,
        updated,
        partial(lambda fixed, state: fixed, {"n": 1}),
        lambda state: {"log": Overwrite(state["log"])},
        lambda state: {"log": state["log"][-1:]},
    ],
)
def test_no_old_list_is_returned(node):
    assert alarms(graph("S>a", a=node)) == set()


def sends(state):
    tasks = []
    for item in state["log"]:
        tasks.append(Send(node=A, arg=item))
    return tasks


def go_on(state):
    return Command(goto="b")


def go_up(state):
    return Command(goto="b", graph=Command.PARENT)


def go_left(state) -> Command[Literal["b"]]:
    target = Way.LEFT if state["n"] else B
    return Command(goto=target)


def routed(edges, router, **nodes):
    builder = graph(edges, **nodes)
    return builder.add_conditional_edges(START, router, [name for name in (A, B) if name in builder.nodes])


def looping(edges, source, *targets):
    return graph(edges).add_conditional_edges(source, operator.itemgetter("n"), [*targets])


inner = graph("S>a").compile()
paid = effect(count)

GRAPHS = {
    "both by name": (routed("", lambda state: [A, B], a=count, b=count), "write-conflict"),
    "either by name": (routed("", lambda state: A if state["n"] else B, a=count, b=count), None),
    "a join of both": (routed("a+b>c", lambda state: [A, B]), None),
    "a join of some": (routed("a+b>c", lambda state: [name for name in state["log"] if name]), None),
    "sends that write": (routed("", sends, a=count), "write-conflict"),
    "sends that echo": (routed("", sends, a=lambda item: item), None),
    "a cycle of sends": (graph("S>b a>b").add_conditional_edges("b", sends, [A]), None),
    "a helper's command": (graph("S>a", a=undecorated(go_on), b=note), None),
    "a command in a variable": (graph("S>c", a=note, b=note, c=go_left), None),
    "a way out to the parent": (
        graph("S>a", Bare, a=graph("S>c c>c", Bare, c=go_up).compile(), b=count),
        None,
    ),
    "a helper's question": (graph("S>a a>a", a=undecorated(lambda state: {"n": interrupt("?")})), None),
    "a subgraph's question": (graph("S>a a>a", Bare, a=graph("S>b", Bare, b=ask).compile()), None),
    "an object in a cycle": (graph("S>a a>a", a=Doing("n")), "endless-cycle"),
    "uneven in a cycle": (looping("S>e e>a e>b b>c a>d c>d", "d", "e", END), "uneven-merge"),
    "even in a cycle": (looping("S>e e>a e>b a>d b>d", "d", "e", END), None),
    "a subgraph's result": (graph("S>a", a=lambda state: inner.invoke(state)), "shared-list"),
    "a part of that result": (graph("S>a", a=lambda state: {"n": inner.invoke(state)["n"]}), None),
    "harmless names": (keyed(next_page_token=str, engine=Way, client=Literal["web"]), None),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_has_just_this_alarm(name):
    builder, code = GRAPHS[name]
    assert alarms(builder) == {code} - {None}


def test_a_breakpoint_is_a_way_out_of_a_cycle():
    assert codes(graph("S>a a>b b>a"), interrupt_before=["b"]) == set()


def test_a_line_of_effects_is_no_plain_function():
    assert codes(graph("S>a", a=lambda state: paid(state))) == set()


def once_more(state):
    if state.get("n"):
        return Command(goto=END)
    return Command(update={"n": True}, goto="a")


def test_a_cycle_that_turns_once_needs_no_budget():
    assert codes(graph("S>a a>b", b=once_more)) == set()
    assert "no-budget" in codes(graph("S>a a>b", a=lambda state: {"n": 0}, b=once_more))
