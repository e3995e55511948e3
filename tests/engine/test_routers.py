"""What a router sees, and what is safe before it runs."""

import dataclasses
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage
from support.driving import config
from support.small_graphs import chain, counting, side_by_side

from retoma import END
from retoma.channels import EphemeralValue, Topic
from retoma.checkpoint.memory import InMemorySaver
from retoma.graph import MessagesState
from retoma.runtime import get_runtime


class Fleeting(TypedDict, total=False):
    jump: Annotated[str, EphemeralValue]
    news: Annotated[list, Topic(str)]
    n: int


@pytest.mark.parametrize("write", [None, {"n": 1}, {"jump": "new"}])
def test_a_router_sees_only_its_own_nodes_fleeting_values(write, drive):
    seen = []
    graph = chain(Fleeting, a=lambda _: {"jump": "old", "news": "old"}, b=lambda _: write)
    graph.add_conditional_edges("b", lambda state: seen.append(state) or END)
    drive.invoke(graph.compile(), {})
    assert seen == [write or {}]


def test_a_router_that_an_edit_asks_again_still_sees_its_nodes_fleeting_value(drive):
    graph = chain(Fleeting, a=lambda _: {"jump": "b"}).add_node("b", lambda _: None)
    graph.add_conditional_edges("a", lambda state: state.get("jump", END))
    app = graph.compile(InMemorySaver(), interrupt_before=["b"])
    drive.invoke(app, {}, config())
    drive.update(app, config(), {"n": 1})
    assert drive.state(app, config()).next == ("b",)


@pytest.mark.parametrize("shape", [chain, side_by_side])
@pytest.mark.parametrize("calls_a_graph", [False, True])
@pytest.mark.parametrize("mode", ["messages", "updates", "values", "tasks"])
def test_a_router_changes_no_stream(mode, calls_a_graph, shape, drive):
    def chunks(graph):
        found = drive.stream(graph.compile(), {"messages": "hi"}, config(max_concurrency=1), stream_mode=mode)
        return [repr(chunk).count("hello") for chunk in found]

    judge = chain(MessagesState, look=lambda _: None).compile()
    graph = shape(MessagesState, a=lambda _: {"messages": [AIMessage("hello")]}, b=lambda _: None)
    plain = chunks(graph)
    graph.add_conditional_edges("a", lambda state: (calls_a_graph and judge.invoke(state), END)[1])
    assert chunks(graph) == plain and any(plain)


def test_a_nodes_result_is_stored_before_each_call_of_its_router(drive, saver):
    def look(state):
        (task,) = app.get_state(config()).tasks
        stored.append(task.result)
        return []

    stored = []
    app = counting(lambda _: {}, 5).add_conditional_edges("tick", look).compile(saver)
    drive.invoke(app, {"value": 0}, config())
    assert stored == [{"value": n} for n in range(1, 6)]


def test_a_router_that_calls_nothing_has_its_runtime(drive):
    @dataclasses.dataclass
    class State:
        n: int = 0

        @property
        def where(self):
            return get_runtime().context["where"]

    graph = chain(State, a=lambda _: None).add_node("b", lambda _: {"n": 1})
    app = graph.add_conditional_edges("a", lambda state: state.where).compile()
    assert drive.invoke(app, {}, context={"where": "b"}) == {"n": 1}
