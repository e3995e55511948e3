"""`RemoteGraph` against a real `retoma serve`."""

import operator
import uuid
from typing import Annotated, TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.pregel.remote import RemoteException, RemoteGraph
from langgraph.types import Command
from support.serving import Server

FLOW = """
import operator
from pathlib import Path
from typing import Annotated, TypedDict
from retoma import START, StateGraph, interrupt

class State(TypedDict, total=False):
    order: str
    log: Annotated[list, operator.add]

def draft(state, config, writer):
    writer("drafting")
    return {"log": [config["configurable"].get("word", "draft")]}

def send(state):
    if state["order"].startswith("flaky") and not Path(state["order"]).exists():
        Path(state["order"]).touch()
        raise ValueError("no stock")
    return {"log": [interrupt("Send?") if state["order"] == "large" else "sent"]}

graph = StateGraph(State).add_sequence([draft, send]).add_edge(START, "draft").compile()
"""


class State(TypedDict, total=False):
    order: str
    log: Annotated[list, operator.add]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("remote")
    (folder / "flow.py").write_text(FLOW)
    with Server(folder, "flow.py:graph") as running:
        yield running


@pytest.fixture
def remote(server):
    """An async client belongs to one event loop, and `drive` makes one for each call."""
    return RemoteGraph("graph", url=server.url, headers={"Connection": "close"})


@pytest.fixture
def thread():
    return {"configurable": {"thread_id": str(uuid.uuid4())}}


def around(node):
    return StateGraph(State).add_node("remote", node).add_edge(START, "remote").compile(InMemorySaver())


def test_it_runs_and_streams(drive, remote):
    config = {"configurable": {"word": "hi", "client": object()}}
    assert drive.invoke(remote, {"order": "small"}, config) == {"order": "small", "log": ["hi", "sent"]}
    assert drive.stream(remote, {"order": "small"}) == [
        {"draft": {"log": ["draft"]}},
        {"send": {"log": ["sent"]}},
    ]
    assert drive.stream(remote, {"order": "small"}, stream_mode=["custom"]) == [("custom", "drafting")]
    assert list(remote.get_graph().nodes) == ["__start__", "draft", "send", "__end__"]


def test_its_thread_is_read_edited_and_answered(drive, remote, thread):
    (question,) = drive.invoke(remote, {"order": "large"}, thread)["__interrupt__"]
    state = drive.state(remote, thread)
    assert (question["value"], state.next, state.interrupts[0].id) == ("Send?", ("send",), question["id"])
    edited = drive.update(remote, thread, {"log": ["edit"]})
    assert next(remote.get_state_history(thread)).config == edited
    assert drive.invoke(remote, Command(resume="yes"), thread)["log"] == ["draft", "edit", "yes"]


def test_as_a_node_it_asks_through_its_caller(drive, remote, thread, server):
    app = around(remote)
    assert [one.value for one in drive.invoke(app, {"order": "large"}, thread)["__interrupt__"]] == ["Send?"]
    assert drive.invoke(app, Command(resume="yes"), thread)["log"] == ["draft", "yes"]
    assert len(server.client.runs.list(thread["configurable"]["thread_id"])) == 2


def test_as_a_node_it_streams_to_its_caller(drive, remote, thread):
    ((place, chunk),) = drive.stream(
        around(remote), {"order": "small"}, thread, stream_mode="custom", subgraphs=True
    )
    assert (place[0].partition(":")[0], chunk) == ("remote", "drafting")


def test_a_remote_run_that_failed_is_continued(drive, remote, thread):
    app = around(remote)
    with pytest.raises(RemoteException, match="no stock"):
        drive.invoke(app, {"order": f"flaky-{drive.name}"}, thread)
    assert drive.invoke(app, None, thread)["log"] == ["draft", "sent"]


@pytest.mark.parametrize(("order", "log"), [("small", "sent"), ("large", "yes")])
def test_a_remote_run_that_was_cut_off_is_not_started_again(remote, thread, order, log):
    def node(state, config):
        for values in remote.stream(state, config, stream_mode="values"):
            if stops:
                raise stops.pop()
            last = values
        return last

    stops, app = [KeyboardInterrupt], around(node)
    with pytest.raises(KeyboardInterrupt):
        app.invoke({"order": order}, thread)
    state = app.invoke(None, thread)
    if "__interrupt__" in state:
        state = app.invoke(Command(resume="yes"), thread)
    assert state["log"] == ["draft", log]
