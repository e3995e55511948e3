"""The real LangGraph inside a retoma graph, with no hook: a pause must not vanish."""

from typing import TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver as ForeignSaver
from langgraph.graph import StateGraph as Foreign
from langgraph.types import Command, interrupt
from support.driving import config

from retoma import START, StateGraph
from retoma.checkpoint.memory import InMemorySaver
from retoma.errors import RetomaError


class State(TypedDict, total=False):
    approved: bool


def ask(state):
    return {"approved": interrupt("Ship?")}


def review(saver=None):
    return Foreign(State).add_node(ask).add_edge(START, "ask").compile(saver)


def shipping(node, shipped):
    nodes = [("review", node), ("ship", lambda state: shipped.append(state["approved"]))]
    return StateGraph(State).add_sequence(nodes).add_edge(START, "review").compile(InMemorySaver())


NODES = {
    "as the node": review(),
    "picked from": lambda state: {"approved": review().invoke(state)["approved"]},
    "picked from, with a saver": lambda state: {"approved": review(ForeignSaver()).invoke(state)["approved"]},
    "another thread, returned": lambda state: review(ForeignSaver()).invoke(state, config("other")),
    "its interrupt alone": ask,
}


@pytest.mark.parametrize("way", NODES)
def test_a_pause_is_an_error_that_names_the_hook(drive, way):
    shipped = []
    with pytest.raises(RetomaError, match=r"node 'review'.*retoma\.install\(\)"):
        drive.invoke(shipping(NODES[way], shipped), {"approved": False}, config())
    assert shipped == []


def test_a_node_may_answer_a_thread_of_its_own(drive):
    def answer(state):
        app = review(ForeignSaver())
        app.invoke(state, config("other"))
        return app.invoke(Command(resume=True), config("other"))

    shipped = []
    drive.invoke(shipping(answer, shipped), {"approved": False}, config())
    assert shipped == [True]
